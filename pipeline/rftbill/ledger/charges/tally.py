"""Adds up the tallies of a job's chunks, reusing those that still hold, and rounds the sums into lines."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from rftbill.ledger.charges.lines import Kind, Line
from rftbill.ledger.facts.caches import per_part
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.spans import Span
from rftbill.ledger.prices.items import item_named
from rftbill.ledger.prices.pricing import Pricing
from rftbill.ledger.rules import fates, policy
from rftbill.ledger.rules.fates import Elapsed, Fate, Outlook, Rules
from rftbill.ledger.rules.measure import (
    Bucket,
    Measure,
    Quantities,
    Tally,
    bucket,
    column_sums,
    measure_for,
    shared,
    tally_chunk,
)


def tally(
    job: JobFacts, view: Outlook, pricing: Pricing, only: Iterable[int] | None = None
) -> dict[int, Tally]:
    """By attempt. A chunk is gone through again only if it, or a rule that bears on it, has changed."""
    tallies = {}
    for number in job.chunks if only is None else filter(job.chunks.__contains__, only):
        rules, facts = fates.rules(job, number, view, pricing.terms), job.facts_of(number)
        measure = measure_for(
            pricing.books_for(number), job.org_id, job.head.model, facts.hardware, facts.gpus
        )
        tree = job.tree_of(number)
        assert tree, "it has chunks"
        tallies[number] = _tally_part(tree, rules, Elapsed(), measure)
    return tallies


def at_list_rates(job: JobFacts, number: int, view: Outlook, pricing: Pricing, tree: Span | Chunk) -> Tally:
    """An attempt's tally, as if its organisation had no rates of its own."""
    measure = measure_for(pricing.books_for(number), "", job.head.model, "", 0)
    return _listed(tree, fates.rules(job, number, view, pricing.terms), measure)


@per_part
def _listed(part: Span | Chunk, rules: Rules, measure: Measure) -> Tally:
    if isinstance(part, Chunk):
        return tally_chunk(part, rules, Elapsed(), measure)  # the clock cuts no tokens
    return _sum([_listed(one, rules.within(one.first, one.extent()), measure) for one in part.parts.values()])


class _Remembered(Struct):
    inputs: tuple[Measure, int, int]  # with the rules, all that the tally depends on
    rules: Rules
    tally: Tally
    clock_after: tuple[int, int]


def _tally_part(part: Span | Chunk, rules: Rules, clock: Elapsed, measure: Measure) -> Tally:
    own = rules.within(part.first, part.extent())
    inputs = measure, clock.all_steps_ms, clock.unfinished_ms
    last: _Remembered | None = part.cache.tally
    if last and last.inputs == inputs and last.rules == own:
        clock.all_steps_ms, clock.unfinished_ms = last.clock_after
        return last.tally
    alike = last and last.inputs == inputs and last.rules.apart_from_claims() == own.apart_from_claims()
    if last and alike and (was := last.rules.shared_fate()) and (now := own.shared_fate()):
        found = _with_fate(last.tally, was, now)  # as when a checkpoint captures it, or a charge bills it
        clock.all_steps_ms, clock.unfinished_ms = last.clock_after
    elif isinstance(part, Chunk):
        found = tally_chunk(part, own, clock, measure)
    else:
        found = _sum([_tally_part(below, own, clock, measure) for below in part.parts.values()])
    part.cache.tally = _Remembered(inputs, shared(own), found, (clock.all_steps_ms, clock.unfinished_ms))
    return found


def _with_fate(before: Tally, was: Fate, now: Fate) -> Tally:
    quantities = {bucket(now, *key[1:]) if key[0] == was else key: n for key, n in before.quantities.items()}
    elapsed_ms = {
        shared((now, when[1])) if when[0] == was else when: n for when, n in before.elapsed_ms.items()
    }
    return Tally(quantities, elapsed_ms, before.cut_ms, before.commits, before.phases_ms)


def _sum(parts: list[Tally]) -> Tally:
    quantities: Quantities = {}
    elapsed_ms: dict[tuple[Fate, str], int] = {}
    for part in parts:
        for key, quantity in part.quantities.items():
            quantities[key] = quantities.get(key, 0) + quantity
        for when, spent_ms in part.elapsed_ms.items():
            elapsed_ms[when] = elapsed_ms.get(when, 0) + spent_ms
    phases_ms = column_sums([part.phases_ms for part in parts if part.phases_ms])
    return Tally(
        quantities, elapsed_ms, sum(p.cut_ms for p in parts), sum(p.commits for p in parts), phases_ms
    )


def select(tallies: Iterable[Tally], wanted: Collection[Fate]) -> list[tuple[Bucket, int]]:
    return [entry for part in tallies for entry in part.quantities.items() if entry[0].fate in wanted]


def price(quantities: Iterable[tuple[Bucket, int]], pricing: Pricing) -> list[Line]:
    """Sum each kind of line, and only then round. What cannot be priced is left out."""
    sums: dict[Kind, int] = {}
    for (_, _, name, model, variant, unit_price, list_price), quantity in quantities:
        if unit_price is not None:
            kind = name, model, unit_price, variant, list_price
            sums[kind] = sums.get(kind, 0) + quantity
    lines = []
    for (name, model, unit_price, variant, list_price), lifetime_sum in sums.items():
        assert lifetime_sum > 0, "only a charge's netting gives a negative line"
        item = item_named(name)
        quantity = policy.rounded_quantity(item, lifetime_sum, pricing.terms)
        amount = policy.amount(item, quantity, unit_price, pricing.currency)
        lines.append(Line(name, model, quantity, unit_price, amount, variant, list_price))
    return lines
