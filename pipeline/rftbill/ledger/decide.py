"""A job's next charge: what is owed, less what was billed; or the cause of its hold."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rftbill.ledger import policy
from rftbill.ledger.charges import Account, Charge, Command, Credit, Declined, net
from rftbill.ledger.job import Job
from rftbill.ledger.names import Reason
from rftbill.ledger.policy import KEPT, BillingEvent, Outlook
from rftbill.ledger.price_book import PriceBook
from rftbill.ledger.tally import Key, Line, Quantities, price, select, tally, total
from rftbill.ledger.units import NEVER, to_datetime

_MAX_QUANTITY = 2**62  # ClickHouse would wrap a larger one silently


class Held(Exception):
    """A charge must wait. The message is the cause."""


class _Carried(NamedTuple):
    """What was billable of the attempts `below` a pause's. It serves later events that inherit the same."""

    basis: tuple[object, ...] = ()
    below: int = 0
    inherited: tuple[int, int] | None = None
    quantities: Quantities | None = None


def _billable(
    job: Job, event: BillingEvent, book: PriceBook, charged: BillingEvent | None
) -> list[tuple[Key, int]]:
    memo, basis = job.memo(), (book.version, job.head.org_id, job.head.model, job.head.end)
    carried: _Carried = memo.carried or _Carried()
    if (
        carried.basis != basis
        or carried.below > event.attempt
        or carried.inherited != policy.inherited(job, event.attempt, carried.below)
    ):
        carried = _Carried()
    claimed = policy.claims_at(job, event, book.terms, carried.below)
    if missing := policy.unstarted(job, claimed):
        raise Held(f"attempt_started is missing for attempt {', '.join(map(str, missing[:10]))}")
    billed = policy.claims_at(job, charged, book.terms, carried.below) if charged else {}
    tallies = tally(job, Outlook(billed, claimed, claimed), book, claimed)
    own = select([tallies.pop(event.attempt)], KEPT) if event.attempt in tallies else []
    earlier = dict(carried.quantities or {})
    for key, quantity in select(tallies.values(), KEPT):
        earlier[key] = earlier.get(key, 0) + quantity
    if event.reason == "paused":
        memo.carried = _Carried(
            basis, event.attempt, policy.inherited(job, event.attempt, event.attempt), earlier
        )
    return [*earlier.items(), *own]


def owed(job: Job, event: BillingEvent, book: PriceBook, charged: BillingEvent | None = None) -> list[Line]:
    """All that the job owes at a billing event. `charged` changes nothing but lets cached tallies serve."""
    if not job.head.org_id:
        raise Held("job_created is missing")
    billable = _billable(job, event, book, charged)
    if event.reason == "paused" and book.terms.tokens_at == "job_end":
        billable = [(key, quantity) for key, quantity in billable if key[2] == "training"]
    unpriced = {
        f"no {'training' if item == 'training' else 'grader'} rate for {model}"
        for (_, _, item, model, unit_price), _ in billable
        if unit_price is None
    }
    if unpriced:
        raise Held("; ".join(sorted(unpriced)[:10]))
    lines = price(billable, book.terms)
    if any(line.quantity > _MAX_QUANTITY for line in lines):
        raise Held("a quantity is too large to be stored")
    return lines


def uncharged(job: Job, account: Account) -> list[BillingEvent]:
    """A pause first heard of after a later billing event was charged is not among them."""
    done = account.billing_event.position if account.billing_event else -1
    return [event for event in policy.billing_events(job) if event.position > done]


def next_charge(
    job: Job, account: Account, book: PriceBook, books: Mapping[str, PriceBook], through: int = NEVER
) -> Charge | None:
    """The charge that is due for billing events up to position `through`, if any. Raises `Held`.

    `book` prices it. `books`, by version, has the one that priced the job's latest charge.
    """
    if waiting := uncharged(job, account):
        event = waiting[0]
        return _charge(job, account, event, event.reason, book) if event.position <= through else None
    if account.billing_event is None:
        return None
    event = _latest_charged(job, account.billing_event)
    # Only a late event causes an adjustment: new code must not, so the facts must differ...
    if job.digest(event.attempt) == account.facts:
        return None
    # ...nor a new book, so the difference must show at the old prices.
    try:
        if not net(owed(job, event, books[account.price_book], event), less=account.billed):
            return None
    except Held:
        pass
    adjustment = _charge(job, account, event, "adjustment", book)
    return adjustment if adjustment.lines else None


def _latest_charged(job: Job, charged: BillingEvent) -> BillingEvent:
    """The charged event as the facts now have it: an earlier end may have taken its place."""
    events = policy.billing_events(job)
    if not events or events[-1].position != charged.position:
        raise Held("the billing event of its latest charge is missing")
    return events[-1]


def all_charges(job: Job, book: PriceBook) -> Iterator[Charge]:
    """The charges of a job whose events are all in. Raises `Held` at the first that must wait."""
    account = Account()
    for event in policy.billing_events(job):
        charge = _charge(job, account, event, event.reason, book)
        account.accept(charge)
        yield charge


def _charge(job: Job, account: Account, event: BillingEvent, reason: Reason, book: PriceBook) -> Charge:
    lines = net(owed(job, event, book, account.billing_event), less=account.billed)
    return Charge(
        charge_id=f"{job.job_id}/{account.charges + 1}",
        job_id=job.job_id,
        number=account.charges + 1,
        org_id=job.head.org_id,
        reason=reason,
        at=to_datetime(event.at),
        currency=book.currency,
        total=total(lines),
        lines=lines,
        price_book=book.version,
        billing_event=event,
        facts=job.digest(event.attempt),
    )


def answer(job: Job, account: Account, command: Command, book: PriceBook) -> Charge | Declined:
    """The charge that a person's command gives, or why it gives none."""
    try:
        if isinstance(command, Credit):
            charge = _credit(account, command, book)
        elif command.price_book != book.version:
            raise Held(f"the price book has changed since the preview, to {book.version}")
        else:
            charge = rerating(job, account, book)
    except Held as cause:
        return Declined(job.job_id, command.request_id, str(cause))
    return replace(charge, request_id=command.request_id, note=command.note, approver=command.approver)


def rerating(job: Job, account: Account, book: PriceBook) -> Charge:
    """The adjustment that brings a job to `book`'s prices. Raises `Held` if there is none to make."""
    if account.billing_event is None or uncharged(job, account):
        raise Held("its next charge will use the newest price book")
    adjustment = _charge(job, account, _latest_charged(job, account.billing_event), "adjustment", book)
    if not adjustment.lines:
        raise Held("the newest price book changes nothing")
    return adjustment


def _credit(account: Account, credit: Credit, book: PriceBook) -> Charge:
    if credit.key in account.credit_keys:
        raise Held(f"the key {credit.key} has been credited already")
    if not 0 < credit.amount <= account.creditable():
        raise Held(f"{credit.amount} is more than the {account.creditable()} billed and not yet credited")
    return Charge(
        charge_id=f"{credit.job_id}/{account.charges + 1}",
        job_id=credit.job_id,
        number=account.charges + 1,
        org_id=account.org_id,
        reason="credit",
        at=credit.at,
        currency=book.currency,
        total=-credit.amount,
        lines=[Line("credit", "", 1, -credit.amount, -credit.amount)],
        price_book="",
        credit_key=credit.key,
    )
