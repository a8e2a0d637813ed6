"""A quarter's books, closed month by month with late events between, and what finance then reads.

January   acme/plain $110; acme/crashed $20, with 7 s and $3 of tokens lost; beta/paused $40 at its pause;
          wasted/failed $0; beta/long starts
February  acme/crashed's late tokens, $5; beta/paused is rolled back and ends, -$25;
          beta/long ends, $200 at beta's own rate
March     nothing
April     acme/open $9, and the month stays open
"""

import json
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from finance.office import HOSTILE, PRICES, Office, focus_failures, job, simple_job
from rftbill.finance.invoices import NoInvoice, load_invoice
from rftbill.finance.parties import Parties
from rftbill.warehouse.months.invoices import list_invoices
from support.deployment import Deployment

FLEETS_TEXT = "CUDA error on rack-17"
PLAIN = "start 1 @0; free 1 4 @0; commit 1.1 100 @100; use 1.1 a 6/4/3 @50; succeed 1 @100"
CRASHED = (
    "start 1 @0; commit 1.1 10 @10; save 1.1 @10; beat 1.2 7 @17; use 1.2 a 3/0/0 @15; crash 1 @17;"
    "start 2 <1.1 @20; commit 2.2 10 @30; succeed 2 @30"
)
PAUSED = "start 1 @0; commit 1.1 10 @10; save 1.1 @10; commit 1.2 30 @40; save 1.2 @40; pause 1 @40"
OWN_RATE = (
    '[[training]]\nmodel = "m"\norg_id = "beta"\nfrom = 2025-01-31\nuntil = 2025-02-02\nper_hour = "1800"\n'
)


def january(office: Office) -> list[bytes]:
    commands = [("invoice", "acme", "2025-01", "--format", form) for form in ("html", "csv", "json")]
    commands += [("invoice", "beta", "2025-01", "--format", "json")]
    commands += [("export", form, "2025-01") for form in ("focus", "journal")]
    commands += [("export", "journal", "2025-01", "--accruals")]
    commands += [
        ("sql", f"SELECT * FROM {view} WHERE period = '2025-01' ORDER BY ALL")
        for view in ("invoices", "invoice_lines", "invoice_charges", "closes", "accrued_revenue")
    ]
    return [office.run(*command).stdout_bytes for command in commands]


@pytest.fixture(scope="module")
def books(module_deployment: Deployment) -> tuple[Office, list[bytes]]:
    office = Office(module_deployment, PRICES + OWN_RATE)
    plain = job("plain", "acme", "2025-01-10", PLAIN)
    plain[0]["project_id"] = "proj-1"
    crashed = job("crashed", "acme", "2025-01-11", CRASHED)
    crashed[6]["reason"] = FLEETS_TEXT
    failed = job("failed", "wasted", "2025-01-12", "start 1 @0; beat 1.1 5 @5; fail 1 @5")
    failed[-1]["reason"] = FLEETS_TEXT
    long = "start 1 @0; commit 1.1 120 @120; commit 1.2 280 @400; succeed 1 @400"
    office.send(
        *plain,
        *crashed,
        *failed,
        *job("paused", "beta", "2025-01-20", PAUSED),
        *job("long", "beta", "2025-01-31T23:58:30", long),
        *simple_job("open", "acme", "2025-04-01", 9),
    )
    name = json.dumps(HOSTILE)
    parties = office.file("parties.toml", f"[seller]\nname = {name}\n[customers.acme]\nname = {name}\n")
    office.run("close", "2025-01", "--parties", parties)
    at_the_close = january(office)

    office.send(
        plain[0] | {"project_id": "proj-2"},
        *job("crashed", "acme", "2025-01-11", "beat 1.2 8 @18; use 2.2 late 5/0/0 @25"),
        *job("paused", "beta", "2025-02-05", "start 2 <1.1 @0; commit 2.2 5 @5; succeed 2 @5")[1:],
    )
    office.run("close", "2025-02", "--parties", parties)
    office.run("close", "2025-03", "--parties", parties)
    return office, at_the_close


@pytest.fixture(scope="module")
def office(books: tuple[Office, list[bytes]]) -> Office:
    return books[0]


def test_each_organisation_with_charges_gets_one_numbered_invoice(office: Office) -> None:
    assert office.rows("SELECT invoice_id, period, org_id, kind, total FROM invoices ORDER BY number") == [
        "INV-000001 2025-01 acme invoice 130.00",
        "INV-000002 2025-01 beta invoice 40.00",
        "INV-000003 2025-01 wasted invoice 0.00",
        "INV-000004 2025-02 acme invoice 5.00",
        "INV-000005 2025-02 beta invoice 175.00",
    ]
    assert office.rows("SELECT period, invoices, total FROM closes ORDER BY period") == [
        "2025-01 3 170.00",
        "2025-02 2 180.00",
        "2025-03 0 0.00",
    ]


def test_every_charge_is_on_one_invoice_or_waits_for_its_month(office: Office) -> None:
    placed = "SELECT charge_id FROM invoice_charges UNION ALL SELECT charge_id FROM uninvoiced_charges"
    assert sorted(office.rows(placed)) == sorted(office.rows("SELECT charge_id FROM charges"))
    assert office.rows("SELECT charge_id, period, prior_period FROM uninvoiced_charges") == [
        "open/1 2025-04 False"
    ]


def test_late_events_leave_a_closed_month_byte_for_byte(books: tuple[Office, list[bytes]]) -> None:
    office, at_the_close = books
    assert office.rows("SELECT lost_seconds FROM jobs WHERE job_id = 'crashed'") == ["8.000"]
    assert all(at_the_close)
    assert january(office) == at_the_close


def test_a_late_charge_is_a_prior_period_item_of_the_next_month(office: Office) -> None:
    sql = "SELECT period, reason, prior_period, amount FROM invoice_lines WHERE charge_id = 'crashed/2'"
    assert office.rows(sql) == ["2025-02 adjustment True 5.00"]
    [line] = load_invoice(office.warehouse, "acme", "2025-02", Parties()).lines
    assert (line.charge_id, line.prior_period, f"{line.at:%F}") == ("crashed/2", True, "2025-01-11")


def test_an_invoice_has_the_lost_work_known_at_its_close(office: Office) -> None:
    def lost(org_id: str, period: str) -> list[str]:
        jobs = load_invoice(office.warehouse, org_id, period, Parties()).jobs
        return [f"{one.job_id} {one.total} {one.lost_seconds} {one.lost_amount}" for one in jobs]

    assert lost("acme", "2025-01") == ["crashed 20.00 7.000 10.00", "plain 110.00 0.000 0.00"]
    assert lost("acme", "2025-02") == ["crashed 5.00 1.000 1.00"]  # only what January's did not show
    assert lost("wasted", "2025-01") == ["failed 0.00 5.000 5.00"]
    assert lost("beta", "2025-02") == ["long 200.00 0.000 0.00", "paused -25.00 30.000 30.00"]


def test_an_open_month_is_a_draft(office: Office) -> None:
    listed = list_invoices(office.warehouse, "acme")
    assert [f"{one.period} {one.status} {one.invoice_id} {one.total}" for one in listed] == [
        "2025-04 draft None 9.00",
        "2025-02 open INV-000004 5.00",
        "2025-01 open INV-000001 130.00",
    ]
    assert load_invoice(office.warehouse, "acme", "2025-04", Parties()).customer.name == "acme"
    for org_id, period in ("acme", "2025-03"), ("acme", "2025-05"), ("' OR 1 --", "2025-01"):
        with pytest.raises(NoInvoice):
            load_invoice(office.warehouse, org_id, period, Parties())


def test_free_text_stays_text_and_the_fleets_never_shows(books: tuple[Office, list[bytes]]) -> None:
    office, documents = books
    assert office.rows("SELECT customer_name FROM invoices WHERE number = 1") == [HOSTILE]
    assert office.export("focus", "2025-01")[0]["BillingAccountName"] == f"'{HOSTILE}"
    assert office.export("focus", "2025-01")[0]["InvoiceIssuerName"] == f"'{HOSTILE}"
    assert office.export("journal", "2025-01")[0]["customer"] == f"'{HOSTILE}"
    assert office.rows(f"SELECT count() FROM events WHERE payload LIKE '%{FLEETS_TEXT}%'") == ["2"]
    assert not any(FLEETS_TEXT.encode() in document for document in documents)


def test_accrued_revenue_is_what_the_close_knew_to_be_earned_and_not_invoiced(office: Office) -> None:
    assert office.rows(
        "SELECT period, job_id, earned, invoiced, amount FROM accrued_revenue ORDER BY ALL"
    ) == [
        "2025-01 long 45.00 0.00 45.00",
    ]


def test_lost_work_has_its_cause(office: Office) -> None:
    assert office.rows("SELECT period, cause, job_id, seconds, amount FROM lost_work ORDER BY ALL") == [
        "2025-01 crash crashed 8.000 11.00",
        "2025-01 failure failed 5.000 5.00",
        "2025-01 rollback paused 30.000 30.00",
    ]


def test_focus_rows_add_up_to_their_invoices(office: Office) -> None:
    rows = office.export("focus", "2025-01") + office.export("focus", "2025-02")
    billed: Counter[str] = Counter()
    for row in rows:
        billed[row["InvoiceId"]] += Decimal(row["BilledCost"])
        for kind in ("List", "Contracted"):
            product = Decimal(row[f"{kind}UnitPrice"]) * Decimal(row["PricingQuantity"])
            assert product == Decimal(row[f"{kind}Cost"])
        assert abs(Decimal(row["ContractedCost"]) - Decimal(row["BilledCost"])) < Decimal("0.01")
    assert billed == {"INV-000001": 130, "INV-000002": 40, "INV-000004": 5, "INV-000005": 175}


def test_focus_marks_corrections_and_an_organisations_own_rate(office: Office) -> None:
    names = "x_ChargeId", "ChargeCategory", "ChargeClass", "ConsumedQuantity", "ListUnitPrice", "BilledCost"
    assert [[row[name] for name in names] for row in office.export("focus", "2025-02")] == [
        ["crashed/2", "Usage", "Correction", "5.0", "1000000.00", "5.00"],
        ["long/1", "Usage", "", "400.0", "3600.00", "200.00"],
        ["paused/2", "Usage", "Correction", "-30.0", "3600.00", "-30.00"],
        ["paused/2", "Usage", "", "5.0", "3600.00", "5.00"],
    ]
    assert {row["ResourceId"] for row in office.export("focus", "2025-02", "--org", "acme")} == {"crashed"}
    assert [(row["InvoiceId"], row["BilledCost"]) for row in office.export("focus", "2025-04")] == [
        ("", "9.00")
    ]


@pytest.mark.tools
def test_the_focus_validator_accepts_the_export(office: Office, tmp_path: Path) -> None:
    assert focus_failures(office, ("2025-01", "2025-02"), tmp_path) == {"InvoiceId-C-004-C"}


def test_the_journal_balances_entry_by_entry(office: Office) -> None:
    rows = office.export("journal", "2025-01", "--accruals")
    entries: Counter[str] = Counter()
    accounts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        amount = Decimal(row["debit"]) - Decimal(row["credit"])
        entries[row["entry_id"]] += amount
        accounts[row["date"], row["account"]] += amount
    assert set(entries.values()) == {0}
    assert accounts == {
        ("2025-01-31", "Accounts receivable"): 170,
        ("2025-01-31", "Revenue: training"): -160,
        ("2025-01-31", "Revenue: grader tokens"): -10,
        ("2025-01-31", "Unbilled receivable"): 45,
        ("2025-01-31", "Revenue: accrued"): -45,
        ("2025-02-01", "Unbilled receivable"): -45,
        ("2025-02-01", "Revenue: accrued"): 45,
    }
    assert "still open" in office.run("export", "journal", "2025-04", status=1).output


def test_the_journal_with_no_month_has_every_closed_one(office: Office) -> None:
    closed = office.rows("SELECT period FROM closes ORDER BY period")
    assert len(closed) > 1
    assert office.export("journal") == [row for month in closed for row in office.export("journal", month)]


def test_the_books_reconcile(office: Office) -> None:
    whole = " ".join(office.run("reconcile").output.split())
    assert "reported 591.000 17 = billed 544.000 14 + captured 0.000 0" in whole
    assert "lost 43.000 3 + free 4.000 0" in whole
    assert "charges 359.00 = invoiced 350.00 + uninvoiced 9.00 Reconciled: 6 jobs" in whole
    month = " ".join(office.run("reconcile", "2025-02").output.split())
    assert "charges 175.00 = invoiced 175.00 + uninvoiced 0.00 Reconciled: 3 jobs" in month


def test_describe_says_what_a_column_means(office: Office) -> None:
    described = office.run("sql", "DESCRIBE jobs").stdout
    assert re.search(r"^pending_amount\t.*a crash would lose", described, re.MULTILINE)


def test_the_manuals_queries_each_give_an_answer(office: Office) -> None:
    manual = (Path(__file__).parents[2] / "examples" / "finance.sql").read_text("utf-8")
    queries = re.findall(r"^-- [^\n]*\n(.*?);$", manual, re.DOTALL | re.MULTILINE)
    assert len(queries) == 10
    answers = [office.run("sql", query.replace("2025-09", "2025-01")).stdout for query in queries]
    first_rows = [" ".join(answer.partition("\n")[0].split()[:6]) for answer in answers]
    assert first_rows[9].startswith("2025-01 3 170 [] 20")
    assert first_rows[:9] == [
        "INV-000001 acme invoice USD 130",
        "2025-01 grader_cached_input g 4 2",
        "acme 130 0 130",
        "acme plain 110",
        "beta 45",
        "rollback 1 0.01 30",
        "2025-02 INV-000004 crashed/2 2025-01-11 adjustment 5",
        "crashed/2 acme adjustment 5",
        "2025-04 acme 1 9",
    ]
