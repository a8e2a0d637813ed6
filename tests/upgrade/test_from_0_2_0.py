"""Today's code on what release 0.2.0 stored.

One deployment serves every test. `upgraded` notes how it looks straight after the upgrade, and `april`
then bills on and closes the month. Only the last test changes anything, and the others read those notes.
"""

from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.repairing import settle
from upgrade import misbilled, printed, stored
from upgrade.trainer import cut_off_trainer
from upgrade.upgrading import Upgraded, failed, new_charges, retired_and_live
from upgrade.v0_2_0 import jobs
from upgrade.v0_2_0.jobs import LIVE, RETIRED

DATA = Path(jobs.__file__).parent
RELEASED = stored.read_data("printed", {}, DATA)
SIGNED = "--reason", "After the upgrade", "--approver", "controller"
# Later releases may word these differently.
WORDING = "hold", "description", "memo", "message"
# The jobs whose input the release left unread: five steps, and a credit.
UNREAD = "running", "credited"
OF_WORK = "jobs", "job_work", "job_tokens", "daily_spend", "lost_work"
# These depend on the day on which they are read.
OF_THIS_MONTH = {
    "balances": ("balance", "available"),
    "limits": ("period", "amount", "used", "state"),
    "silent_jobs": ("silent_days",),
}
# What `april` charges.
LATER = {
    "pruned": ["adjustment 100.00"],
    "restored": ["adjustment 2.20"],
    "parked": ["succeeded 100.00"],
    "running": ["succeeded 893.80"],  # 5 hours and 179 grader calls
    "paused": ["succeeded 200.00"],
    "no-start": ["succeeded 100.00"],
    "no-rate": ["succeeded 70.00"],
    "contradicted": ["succeeded 400.00"],
    "mistyped": ["adjustment 100.00"],
    "over-limit": ["succeeded 200.00"],
    "spooled": ["succeeded 306.60"],  # two steps of the release's client, and one of today's
    "amended-retired": ["adjustment 2.20"],
    "moved-after-invoice": ["adjustment 2.20"],
    "old-price": ["adjustment 10.00"],
}


@pytest.fixture(scope="module")
def upgraded(module_deployment):
    return Upgraded(module_deployment, DATA, "2026-04")


def bill_on(upgraded):
    deployment, run = upgraded.deployment, upgraded.run
    upgraded.send(
        RETIRED["pruned"].later().then("step_committed", step=3, seconds=3600),
        # Step 2 of the attempt that crashed was restored, and step 3 was lost.
        RETIRED["restored"].later().calls(2, "late", attempt=1).calls(3, "late", attempt=1),
        RETIRED["parked"].later().starts(restores=(1, 2)).steps(3, 3).succeeds(),
        # Only its amendment makes the first attempt's work billable.
        RETIRED["amended-retired"].later().calls(2, "late", attempt=1),
        RETIRED["moved-after-invoice"].later().calls(1, "late"),
        jobs.UNREAD.later().steps(46, 50, minutes=6, calls=1).succeeds(),
        LIVE["paused"].later().starts(restores=(1, 2)).steps(3, 4).succeeds(),
        LIVE["over-limit"].later().succeeds(),
    )
    upgraded.correct_the_mistyped_step()
    prices = deployment.directory / "prices.toml"
    prices.write_text(run("prices", "show", "--toml") + '\n[[training]]\nmodel = "unlisted"\nper_hour = 70\n')
    run("prices", "publish", prices)
    run("amend", "contradicted", "--suggested", "--apply", *SIGNED)
    run("rerate", "old-price", "--apply", *SIGNED)
    with cut_off_trainer(deployment, jobs.day(4, 17)) as (fleet, train):
        job = fleet.job("spooled")
        with job.attempt(checkpoints=deployment.directory / "checkpoints", restored_step=2) as attempt:
            train(attempt, 3)
        job.succeeded()
    run("send-spool", deployment.directory / "spool")
    settle(deployment, [jobs.WITHHELD])


@pytest.fixture(scope="module")
def april(upgraded):
    deployment, run, seen = upgraded.deployment, upgraded.run, SimpleNamespace()
    seen.may_start = {
        org_id: deployment.run("may-start", org_id, check=False).returncode
        for org_id in ("org-acme", "org-globex", "org-prepaid", "org-trial")
    }
    # Its `attempt_started` would be refused again.
    repeatable = {job_id: job for job_id, job in (RETIRED | LIVE).items() if job_id != "quarter-gpu-live"}
    # The others are left alone, so that it is a late event that brings each out of retirement.
    upgraded.send(*(job for job_id, job in repeatable.items() if job_id not in LATER))
    seen.repeated_acts = [
        run("credit", "credited", "25.00", "--id", "TICKET-1", *SIGNED),
        run("credits", "reverse", "credited", "--id", "MISTAKE", *SIGNED),
        run("grant", "org-prepaid", 1000, "--kind", "prepaid", "--id", "PO-1", *SIGNED),
        run("limit", "org-acme", "--monthly", 50_000, *SIGNED),
    ]
    seen.after_repeats = upgraded.views()

    bill_on(upgraded)
    upgraded.retire_every_job()
    upgraded.send(*repeatable.values())
    (parties := deployment.directory / "parties.toml").write_text(jobs.PARTIES, encoding="utf-8")
    run("close", "2026-04", "--parties", parties, "--override", "A shared GPU is not billed yet")
    seen.views, seen.checks = upgraded.views(), upgraded.checks()
    seen.documents = upgraded.documents("invoice", "export")
    seen.verified = [run("verify", row["digest"]) for row in upgraded.released.views["closes"]]
    return seen


def test_the_data_has_every_kind_of_thing_that_the_release_stores():
    def kinds(view, column):
        return {row[column] for row in RELEASED["views"][view]}

    assert retired_and_live(DATA) == [RETIRED.keys(), LIVE.keys()]
    assert kinds("closes", "period") == {"2026-02", "2026-03"}
    assert kinds("grant_movements", "movement") == {"granted", "drawn", "returned", "refunded", "lapsed"}
    assert kinds("grants", "voided") == {True, False}
    assert kinds("limits", "kind") == {"monthly", "balance"}
    assert kinds("charges", "cause") >= {"rerating", "moved_out", "moved_in"}
    assert kinds("holds", "job_id") == {"no-start", "no-rate", "contradicted", "quarter-gpu-live"}
    assert kinds("budget_alerts", "limit_kind") == {"", "balance"}
    assert kinds("dead_letters", "resolution") == {"", "dismissed"}
    assert kinds("prunings", "job_id") == {"pruned"}


def test_every_command_keeps_its_flags():
    assert printed.lost_flags(RELEASED["commands"]) == []


def test_every_view_keeps_its_columns(upgraded):
    assert printed.changes(upgraded.released.columns, upgraded.shown.columns) == []


def test_every_job_appears_in_the_margins(upgraded):
    upgraded.assert_every_job_has_a_margin()


def test_the_only_new_charge_is_the_credit_that_was_waiting(upgraded):
    assert new_charges(upgraded.released.views, upgraded.shown.views) == {"credited": ["credit -10.00"]}


@pytest.mark.parametrize("view", RELEASED["views"])
def test_a_view_shows_the_same_rows(view, upgraded):
    def unaffected(row):
        if view == "budget_alerts":  # a limit's alerts go out again in each month
            return not row["limit_kind"] or f"/{RELEASED['views']['limits'][0]['period']}/" in row["alert_id"]
        if view in ("charges", "charge_lines", "uninvoiced_charges"):
            return row["charge_id"] != "credited/5"
        if view == "actions":
            return (row["action"], row["amount"]) != ("credit", "-10")
        is_of_work = view in OF_WORK or (view == "accrued_revenue" and not row["frozen"])
        if is_of_work and row["job_id"] in upgraded.standing:
            return False
        return row.get("job_id") not in UNREAD or view.startswith("invoice")

    released, shown = (
        list(filter(unaffected, side.views[view])) for side in (upgraded.released, upgraded.shown)
    )
    causes = ("cause",) if view in ("holds", "dead_letters") else ()
    ignore = "updated_at", *WORDING, *causes, *OF_THIS_MONTH.get(view, ())
    assert printed.changes(released, shown, ignore) == []


@pytest.mark.parametrize("kind", ["invoice", "export journal", "export focus", "explain"])
def test_documents_keep_their_content(kind, upgraded):
    commands = [command for command in upgraded.released.documents if command.startswith(kind)]
    assert commands
    for command in commands:
        if command.split()[1] not in (*UNREAD, *upgraded.standing):
            released, shown = upgraded.released.documents[command], upgraded.shown.documents[command]
            assert printed.document_changes(command, released, shown, WORDING) == []


def test_the_keys_give_the_same_answers(upgraded):
    answers, job = printed.without_reasons(upgraded.released.api), "/v1/fine_tuning/jobs"
    # The waiting credit changes the draft among Acme's invoices.
    for path in "/v1/invoices", f"{job}/running", f"{job}/credited", f"{job}/credited/charges":
        del answers["org-acme"][path]
    for month in "2026-02", "2026-03":
        del answers["org-acme"][f"/v1/spend?period={month}"]["months"]["2026-04"]  # the unread steps
    for job_id in upgraded.standing:
        del answers[misbilled.ORG][f"{job}/{job_id}"]
    if upgraded.standing:  # the spend has their lost work
        answers[misbilled.ORG].pop("/v1/spend?period=2026-03")
    assert printed.changes(answers, upgraded.shown.api, ("updated_at", *WORDING)) == []
    assert printed.get(upgraded.port, "/v1/fine_tuning/jobs", upgraded.released.keys["revoked"])[0] == 401


def test_limits_still_decide_who_may_start(april):
    assert april.may_start == {"org-acme": 0, "org-globex": 0, "org-prepaid": 0, "org-trial": 3}


def test_audit_reconcile_and_verify_pass(upgraded, april):
    assert failed(upgraded.shown.checks) == {}
    assert failed(april.checks) == {}


def test_repeating_an_event_or_an_act_changes_nothing(upgraded, april):
    assert all("Nothing changed" in said for said in april.repeated_acts), april.repeated_acts
    for view in "charges", "holds", "dead_letters", "grants", "actions":
        assert april.after_repeats[view] == upgraded.shown.views[view]


def test_later_events_and_acts_give_exactly_their_charges(upgraded, april):
    assert new_charges(upgraded.shown.views, april.views) == LATER
    assert [row["job_id"] for row in april.views["holds"]] == ["quarter-gpu-live"]
    assert list((upgraded.deployment.directory / "spool").glob("*/*")) == []


def test_closed_months_keep_their_figures_digests_and_documents(upgraded, april):
    for view in "closes", "close_records", "invoices", "invoice_lines", "grant_movements", "accrued_revenue":
        released, now = (
            [row for row in views[view] if "2026-02" <= row["period"] < "2026-04"]
            for views in (upgraded.released.views, april.views)
        )
        assert released
        assert now == released, view
    for month, said in zip(("2026-02", "2026-03"), april.verified, strict=True):
        assert f"is the digest of {month}" in said
    assert april.documents.items() <= upgraded.shown.documents.items()


def test_the_open_month_closes_with_the_next_numbers_and_draws_on_the_releases_grants(upgraded, april):
    invoices = sorted(april.views["invoices"], key=lambda row: row["number"])
    assert [row["number"] for row in invoices] == list(range(1, len(invoices) + 1))
    owed = {
        row["org_id"]: (Decimal(row["total"]), Decimal(row["amount_due"]))
        for row in invoices
        if row["period"] == "2026-04"
    }
    assert owed["org-prepaid"] == (180, 0)
    assert owed["org-trial"] == (200, 200)
    # Its grant expired before the work was done, but 0.2.0 gave a grant for the whole month.
    assert owed["org-lapsing"] == (100, 0)
    left = {row["grant_id"]: Decimal(row["remaining"]) for row in april.views["grants"]}
    assert {grant_id: amount for grant_id, amount in left.items() if amount} == {"PO-1": 820, "PO-2": 700}


def test_audit_lists_no_job_that_the_release_billed_rightly(upgraded):
    assert upgraded.standing <= misbilled.job_ids(misbilled.AS_CHARGED)


@pytest.mark.slow
def test_jobs_that_the_release_billed_wrongly_stay_as_charged_until_mended(upgraded, april):
    misbilled.assert_they_stay_as_charged_until_mended(upgraded, misbilled.AS_CHARGED)
