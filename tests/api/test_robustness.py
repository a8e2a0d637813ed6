"""Generated requests, and ClickHouse out of reach."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from api.served import Served
from rftbill.kafka.formats.price_books import Published
from rftbill.ledger.prices.price_book import read_price_book
from rftbill.local.servers import LocalServers
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.schema import migrate
from rftbill.warehouse.writes.books import insert_books
from support.deployment import Deployment
from support.waiting import TIMEOUT_SECONDS, wait_until

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "examples"),
    [
        pytest.param("", 20, id="generated ids"),
        pytest.param('[parameters]\njob_id = "ftjob-done"\nperiod = "2025-03"\n', 4, id="real ids"),
    ],
)
def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(
    api: Served, acme: str, tmp_path: Path, config: str, examples: int
) -> None:
    (tmp_path / "schemathesis.toml").write_text(config)
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {acme}", "--checks", _CHECKS, "--seed", "1"),
            *("--phases", "fuzzing", "--max-examples", str(examples)),
            *("--suppress-health-check", "all", "--request-timeout", str(TIMEOUT_SECONDS)),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=2 * TIMEOUT_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    routes = api.client.get("/openapi.json").json()["paths"]
    assert f"Tested: {sum(map(len, routes.values()))}\n" in done.stdout


def test_odd_urls_are_refused_in_the_dashboard_too(api: Served, acme: str) -> None:
    for odd in ("%00", "%FF%FE", "a%0A", "'%20OR%201=1", "%3Cscript%3E", "a" * 5000):
        for path in (
            "/dashboard/jobs/{}",
            "/dashboard/jobs?after={}",
            "/dashboard/invoices/{}",
            "/dashboard/{}",
        ):
            assert api.get(path.format(odd), acme).status_code in (400, 404), (path, odd)
            assert "<script>" not in api.get(path.format(odd)).text


@pytest.mark.slow
def test_with_clickhouse_down_or_hung_the_answer_is_503(
    private_servers: LocalServers, tmp_path: Path
) -> None:
    clickhouse = private_servers.clickhouse
    paths = ["/v1/fine_tuning/jobs", "/v1/fine_tuning/jobs/a", "/v1/invoices", "/dashboard", "/readyz"]

    def statuses(key: str, times: int = 1) -> set[int]:
        with ThreadPoolExecutor(len(paths) * times) as threads:
            return set(threads.map(lambda path: api.get(path, key).status_code, paths * times))

    with Deployment(private_servers.env, tmp_path, keep=True) as deployment:
        api = Served.start(deployment)
        # Far below what waiting out ClickHouse would take, and far above a loaded machine's delays.
        api.client.timeout = 20
        assert (api.get("/healthz").status_code, api.get("/readyz").status_code) == (200, 503)
        clickhouse.start()
        migrate(deployment.settings)
        book = Published(read_price_book(None), datetime.now(UTC), False)
        insert_books(Warehouse(deployment.settings, "setup"), [book])
        key = api.key("org-acme")
        assert statuses(key) == {200, 404}

        clickhouse.process.send_signal(signal.SIGSTOP)
        assert statuses(key, times=18) == {503}
        assert api.get("/healthz").status_code == 200
        clickhouse.process.send_signal(signal.SIGCONT)
        wait_until(lambda: statuses(key) == {200, 404}, what="the API to recover")

        clickhouse.kill()
        assert statuses(key) == {503}
        answer = api.get(paths[0], key)
        assert (answer.json()["error"]["type"], answer.headers["retry-after"]) == ("server_error", "5")
        assert "127.0.0.1" not in answer.text
        api.client.close()
        assert api.process.stop() == 0
