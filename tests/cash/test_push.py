"""`rftbill stripe push`, against stripe-mock behind a relay that keeps state."""

import signal
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib import import_module

import pytest
import stripe as library
from msgspec.structs import replace

from cash.relay import Relay
from finance.office import simple_job
from gateway.served import Gateway
from rftbill.books.payments import Receivable
from rftbill.finance.payments import reverse_payment
from rftbill.finance.signer import Signer
from rftbill.finance.stripe.pushing import Pusher
from rftbill.local.ports import HOST, is_free, reserved_port
from rftbill.local.process import Child
from rftbill.settings import Settings
from rftbill.warehouse.months.alterations import require_as_closed
from support.operating import tool
from support.repairing import invoke
from support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.tools
TODAY = datetime.now(UTC).date()


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    with reserved_port() as port, reserved_port() as tls_port:
        command = [tool("stripe-mock"), "-http-addr", f"{HOST}:{port}", "-https-addr", f"{HOST}:{tls_port}"]
        mock = Child("stripe-mock", command, tmp_path_factory.mktemp("stripe") / "mock.log", {})
        mock.wait_ready(lambda: "Listening for HTTP" in mock.output() and not is_free(port), TIMEOUT_SECONDS)
        with Relay(port) as relay:
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            yield relay
            relay.shutdown()
        mock.kill()


@pytest.fixture
def stripe(relay):
    relay.forget()
    return relay


@pytest.fixture(scope="module")
def env(relay, books):
    """March has an invoice of 2,000 lines, a credit note and a wired invoice. April has four more."""
    books.send(
        *(event for number in range(2000) for event in simple_job(f"long-{number}", "long", "2025-03-10", 1)),
        *simple_job("job-early", "early", "2025-03-10", 100),
        *(
            event
            for org in ("gone", "late", "part", "unlinked")
            for event in simple_job(org, org, "2025-04-10", 100)
        ),
    )
    books.credit("job-credited", "30", "sorry", "--month", "2025-03")
    for org in ("long", "credited", "early", "gone", "late", "part"):
        books.gateway.json("PUT", f"organizations/{org}", {"stripe_customer_id": f"cus_{org}"})
    books.run("close", "2025-03")
    books.run("close", "2025-04")
    return {"RFTBILL_STRIPE_KEY": "sk_test_123", "RFTBILL_STRIPE_URL": relay.url}


def push(books, env, month, *more, status=0):
    return invoke(books.deployment, "stripe", "push", month, *more, status=status, **env).output


def pusher(stripe, **settings):
    return Pusher(Settings(stripe_key="sk_test_123", stripe_url=stripe.url, **settings), Signer("test"))


def owing(amount, currency="USD", paid=0, number="INV-900000", due_on=None):
    due, paid = Decimal(amount), Decimal(paid)
    return Receivable(number, "o", "2025-01", currency, TODAY, due_on, "open", due, paid, due - paid)


def held(stripe):
    return sorted(
        (one["customer"], one["object"], one.get("status", ""), one.get("amount", 0))
        for one in stripe.objects
    )


@pytest.mark.parametrize(
    ("mishap", "every"),
    [
        ("killed", 1),
        ("answer lost", 1),
        ("answer lost", 4),
    ],
)
def test_the_result_is_the_same_whichever_request_goes_wrong(books, stripe, env, mishap, every, monkeypatch):
    monkeypatch.setattr(library.HTTPClient, "INITIAL_DELAY", 0)
    wired, note = books.number("early", "2025-03"), books.number("credited", "2025-03")
    books.run("payments", "record", wired, "100", "--id", "wire")
    assert books.rows("SELECT count() FROM invoice_lines WHERE org_id = 'long'") == ["2000"]

    for request in range(1, 11, every):
        stripe.forget()
        pusher(stripe).push(owing(100, number=wired), "cus_early")  # as before the wire came
        stripe.requests.clear()
        if mishap == "killed":
            stripe.answers = lambda n=request: (
                len(stripe.requests) != n or books.deployment.processes[-1].kill()
            )
            with stripe.lock:
                process = books.deployment.start("stripe", "push", "2025-03", **env)
            assert process.wait(TIMEOUT_SECONDS) == -signal.SIGKILL, process.output()
        else:
            stripe.answers = lambda n=request: len(stripe.requests) != n
            push(books, env, "2025-03")
            assert len(stripe.requests) == 11, "the ten requests, and one of them again"
        stripe.keys.clear()  # a week goes by
        push(books, env, "2025-03")
        assert held(stripe) == [
            ("cus_credited", "customer_balance_transaction", "", -3000),
            ("cus_early", "invoice", "paid", 0),
            ("cus_early", "invoiceitem", "", 10000),
            ("cus_long", "invoice", "open", 0),
            ("cus_long", "invoiceitem", "", 200000),
        ], request
        [long] = stripe.all("invoice", customer="cus_long")
        assert (long["number"], long["total"], long["auto_advance"]) == (
            books.number("long", "2025-03"),
            200000,
            True,
        )
        assert books.standing("credited")[-1] == "paid -30.00 0.00"
        [credit] = stripe.all("customer_balance_transaction")
        reverse_payment(books.deployment.settings, note, credit["id"], Signer("test"))

    assert not books.stripe_says("invoice.paid", stripe.all("invoice", customer="cus_early")[0])
    assert books.standing("early") == ["paid 100.00 0.00"]


def test_what_is_paid_in_another_way_is_not_collected_again(books, stripe, env):
    late, part = books.number("late", "2025-04"), books.number("part", "2025-04")
    books.run("payments", "record", part, "25", "--id", "first")
    assert push(books, env, "2025-04", "--dry-run", status=1).count("would be invoiced") == 2
    assert {method for method, _ in stripe.requests} == {"GET"}
    said = push(books, env | {"RFTBILL_STRIPE_TAX": "yes"}, "2025-04", status=1)
    assert all(
        words in said for words in ("No such customer", "no stripe_customer_id", "1 of 4 need a person")
    )
    assert [(one["subtotal"], one["total"]) for one in stripe.all("invoice")] == [
        (10000, 12000),
        (7500, 9000),
    ]

    gateway = Gateway.start(books.deployment, **env)
    with gateway.client:
        answer = gateway.json(
            "PUT", f"invoices/{late}/payments/w", {"amount": "100", "paid_on": "2025-05-09"}
        )
    gateway.process.kill()
    assert (answer["stripe_problem"], stripe.all("invoice", number=late)[0]["status"]) == (None, "paid")

    said = invoke(
        books.deployment, "payments", "record", part, "25", "--id", "second", status=1, **env
    ).output
    assert "asks for 75.00 before tax" in said
    [collected] = stripe.all("invoice", number=part)
    collected["pre_payment_credit_notes_amount"] = 3000
    assert "1 of 4" in push(books, env, "2025-04", status=1)
    assert books.stripe_says("invoice.paid", collected)
    assert books.standing("part") == ["paid 100.00 0.00"]


def test_a_month_from_before_payments_were_recorded_is_pushed_only_if_it_is_said_to_be_owed(
    books, stripe, env, monkeypatch
):
    earlier = replace(require_as_closed(books.warehouse, "2025-01"), earlier=None)
    monkeypatch.setattr(import_module("rftbill.cli.stripe"), "require_as_closed", lambda *_: earlier)
    for more in [], ["--dry-run"]:
        assert "a second time" in " ".join(push(books, env, "2025-01", *more, status=1).split())
    assert stripe.requests == []
    push(books, env, "2025-01", "--uncollected")
    assert [one["total"] for one in stripe.all("invoice", customer="cus_credited")] == [10000]


@pytest.mark.parametrize(
    ("amount", "currency", "units"),
    [
        ("0.07", "USD", 7),
        ("0.00", "USD", 0),
        ("1234.00", "JPY", 1234),
        ("1234.00", "ISK", 123400),
        ("1234.00", "UGX", 123400),
        ("12.34", "HUF", 1234),
        ("12.34", "KWD", 12340),
        ("1234.00", "MGA", 1234),
    ],
)
def test_stripe_asks_for_exactly_what_is_due(stripe, amount, currency, units):
    assert not pusher(stripe).push(owing(amount, currency), "cus_1").needs_a_person
    assert [(one["subtotal"], one["currency"]) for one in stripe.all("invoice")] == [
        (units, currency.lower())
    ]


def test_nothing_is_made_of_a_paid_invoice_or_of_an_amount_that_stripe_cannot_count(stripe):
    assert pusher(stripe).push(owing(100, paid=100), "cus_1") == ("paid already", False)
    assert pusher(stripe).push(owing("12.40", "MGA"), "cus_1") == ("Stripe takes no fractions of MGA", True)
    assert stripe.objects == []


def test_a_debit_that_a_wire_could_not_stop_is_recorded_too(books, stripe):
    number = books.number("debited")
    pusher(stripe).push(owing(100, number=number), "cus_1")
    [invoice] = stripe.all("invoice")
    invoice["is_being_debited"] = True
    books.run("payments", "record", number, "100", "--id", "wire")
    assert pusher(stripe).push(owing(100, paid=100, number=number), "cus_1").needs_a_person
    assert books.stripe_says("invoice.paid", invoice)
    assert books.standing("debited") == ["paid 200.00 -100.00"]


def test_an_old_draft_is_found_and_asks_for_what_is_outstanding_now(stripe):
    pusher(stripe).push(owing(100, due_on=TODAY + timedelta(30)), "cus_1")
    [draft] = stripe.all("invoice")
    draft["status"] = "draft"
    for later in range(3):
        pusher(stripe).push(owing(1, number=f"INV-{later}"), "cus_1")
    stripe.keys.clear()
    pusher(stripe).push(owing(100, paid=40), "cus_1")
    assert (len(stripe.all("invoice")), draft["status"], draft["total"]) == (4, "open", 6000)
    assert (draft["given"]["collection_method"], draft["given"]["discounts"]) == ("send_invoice", "")
