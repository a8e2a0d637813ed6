"""A job's next charge: what is owed, less what was billed; or the cause of its hold."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from rftbill.ledger.charges import refunds
from rftbill.ledger.charges.account import Account, Charge, Declined
from rftbill.ledger.charges.lines import Line, net, total
from rftbill.ledger.charges.owed import owed
from rftbill.ledger.charges.review import hold_if_contradicted
from rftbill.ledger.facts.commands import Amend, Command, Credit, Rerate, ReverseCredit
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.holds import Held, NoCharge
from rftbill.ledger.names import Cause, Reason
from rftbill.ledger.prices.currencies import decimals_of
from rftbill.ledger.prices.items import CREDIT
from rftbill.ledger.prices.price_book import PriceBook
from rftbill.ledger.prices.pricing import Covered, Pricing
from rftbill.ledger.rules import policy
from rftbill.ledger.rules.contradictions import first_contradiction
from rftbill.ledger.rules.policy import BillingEvent
from rftbill.ledger.rules.version import RULES
from rftbill.ledger.units import NEVER, ZERO, to_datetime


def uncharged(job: JobFacts, account: Account) -> list[BillingEvent]:
    """A pause first heard of after a later billing event was charged is not among them."""
    done = account.billing_event.position if account.billing_event else -1
    return [event for event in policy.billing_events(job) if event.position > done]


def next_charge(
    job: JobFacts,
    account: Account,
    book: PriceBook,
    books: Mapping[str, PriceBook],
    through: int = NEVER,
    now: int = NEVER,
) -> Charge | None:
    """The charge that is due for billing events up to position `through`, if any. Raises `Held`.

    `book` is the newest, and `books` has all by version. `now` can delay a charge, and never prices it.
    """
    pricing = account.pricing(book, books)
    if is_back_from_the_dead(job, account):
        return _withdrawal(job, account, pricing)
    if waiting := uncharged(job, account):
        event = waiting[0]
        if event.position > through:
            return None
        hold_if_contradicted(job, account, event, pricing, now)
        return _charge(job, account, event, event.reason, pricing)
    if stands_as_charged(job, account) or (charged := latest_charged(job, account)) is None:
        return None
    hold_if_contradicted(job, account, charged, pricing, now)
    if _is_moving(job, account):
        return _charge(job, account, charged, "adjustment", pricing)
    if not account.by_earlier_rules and job.digest(charged.attempt) == account.facts:
        return None
    adjustment = _charge(job, account, charged, "adjustment", pricing)
    return adjustment if adjustment.lines else None


def is_back_from_the_dead(job: JobFacts, account: Account) -> bool:
    """Whether its latest charge is for a presumed failure, and that attempt has not failed after all."""
    presumed = [BillingEvent(end.reason, end.attempt, end.at) for end in job.amendment.presumed_dead.values()]
    if not (charged := account.billing_event) or charged not in presumed:
        return False
    end = policy.end_of(job)
    return not end or (end.reason, end.attempt) != (charged.reason, charged.attempt)


def _withdrawal(job: JobFacts, account: Account, pricing: Pricing) -> Charge:
    """Takes the job back to its last pause before the presumed failure, so that it can pause and end anew."""
    presumed = account.billing_event
    assert presumed, "the presumed failure was charged"
    pauses = [event for event in policy.billing_events(job) if event.position < presumed.attempt]
    if not pauses or _is_moving(job, account):
        return replace(_whole_refund(job, account, pricing, "late_event"), billing_event=None)
    pricing = pricing.as_at_the_pause_of(pauses[-1].attempt)
    hold_if_contradicted(job, account, pauses[-1], pricing, NEVER)
    return replace(_charge(job, account, pauses[-1], "adjustment", pricing), at=to_datetime(presumed.at))


def stands_as_charged(job: JobFacts, account: Account) -> bool:
    """Whether today's rules must leave the job alone: see `rule_changes`."""
    if not account.by_earlier_rules or account.stands_at == "":
        return False
    return account.stands_at is None or account.stands_at == job.digest()


def latest_charged(job: JobFacts, account: Account) -> BillingEvent | None:
    """The event last charged, as the facts now have it: another end may have taken its place."""
    charged, events = account.billing_event, policy.billing_events(job)
    if charged is None or (charged.reason == "paused" and job.amendment.ignore_pause.get(charged.attempt)):
        return None  # the job's next charge settles it
    if not events or events[-1].position != charged.position:
        raise Held("missing_billing_event")
    return events[-1]


def all_charges(job: JobFacts, book: PriceBook, now: int = NEVER) -> Iterator[Charge]:
    """The charges of a job whose events are all in. Raises `Held` at the first that must wait."""
    account = Account()
    for event in policy.billing_events(job):
        pricing = account.pricing(book, {})
        hold_if_contradicted(job, account, event, pricing, now)
        charge = _charge(job, account, event, event.reason, pricing)
        account.accept(charge)
        yield charge


def _is_moving(job: JobFacts, account: Account) -> bool:
    return bool(account.org_id and job.amendment.org_id) and account.org_id != job.org_id


def _is_a_persons_doing(job: JobFacts, account: Account, event: BillingEvent, pricing: Pricing) -> bool:
    """Whether amendments since the latest charge change this one, or let it go ahead."""
    if all(one.amendment.presumed_dead for one in job.amendments()[account.amendments :]):
        return False
    before = job.with_first_amendments(account.amendments)
    if account.stands_at:
        return True
    if event not in policy.billing_events(before) or first_contradiction(before, event, pricing.terms, NEVER):
        return True
    try:
        return bool(net(owed(job, event, pricing), less=owed(before, event, pricing)))
    except Held:
        return True


def _charge(job: JobFacts, account: Account, event: BillingEvent, reason: Reason, pricing: Pricing) -> Charge:
    cause: Cause = "late_event" if reason == "adjustment" else ""
    if by_a_person := _is_a_persons_doing(job, account, event, pricing):
        cause = "amendment"
    if account.stands_at:
        cause = "new_rules"
    if _is_moving(job, account):
        # The new organisation has been charged nothing, so it pays by the newest book.
        cause, pricing = "moved_in", Pricing(pricing.newest)
    owing = owed(job, event, pricing, account.billing_event)
    if cause == "moved_in" and (account.billed or account.credited):
        # This comes after `owed`, so that nobody is refunded while the other half of the move is held.
        return _whole_refund(job, account, pricing, "moved_out")
    price_book = pricing.books_for(event.attempt).for_training[0].version
    covered = pricing.covered_after(event.attempt, at_a_pause=event.reason == "paused")
    work, refund = net(owing, less=account.billed), refunds.refund_at(job, account, event, pricing)
    return _numbered(
        job.job_id,
        account,
        [*work, *_credit_line(account, account.granted, total(owing))],
        org_id=job.org_id,
        reason=reason,
        at=to_datetime(event.at),
        currency=pricing.currency,
        price_book=price_book,
        billing_event=event,
        facts=job.digest(event.attempt),
        covered=None
        if covered == [Covered(event.attempt, price_book, event.reason == "paused")]
        else covered,
        refund=refund and refunds.within(refund, work, pricing.terms.round_to_seconds),
        **_because(job, cause, by_a_person=by_a_person or cause == "moved_in"),
    )


def _whole_refund(job: JobFacts, account: Account, pricing: Pricing, cause: Cause) -> Charge:
    assert account.billing_event, "something was billed"
    return _numbered(
        job.job_id,
        account,
        [*net([], less=account.billed), *_credit_line(account, account.granted, ZERO)],
        org_id=account.org_id,
        reason="adjustment",
        at=to_datetime(account.billing_event.at),
        currency=pricing.currency,
        price_book=account.price_book,
        billing_event=account.billing_event,
        covered=[],
        **_because(job, cause, by_a_person=cause == "moved_out"),
    )


def _because(job: JobFacts, cause: Cause, *, by_a_person: bool) -> dict[str, Any]:
    fields = {"cause": cause, "amendments": len(job.head.amendments)}
    if not by_a_person:
        return fields
    latest = [one for one in job.amendments() if not one.amendment.presumed_dead][-1]
    # A note is for the job's present organisation, and not for one that it is leaving.
    return fields | _words(latest) | ({"customer_note": ""} if cause == "moved_out" else {})


def _words(command: Command | Amend) -> dict[str, str]:
    return {"note": command.note, "customer_note": command.customer_note, "approver": command.approver}


def _credit_line(account: Account, granted: Decimal, owing: Decimal) -> list[Line]:
    """For the change in the credit in force, if there is one."""
    change = account.credited - policy.credit_in_force(granted, owing)
    return [Line(CREDIT.name, "", 1, change, change)] if change else []


def _numbered(job_id: str, account: Account, lines: list[Line], **fields: Any) -> Charge:
    number = account.charges + 1
    charge_id = f"{job_id}/{number}"
    return Charge(
        charge_id=charge_id,
        job_id=job_id,
        number=number,
        total=total(lines),
        lines=lines,
        rules=RULES,
        **fields,
    )


def answer(job: JobFacts, account: Account, command: Command, book: PriceBook) -> Charge | Declined:
    """The charge that a person's command gives, or why it gives none."""
    try:
        if not isinstance(command, Rerate):
            charge = _credit(account, command, book)
        elif command.price_book != book.version:
            raise NoCharge(f"the price book has changed since the preview, to {book.version}")
        else:
            charge = rerating(job, account, book)
    except NoCharge as cause:
        return Declined(job.job_id, command.request_id, str(cause))
    return replace(charge, request_id=command.request_id, **_words(command))


def rerating(job: JobFacts, account: Account, book: PriceBook) -> Charge:
    """The adjustment that brings a job to `book`'s prices. Raises `NoCharge` if there is none to make."""
    due = uncharged(job, account) or _is_moving(job, account) or is_back_from_the_dead(job, account)
    if due or (charged := latest_charged(job, account)) is None:
        raise NoCharge("it must have its next charge first")
    hold_if_contradicted(job, account, charged, Pricing(book), NEVER)
    adjustment = _charge(job, account, charged, "adjustment", Pricing(book))
    if not adjustment.lines:
        raise NoCharge("the newest price book changes nothing")
    return replace(adjustment, cause="new_rules" if account.stands_at else "rerating")


def reversal_key(credit_key: str) -> str:
    """The `credit_key` of the charge that takes a credit back."""
    return f"{credit_key} (reversed)"


def _credit(account: Account, command: Credit | ReverseCredit, book: PriceBook) -> Charge:
    if isinstance(command, ReverseCredit):
        key, change = reversal_key(command.key), -command.amount
        if key in account.credit_keys:
            raise NoCharge(f"the credit {command.key} has been reversed already")
        if command.key not in account.credit_keys or not 0 < command.amount <= account.granted:
            raise NoCharge(f"no credit of {command.amount} has the key {command.key}")
    else:
        key, change = command.key, command.amount
        if key in account.credit_keys:
            raise NoCharge(f"the key {key} has been credited already")
        if not 0 < change <= account.creditable():
            raise NoCharge(f"{change} is more than the {account.creditable()} billed and not yet credited")
        if change != round(change, decimals_of(book.currency)):
            raise NoCharge(f"{book.currency} has no amount such as {change}")
    return _numbered(
        command.job_id,
        account,
        _credit_line(account, account.granted + change, total(account.billed)),
        org_id=account.org_id,
        reason="credit",
        at=command.at,
        currency=book.currency,
        price_book="",
        credit_key=key,
        granted=change if change < 0 else None,
    )
