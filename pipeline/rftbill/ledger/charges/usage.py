"""A job as it stands: its status, its work by fate, and what that is worth.

This is the one definition of what a job has used and been charged. The worker stores it in the job's row,
and the views, the API, `explain` and Grafana read that row.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import get_args

from msgspec import Struct

from rftbill.events import CORE_PHASES
from rftbill.ledger.charges.account import Account
from rftbill.ledger.charges.attempts import Attempt, attempts
from rftbill.ledger.charges.decide import stands_as_charged, uncharged
from rftbill.ledger.charges.lines import Line, total
from rftbill.ledger.charges.tally import price, select, tally
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.names import Status
from rftbill.ledger.prices.book_tables import Terms
from rftbill.ledger.prices.items import GPU_TIME, ITEMS, TRAINING, TokenCount, item_named
from rftbill.ledger.prices.price_book import PriceBook
from rftbill.ledger.prices.pricing import Pricing
from rftbill.ledger.rules import fates, policy, standing
from rftbill.ledger.rules.fates import FATES, KEPT, Fate
from rftbill.ledger.rules.measure import Bucket, Tally, column_sums
from rftbill.ledger.units import ZERO, half_up, to_seconds

_TOKEN_COUNTS = get_args(TokenCount)
_COUNTED_AT = {
    name: _TOKEN_COUNTS.index(item.token_count) for name, item in ITEMS.items() if item.token_count
}

_NO_TIME = dict.fromkeys(FATES, 0)

_Entries = list[tuple[Bucket, int]]
_What = tuple[str, str, str]  # item, model and variant


class PricedWork(Struct):
    fate: Fate
    item: str
    model: str
    variant: str
    quantity: int  # not rounded: see `Unit.measured_in`
    amount: Decimal

    def in_units(self) -> Decimal:
        """The quantity in its item's unit, so time is in seconds."""
        unit = item_named(self.item).unit
        if not unit.is_time:
            return Decimal(self.quantity)
        return to_seconds(half_up(self.quantity * 1000, unit.measured_in))


class PricedTokens(Struct):
    """One grader's `PricedWork` of one fate."""

    fate: Fate
    model: str
    counts: list[int]  # in the order of `TokenCount`
    amount: Decimal


class Loss(Struct):
    cause: str  # crash, failure, silence or rollback; a preemption counts as a rollback
    month: str
    elapsed_ms: int
    amount: Decimal  # of all its items, at the customer's prices


class JobUsage(Struct, kw_only=True):
    status: Status
    attempt: int  # the newest, and its latest step
    step: int
    kept_step: int  # the highest step that is not lost
    last_seen_at: int
    elapsed_ms: dict[Fate, int]
    free_ms: int
    phases_ms: dict[str, int]  # free phases, and core phases of kept steps whose commits give them
    training_seconds: int  # the kept time, rounded as the bill is
    work: list[PricedWork]
    losses: list[Loss]
    attempts: list[Attempt]
    used: Decimal  # the worth of all kept work: the job's whole cost if it were cancelled now
    used_by_day: dict[str, Decimal]  # what each day added to it
    pending: Decimal  # the part of `used` that a crash would make free
    charged: Decimal  # credits apart
    budget: Decimal | None
    flags: list[str]

    @property
    def accrued(self) -> Decimal:
        return self.used - self.charged

    @property
    def used_through(self) -> dict[str, Decimal]:
        """What was used by each month's end."""
        through, so_far = {}, ZERO
        for day, amount in self.used_by_day.items():
            through[day[:7]] = so_far = so_far + amount
        return through

    @property
    def tokens(self) -> list[PricedTokens]:
        found: dict[tuple[Fate, str], PricedTokens] = {}
        for line in self.work:
            if line.item in _COUNTED_AT:
                if not (sums := found.get(key := (line.fate, line.model))):
                    sums = found[key] = PricedTokens(*key, [0] * len(_TOKEN_COUNTS), ZERO)
                sums.counts[_COUNTED_AT[line.item]] += line.quantity
                sums.amount += line.amount
        return [found[key] for key in sorted(found)]


def job_usage(
    job: JobFacts, account: Account, book: PriceBook, books: Mapping[str, PriceBook], *, held: bool = False
) -> JobUsage:
    """`held` says that a charge or an adjustment is on hold, so the charges may not cover all the work."""
    pricing = account.pricing(book, books)
    terms, view = pricing.terms, fates.outlook(job, account.billing_event, pricing.terms)
    tallies = tally(job, view, pricing)
    by_fate, elapsed_ms = _by_fate(tallies.values(), account, terms)
    kept = [*by_fate["billed"], *by_fate["captured"], *by_fate["pending"]]

    # Once a job has stopped and its charges cover all its work, it is worth those charges, even if
    # they were made by earlier rules.
    now = standing.status(job)
    outstanding = held or by_fate["captured"] or by_fate["pending"]
    covered = now not in ("queued", "running") and not outstanding and not uncharged(job, account)
    charges = account.billed if covered else None
    work, used, pending = _work(by_fate, charges, pricing)

    phases_ms: dict[str, int] = {}
    for attempt in job.attempts.values():
        for phase, spent_ms in attempt.free_ms.items():
            phases_ms[phase] = phases_ms.get(phase, 0) + spent_ms
    free_ms = sum(phases_ms.values())
    core_ms = column_sums([part.phases_ms for part in tallies.values() if part.phases_ms])
    phases_ms.update(zip(CORE_PHASES, core_ms, strict=False))

    newest = max(job.attempts, default=0)
    stands = bool(account.stands_at) and stands_as_charged(job, account)
    flags = standing.flags(job, view, tallies, kept)
    if stands:  # nothing holds such a job
        flags = [*(flag for flag in flags if flag != "wrong_clock"), "earlier_rules"]
    return JobUsage(
        status=now,
        attempt=newest,
        step=standing.latest_step(job, newest),
        kept_step=standing.kept_step(job, view),
        last_seen_at=standing.last_seen_at(job),
        elapsed_ms=elapsed_ms,
        free_ms=free_ms,
        phases_ms=phases_ms,
        training_seconds=_training_seconds(elapsed_ms, charges, terms),
        work=work,
        losses=_losses(job, tallies, pricing) if by_fate["lost"] else [],
        attempts=list(attempts(job, view, pricing, tallies)),
        used=used,
        used_by_day=_used_by_day(kept, used, pricing),
        pending=pending,
        charged=total(account.billed),
        budget=standing.budget(job, book),
        flags=flags,
    )


def waits_for_the_end(item: str, account: Account, terms: Terms) -> bool:
    """Whether the job's latest charge left this item out, although it billed the steps that used it."""
    paused = account.billing_event is not None and account.billing_event.reason == "paused"
    return paused and policy.waits_for_the_end(item_named(item), terms)


def _by_fate(
    tallies: Iterable[Tally], account: Account, terms: Terms
) -> tuple[dict[Fate, _Entries], dict[Fate, int]]:
    """The quantities, and the time on the wall clock."""
    found: dict[Fate, _Entries] = {fate: [] for fate in FATES}
    elapsed_ms = _NO_TIME.copy()
    for part in tallies:
        for entry in part.quantities.items():
            fate = entry[0].fate
            waits = fate == "billed" and waits_for_the_end(entry[0].item, account, terms)
            found["captured" if waits else fate].append(entry)
        for (fate, _), spent_ms in part.elapsed_ms.items():
            elapsed_ms[fate] += spent_ms
    return found, elapsed_ms


def _training_seconds(elapsed_ms: dict[Fate, int], charges: list[Line] | None, terms: Terms) -> int:
    """As charged, if that was by the hour alone, and otherwise as kept."""
    lines = charges or []
    charged = sum(line.quantity for line in lines if line.item == TRAINING.name)
    if charged and all(line.item != GPU_TIME.name for line in lines):
        return charged
    return policy.rounded_quantity(TRAINING, sum(elapsed_ms[fate] for fate in KEPT), terms)


def _work(
    by_fate: dict[Fate, _Entries], charges: list[Line] | None, pricing: Pricing
) -> tuple[list[PricedWork], Decimal, Decimal]:
    """The lines, the worth of the kept ones, and that of the pending ones.

    With `charges`, billed work is worth those and not what the book says.
    """
    work, used, pending = [], ZERO, ZERO
    # A bill rounds all kept work together. So that the parts add up to it, each kept fate is worth what it
    # adds to the ones before it.
    so_far: _Entries = []
    before: dict[_What, Decimal] = {}
    for fate, entries in by_fate.items():
        if fate == "billed" and charges is not None:
            worth = _amounts(charges)
        elif not entries:
            continue
        elif fate in KEPT:
            so_far += entries
            worth = after = _amounts(price(so_far, pricing))
            if before:
                worth = {what: amount - before.get(what, ZERO) for what, amount in after.items()}
            before = after
        else:
            worth = _amounts(price(entries, pricing))
        quantities = dict.fromkeys(filter(worth.get, worth), 0)
        for key, quantity in entries:
            what = key[2:5]
            quantities[what] = quantities.get(what, 0) + quantity
        for what in sorted(quantities):
            work.append(PricedWork(fate, *what, quantities[what], worth.get(what, ZERO)))
        if fate in KEPT:
            used += (added := sum(worth.values(), ZERO))
            pending = added if fate == "pending" else pending
    return work, used, pending


def _amounts(lines: Iterable[Line]) -> dict[_What, Decimal]:
    sums: dict[_What, Decimal] = {}
    for line in lines:
        what = line.item, line.model, line.variant
        sums[what] = sums[what] + line.amount if what in sums else line.amount
    return sums


def _used_by_day(kept: _Entries, used: Decimal, pricing: Pricing) -> dict[str, Decimal]:
    """Each day adds what it does to the rounded total so far, so that the days add up to `used`."""
    by_day: dict[str, _Entries] = {}
    for entry in kept:
        by_day.setdefault(entry[0].day, []).append(entry)
    days, added, before = sorted(by_day), {}, ZERO
    so_far: dict[Bucket, int] = defaultdict(int)
    for day in days[:-1]:
        for key, quantity in by_day[day]:
            so_far[Bucket("billed", "", *key[2:])] += quantity
        after = total(price(so_far.items(), pricing))
        added[day], before = after - before, after
    if days:
        added[days[-1]] = used - before
    return added


def _losses(job: JobFacts, tallies: dict[int, Tally], pricing: Pricing) -> list[Loss]:
    groups: dict[tuple[str, str], _Entries] = {}
    lost_ms: dict[tuple[str, str], int] = defaultdict(int)
    for number, part in tallies.items():
        if lost := select([part], ["lost"]):
            cause = standing.loss_cause(job, number, pricing.terms)
            for key, quantity in lost:
                groups.setdefault((cause, key.month), []).append((key, quantity))
            for (fate, month), spent_ms in part.elapsed_ms.items():
                if fate == "lost":
                    lost_ms[cause, month] += spent_ms
    return [Loss(*when, lost_ms[when], total(price(lost, pricing))) for when, lost in sorted(groups.items())]
