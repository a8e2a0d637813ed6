"""The policy's cases, through Kafka and a worker into ClickHouse."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).parents[1] / "scenarios"
NAMES = sorted(path.name.removesuffix(".charges.jsonl") for path in SCENARIOS.glob("*.charges.jsonl"))
FILES = [SCENARIOS / f"{name}.jsonl" for name in NAMES]


@pytest.fixture(scope="module")
def billed(module_deployment):
    module_deployment.setup(SCENARIOS / "prices.toml")
    module_deployment.run("send", *FILES)
    module_deployment.start_worker()
    module_deployment.wait()
    return module_deployment


@pytest.mark.parametrize("name", NAMES)
def test_a_scenario_gives_its_charges(billed, name):
    expected = [json.loads(line) for line in (SCENARIOS / f"{name}.charges.jsonl").read_text().splitlines()]
    job = {"job": expected[0]["job_id"]}

    charges = billed.query("SELECT number, reason, total FROM charges WHERE job_id = {job:String}", job)
    columns = "number, item, model, quantity, unit_price, amount"
    lines = billed.query(f"SELECT {columns} FROM charge_lines WHERE job_id = {{job:String}}", job)

    assert sorted(tuple(row.values()) for row in charges) == [
        (charge["number"], charge["reason"], Decimal(charge["total"])) for charge in expected
    ]
    assert sorted(tuple(row.values()) for row in lines) == sorted(
        (
            charge["number"],
            x["item"],
            x["model"],
            x["quantity"],
            Decimal(x["unit_price"]),
            Decimal(x["amount"]),
        )
        for charge in expected
        for x in charge["lines"]
    )


@pytest.mark.parametrize(
    ("name", "status", "billed_lost_free_excluded"),
    [
        ("success", "succeeded", (14400, 0, 7200, 0)),
        ("failure", "failed", (7200, 3600, 5400, 0)),
        ("cancel-mid-step", "cancelled", (4320, 0, 0, 180)),
        ("rollback-refund", "succeeded", (5400, 7200, 0, 0)),
        ("three-pauses", "paused", (3, 0, 0, 0)),
        ("wrong-unit", "succeeded", (360, 0, 0, 359640)),
    ],
)
def test_the_jobs_view_gives_seconds_by_fate(billed, name, status, billed_lost_free_excluded):
    [job] = billed.query("SELECT * FROM jobs WHERE job_id = {job:String}", {"job": f"ftjob-{name}"})

    assert (
        tuple(job[f"{fate}_seconds"] for fate in ("billed", "lost", "free", "excluded"))
        == billed_lost_free_excluded
    )
    assert (job["status"], job["captured_seconds"], job["pending_seconds"], job["due"]) == (
        status,
        0,
        0,
        False,
    )


def test_lost_tokens_and_hours_show_in_their_views(billed):
    tokens = billed.query("SELECT fate, input_tokens FROM job_tokens WHERE job_id = 'ftjob-crash-and-redo'")
    hours = billed.query(
        "SELECT hours FROM charge_lines WHERE job_id = 'ftjob-rollback-refund' ORDER BY number"
    )

    assert {row["fate"]: row["input_tokens"] for row in tokens} == {"billed": 1_500_000, "lost": 9_000_000}
    assert [row["hours"] for row in hours] == [Decimal("3.00"), Decimal("-1.50")]


def test_sending_everything_again_changes_no_charge(billed):
    before = billed.run("sql", "SELECT * FROM charges ORDER BY charge_id").stdout

    billed.run("send", *FILES)
    billed.wait()

    assert len(before.splitlines()) == 22
    assert billed.run("sql", "SELECT * FROM charges ORDER BY charge_id").stdout == before


def test_sql_takes_any_output_format(billed):
    query = "SELECT total FROM charges WHERE job_id = 'ftjob-model-grader'"

    assert billed.run("sql", query, "--format", "CSVWithNames").stdout == '"total"\n427.06\n'
    assert billed.run("sql", query + " FORMAT TSV;", "--format", "CSVWithNames").stdout == "427.06\n"


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        (("setup",), "RFTBILL_KAFKA"),
        (("worker",), "RFTBILL_KAFKA"),
        (("worker",), "RFTBILL_CLICKHOUSE"),
        (("send", "-"), "RFTBILL_KAFKA"),
        (("wait",), "RFTBILL_CLICKHOUSE"),
        (("sql", "SELECT 1"), "RFTBILL_CLICKHOUSE"),
    ],
)
def test_a_server_out_of_reach_is_one_line_that_names_its_setting(billed, unused_tcp_port, command, setting):
    address = f"127.0.0.1:{unused_tcp_port}"
    elsewhere = address if setting == "RFTBILL_KAFKA" else f"http://someone:hush@{address}"

    done = billed.run(*command, check=False, **{setting: elsewhere})

    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert setting in line
    assert "hush" not in line


def test_sql_says_that_a_query_failed_after_its_first_rows(billed):
    done = billed.run("sql", "SELECT throwIf(number = 1500000) FROM numbers(2000000)", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "ClickHouse broke off its answer" in done.stderr


def test_sql_refuses_a_query_that_is_not_utf_8(billed):
    done = billed.run("sql", "SELECT '\udcff'", check=False)
    assert (done.returncode, "must be UTF-8 text" in done.stderr) == (2, True)
