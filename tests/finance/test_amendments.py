"""Contradictions, amendments and corrections, from the command line to the invoice.

The tests share one deployment, and each uses jobs of its own.
"""

import json
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from finance.office import HOSTILE, PRICES, Office, job, simple_job
from rftbill.cli import main
from rftbill.warehouse.months.open_work import has_moves
from support.observing import holds
from support.waiting import wait_until

CASES = Path(__file__).parents[1] / "cases"
REPORTS = json.loads((CASES / "reports" / "expected.json").read_text())
APPLY = "--apply", "--reason", HOSTILE, "--approver", "controller"
BOOK = (CASES / "prices" / "prices.toml").read_text() + PRICES
BOOK += '[[training]]\nmodel = "m"\norg_id = "half-price"\nper_hour = "1800"\n'
BOOK += '[[training]]\nmodel = "fixed"\nper_hour = "7200"\n'
DAY = 86_400


@pytest.mark.parametrize("name", REPORTS)
def test_bill_gives_a_cases_total_or_its_hold(name):
    files = "--prices", CASES / "reports" / "prices.toml", CASES / "reports" / f"{name}.jsonl"
    result, case = CliRunner().invoke(main, ["bill", "--json", *map(str, files)]), REPORTS[name]
    if "held" in case:
        assert result.exit_code == 1
        assert f"held: job ftjob-{name}: {case['held']}: " in result.stderr
    else:
        assert result.exit_code == 0, result.stderr
        totals = [Decimal(json.loads(line)["total"]) for line in result.stdout.splitlines()]
        assert sum(totals) == Decimal(case["total"])


@pytest.fixture(scope="module")
def office(module_deployment):
    return Office(module_deployment, BOOK)


def netted(office):
    return dict(office.warehouse.stream("SELECT job_id, sum(total) FROM charges GROUP BY job_id"))


def charges(office, job_id):
    return office.rows(f"SELECT org_id, cause, total FROM charges WHERE job_id = '{job_id}' ORDER BY number")


def assert_the_books_are_sound(office):
    office.run("audit")
    office.run("reconcile")


@pytest.fixture(scope="module")
def reported(office):
    """Every case, as the worker leaves it; and a job whose end is a day and a few seconds ahead."""
    office.wait()
    lifts_at = round(time.time()) + 4
    soon = simple_job("soon", "org-soon", "2026-04-01", 10)
    soon[-1]["at"] = lifts_at + DAY
    office.send(*soon, wait=False)
    office.run("send", *CASES.glob("reports/*.jsonl"), *CASES.glob("prices/*.jsonl"))
    office.wait()
    return SimpleNamespace(
        lifts_at=datetime.fromtimestamp(lifts_at, UTC),
        netted=netted(office),
        codes=dict(office.warehouse.stream("SELECT job_id, code FROM holds")),
        problems=dict(office.warehouse.stream("SELECT subject, detail FROM problems WHERE kind = 'hold'")),
        status=office.run("status", status=1).output,
        close=office.run("close", "2026-03", "--dry-run", status=1).output,
        checks=office.run("audit").output + office.run("reconcile").output,
    )


@pytest.mark.parametrize("name", REPORTS)
def test_kafka_gives_a_cases_total_or_its_hold(reported, name):
    case, job_id = REPORTS[name], f"ftjob-{name}"
    assert reported.codes.get(job_id) == case.get("held")
    if "held" in case:
        assert reported.problems[job_id].startswith(case["held"])
        assert f"job {job_id} is held: {case['held']}: " in reported.close
        assert f"{job_id}: held: {case['held']}: " in reported.checks
    else:
        assert reported.netted[job_id] == Decimal(case["total"])


def test_a_preview_changes_nothing_and_the_suggested_readings_give_the_true_totals(office, reported):
    amended = {
        f"ftjob-{name}": Decimal(case["amended"]) for name, case in REPORTS.items() if "amended" in case
    }
    preview = office.run("amend", "--held", "Broken_Lineage", "--suggested").output
    assert "Total: +2,000.00 USD in 2 charges" in preview
    assert office.rows("SELECT 1 FROM amendments WHERE job_id LIKE 'ftjob-%'") == []

    done = office.run("amend", "--held", "broken_lineage", "--suggested", *APPLY).output
    assert "Total: +2,000.00 USD in 2 charges" in done.partition("Amended 2 jobs:")[2]
    # One job that cannot be amended does not stop the others.
    done = office.run("amend", *amended, "ftjob-id-reused", "nobody", "--suggested", *APPLY, status=1).output
    assert "Refused: ftjob-id-reused: after_the_end has no suggested reading" in done
    assert "Refused: nobody: the archive has no event" in done
    assert "Nothing to amend in ftjob-forgot-restores, ftjob-wrong-parent." in done
    assert amended.items() <= netted(office).items()
    assert holds(office.deployment).keys() - {"soon"} == {"ftjob-id-reused"}

    rows = office.warehouse.query("SELECT * FROM amendments WHERE job_id LIKE 'ftjob-%'")
    assert sorted(row["job_id"] for row in rows) == sorted(amended)
    assert {(row["note"], row["approver"], bool(row["actor"])) for row in rows} == {
        (HOSTILE, "controller", True)
    }
    assert_the_books_are_sound(office)


def test_a_future_date_lifts_by_itself_on_its_day(office, reported):
    sql = "SELECT issued_at FROM charges WHERE job_id = 'soon'"
    [charge] = wait_until(lambda: office.warehouse.query(sql), what="the hold to lift")
    assert charge["issued_at"] >= reported.lifts_at


def test_an_end_dated_2099_is_mended_in_bulk(office, reported):
    wait_until(lambda: "soon" not in holds(office.deployment), what="the only other future date to lift")
    jobs = {
        f"far-{number}": simple_job(f"far-{number}", "org-far", "2026-04-01", 10) for number in range(210)
    }
    for events in jobs.values():
        events[-1]["at"] = "2099-01-01T00:00:00Z"
    office.send(*(event for events in jobs.values() for event in events))
    done = office.run("amend", "--held", "future_date", "--at", "last-report", *APPLY).output
    assert "Amended 210 jobs:" in done
    sql = "SELECT DISTINCT toString(at), reason, total FROM charges WHERE org_id = 'org-far'"
    assert office.rows(sql) == ["2026-04-01 00:00:10.000 succeeded 10.00"]


@pytest.mark.slow
def test_a_moved_job_is_on_one_invoice_before_the_close_and_corrected_on_the_next_after(office, reported):
    office.send(
        *(e for name in ("early", "late", "stays") for e in simple_job(name, "first", "2025-01-05", 100))
    )
    office.credit("late", "80", "ticket")
    assert (
        "half-price has no job so far" in office.run("amend", "early", "--org", "half-price", *APPLY).output
    )
    office.run("close", "2025-01")
    office.run("amend", "late", "--org", "half-price", *APPLY)
    office.run("close", "2025-02")

    def invoiced(org_id, month):
        sql = (
            f"SELECT job_id, sum(amount) FROM invoice_lines WHERE org_id = '{org_id}' AND period = '{month}'"
        )
        return office.rows(f"{sql} GROUP BY job_id ORDER BY job_id")

    assert invoiced("first", "2025-01") == ["late 100.00", "stays 100.00"]
    assert invoiced("half-price", "2025-01") == ["early 50.00"]
    # The credit moves too, and is capped at what the job owes there.
    assert charges(office, "late")[2:] == ["first moved_out -20.00", "half-price moved_in 0.00"]
    assert invoiced("first", "2025-02") == ["late -20.00"]
    assert invoiced("half-price", "2025-02") == ["late 0.00"]
    assert "early" not in office.run("rerate", "--org", "first").output
    assert_the_books_are_sound(office)
    concerned = [has_moves(office.warehouse, [org_id]) for org_id in ("first", "half-price", "org-far")]
    assert concerned == [True, True, False]


@pytest.mark.slow
def test_a_correction_reaches_a_charged_job_only_by_a_rerating_and_no_job_nets_below_zero(office):
    def story(job_id, text):
        return job(job_id, "org-fixed", "2026-04-01", text, "fixed")

    paused = "start 1 @0; commit 1.1 50 @50; save 1.1 @50; commit 1.2 100 @150; save 1.2 @150; pause 1 @150"
    office.send(*simple_job("kept", "org-fixed", "2026-04-01", 200, "fixed"), *story("rolled", paused))
    office.credit("rolled", "300", "all")
    office.send(*story("rolled", "start 2 <1.1 @200; succeed 2 @200"))
    assert netted(office)["rolled"] == 0

    office.run("prices", "publish", office.file("new.toml", BOOK.replace('"7200"', '"8640"')), "--correction")
    office.send(*story("kept", "use 1.1 late 1/0/0 @100"))
    assert charges(office, "kept") == ["org-fixed  400.00", "org-fixed late_event 1.00"]
    assert "Price corrections not applied: +80.00 in 1 job." in office.run("reconcile").output
    assert "not applied" not in office.run("reconcile", "2026-03").output
    office.run("audit", "kept", "rolled")

    office.run("rerate", "--model", "fixed", *APPLY)
    assert (netted(office)["kept"], netted(office)["rolled"]) == (481, 0)
    assert "not applied" not in office.run("reconcile").output
    office.run("audit", "kept", "rolled")


@pytest.mark.slow
def test_reconcile_and_audit_name_what_is_missing_from_the_archive(office, reported):
    office.send(*simple_job("unamended", "first", "2026-04-01", 10))
    office.run("amend", "unamended", "--org", "second", *APPLY)
    lost = {
        "unamended": "amend",
        "ftjob-token-meters": "step_committed",
        "ftjob-gpu-hours": "attempt_started",
        "ftjob-cache-write": "grader_usage",
    }
    where = f"WHERE (job_id, type) IN {list(lost.items())}"
    office.alter(f"CREATE TABLE lost ENGINE = Memory AS SELECT * FROM store_archive {where}")
    office.alter(f"DELETE FROM store_archive {where}")
    try:
        said = office.run("reconcile", status=1).output
        audited = office.run("audit", "unamended", status=1).output
    finally:
        office.alter("INSERT INTO store_archive SELECT * FROM lost")
    assert "ftjob-token-meters: meter train_tokens units: its events report 0," in said
    assert "ftjob-gpu-hours: gpu_time GPU-seconds: its events report" in said
    assert "ftjob-cache-write: grader_cache_write judge-large tokens: its events report 0," in said
    assert "it follows amendment 1, but the archive has 0" in audited
