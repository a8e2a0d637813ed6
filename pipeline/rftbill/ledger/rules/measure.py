"""Turns steps into quantities of items, each at the price in force when the step began.

A new item is a row in `items` and a quantity here, yielded only if the rate has a price for it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from msgspec import Struct

from rftbill.events import PARTS
from rftbill.ledger.facts.call_set import Graded
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.prices import items
from rftbill.ledger.prices.items import Item
from rftbill.ledger.prices.price_book import Quote, Rate
from rftbill.ledger.prices.pricing import AttemptBooks
from rftbill.ledger.rules import fates, policy
from rftbill.ledger.rules.fates import KEPT, Elapsed, Fate, Rules
from rftbill.ledger.units import DAY_MS, NEVER, to_datetime

_T = TypeVar("_T")
_MOST_GRADERS = 1000
_WHOLES = "input", "cached_input", "cache_write", "output"  # the first four counts of `Chunk.tokens`
# Item, model, variant, unit price (None if it cannot be priced), and list price.
Priced = tuple[str, str, str, Decimal | None, Decimal | None]


class Bucket(NamedTuple):
    """Quantities that agree in all of these add up."""

    fate: Fate
    day: str  # on which the time passed, or on which the step of any other quantity began
    item: str
    model: str
    variant: str
    unit_price: Decimal | None  # None if it cannot be priced
    list_price: Decimal | None

    @property
    def month(self) -> str:
        return self.day[:7]


Quantities = dict[Bucket, int]  # see `Unit.measured_in`; never 0


class Tally(Struct, frozen=True):
    quantities: Quantities
    elapsed_ms: dict[tuple[Fate, str], int]  # on the wall clock, by fate and month
    cut_ms: int  # by the wall clock
    commits: int  # of new work, step 0 apart
    phases_ms: tuple[int, ...]  # of kept steps, as their commits explain them


class GraderPrices:
    """Of calls that take one rate. It hashes by identity, so it is a cheap key to add their tokens under."""

    def __init__(self, wholes: tuple[Priced, ...], parts: tuple[Priced | None, ...]) -> None:
        self._wholes, self._parts = wholes, parts  # None for a part that costs what its whole does

    def split(self, counts: Sequence[int]) -> Iterable[tuple[Priced, int]]:
        """`counts` are as `Chunk.tokens` has them."""
        if len(counts) == len(_WHOLES):
            return zip(self._wholes, counts)  # noqa: B905
        wholes, parts = list(counts[:4]), []
        for priced, whole, count in zip(self._parts, PARTS.values(), counts[4:], strict=False):
            if priced:
                parts.append((priced, count))
                if whole:
                    wholes[_WHOLES.index(whole)] -= count
        return [*parts, *zip(self._wholes, wholes, strict=True)]


class Measure:
    """All that prices the steps of one attempt. Get one from `measure_for`, so that attempts share it."""

    def __init__(self, books: AttemptBooks, org_id: str, model: str, hardware: str, gpus: float) -> None:
        self._books, self._org_id, self._model = books, org_id, model
        self._hardware, self._milli_gpus = hardware, round(gpus * 1000)
        self.thresholds, self._changes = books.thresholds(), books.price_changes()
        self._times_of_day = books.times_of_day()
        # By period: what a step's time is billed as, and how many times over.
        self.times: dict[int, tuple[Priced, int]] = {}
        self._graders: dict[tuple[int, int, Graded], GraderPrices] = {}

    def period(self, began: int) -> int:
        """Prices stay the same from one change to the next, so each is looked up once for each period."""
        if (period := bisect_right(self._changes, began)) not in self.times:
            self.times[period] = self._time(began)
        return period

    def meter(self, name: str, began: int) -> Priced:
        quote = self._books.quote("meter", self._model, self._org_id, began, name)
        return _priced(items.METER, self._model, name, quote)

    def grader(self, graded: Graded, began: int, period: int) -> GraderPrices:
        key = period, bisect_right(self._times_of_day, began % DAY_MS), graded
        if not (prices := self._graders.get(key)):
            if len(self._graders) >= _MOST_GRADERS:
                self._graders.clear()
            prices = self._graders[key] = self._grader(graded, began)
        return prices

    def _time(self, began: int) -> tuple[Priced, int]:
        model, hardware = self._model, self._hardware
        quote = self._books.quote("training", model, self._org_id, began, hardware)
        if quote and items.GPU_TIME.name in quote.prices:
            priced = _priced(items.GPU_TIME, model, hardware, quote if self._milli_gpus else None)
            return priced, self._milli_gpus or 1000
        return _priced(items.TRAINING, model, quote.rate.variant if quote else hardware, quote), 1

    def _grader(self, graded: Graded, began: int) -> GraderPrices:
        model = graded.model
        quote = self._books.quote("grader", model, self._org_id, began, graded.variant, graded.least_input)
        variant, has_price = (grader_variant(quote.rate), quote.prices) if quote else ("", {})
        writes = (
            items.GRADER_CACHE_WRITE if items.GRADER_CACHE_WRITE.name in has_price else items.GRADER_INPUT
        )
        wholes = items.GRADER_INPUT, items.GRADER_CACHED_INPUT, writes, items.GRADER_OUTPUT
        return GraderPrices(
            tuple(_priced(item, model, variant, quote) for item in wholes),
            tuple(
                _priced(item, model, variant, quote) if item.name in has_price else None
                for item in items.GRADER_PARTS
            ),
        )


measure_for = lru_cache(maxsize=4096)(Measure)


def _priced(item: Item, model: str, variant: str, quote: Quote | None) -> Priced:
    unit_price, list_price = quote.prices[item.name] if quote else (None, None)
    return item.name, model, variant, unit_price, list_price


def grader_variant(rate: Rate) -> str:
    if not rate.above_input_tokens:
        return rate.variant
    return f"{rate.variant}, above {rate.above_input_tokens:,} input tokens".removeprefix(", ")


def tally_chunk(chunk: Chunk, rules: Rules, clock: Elapsed, measure: Measure) -> Tally:
    """Time is dated as it passed, and all else by the day on which its step began."""
    # Steps are added up under cheap keys: their fate, their day, and what stands for their prices.
    times_ms: dict[tuple[Fate, int, int], int] = {}
    calls: dict[tuple[Fate, int, GraderPrices], list[list[int]]] = {}
    found: list[tuple[Fate, int, Priced, int]] = []
    cut_ms, commits, phases = 0, 0, []
    tokens = chunk.tokens(measure.thresholds)

    def add_time(fate: Fate, began: int, time_ms: int, period: int) -> None:
        while time_ms:
            day = began // DAY_MS
            part_ms = time_ms if (began + time_ms) // DAY_MS == day else (day + 1) * DAY_MS - began
            times_ms[fate, day, period] = times_ms.get((fate, day, period), 0) + part_ms
            began, time_ms = began + part_ms, time_ms - part_ms

    for verdict in fates.verdicts(chunk, rules, clock):
        number, step, began, fate = verdict.number, verdict.step, verdict.began, verdict.fate
        period, counted_ms = measure.period(began), verdict.counted_ms
        add_time(fate, began, counted_ms, period)
        if verdict.reported_ms != counted_ms:
            add_time("excluded", began + counted_ms, verdict.reported_ms - counted_ms, period)
        for name, count in step.meters:
            found.append((fate, began // DAY_MS, measure.meter(name, began), count))
        for graded, counts in tokens[number].items() if number in tokens else ():
            calls.setdefault((fate, began // DAY_MS, measure.grader(graded, began, period)), []).append(
                counts
            )
        if not policy.repeats_restored_work(number, rules.restored_step):
            cut_ms += verdict.reported_ms - verdict.clock_ms
            commits += number > 0 and step.commit_at != NEVER
        if step.phases_ms and fate in KEPT:
            phases.append(step.phases_ms)

    elapsed_ms: dict[tuple[Fate, str], int] = {}
    for (fate, day, period), spent_ms in times_ms.items():
        priced, times = measure.times[period]
        found.append((fate, day, priced, spent_ms * times))
        when = _in_month(fate, day)
        elapsed_ms[when] = elapsed_ms.get(when, 0) + spent_ms
    for (fate, day, prices), rows in calls.items():
        for priced, count in prices.split(column_sums(rows)):
            found.append((fate, day, priced, count))
    quantities: Quantities = {}
    for fate, day, priced, quantity in found:
        if quantity:
            key = bucket(fate, _day(day), *priced)
            quantities[key] = quantities.get(key, 0) + quantity
    return Tally(quantities, elapsed_ms, cut_ms, commits, column_sums(phases))


@lru_cache(maxsize=4096)
def shared(value: _T) -> _T:
    """An equal value that is in use already, so that a million chunks need not each keep a copy."""
    return value


bucket = lru_cache(maxsize=4096)(Bucket)


def column_sums(rows: Sequence[Sequence[int]]) -> tuple[int, ...]:
    if len(rows) < 2:
        return tuple(rows[0]) if rows else ()
    return tuple(map(sum, zip_longest(*rows, fillvalue=0)))


@lru_cache(maxsize=4096)
def _in_month(fate: Fate, day: int) -> tuple[Fate, str]:
    return fate, _day(day)[:7]


@lru_cache(maxsize=4096)
def _day(day: int) -> str:
    return f"{to_datetime(day * DAY_MS):%F}"
