"""Sums a job's steps by fate and price, and rounds the sums into lines."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeVar

from msgspec import Struct

from rftbill.ledger import policy
from rftbill.ledger.chunk import CHUNK_STEPS, Chunk
from rftbill.ledger.job import Job
from rftbill.ledger.names import Item
from rftbill.ledger.policy import NO_CLAIM, WHOLE, Claim, Fate, Outlook, Rules
from rftbill.ledger.price_book import PriceBook, Terms
from rftbill.ledger.units import NEVER, ZERO, cost, half_up, to_datetime

GRADER_ITEMS: tuple[Item, ...] = ("grader_input", "grader_cached_input", "grader_output")
_NO_RATE = (None, None, None)
_T = TypeVar("_T")
_DAY_MS = 86_400_000

# Fate, the month in which the step began, item, model, and unit price if the book has one.
Key = tuple[Fate, str, Item, str, Decimal | None]
Quantities = dict[Key, int]  # milliseconds or tokens, never 0


class Line(Struct, frozen=True):
    item: Item
    model: str
    quantity: int  # seconds or tokens
    unit_price: Decimal  # per hour, or per million tokens
    amount: Decimal


class Tally(NamedTuple):
    quantities: Quantities
    clock_ms: int
    was_cut: bool  # by the wall clock
    commits: int  # of new work, step 0 apart
    phases_ms: tuple[int, ...]  # of kept steps, as their commits explain them


def tally(job: Job, view: Outlook, book: PriceBook, only: Iterable[int] | None = None) -> dict[int, Tally]:
    """By attempt. A chunk is gone through again only if it, or a rule that bears on it, has changed."""
    tallies = {}
    for number in job.chunks if only is None else (number for number in only if number in job.chunks):
        rules = policy.rules(job, number, view, book.terms)
        fixed = _shared((book.version, job.head.org_id, job.head.model, *rules[:3]))
        quantities: Quantities = {}
        running_ms, was_cut, commits, phases = 0, False, 0, []
        for index, chunk in job.chunks_of(number):
            first = index * CHUNK_STEPS
            claims = (
                _within(rules.billed, first),
                _within(rules.captured, first),
                _within(rules.pending, first),
            )
            inputs = fixed, running_ms, *claims
            if chunk.memo is None or chunk.memo[0] != inputs:
                chunk.memo = inputs, _tally_chunk(job, chunk, rules, running_ms, book)
            part: Tally = chunk.memo[1]
            for key, quantity in part.quantities.items():
                quantities[key] = quantities.get(key, 0) + quantity
            running_ms += part.clock_ms
            was_cut |= part.was_cut
            commits += part.commits
            if part.phases_ms:
                phases.append(part.phases_ms)
        tallies[number] = Tally(quantities, running_ms, was_cut, commits, column_sums(phases))
    return tallies


def _within(claim: Claim, first: int) -> Claim:
    """The simplest claim that treats the chunk starting at step `first` as `claim` does."""
    last = first + CHUNK_STEPS - 1
    if claim.through >= last:
        return WHOLE
    return NO_CLAIM if claim.through < first and claim.above >= last else claim


def _tally_chunk(job: Job, chunk: Chunk, rules: Rules, running_ms: int, book: PriceBook) -> Tally:
    quantities: Quantities = {}
    total_ms, was_cut, commits, phases = 0, False, 0, []
    org_id, model, tokens = job.head.org_id, job.head.model, chunk.tokens()

    def add(key: Key, quantity: int) -> None:
        if quantity:
            quantities[key] = quantities.get(key, 0) + quantity

    for number, step, began, reported_ms, clock_ms, counted_ms, fate in policy.verdicts(
        chunk, rules, running_ms
    ):
        month = _month(began // _DAY_MS)
        per_hour = (book.prices("training", model, org_id, began) or _NO_RATE)[0]
        add((fate, month, "training", model, per_hour), counted_ms)
        if reported_ms != counted_ms:
            add(("excluded", month, "training", model, per_hour), reported_ms - counted_ms)
        if number in tokens:
            for grader, counts in tokens[number].items():
                prices = book.prices("grader", grader, org_id, began) or _NO_RATE
                for item, price, count in zip(GRADER_ITEMS, prices, counts, strict=True):
                    add((fate, month, item, grader, price), count)
        if number > rules.restored_step:
            total_ms += clock_ms
            was_cut |= clock_ms < reported_ms
            commits += number > 0 and step.commit_at != NEVER
        if step.phases_ms and fate in policy.KEPT:
            phases.append(step.phases_ms)
    quantities = {_shared(key): quantity for key, quantity in quantities.items()}
    return Tally(quantities, total_ms, was_cut, commits, column_sums(phases))


@lru_cache(maxsize=4096)
def _shared(value: _T) -> _T:
    """An equal value that is in use already, so that a million chunks need not each keep a copy."""
    return value


def column_sums(rows: list[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(map(sum, zip(*rows, strict=True))) if rows else ()


@lru_cache(maxsize=4096)
def _month(day: int) -> str:
    return f"{to_datetime(day * _DAY_MS):%Y-%m}"


def select(tallies: Iterable[Tally], fates: Collection[Fate]) -> list[tuple[Key, int]]:
    return [entry for part in tallies for entry in part.quantities.items() if entry[0][0] in fates]


def price(quantities: Iterable[tuple[Key, int]], terms: Terms) -> list[Line]:
    """Sum per (item, model, unit price), and only then round. What has no rate is left out."""
    sums: dict[tuple[Item, str, Decimal], int] = {}
    for (_, _, item, model, unit_price), quantity in quantities:
        if unit_price is not None:
            sums[item, model, unit_price] = sums.get((item, model, unit_price), 0) + quantity
    lines = []
    for (item, model, unit_price), quantity in sums.items():
        per = 1_000_000
        if item == "training":
            quantity, per = half_up(quantity, terms.round_to_seconds * 1000) * terms.round_to_seconds, 3600
        lines.append(Line(item, model, quantity, unit_price, cost(quantity, unit_price, per)))
    return lines


def total(lines: Iterable[Line]) -> Decimal:
    return sum([line.amount for line in lines], ZERO)
