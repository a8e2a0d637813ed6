"""Every route, as the OpenAPI document lists them, with every kind of key; and generated requests."""

import gzip
import re
import subprocess
import sys
from itertools import product

import pytest
from fastapi.routing import iter_route_contexts

from api.stories import GRADER, Story
from gateway.served import Gateway
from rftbill.api.app import api_app
from rftbill.gateway.app import MAX_REQUEST_BYTES, gateway_app
from rftbill.gateway.tokens import issue_tokens
from support.waiting import TIMEOUT_SECONDS, wait_until

ROLES = {"service", "support", "finance"}
# The manual's table, stated apart from the code. A route that it lacks is checked by its own scopes.
MAY = {
    **dict.fromkeys(("get_organization", "create_estimate", "list_proposals", "preview_proposal"), ROLES),
    **dict.fromkeys(("put_organization", "put_limit", "put_key", "revoke_key"), frozenset({"service"})),
    "send_events": {"service", "token", "usage_token"},
    "create_sign_in_link": {"service"},
    **dict.fromkeys(("put_payment", "reverse_payment"), frozenset({"service", "finance"})),
    **dict.fromkeys(("put_grant", "void_grant"), frozenset({"service", "finance"})),
    **dict.fromkeys(("put_credit", "amend_job"), frozenset({"support", "finance"})),
    **dict.fromkeys(("approve_proposal", "reject_proposal"), frozenset({"finance"})),
}
_USAGE = Story("door", None).start().train(1, grader=GRADER).news()[1]
_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def operations(server):
    for pattern, methods in server.client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), re.sub(r"\{\w+\}", "door", pattern), operation


@pytest.fixture(scope="module")
def credentials(gateway, api):
    """By kind. The paths name the organisation `door` and the job `door`."""
    revoked = gateway.new_key("gone", "service")
    gateway.deployment.run("keys", "revoke", revoked)
    api.client.get(gateway.json("POST", "organizations/door/sign_in_links")["url"].partition(":8000")[2])
    session = api.client.cookies.pop("rftbill_key")
    own, other = (
        issue_tokens(gateway.deployment.settings, name, name, None) for name in ("door", "next-door")
    )
    return gateway.keys | {
        "token": own.token,
        "usage_token": own.usage_token,
        "another job's token": other.token,
        "another job's usage_token": other.usage_token,
        "wrong token": own.token[:-8] + "0" * 8,
        "none": "",
        "wrong": gateway.keys["service"][:-8] + "0" * 8,
        "revoked": revoked,
        "customer": api.key("door"),
        "another customer": api.key("org-next-door"),
        "project": gateway.json("PUT", "organizations/door/keys/project", {"project_id": "p"})["key"],
        "session": session,
    }


def test_each_route_admits_its_roles_and_nobody_else(gateway, credentials):
    tried = set()
    for method, path, operation in operations(gateway):
        name = operation["operationId"]
        schemes = operation.get("security", [])
        allowed = {scope for scheme in schemes for scopes in scheme.values() for scope in scopes}
        assert allowed or name == "take_stripe_event", f"{name} names no roles"
        assert allowed == MAY.get(name, allowed), name
        for kind, secret in credentials.items():
            body = [_USAGE] if name == "send_events" else {}
            status = gateway.ask(method, path.removeprefix("/v1/"), body, secret).status_code
            if kind in allowed:
                assert status not in (401, 403, 500), (name, kind)
            else:
                assert status in ((403,) if allowed and kind in ROLES else (401, 403)), (name, kind)
        tried.add(name)
    assert tried >= MAY.keys()
    assert not any(secret and secret in gateway.process.output() for secret in credentials.values())


def test_the_api_admits_only_customers_keys(api, credentials):
    for _, path, _ in operations(api):
        admitted = {kind for kind, secret in credentials.items() if api.get(path, secret).status_code != 401}
        assert admitted == {"customer", "another customer", "project"}, path


def test_no_route_of_the_api_shows_a_job_to_another_organisation_or_project(api, credentials):
    api.tell(Story("ftjob-private", "door", project_id="proj-private").start().train(1, 27_972).end())
    for kind, shown in ("customer", True), ("another customer", False), ("project", False):
        paths = [path.replace("jobs/door", "jobs/ftjob-private") for _, path, _ in operations(api)]
        answers = [api.get(path, credentials[kind]) for path in paths]
        text = "".join(answer.text for answer in answers if answer.status_code == 200)
        assert [mark in text for mark in ("ftjob-private", "proj-private", '"777.00"')] == [shown] * 3, kind


def test_no_page_opens_to_a_token_or_another_servers_key(gateway, api, credentials):
    """Pages are not in the OpenAPI document, so they are taken from the apps."""
    settings = gateway.deployment.settings
    customers = {"customer", "another customer", "project", "session"}
    for server, app, own in (gateway, gateway_app(settings), ROLES), (api, api_app(settings), customers):
        pages = [
            r for r in iter_route_contexts(app.routes) if r.path.startswith(app.state.site.home) and r.methods
        ]
        for page, kind in product(pages, credentials.keys() - own):
            path, secret = re.sub(r"\{.*?\}", "door", page.path), credentials[kind]
            headers = {"Cookie": f"rftbill_key={secret}", "Authorization": f"Bearer {secret or '-'}"}
            for method in page.methods:
                answer, stranger = (server.client.request(method, path, headers=one) for one in (headers, {}))
                assert answer.status_code < 500, (path, kind)
                assert answer.status_code != 200 or answer.text == stranger.text, (path, kind)


def test_the_document_suits_a_generated_client(gateway):
    names = [operation["operationId"] for *_, operation in operations(gateway)]
    assert len(set(names)) == len(names)
    schemas = gateway.client.get("/openapi.json").json()["components"]["schemas"]
    assert [name for name in (*names, *schemas) if not re.fullmatch(r"[A-Za-z]+(_[A-Za-z]+)*_?", name)] == []
    page = gateway.client.get("/docs").text
    assert "PUT /v1/organizations/{org_id}/limit" in page
    assert "Roles: support, finance." in page


@pytest.mark.parametrize(
    ("content", "encoding", "status"),
    [
        (b"{}".ljust(MAX_REQUEST_BYTES), "identity", 200),
        (b"{}".ljust(MAX_REQUEST_BYTES + 1), "identity", 413),
        (gzip.compress(b"{}".ljust(MAX_REQUEST_BYTES), 1), "GZIP", 200),
        (gzip.compress(b" " * MAX_REQUEST_BYTES) * 500, "gzip", 413),  # 2 GB
        (gzip.compress(b"{}")[:-4], "gzip", 400),
        (b"{}", "br", 415),
    ],
    ids=["full", "over", "full gzip", "bomb", "cut gzip", "brotli"],
)
def test_a_body_is_bounded_as_sent_and_decompressed(gateway, content, encoding, status):
    headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
    answer = gateway.ask("POST", "organizations/door/sign_in_links", content=content, headers=headers)
    assert answer.status_code == status, answer.text


def test_each_key_has_its_own_rate_and_the_metrics_count_refusals(gateway):
    slow = Gateway.start(gateway.deployment, RFTBILL_REQUESTS_PER_SECOND="1")
    with slow.client:
        refused = wait_until(
            lambda: (one := slow.ask("GET", "proposals")).status_code == 429 and one, what="429"
        )
        assert (refused.headers["Retry-After"], refused.json()["error"]["code"]) == (
            "1",
            "rate_limit_exceeded",
        )
        assert slow.ask("GET", "proposals", key="finance").status_code == 200
        wait_until(lambda: slow.ask("GET", "proposals").status_code == 200, what="the key to be served again")
        port = re.search(r"/metrics on port (\d+)", slow.process.output())[1]
        metrics = slow.client.get(f"http://127.0.0.1:{port}/metrics").text
        assert 'rftbill_http_requests_total{operation="list_proposals",status="429"}' in metrics
    slow.process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("role", sorted(ROLES))
def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(gateway, api, tmp_path, role):
    api.tell(Story("ftjob-fuzzed", "org-fuzzed").start().train(2).end())
    real = '[parameters]\n"path.job_id" = "ftjob-fuzzed"\n"path.org_id" = "org-fuzzed"\n'
    (tmp_path / "schemathesis.toml").write_text(real)
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {gateway.keys[role]}", "--checks", _CHECKS, "--seed", "1"),
            *("--phases", "fuzzing", "--max-examples", "30"),
            *("--suppress-health-check", "all", "--request-timeout", str(TIMEOUT_SECONDS)),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(list(operations(gateway)))}\n" in done.stdout
