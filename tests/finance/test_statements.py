"""Grants on invoices, in FOCUS and in the journal, over two closes.

January   acme uses $140, of $30 promotional and $200 prepaid; late uses $10 of $100 prepaid, which expires;
          idle prepays $60
February  acme is refunded $25 and uses $50; $20 of late's January is reported; idle's grant is voided
March     acme uses $500, and the month stays open
"""

import csv
import io
import json
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace
from typing import get_args

import pytest
from msgspec.structs import replace

from finance.documents.reading import Page, pdf_text
from finance.office import Office, focus_failures, job, simple_job
from rftbill.books.movements import MovementKind
from rftbill.finance.documents.formats import FORMATS
from rftbill.finance.invoices import load_invoice
from rftbill.finance.parties import Parties

PAUSED = "start 1 @0; commit 1.1 10 @10; save 1.1 @10; commit 1.2 30 @40; save 1.2 @40; pause 1 @40"
MONTHS = "2025-01", "2025-02"


@pytest.fixture(scope="module")
def story(module_deployment):
    office, start = Office(module_deployment), ("--from", "2025-01-01")
    parties = "--parties", office.file("parties.toml", '[customers.acme]\nname = "Müller GmbH"')
    office.send(
        *simple_job("plain", "acme", "2025-01-10", 100),
        *job("paused", "acme", "2025-01-20", PAUSED),
        *simple_job("early", "late", "2025-01-10", 10),
    )
    office.grant("acme", 30, "promotional", *start, key="TRIAL")
    office.grant("acme", 200, "prepaid", *start, key="PO-1")
    office.grant("late", 100, "prepaid", *start, "--expires", "2025-02-01", key="PO-2")
    office.grant("idle", 60, "prepaid", *start, key="PO-3")
    drafts = [load_invoice(office.warehouse, "acme", "2025-01", Parties())]
    office.run("close", "2025-01", *parties)
    office.send(
        *job("paused", "acme", "2025-02-05", "start 2 <1.1 @0; commit 2.2 5 @5; succeed 2 @5")[1:],
        *simple_job("more", "acme", "2025-02-10", 50),
        *simple_job("most", "acme", "2025-03-10", 500),
        *simple_job("delayed", "late", "2025-01-11", 20),
    )
    office.run("grants", "void", "idle", "--id", "PO-3", "--reason", "Recalled", "--approver", "cfo")
    drafts += [load_invoice(office.warehouse, "acme", month, Parties()) for month in ("2025-02", "2025-03")]
    office.run("close", "2025-02", *parties)
    return SimpleNamespace(office=office, drafts=drafts)


@pytest.fixture(scope="module")
def office(story):
    return story.office


def invoice(office, org_id="acme", period="2025-02"):
    return load_invoice(office.warehouse, org_id, period, Parties())


def figures(document):
    return [(one.grant_id, one.opening, dict(one.movements()), one.remaining) for one in document.grants]


def test_an_invoice_gives_each_grants_opening_balance_movements_and_rest(office):
    assert figures(invoice(office, period="2025-01")) == [
        ("TRIAL", 0, {"granted": 30, "drawn": 30}, 0),
        ("PO-1", 0, {"granted": 200, "drawn": 110}, 90),
    ]
    assert figures(invoice(office)) == [("PO-1", 90, {"returned": 25, "drawn": 50}, 65)]
    assert figures(invoice(office, "late")) == [("PO-2", 0, {"reinstated": 20, "drawn": 20}, 0)]


def test_a_draft_gives_what_its_close_will_after_the_open_months_before_it(story, office):
    january, february, march = story.drafts
    assert [january.grants, february.grants] == [invoice(office, period=month).grants for month in MONTHS]
    assert figures(march) == [("PO-1", 65, {"drawn": 65}, 0)]
    text = Page(FORMATS["html"].render(march)).text
    assert "Your credit, were this month closed today" in text
    assert "Amount due" not in text


def test_every_format_has_the_statement(office):
    files = {form: FORMATS[form].render(invoice(office)) for form in FORMATS}
    for text in Page(files["html"]).text, pdf_text(files["pdf"]):
        assert (
            "Returned to your prepaid credit PO-1 $25.00 Paid from your prepaid credit PO-1 -$50.00" in text
        )
        assert (
            "PO-1 prepaid Opening balance $90.00 Returned from refunds $25.00"
            " Paid towards this invoice -$50.00 Remaining $65.00"
        ) in text
    [grant] = json.loads(files["json"])["grants"]
    wanted = {"opening": "90.00", "returned": "25.00", "drawn": "50.00", "remaining": "65.00"}
    assert wanted.items() <= grant.items()
    rows = list(csv.DictReader(io.StringIO(files["csv"].decode("utf-8-sig"), newline="")))
    assert {row["movement"]: row["grant_amount"] for row in rows if row["grant_id"] == "PO-1"} == wanted
    assert sum(Decimal(row["amount"]) for row in rows) == 25


def test_a_csv_file_tells_excel_that_it_is_utf_8_if_that_matters(office):
    def has_mark(*command):
        return office.run(*command).stdout_bytes.startswith(b"\xef\xbb\xbf")

    assert has_mark("invoice", "acme", "2025-02", "--format", "csv")
    assert has_mark("export", "journal", "2025-02")
    assert not has_mark("invoice", "late", "2025-02", "--format", "csv")
    assert not has_mark("export", "focus", "2025-02")


def test_an_earlier_releases_invoice_gains_nothing(office):
    earlier = replace(invoice(office), grants=None)
    heading = FORMATS["csv"].render(earlier).splitlines()[0]
    assert (heading.split(b",")[0], heading.split(b",")[-1]) == (b"invoice_id", b"customer_external_id")
    assert "grants" not in json.loads(FORMATS["json"].render(earlier))
    assert "Opening balance" not in Page(FORMATS["html"].render(earlier)).text


def test_focus_bills_what_is_payable(office):
    rows = [row for month in MONTHS for row in office.export("focus", month)]
    billed = Counter()
    for row in rows:
        billed[row["InvoiceId"]] += Decimal(row["BilledCost"])
    due = dict(office.warehouse.stream("SELECT invoice_id, amount_due FROM invoices"))
    assert dict(billed) == due | {"": 200 + 100}

    names = "ChargeCategory", "x_ChargeReason", "BilledCost", "EffectiveCost"
    shown = {org_id: [] for org_id in ("acme", "late", "idle")}
    for row in rows:
        shown[row["BillingAccountId"]].append(" ".join(row[name] for name in names))
    assert shown["acme"][:4] == [
        "Usage paused 30.00 40.00",
        "Usage succeeded 0.00 100.00",
        "Credit drawn -30.00 -30.00",
        "Purchase granted 200.00 0.00",
    ]
    assert shown["late"] == [
        "Usage succeeded 0.00 10.00",
        "Purchase granted 100.00 0.00",
        "Usage lapsed 0.00 90.00",
        "Usage succeeded 0.00 20.00",
        "Usage reinstated 0.00 -20.00",
    ]
    assert shown["idle"] == ["Purchase granted 60.00 0.00", "Purchase voided -60.00 0.00"]
    assert len(office.export("focus", "2025-01", "--org", "idle")) == 1
    assert "has no invoice" in office.run("export", "focus", "2025-01", "--org", "nobody", status=1).output


@pytest.mark.tools
def test_the_focus_validator_accepts_the_grants_rows(office, tmp_path):
    # It cannot tell which rows are on an invoice, so it wants `InvoiceId` both null and not null in each.
    rules = {f"InvoiceId-C-{rule}" for rule in ("000-O", "003-C", "004-C", "005-C")}
    assert focus_failures(office, MONTHS, tmp_path) == rules


def test_the_journal_posts_every_movement_of_a_prepaid_grant(office):
    rows = [row for row in office.export("journal") if row["account"] == "Deferred revenue"]
    assert {row["entry_id"].split("-")[0].lower() for row in rows} == set(get_args(MovementKind)) - {
        "refunded"
    }
    assert sum(Decimal(row["credit"]) - Decimal(row["debit"]) for row in rows) == 65
    office.run("reconcile")
