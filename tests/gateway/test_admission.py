"""Admission and reservations, through real gateways."""

import asyncio
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from threading import Timer

import pytest

from api.stories import GRADER, MODEL, Story
from gateway.prepaid import JOBS, overshoot, prepaid, spend
from gateway.served import Gateway
from rftbill.finance.admitting import Application, admit
from rftbill.gateway.tokens import verify
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers.admission_log import AdmissionLog
from support.repairing import change, lose_topics, produce, settle
from support.waiting import wait_until


@pytest.fixture(scope="module")
def hasty(gateway):
    """A second gateway, whose reservations lapse after three seconds."""
    served = Gateway.start(gateway.deployment, RFTBILL_RESERVATION_SECONDS="3")
    with served.client:
        yield served
    served.process.stop()


def ask(gateway, job_id, org_id, budget=None, **fields):
    body = {"org_id": org_id, "model": MODEL, "budget_usd": budget, **fields}
    return gateway.ask("PUT", f"jobs/{job_id}", body)


def status(*args, **fields):
    return ask(*args, **fields).status_code


def available(gateway, org_id):
    return gateway.json("GET", f"organizations/{org_id}")["available"]


def trainer(job_id):
    """Of an admitted job. Each of its steps costs $10."""
    story = Story(job_id, None)
    story.at = datetime.now(UTC).timestamp() - 3 * 3600
    return story


def worker_of(gateway):
    running = [one for one in gateway.deployment.processes if one.running]
    [worker] = [one for one in running if one.log.name.startswith("worker")]
    return worker


def stored(gateway, job_id):
    settle(gateway.deployment)
    sql = "SELECT org_id, project_id, total_steps, toString(budget_usd) FROM jobs WHERE job_id = {job:String}"
    return [tuple(row.values()) for row in gateway.deployment.query(sql, {"job": job_id})]


def test_each_refusal_names_its_cause_and_leaves_nothing(gateway):
    prepaid(gateway, "org-door")
    gateway.json("PUT", "organizations/org-barred", {"suspended": True})
    refusals = [
        (404, "organization_not_found", {"org_id": "org-stranger"}),
        (403, "organization_suspended", {"org_id": "org-barred"}),
        (402, "budget_not_covered", {"budget_usd": "100.01"}),
        (422, "no_rate", {"model": "unpriced"}),
        (422, "no_rate", {"graders": [GRADER, "unpriced"]}),
        (400, "invalid_value", {"budget_usd": "1.001"}),
        (400, "invalid_value", {"budget_usd": "9999999999999"}),
        (400, "invalid_value", {"budget_usd": 0.1 + 0.2}),
        (400, "invalid_value", {"budget_usd": -1}),
        (400, "invalid_value", {"budget_usd": "NaN"}),
        (400, "invalid_value", {"budget_usd": "1e999999"}),
        (400, "invalid_value", {"budget_usd": True}),
        (400, "invalid_value", {"total_steps": -1}),
        (400, "invalid_value", {"job_id": "another"}),
        (400, "invalid_value", {"at": "soon"}),
        (400, "invalid_value", {"hyperparameters": {"notes": "x" * 70_000}}),
    ]
    for number, code, fields in refusals:
        answer = gateway.ask("PUT", "jobs/refused", {"org_id": "org-door", "model": MODEL} | fields)
        assert (answer.status_code, answer.json()["error"]["code"]) == (number, code), answer.text
    assert (stored(gateway, "refused"), available(gateway, "org-door")) == ([], "100.00")


def test_a_repeat_reserves_once_and_a_raise_only_its_difference(gateway, hasty):
    prepaid(gateway, "org-raise")
    fields = {"project_id": "search", "total_steps": 9, "graders": [GRADER]}
    for door in (gateway, hasty):
        answer = ask(door, "team%2Fraise", "org-raise", "60", **fields).json()
        assert (answer["budget_usd"], available(hasty, "org-raise")) == ("60.00", "40.00")
        claims = verify(door.deployment.settings, answer["usage_token"]).claims
        assert (claims.job_id, claims.org_id, claims.usage_only) == ("team/raise", "org-raise", True)
    assert stored(gateway, "team/raise") == [("org-raise", "search", 9, "60")]

    assert status(gateway, "team%2Fraise", "org-raise", "100.01", **fields) == 402
    for budget in ("100", "100", "60", None):
        assert ask(gateway, "team%2Fraise", "org-raise", budget, **fields).json()["budget_usd"] == "100.00"
        assert available(hasty, "org-raise") == "0.00"
    assert stored(gateway, "team/raise") == [("org-raise", "search", 9, "100")]
    assert status(gateway, "no-room", "org-raise", "0") == 402
    assert not gateway.deployment.query("SELECT 1 FROM dead_letters WHERE job_id = 'team/raise'")


def test_a_budget_may_be_a_number_as_in_job_created(gateway):
    prepaid(gateway, "org-number")
    for budget, text, left in (5, "5.00", "95.00"), (19.99, "19.99", "80.01"):
        assert ask(gateway, "number", "org-number", budget).json()["budget_usd"] == text
        assert available(gateway, "org-number") == left


def test_a_job_without_a_budget_is_bounded_only_under_a_limit(gateway):
    prepaid(gateway, "org-bounded")
    gateway.json("PUT", "organizations/org-free", {})
    assert status(gateway, "bounded-1", "org-bounded", "30") == 200
    for _ in range(2):
        assert ask(gateway, "bounded-2", "org-bounded").json()["budget_usd"] == "70.00"
        assert ask(gateway, "free", "org-free").json()["budget_usd"] is None
    assert status(gateway, "bounded-3", "org-bounded") == 402

    assert status(gateway, "free-2", "org-free", "30") == 200
    gateway.json("PUT", "organizations/org-free/limit", {"kind": "monthly", "amount": "50", "reason": "New"})
    assert available(gateway, "org-free") == "20.00"


@pytest.mark.slow
def test_a_reservation_shrinks_and_follows_pauses_to_the_end(gateway):
    prepaid(gateway, "org-life")
    job = trainer("life")

    def after(story):
        settle(gateway.deployment, story.news())
        return available(gateway, "org-life")

    assert status(gateway, "life", "org-life", "50") == 200
    assert after(job.start().train(2).save()) == "50.00"
    assert (
        gateway.deployment.query("SELECT reserved FROM limits WHERE org_id = 'org-life'")[0]["reserved"] == 30
    )
    assert after(job.tell("job_paused")) == "80.00"

    assert status(gateway, "rival", "org-life", "60") == 200
    assert status(gateway, "life", "org-life", "50") == 402  # its money went to the rival
    assert after(trainer("rival").end("cancelled")) == "80.00"
    assert status(gateway, "life", "org-life", "70") == 200
    assert available(gateway, "org-life") == after(job) == "30.00"  # though it is still paused
    assert after(job.start(1, 2).train(1).save().tell("job_paused")) == "70.00"
    assert after(job.start(2, 3).train(1)) == "30.00"  # resumed without asking
    assert after(job.end()) == "60.00"
    assert status(gateway, "life", "org-life", "70") == 409


def test_twenty_jobs_at_once_get_exactly_what_the_balance_covers(gateway):
    prepaid(gateway, "org-race", "75")
    other = Gateway.start(gateway.deployment)
    with other.client, ThreadPoolExecutor(20) as threads:
        doors = [gateway, other] * 10
        for _ in range(2):
            found = threads.map(lambda n: status(doors[n], f"race-{n}", "org-race", "10"), range(20))
            assert Counter(found) == {200: 7, 402: 13}
            assert available(other, "org-race") == "5.00"
            doors.reverse()

        orgs = ["org-left", "org-right"]
        for org_id in orgs:
            gateway.json("PUT", f"organizations/{org_id}", {})
        found = list(threads.map(lambda n: status(doors[n], f"shared-{n // 2}", orgs[n % 2]), range(20)))
    other.process.stop()
    settle(gateway.deployment)
    sql = "SELECT org_id FROM jobs WHERE job_id LIKE 'shared-%' ORDER BY job_id"
    winners = [row["org_id"] for row in gateway.deployment.query(sql)]
    assert found == [200 if org_id == winner else 409 for winner in winners for org_id in orgs]
    assert len(gateway.deployment.query("SELECT 1 FROM jobs WHERE org_id = 'org-race'")) == 7


def test_a_reused_id_is_refused(gateway):
    gateway.json("PUT", "organizations/org-reuse", {})
    settle(
        gateway.deployment, [*Story("by-kafka", "org-reuse").news(), *Story("uncreated", None).start().news()]
    )
    assert status(gateway, "by-kafka", "org-reuse") == status(gateway, "uncreated", "org-reuse") == 409
    assert status(gateway, "reused", "org-reuse", project_id="a") == 200
    assert status(gateway, "reused", "org-reuse", project_id="b") == 409


@pytest.mark.slow
def test_what_never_starts_or_is_never_reported_lapses(gateway, hasty):
    prepaid(gateway, "org-lapse")
    settings = gateway.deployment.settings

    async def claim_and_die(job_id, budget, idle_ms):
        warehouse = Warehouse(settings, "operator")
        async with (log := AdmissionLog(settings, warehouse)).in_use():
            await admit(
                log, warehouse, Application(job_id, "org-lapse", MODEL, "", Decimal(budget), None, idle_ms)
            )

    produce(gateway.deployment, gateway.deployment.topics.admissions, 0, [b"no claim", None])
    asyncio.run(claim_and_die("retried", 1, 3_600_000))
    assert (stored(gateway, "retried"), available(gateway, "org-lapse")) == ([], "99.00")
    assert status(gateway, "retried", "org-lapse", "1") == 200
    assert stored(gateway, "retried") == [("org-lapse", "", None, "1")]

    asyncio.run(claim_and_die("unreported", 2, 3000))
    for job_id, budget in ("late", "20"), ("asks-again", "8"), ("working", "40"):
        assert status(hasty, job_id, "org-lapse", budget) == 200
    settle(gateway.deployment, trainer("working").start().train(1).news())
    asyncio.run(claim_and_die("working", 44, 3000))
    wait_until(lambda: available(gateway, "org-lapse") == "59.00", what="the lapses")

    assert status(gateway, "asks-again", "org-lapse", "8") == 200
    settle(gateway.deployment, trainer("late").start().train(1).news())
    assert available(gateway, "org-lapse") == "31.00"


def test_a_job_that_follows_a_top_up_is_not_paused_by_the_limit_before_it(gateway):
    org, worker = "organizations/org-topped", worker_of(gateway)
    gateway.json("PUT", org, {})
    gateway.json("PUT", f"{org}/limit", {"kind": "balance", "reason": "Prepaid"})
    wait_until(lambda: gateway.json("POST", "events?job_id=x&org_id=org-topped")["pause"], what="the limit")
    worker.send_signal(signal.SIGSTOP)
    try:
        gateway.json("PUT", f"{org}/grants/first", {"amount": "20", "kind": "prepaid", "reason": "Paid"})
    finally:
        Timer(1, worker.send_signal, [signal.SIGCONT]).start()
    token = ask(gateway, "topped", "org-topped", "5").json()["token"]
    assert gateway.json("POST", "events", key=token)["pause"] == []


def test_old_figures_give_an_error_in_place_of_a_yes(gateway):
    prepaid(gateway, "org-stale")
    gateway.json("PUT", "organizations/org-unlimited", {})
    deployment = gateway.deployment
    worker = worker_of(gateway)
    worker.send_signal(signal.SIGSTOP)
    try:
        assert status(gateway, "fresh", "org-stale", "60") == 200
        assert available(gateway, "org-stale") == "40.00"
        aged = "* REPLACE (settled_at - INTERVAL 2 MINUTE AS settled_at, version + 1 AS version)"
        table = "billing.store_balance_progress"
        change(deployment, f"INSERT INTO {table} SELECT {aged} FROM {table} FINAL")
        asked = ("fresh", "60"), ("stale", "40"), ("stale", "41")
        assert [status(gateway, job_id, "org-stale", budget) for job_id, budget in asked] == [200, 503, 402]
        assert status(gateway, "unlimited", "org-unlimited") == 200
    finally:
        worker.send_signal(signal.SIGCONT)
    wait_until(lambda: status(gateway, "stale", "org-stale", "40") == 200, what="fresh figures")


@pytest.mark.slow
def test_five_prepaid_jobs_overshoot_by_at_most_a_step_each(gateway):
    def work(attempt, step):
        """As a real step does, it lasts longer than the news of its cost takes."""
        assert step.number <= 3
        spend(step, 10)
        if step.number == 3:
            wait_until(attempt.pause_requested, what="the request to pause")

    assert JOBS * 5 <= overshoot(gateway, "org-five", 25, work) <= JOBS * 10
    assert available(gateway, "org-five") == "0.00"


@pytest.mark.slow
def test_reservations_survive_the_loss_of_either_store(deployment):
    worker = deployment.setup().start_worker()
    gateway = Gateway.start(deployment)
    with gateway.client:
        prepaid(gateway, "org-kept")
        assert status(gateway, "first", "org-kept", "10") == 200
        settle(deployment)
        worker.stop()
        lose_topics(deployment)
        deployment.run("restore", "kafka", "--yes")
        worker = deployment.start_worker()
        wait_until(
            lambda: status(gateway, "second", "org-kept", "20") == 200, what="the gateway to reconnect"
        )
        settle(deployment)
        assert available(gateway, "org-kept") == "70.00"

        worker.stop()
        change(
            deployment,
            "ALTER TABLE billing.store_admissions DELETE WHERE job_id = 'second' SETTINGS mutations_sync = 2",
        )
        deployment.run("restore", "clickhouse")
        deployment.start_worker()
        assert available(gateway, "org-kept") == "70.00"
        wait_until(lambda: deployment.query("SELECT 1 FROM limits WHERE available = 70"), what="the copy")
