"""Five closes with grants, credits and moved jobs, and what a controller and an auditor then see.

January   acme/paused $40 and acme/plain $100, paid by $30 of promotion and $200 prepaid; old/kept $20;
          old/early pauses for $10, ends in February and moves to `new`, as does old/free, which cost nothing;
          quiet/silent works for $7 and is never heard of again
February  acme/paused is rolled back and ends, -$25; acme/plain is credited $15; old/kept moves to `new`
March     acme's prepayment expires
April     a file credits acme/plain and new/kept; grants pay four other organisations' invoices
May       three of those are credited

The story is over before any test looks, and a test that damages the books mends them.
"""

import re
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from hashlib import sha256
from types import SimpleNamespace

import pytest

from finance.office import HOSTILE, PRICES, Office, job, simple_job
from rftbill.finance.invoices import load_invoice
from rftbill.finance.parties import Parties
from rftbill.warehouse.months.invoices import list_invoices

pytestmark = pytest.mark.slow
PAUSED = "start 1 @0; commit 1.1 10 @10; save 1.1 @10; commit 1.2 30 @40; save 1.2 @40; pause 1 @40"
RESUMED = "start 2 <1.1 @0; commit 2.2 5 @5; succeed 2 @5"
BOOK = '[terms]\ntokens_at = "job_end"\n' + PRICES
PARTIES = """
[seller]
name = "Seller"
payment_days = 30
[customers.acme]
name = "Acme"
country = "de"
external_id = "=C-17"
payment_days = 14
[accounts]
"accounts receivable" = "1200 Debtors"
"""
SIGNED = "--reason", "Why", "--approver", "cfo"


def move(office, *job_ids):
    office.run("amend", *job_ids, "--org", "new", "--apply", *SIGNED)
    office.wait()


@contextmanager
def damaged(office, table, statement):
    office.alter(f"CREATE OR REPLACE TABLE whole ENGINE = Memory AS SELECT * FROM {table} FINAL")
    office.alter(statement)
    try:
        yield
    finally:
        office.alter(f"INSERT INTO {table} SELECT * FROM whole")


def winter(office, said, parties):
    office.send(
        *job("paused", "acme", "2025-01-20", PAUSED),
        *simple_job("plain", "acme", "2025-01-10", 100),
        *simple_job("kept", "old", "2025-01-10", 20),
        *job("early", "old", "2025-01-20", "start 1 @0; commit 1.1 10 @10; save 1.1 @10; pause 1 @10"),
        *job("early", "old", "2025-02-05", RESUMED)[1:],
        *job("free", "old", "2025-01-12", "start 1 @0; beat 1.1 5 @5; fail 1 @5"),
        *job("silent", "quiet", "2025-01-05", "start 1 @0; commit 1.1 7 @7"),
        {"type": "nonsense"},
    )
    office.run("dead-letters", "dismiss", "--all", "--reason", "A load test")
    office.grant("acme", 200, "prepaid", "--from", "2025-01-15", "--expires", "2025-04-01")
    office.grant("acme", 30, "promotional", "--from", "2025-01-01")
    office.grant("acme", 500, "prepaid", "--from", "2025-02-01")
    move(office, "early", "free")
    said.drafts = [f"{one.period} {one.total}" for one in list_invoices(office.warehouse, "old")]
    said.accrued = office.rows("SELECT job_id FROM accrued_revenue WHERE org_id = 'old'")
    said.balance = office.rows("SELECT remaining, uninvoiced, balance FROM balances")
    said.first = office.run("close", "2025-01", "--dry-run").output
    said.january = office.run("close", "2025-01", *parties, "--reason", "Month end").output

    office.send(*job("paused", "acme", "2025-02-05", RESUMED)[1:])
    move(office, "kept")
    office.credit("plain", "15", "ticket", "--month", "2025-02")
    office.credit("plain", "9", "mistake", "--month", "2025-02")
    office.run("credits", "reverse", "plain", "--id", "mistake", *SIGNED)
    said.forgotten = office.run("close", "2025-02", status=1).output
    office.run("close", "2025-02", *parties)
    office.run("grants", "void", "acme", "--id", "prepaid-500", *SIGNED)
    office.run("close", "2025-03", *parties)


def import_credits(office, said):
    """A preview and two runs, each with the credits that it left."""
    file = office.file("credits.csv", "job_id,amount\nplain,5\nunknown,1\npaused,15.01\nkept,2\n")
    command = "credits", "import", file, "--id", "outage", "--reason", "Outage", "--month", "2025-04"
    given = "SELECT job_id, total FROM uninvoiced_charges WHERE period = '2025-04' ORDER BY 1"
    apply = "--apply", "--approver", "cfo"
    said.imports = [
        (office.run(*command, *more, status=1).output, office.rows(given)) for more in ((), apply, apply)
    ]


def spring(office, said):
    """Grants pay all of April's invoices, and May credits a part of each."""
    newcomer = '[customers.newcomer]\nname = "Newcomer"\ncountry = "fr"\nexternal_id = "C-18"\n'
    parties = "--parties", office.file("spring.toml", PARTIES + newcomer)
    office.send(
        *(
            event
            for org in ("expired", "trial", "topped")
            for event in simple_job(org, org, "2025-04-10", 60)
        ),
        *simple_job("more", "trial", "2025-05-10", 10),
        *job("owing", "rest", "2025-04-05", f"{PAUSED}; use 1.1 a 9/0/0 @5"),  # a pause bills no tokens
        *job("resting", "rest", "2025-04-05", PAUSED),
    )
    start, end = ("--from", "2025-04-01"), ("--expires", "2025-05-01")
    office.grant("expired", 60, "prepaid", *start, *end)
    office.grant("trial", 60, "promotional", *start, *end)
    office.grant("topped", 60, "prepaid", *start)
    office.grant("newcomer", 60, "prepaid", *start)
    said.april = office.run("close", "2025-04", *parties).output
    for job_id in "expired", "trial", "topped":
        office.credit(job_id, "50", "ticket", "--month", "2025-05")
    office.wait()
    balances = "SELECT org_id, available, balance FROM balances WHERE org_id != 'acme' ORDER BY 1"
    said.balances = office.rows(balances)
    with damaged(office, "store_invoice_charges", "DELETE FROM store_invoice_charges WHERE org_id = 'trial'"):
        said.blocked = office.run("close", "2025-05", *parties, status=1).output
    office.run("close", "2025-05", *parties)
    said.closed_balances = office.rows(balances)


@pytest.fixture(scope="module")
def story(module_deployment):
    module_deployment.env["RFTBILL_ACTOR"] = "clerk"
    office, said = Office(module_deployment, BOOK), SimpleNamespace()
    parties = "--parties", office.file("parties.toml", PARTIES)
    winter(office, said, parties)
    import_credits(office, said)
    spring(office, said)
    return office, said, parties


@pytest.fixture(scope="module")
def office(story):
    return story[0]


@pytest.fixture(scope="module")
def said(story):
    return story[1]


def test_grants_pay_and_get_their_refunds_back(office, said):
    assert said.balance == ["730.00 140.00 500.00"]
    acme = "WHERE org_id = 'acme'"
    assert office.rows(f"SELECT period, total, amount_due FROM invoices {acme} ORDER BY 1") == [
        "2025-01 140.00 0.00",
        "2025-02 -40.00 0.00",
        "2025-04 -5.00 -5.00",
    ]
    assert office.rows(f"SELECT period, grant_id, amount FROM invoice_grants {acme} ORDER BY ALL") == [
        "2025-01 prepaid-200 110.00",
        "2025-01 promotional-30 30.00",
        "2025-02 prepaid-200 -40.00",
    ]
    sql = f"SELECT grant_id, drawn, lapsed, remaining, voided FROM grants {acme} ORDER BY position"
    assert office.rows(sql) == [
        "prepaid-200 70.00 130.00 0.00 False",
        "promotional-30 30.00 0.00 0.00 False",
        "prepaid-500 0.00 500.00 0.00 True",
    ]
    assert "voided" in office.run("grants", "list", "acme").output


def test_a_grant_is_given_once(office):
    assert "Nothing changed" in office.grant("acme", 30, "promotional")
    for amount, more, cause in (
        (31, (), "was used for 30.00 of promotional credit"),
        (30, ("--from", "2025-01-02"), "needs a new --id"),
    ):
        assert cause in office.grant("acme", amount, "promotional", *more, key="promotional-30", status=1)
    assert "was voided" in office.grant("acme", 500, "prepaid", status=1)
    closed = "--from", "2025-01-01", "--expires", "2025-04-01"
    assert "only closed months" in office.grant("acme", 1, "prepaid", *closed, status=1)
    assert "must expire after" in office.grant("acme", 1, "prepaid", "--expires", "2025-06-01", status=1)
    assert "void already" in office.run("grants", "void", "acme", "--id", "prepaid-500", *SIGNED).output
    assert (
        "has no grant" in office.run("grants", "void", "old", "--id", "prepaid-500", *SIGNED, status=1).output
    )


def test_the_journal_has_deferred_revenue_and_lapses_under_the_ledgers_names(story):
    office, _, parties = story
    rows = [row for row in office.export("journal", *parties) if row["org_id"] == "acme"]
    rows = [row for row in rows if row["date"] < "2025-04"]
    balances = Counter()
    for row in rows:
        balances[row["account"]] += Decimal(row["debit"]) - Decimal(row["credit"])
    assert balances == {
        "1200 Debtors": 0,
        "Revenue: training": -115,
        "Revenue: customer credits": 15,
        "Revenue: promotional credit": 30,
        "Prepayments receivable": 200,
        "Deferred revenue": 0,
        "Revenue: lapsed prepayments": -130,
    }
    assert {(row["external_id"], row["country"]) for row in rows} == {("'=C-17", "DE")}


def test_a_credit_for_an_invoiced_job_goes_on_the_named_month(office):
    invoice = load_invoice(office.warehouse, "acme", "2025-02", Parties())
    assert (invoice.status, invoice.kind) == ("issued", "credit_note")
    credits = [line for line in invoice.lines if line.item == "credit"]
    assert [(line.amount, line.note) for line in credits] == [(-15, HOSTILE), (-9, HOSTILE), (9, "")]
    for form in "html", "csv", "json":
        assert "15.00" in office.run("invoice", "acme", "2025-02", "--format", form).output
    assert "2025-02 is closed" in office.credit("plain", "1", "late", "--month", "2025-02", status=1)
    assert "has not begun" in office.credit("plain", "1", "early", "--month", "2099-02", status=1)
    assert "which was reversed" in office.credit("plain", "9", "mistake", status=1)
    assert "Nothing changed" in office.run("credits", "reverse", "plain", "--id", "mistake", *SIGNED).output
    assert (
        "has no credit"
        in office.run("credits", "reverse", "plain", "--id", "other", *SIGNED, status=1).output
    )


def test_a_job_moved_before_its_invoice_leaves_no_trace_and_one_moved_after_is_refunded(office, said):
    assert (said.drafts, said.accrued) == (["2025-01 20.00"], [])
    sql = (
        "SELECT org_id, period, job_id, sum(total) FROM invoice_charges"
        " WHERE org_id != 'acme' AND period < '2025-04' GROUP BY ALL"
    )
    assert sorted(office.rows(sql)) == [
        "new 2025-01 free 0.00",
        "new 2025-02 early 15.00",
        "new 2025-02 kept 20.00",
        "old 2025-01 kept 20.00",
        "old 2025-02 kept -20.00",
    ]
    assert office.rows("SELECT period, org_id, amount FROM accrued_revenue WHERE job_id = 'early'") == [
        "2025-01 new 10.00"
    ]
    assert not office.rows("SELECT 1 FROM uninvoiced_charges WHERE org_id = 'old'")


def test_a_close_warns_of_missing_details_and_is_blocked_by_lost_ones(said):
    assert "The seller has no name" in said.first
    assert "The seller has no name" not in said.january
    assert "the seller lacks details that 2025-01 had (name)" in said.forgotten
    assert "acme lacks details that INV-000001 had (name, country, external_id)" in said.forgotten
    assert "old lacks details that INV-000003 had (payment_days)" in said.forgotten


def test_an_invoice_with_money_due_has_a_due_date(office):
    rows = office.warehouse.query("SELECT * FROM invoices WHERE period = '2025-01' ORDER BY number")
    assert [row["due_on"] and row["due_on"] - row["issued_on"] for row in rows] == [None, None, timedelta(30)]


def test_a_close_lists_silent_jobs(said):
    assert re.search(
        r"1 silent job: 7\.00.*\n  - silent of quiet: 7\.00, silent for [\d,]+ days", said.january
    )


def test_one_view_says_who_did_what_and_why(office):
    office.run(
        "prices",
        "publish",
        office.file("new.toml", BOOK + '[[training]]\nmodel = "n"\nper_hour = 1'),
        "--reason",
        "A model",
    )
    found = office.rows("SELECT DISTINCT action, actor, approver, reason FROM actions")
    assert set(found) >= {
        "close clerk  Month end",
        "price_book clerk  A model",
        f"grant clerk cfo {HOSTILE}",
        "void clerk cfo Why",
        f"credit clerk {HOSTILE} {HOSTILE}",
        "reverse_credit clerk cfo Why",
        "amend clerk cfo Why",
        "dismiss clerk  A load test",
    }


def test_an_auditor_can_verify_a_digest(office, said):
    [kept] = re.findall(r"Digest: (\w{64})", said.january)
    assert "is the digest of 2025-01" in office.run("verify", kept.upper()).output
    assert "no close has the digest" in office.run("verify", kept[::-1], status=1).output
    chain = [""]
    for record in office.rows("SELECT record FROM close_records ORDER BY period"):
        chain.append(sha256((chain[-1] + sha256(record.encode()).hexdigest()).encode()).hexdigest())
    assert chain[1] == kept
    assert office.rows("SELECT digest FROM closes ORDER BY period") == chain[1:]


ACME = "org_id = 'acme' AND period = '2025-01'"
INVOICE, JOURNAL = ("invoice", "acme", "2025-01"), ("export", "journal", "2025-01")


@pytest.mark.parametrize(
    ("table", "change", "where", "refused"),
    [
        ("store_invoices", "map('name', 'Thief') AS seller", ACME, [INVOICE, ("audit",), ("reconcile",)]),
        ("store_invoices", "drawn - 1 AS drawn", ACME, [INVOICE]),
        ("store_invoice_charges", "'Pay me' AS note", ACME, [INVOICE]),
        ("store_grant_movements", "amount + 1 AS amount", ACME, [INVOICE]),
        ("store_accruals", "earned + 1 AS earned", "1", [JOURNAL]),
        ("store_closes", "total + 1 AS total", "1", [INVOICE, JOURNAL]),
        ("store_closes", "replace(record, 'Seller', 'Thief') AS record", "1", [INVOICE]),
        ("store_entries", "replace(record, '500.00', '900.00') AS record", "1", []),
    ],
)
def test_an_alteration_is_found(office, table, change, where, refused):
    with damaged(office, table, f"INSERT INTO {table} SELECT * REPLACE ({change}) FROM whole WHERE {where}"):
        for command in ("verify",), *refused:
            assert re.search("close log|closed over", office.run(*command, status=1).output)


def test_credits_from_a_file_are_previewed_and_given_once(said):
    (preview, after_preview), (first, after_first), (second, after_second) = said.imports
    for words in "has no charges", "more than the 15.00 billed", "7.00 in 2 new credits", "2 rows refused":
        assert words in preview
    assert after_preview == []
    assert "7.00 in 2" in first
    assert "0.00 in 0" in second
    assert after_first == after_second == ["kept -2.00", "plain -5.00"]


def test_an_altered_refund_is_found_though_its_charges_lines_are_the_same(office):
    change = """replace(record, '"refund":', '"nothing":') AS record"""
    statement = f"INSERT INTO store_charges SELECT * REPLACE ({change}) FROM whole WHERE job_id = 'paused'"
    with damaged(office, "store_charges", statement):
        for command in ("verify",), ("reconcile",), ("invoice", "acme", "2025-02"):
            assert "not those that 2025-02 was closed over" in office.run(*command, status=1).output


def test_the_advice_on_a_stray_entry_or_close_works(office):
    office.alter("INSERT INTO store_entries SELECT 99, record FROM store_entries LIMIT 1")
    office.alter("INSERT INTO store_closes (period, close_id) VALUES ('2024-01', 'it''s stray')")
    advice = office.run("close", "2025-03", status=1).output.partition("setup user: ")[2]
    for statement in advice.split("; "):
        office.alter(statement)
    office.run("close", "2025-03")
    office.run("verify")


def test_an_ended_prepayment_is_refunded_as_money_and_an_ended_promotion_lapses(office):
    wanted = [
        "expired credit_note -50.00 -50.00",
        "topped credit_note -50.00 0.00",
        "trial invoice -40.00 10.00",
    ]
    sql = "SELECT org_id, kind, total, amount_due FROM invoices WHERE period = '2025-05' ORDER BY 1"
    assert office.rows(sql) == wanted
    for org_id, kind, *_ in map(str.split, wanted):
        assert list_invoices(office.warehouse, org_id)[0].kind == kind
        assert load_invoice(office.warehouse, org_id, "2025-05", Parties()).kind == kind
        page = office.run("invoice", org_id, "2025-05", "--format", "html").output
        assert ("which has ended, so this amount lapses" in page) == (org_id == "trial")
    sql = "SELECT drawn, lapsed, remaining FROM grants WHERE org_id IN ('expired', 'trial') ORDER BY org_id"
    assert office.rows(sql) == ["60.00 0.00 0.00", "10.00 50.00 0.00"]


def test_a_close_is_blocked_by_an_earlier_invoice_that_has_lost_its_charges(said):
    assert "not those that 2025-04 was closed over: run `rftbill restore clickhouse`" in said.blocked


def test_a_balance_counts_the_refund_of_an_earlier_month_that_is_open(said):
    assert "topped 50.00 50.00" in said.balances
    assert said.balances == said.closed_balances


def test_a_paused_job_counts_as_silent_only_if_it_accrues(office, said):
    assert "owing of rest: 9.00, silent for" in said.april
    assert office.rows("SELECT job_id FROM silent_jobs ORDER BY 1") == ["owing", "silent"]
    assert office.rows("SELECT status FROM jobs WHERE org_id = 'rest'") == ["paused", "paused"]


def test_the_journal_names_a_customer_that_has_only_prepaid(office):
    rows = [row for row in office.export("journal", "2025-04") if row["org_id"] == "newcomer"]
    assert {(row["customer"], row["external_id"], row["country"]) for row in rows} == {
        ("Newcomer", "C-18", "FR")
    }


def test_the_books_reconcile_and_pass_the_audit(office):
    office.run("reconcile")
    office.run("audit")
