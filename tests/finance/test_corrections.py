"""Credits, price books, re-rating and reconciling, against one running worker. Each test has its own jobs."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from finance.office import HOSTILE, Office, job, simple_job
from rftbill.finance.invoices import load_invoice
from rftbill.finance.parties import Parties
from support.deployment import Deployment

APPROVAL = "--apply", "--reason", "Contract price", "--approver", "controller"


@pytest.fixture(scope="module")
def office(module_deployment: Deployment) -> Office:
    return Office(module_deployment)


def charges(office: Office, job_id: str) -> list[str]:
    return office.rows(f"SELECT reason, total FROM charges WHERE job_id = '{job_id}' ORDER BY number")


def newest_book_and(office: Office, rate: str) -> object:
    return office.file(
        "next.toml", f"{office.run('prices', 'show', '--toml').stdout}\n[[training]]\n{rate}\n"
    )


def test_a_credit_is_given_once_and_capped(office: Office) -> None:
    office.send(*simple_job("credited", "unhappy", "2025-01-10", 100))
    assert "Credited 30.00 USD to unhappy, as charge credited/2" in office.credit("credited", "$30", HOSTILE)
    assert "Nothing changed" in office.credit("credited", "30.00", HOSTILE)
    assert "used for 30.00 in credited/2, not for 31.00" in office.credit("credited", "31", HOSTILE, status=1)
    assert "more than the 70.00 billed" in office.credit("credited", "70.01", "second", status=1)
    assert "has no charges" in office.credit("unknown", "1", "first", status=1)
    office.credit("credited", "70", "second")
    assert charges(office, "credited") == ["succeeded 100.00", "credit -30.00", "credit -70.00"]
    assert office.rows("SELECT note, approver FROM charges WHERE charge_id = 'credited/2'") == [
        f"{HOSTILE} {HOSTILE}"
    ]

    [month] = office.rows("SELECT period FROM uninvoiced_charges WHERE charge_id = 'credited/2'")
    assert abs(datetime.fromisoformat(f"{month}-15T00:00Z") - datetime.now(UTC)).days < 20
    note = load_invoice(office.warehouse, "unhappy", month, Parties())
    assert (note.kind, note.lines[0].amount, note.lines[0].note) == ("credit_note", -30, HOSTILE)
    row = office.export("focus", month, "--org", "unhappy")[0]
    assert (row["ChargeCategory"], row["BilledCost"], row["ConsumedQuantity"]) == ("Credit", "-30.00", "")
    assert row["ChargeDescription"] == f"'{HOSTILE}"


def test_a_negative_credit_is_refused_as_an_amount(office: Office) -> None:
    refusal = office.run("credit", "a", "-2.50", "--reason", "r", "--approver", "a", "--id", "k", status=1)
    assert "give one above 0" in refusal.output


def test_racing_credits_neither_repeat_a_key_nor_pass_the_cap(office: Office) -> None:
    office.send(*simple_job("raced", "acme", "2025-01-10", 100))

    def credit(key: str) -> int:
        details = "--reason", "r", "--approver", "a", "--id", key
        return office.deployment.run("credit", "raced", 60, *details, check=False).returncode

    with ThreadPoolExecutor(3) as threads:
        statuses = list(threads.map(credit, ["one", "one", "two"]))
    assert statuses in ([0, 0, 1], [1, 1, 0])
    assert charges(office, "raced") == ["succeeded 100.00", "credit -60.00"]


def test_publishing_shows_the_difference_and_lifts_a_hold(office: Office) -> None:
    office.send(*simple_job("held", "acme", "2025-01-10", 10, model="new"))
    assert "held" in office.rows("SELECT job_id FROM holds")
    book = newest_book_and(office, 'model = "new"\nper_hour = 7200')
    assert "+ training new 7200.00" in " ".join(office.run("prices", "check", book).output.split())
    assert "7200" not in office.run("prices", "show").output

    assert "+ training new 7200.00" in " ".join(office.run("prices", "publish", book).output.split())
    office.wait()
    assert charges(office, "held") == ["succeeded 20.00"]
    assert "Nothing changes" in office.run("prices", "publish", book).output
    [version] = office.rows("SELECT price_book FROM charges WHERE job_id = 'held'")
    assert "7200.00" in office.run("prices", "show", version).output
    assert "no price book 'x'" in office.run("prices", "show", "x", status=1).output


def test_a_correction_reaches_only_the_jobs_chosen(office: Office) -> None:
    for job_id in ("chosen", "other"):
        office.send(*simple_job(job_id, "contracted", "2025-01-10", 100))
    book = newest_book_and(office, 'model = "m"\norg_id = "contracted"\nper_hour = 2700')
    for command in ("check", "publish"):
        assert "changes the past" in office.run("prices", command, book, status=1).output
    assert "as a correction" in office.run("prices", "publish", book, "--correction").output

    assert "Total: -50.00 USD in 2 adjustments" in office.run("rerate", "--org", "contracted").output
    assert "no job with a charge" in office.run("rerate", "--model", "none", status=1).output
    office.run("rerate", "chosen", "--apply", status=2)
    office.run("rerate", "--all", "--accept-facts", status=2)
    assert charges(office, "chosen") == ["succeeded 100.00"]

    issued = office.run("rerate", "chosen", *APPROVAL).output.partition("Issued:")[2]
    assert "Total: -25.00 USD in 1 adjustment" in issued
    assert "changes nothing" in office.run("rerate", "chosen", *APPROVAL).output
    assert charges(office, "chosen") == ["succeeded 100.00", "adjustment -25.00"]
    assert charges(office, "other") == ["succeeded 100.00"]
    assert office.rows("SELECT * FROM accrued_revenue WHERE org_id = 'contracted'") == []
    # The refund is of work that is not invoiced yet, so FOCUS calls it no correction.
    rows = office.export("focus", "2025-01", "--org", "contracted")
    assert [(row["ChargeClass"], row["BilledCost"]) for row in rows if row["x_ChargeId"] == "chosen/2"] == [
        ("", "75.00"),
        ("", "-100.00"),
    ]


def send_every_fate_and_spelling(office: Office) -> None:
    story = (
        "free 0 9 @0; start 1 @0; commit 1.1 10.4 @11; save 1.1 @11; commit 1.2 10 @21; beat 1.2 12 @21;"
        "use 1.2 a 9/2/5 @20; use 1.2 a 9/2/5 @21; pause 1 @22; start 2 <1.1 @30; commit 2.1 4 @34;"
        "commit 2.2 50 @40; save 2.2 @40; beat 2.3 1.0005 @42; use 2.3 b 3/0/1 @42"
    )
    events = job("messy", "acme", "2025-01-10", story)
    chat = {"prompt_tokens": 8.0, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 3}}
    events.append(events[-1] | {"usage_id": "c", "usage": chat, "loss": float("nan"), "seed": 10**30})
    events.append(events[-1] | {"usage_id": "d", "usage": chat | {"prompt_tokens_details": None}})
    assert "NaN" in json.dumps(events)
    office.send(*events, *simple_job("orphan", "acme", "2025-01-10", 5)[1:])
    assert office.rows("SELECT * FROM dead_letters") == []
    fates = "billed_seconds, captured_seconds, pending_seconds, lost_seconds, free_seconds, excluded_seconds"
    assert office.rows(f"SELECT {fates} FROM jobs WHERE job_id = 'messy'") == [
        "10.400 10.000 1.001 10.000 9.000 44.000"
    ]


# A statement for the job or organisation called NAME, and what `reconcile` then says.
DAMAGE = {
    "archive DELETE WHERE type = 'step_committed'": "NAME: seconds: its events report 0.000, but their",
    "archive DELETE WHERE type = 'grader_usage'": "NAME: grader_output g tokens: its events report 0, but",
    "jobs UPDATE lost_seconds = 0.001 WHERE 1": "NAME: seconds: its events report 10.000, but their fates",
    "jobs UPDATE billed_seconds = 9, lost_seconds = 1 WHERE 1": "NAME: seconds: it shows as billed 9.000",
    "jobs UPDATE charged_amount = 1 WHERE 1": "NAME: amount: it shows as billed 1.00, but its charges",
    "jobs DELETE WHERE 1": "NAME: seconds: its events report 10.000, but their fates add up to 0.000",
    "charges DELETE WHERE 1": "charge NAME/1 is on 1 invoices, not on 0",
    "charges UPDATE total = 1 WHERE 1": "charge NAME/1 differs from the sum of its lines",
    "invoice_charges DELETE WHERE 1": "charge NAME/1 is on 0 invoices, not on 1",
    "invoice_charges UPDATE total = 1 WHERE 1": "charge NAME/1 is not the same on its invoice",
    "invoices UPDATE total = 1 WHERE 1": "has a total of 1.00, but lines of 13.00",
    "invoices UPDATE number = 99 WHERE 1": "their numbers are not 1 to that",
}


def test_reconcile_passes_sound_books_and_finds_each_kind_of_damage(office: Office) -> None:
    story = "start 1 @0; commit 1.1 10 @10; use 1.1 a 1/0/1 @5; succeed 1 @10"
    names = [f"damaged-{index}" for index in range(len(DAMAGE))]
    office.send(*(event for name in names for event in job(name, name, "2024-05-10", story)), wait=False)
    send_every_fate_and_spelling(office)
    office.run("close", "2024-05")
    office.run("reconcile")

    for name, damage in zip(names, DAMAGE, strict=True):
        column = "job_id" if damage.startswith("archive") else "org_id"
        office.alter(f"ALTER TABLE store_{damage} AND {column} = '{name}' SETTINGS mutations_sync = 1")
    report = office.run("reconcile", "2024-05", status=1).output
    for name, difference in zip(names, DAMAGE.values(), strict=True):
        assert difference.replace("NAME", name) in report
