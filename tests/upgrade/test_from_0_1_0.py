"""Today's code on what release 0.1.0 stored.

One deployment serves every test. `upgraded` notes how it looks straight after the upgrade, and `october`
then bills on and closes the month. A new case puts its events in `_late_events` and its charges in `_LATER`.
"""

from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.repairing import settle
from upgrade import misbilled, printed, stored
from upgrade.upgrading import Upgraded, failed, new_charges, retired_and_live
from upgrade.v0_1_0 import jobs
from upgrade.v0_1_0.jobs import LIVE, RETIRED

_DATA = Path(jobs.__file__).parent
_RELEASED = stored.read_data("printed", {}, _DATA)
# Later releases may word these differently.
_WORDING = ("cause", "hold", "description", "memo", "message")
# The release's rows of these jobs mix a corrected price with the charged one, and show this as accrued.
_MISPRICED = {"corrected-live": 40, "cut": -50}
# The jobs whose input the release left unread.
_UNREAD = ("running", "credited")
# What each job of `jobs._both_ways` nets as released, the flag that mends it, and what it nets then.
_UNDER_EARLIER_RULES = {
    "forgot-restores": (200, "--suggested", 1000),
    "stale-end": (200, "--suggested", 1000),
    "rollouts-ahead": (450, "--accept", 300),
    "graded-ahead": (150, "--accept", 120),
    "anthropic-cache": (118, "--accept", 124),
    "below-zero": (-150, "--accept", 0),
}


@pytest.fixture(scope="module")
def upgraded(module_deployment):
    return Upgraded(module_deployment, _DATA, "2025-10")


@pytest.fixture(scope="module")
def released(upgraded):
    return upgraded.released


@pytest.fixture(scope="module")
def shown(upgraded):
    return upgraded.shown


@pytest.fixture(scope="module")
def standing(upgraded):
    """A worker rewrites the rows of these, with their time and tokens by today's rules."""
    return upgraded.standing & LIVE.keys()


def _late_events():
    yield from RETIRED["plain"].later().then("step_committed", step=3, seconds=3600).events
    yield from RETIRED["graded"].later().calls(3, "late").events
    # Step 2 of the attempt that crashed was restored, and step 3 was lost.
    yield from RETIRED["restored"].later().calls(2, "late", attempt=1).calls(3, "late", attempt=1).events
    yield from RETIRED["parked"].later().starts(restores=(1, 2)).steps(3, 3).succeeds().events
    yield from jobs.UNREAD.later().steps(46, 50, minutes=6, calls=1).succeeds().events
    yield from LIVE["paused"].later().starts(restores=(1, 2)).steps(3, 4).succeeds().events
    yield jobs.WITHHELD


_LATER = {
    "plain": ["adjustment 100.00"],
    "graded": ["adjustment 2.20"],
    "restored": ["adjustment 2.20"],
    "parked": ["succeeded 100.00"],
    "running": ["succeeded 893.80"],  # 5 hours and 179 grader calls
    "paused": ["succeeded 200.00"],
    "held": ["succeeded 100.00"],
    "mistyped": ["adjustment 100.00"],
    "spooled": ["succeeded 204.40"],
}


@pytest.fixture(scope="module")
def october(upgraded):
    deployment, every_job = upgraded.deployment, RETIRED | LIVE
    # The others are left alone, so that it is a late event that brings each out of retirement.
    upgraded.send(*(job for job_id, job in every_job.items() if job_id not in _LATER))
    after_repeats = upgraded.views()

    upgraded.correct_the_mistyped_step()
    upgraded.run("send-spool", deployment.directory / "spool")
    settle(deployment, _late_events())

    upgraded.retire_every_job()
    upgraded.send(*every_job.values())
    (parties := deployment.directory / "parties.toml").write_text(jobs.PARTIES, encoding="utf-8")
    return SimpleNamespace(
        after_repeats=after_repeats,
        close=deployment.run("close", "2025-10", "--parties", parties, check=False),
        views=upgraded.views(),
        documents=upgraded.documents(),
        checks=upgraded.checks(),
    )


def test_the_data_has_live_and_retired_jobs():
    assert retired_and_live(_DATA) == [RETIRED.keys(), LIVE.keys()]


def test_every_command_keeps_its_flags():
    assert printed.lost_flags(_RELEASED["commands"]) == []


def test_every_view_keeps_its_columns(released, shown):
    # The values are the same, and ClickHouse before 26.9 refuses the released type.
    assert printed.changes(released.columns, shown.columns) == [
        "/dead_letters/resolved was 'LowCardinality(UInt8)', and is 'UInt8'"
    ]


def test_every_job_appears_in_the_margins(upgraded):
    upgraded.assert_every_job_has_a_margin()


def test_the_only_new_charge_is_the_credit_that_was_waiting(released, shown):
    assert new_charges(released.views, shown.views) == {"credited": ["credit -10.00"]}


def test_the_migration_alone_gives_each_job_the_figures_that_a_worker_would(upgraded, shown, standing):
    """No worker rewrites a retired job's row. The live jobs' rows are rewritten, so they can be compared."""

    def figures(row):
        work = sorted((line["fate"], line["item"], line["model"], line["quantity"]) for line in row["work"])
        return row["used_amount"], row["accrued_amount"], row["training_seconds"], row["grader_tokens"], work

    migrated = {row["job_id"]: row for row in upgraded.migrated_jobs}
    for row in shown.jobs:
        if row["job_id"] not in (*_UNREAD, *standing):
            assert figures(migrated[row["job_id"]]) == figures(row), row["job_id"]
    for corrected in map(migrated.get, _MISPRICED):
        assert (corrected["used_amount"], corrected["accrued_amount"]) == (200, 0)
        assert [line["amount"] for line in corrected["work"]] == [200]


def test_the_one_hold_stays_and_there_is_no_other(released, shown):
    assert [row["job_id"] for row in shown.views["holds"]] == ["held"]
    assert shown.views["holds"][0]["held_since"] == released.views["holds"][0]["held_since"]


@pytest.mark.parametrize("view", _RELEASED["views"])
def test_a_view_shows_the_same_rows(view, released, shown, standing):
    def comparable(rows):
        if view in ("jobs", "job_tokens", "accrued_revenue"):
            return [row for row in rows if row["job_id"] not in (*_UNREAD, *_MISPRICED, *standing)]
        if view == "lost_work":
            return [row for row in rows if row["job_id"] not in standing]
        if view == "events":
            return [row for row in rows if row["job_id"] != "running"]
        return [row for row in rows if row.get("charge_id") != "credited/3"]

    ignore = ("updated_at", *(_WORDING if view in ("jobs", "holds", "dead_letters") else ()))
    assert printed.changes(comparable(released.views[view]), comparable(shown.views[view]), ignore) == []


@pytest.mark.parametrize("job_id", _MISPRICED)
def test_a_finished_job_has_used_what_it_was_charged_despite_a_correction(job_id, released, shown):
    def figures(views):
        (row,) = [row for row in views["jobs"] if row["job_id"] == job_id]
        return [Decimal(row[f"{name}_amount"]) for name in ("used", "charged", "accrued")]

    assert figures(released.views) == [200 + _MISPRICED[job_id], 200, _MISPRICED[job_id]]
    assert figures(shown.views) == [200, 200, 0]
    org_id = (RETIRED | LIVE)[job_id].events[0]["org_id"]
    billing = shown.api[org_id][f"/v1/fine_tuning/jobs/{job_id}"]["billing"]
    assert [billing["used"], billing["charged"], billing["accrued"]] == ["200.00", "200.00", "0.00"]
    assert [row for row in shown.views["accrued_revenue"] if row["job_id"] == job_id] == []


def test_a_job_that_stands_as_charged_is_flagged_and_keeps_its_amounts(released, shown, standing):
    def amounts(views):
        names = "used_amount", "charged_amount", "accrued_amount"
        return [[row[name] for name in names] for row in views["jobs"] if row["job_id"] in standing]

    assert amounts(shown.views) == amounts(released.views)
    assert {row["job_id"] for row in shown.jobs if "earlier_rules" in row["flags"]} == standing


def test_issued_invoices_keep_their_content(released, shown, october):
    for command, document in released.documents.items():
        assert printed.document_changes(command, document, shown.documents[command], _WORDING) == []
    assert october.documents == shown.documents


def test_the_keys_give_the_same_answers(released, shown, standing):
    skipped = {
        f"/v1/fine_tuning/jobs/{job_id}"
        for job_id in (*_MISPRICED, *standing, "credited", "credited/charges")
    }
    for org_id, own in released.api.items():
        answers = {
            path: printed.without_reasons(answer) for path, answer in own.items() if path not in skipped
        }
        assert printed.changes(answers, shown.api[org_id], ("updated_at", *_WORDING)) == []


def test_a_revoked_key_stays_revoked(released, upgraded):
    assert printed.get(upgraded.port, "/v1/fine_tuning/jobs", released.keys["revoked"])[0] == 401


def test_audit_reconcile_and_verify_pass(shown, october):
    assert failed(shown.checks) == {}
    assert failed(october.checks) == {}


def test_sending_events_again_changes_nothing(shown, october):
    for view in "charges", "holds", "dead_letters", "budget_alerts":
        assert october.after_repeats[view] == shown.views[view]


def test_later_events_give_exactly_their_charges(upgraded, shown, october):
    assert new_charges(shown.views, october.views) == _LATER
    assert october.views["holds"] == []
    assert list((upgraded.deployment.directory / "spool").glob("*/*")) == []


def test_the_next_month_closes_with_the_next_numbers(october):
    assert october.close.returncode == 0, october.close.stdout + october.close.stderr
    invoices = [
        (row["invoice_id"], row["org_id"], Decimal(row["total"]))
        for row in october.views["invoices"]
        if row["period"] == "2025-10"
    ]
    # Acme owes `_LATER`, and what the release had charged: $254.40 paused, $100 mistyped and $10 rerated.
    assert invoices == [
        ("INV-000004", "org-acme", Decimal("2067.00")),
        ("INV-000005", "org-globex", Decimal("1468.00")),
        ("INV-000006", misbilled.ORG, sum(map(misbilled.AS_CHARGED.get, jobs.MISBILLED))),
    ]


@pytest.mark.slow
def test_audit_lists_what_the_release_charged_wrongly_and_amend_mends_it(upgraded, october):
    deployment = upgraded.deployment
    cases = {
        f"{name}-{kept}": case for name, case in _UNDER_EARLIER_RULES.items() for kept in ("live", "retired")
    }

    def listed():
        others = misbilled.job_ids(jobs.MISBILLED)
        return {job_id: words for job_id, words in upgraded.listed_by_audit().items() if job_id not in others}

    found, events = listed(), deployment.query("SELECT count() FROM events")
    assert found.keys() == cases.keys()
    assert upgraded.netted(cases) == {job_id: before for job_id, (before, _, _) in cases.items()}
    for job_id, (before, flag, after) in cases.items():
        for words in f" {before}.00", f" {after}.00", f"`rftbill amend {job_id} {flag}`":
            assert words in found[job_id]

    for flag in "--suggested", "--accept":
        chosen = [job_id for job_id, case in cases.items() if case[1] == flag]
        upgraded.mend(chosen, flag)
    assert upgraded.netted(cases) == {job_id: after for job_id, (_, _, after) in cases.items()}
    assert listed() == {}
    causes = deployment.query("SELECT job_id, approver FROM charges WHERE cause = 'new_rules'")
    assert {row["job_id"]: row["approver"] for row in causes if row["job_id"] in cases} == dict.fromkeys(
        cases, "controller"
    )
    assert deployment.query("SELECT count() FROM events") == events
    upgraded.run("reconcile")


@pytest.mark.slow
def test_jobs_that_0_2_0_also_billed_wrongly_stay_as_charged_until_mended(upgraded, october):
    misbilled.assert_they_stay_as_charged_until_mended(upgraded, jobs.MISBILLED)
