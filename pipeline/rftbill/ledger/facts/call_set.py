"""The grader calls of one chunk of steps. There may be hundreds of thousands, so they are seldom looked at.

Calls gather in a tail, and every 128 become a page of bytes that never changes. Pricing and hashing need only
the sums, which are stored beside the steps. The pages are decoded only to tell whether a call is a repeat.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain, islice, zip_longest

from msgspec import Raw, Struct, msgpack

from rftbill.ledger.facts.calls import Call, merged, stored_call

PAGE_FORMAT = 3
PAGE_CALLS = 128  # at most 630 KB with the longest ids, which is under Kafka's limit
_MOST_STORED_GROUPS = 400  # so that the sums, too, fit in a Kafka record
CallKey = tuple[int, str]  # step, usage_id
Calls = dict[CallKey, Call]
_Group = tuple[int, str, str, int]  # step, model, variant, and how many thresholds the input exceeds
# A group's sums are its four token counts, these two, and then as many parts as its calls have.
_COUNT, _MOST_INPUT, _PARTS = 4, 5, 6


class Graded(Struct, frozen=True, gc=False):
    """Grader calls that take the same rate."""

    model: str
    variant: str
    least_input: int  # the long-context thresholds below this apply to them, and no others


class CallSums(Struct, array_like=True):
    """Stored. The checksums of the full pages, and the sums of all calls, those of the tail included."""

    checksums: list[str]
    thresholds: tuple[int, ...]
    sums: dict[_Group, list[int]]


class _FullPage(Struct, array_like=True):
    """Stored, in the shape of a chunk's first page."""

    steps: dict[int, None]
    calls: Raw
    reported_at: int = 0
    format: int = PAGE_FORMAT


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(_FullPage).decode
_decode_fields = msgpack.Decoder(dict[CallKey, tuple[str | int | tuple[int, ...], ...]]).decode


def decode_calls(stored: Raw) -> Calls:
    return {key: stored_call(fields) for key, fields in _decode_fields(stored).items()}


def checksum(page: bytes) -> str:
    return sha256(page).hexdigest()[:24]


class PagesNeeded(Exception):
    """The calls were loaded without their pages, and the sums cannot answer."""


class CallSet:
    __slots__ = ("_paged", "_sum_again", "_summary", "_summed", "pages", "saved_pages", "tail")

    def __init__(self) -> None:
        self.tail: Calls = {}
        self.pages: list[bytes] = []
        self.saved_pages = 0  # how many of them are stored already
        self._paged: Calls | None = {}  # the calls on the pages; None until they are needed
        self._summary = CallSums([], (), {})
        self._summed = 0  # how many calls of the tail the summary has
        self._sum_again = False  # because a call has changed

    def resume(self, tail: Calls, summary: CallSums, pages: list[bytes], saved: bool) -> None:
        """Load stored calls without decoding their pages. `pages` is empty if only the sums were read."""
        self.tail, self._summary, self._summed, self._paged = tail, summary, len(tail), None
        self._sum_again = not summary.sums
        self.pages = pages
        self.saved_pages = len(self.pages) if saved else 0

    def add(self, key: CallKey, call: Call) -> Call | None:
        """Returns the known call that it conflicts with, if any; nothing is then changed."""
        known = self._on_pages().get(key) if self._summary.checksums else None
        if known is None:
            known = self.tail.setdefault(key, call)
        if known is call or known == call:
            return None
        fuller = merged(known, call)
        if fuller and fuller != known:
            self._replace(key, fuller)
        return None if fuller else known

    def _replace(self, key: CallKey, call: Call) -> None:
        """A page cannot be edited. If the call is on one, all go back to the tail, to be paged again."""
        if key not in self.tail:
            self.tail, self._paged, self.pages, self.saved_pages = dict(self), {}, [], 0
            self._summary.checksums = []
        self.tail[key] = call
        self._sum_again = True

    def add_all(self, calls: Calls) -> None:
        """On a conflict, the call already here stands."""
        if not self._summary.checksums and self.tail.keys().isdisjoint(calls):
            self.tail |= calls
            return
        for key, call in calls.items():
            self.add(key, call)

    def __contains__(self, key: CallKey) -> bool:
        return key in self.tail or key in self._on_pages()

    def count(self) -> int:
        return len(self._summary.checksums) * PAGE_CALLS + len(self.tail)

    def __iter__(self) -> Iterator[tuple[CallKey, Call]]:
        return chain(self._on_pages().items(), self.tail.items())

    def _on_pages(self) -> Calls:
        if self._paged is None:
            if len(self.pages) < len(self._summary.checksums):
                raise PagesNeeded
            self._paged = {}
            for page in self.pages:
                self._paged |= decode_calls(_decode(page).calls)
        return self._paged

    def seal(self) -> CallSums | None:
        """Move the tail onto pages, as far as it fills them. With no page there is no need for a summary."""
        self._sum_the_new()
        if len(self.tail) >= PAGE_CALLS:
            calls, paged = iter(self.tail.items()), self._on_pages()
            for _ in range(len(self.tail) // PAGE_CALLS):
                full = dict(islice(calls, PAGE_CALLS))
                # A copy, since the encoder's own bytes keep up to half their size spare.
                self.pages.append(bytes(memoryview(_encode(_FullPage({}, Raw(_encode(full)))))))
                self._summary.checksums.append(checksum(self.pages[-1]))
                paged.update(full)
            self.tail = dict(calls)
            self._summed = len(self.tail)
        if len(self._summary.sums) > _MOST_STORED_GROUPS:
            return CallSums(self._summary.checksums, (), {})  # they are summed again when next read
        return self._summary if self._summary.checksums else None

    def _sum_the_new(self) -> None:
        if self._sum_again:
            calls, self._summary.sums = iter(self), {}
            self._sum(calls)
        elif self._summed < len(self.tail):
            self._sum(islice(self.tail.items(), self._summed, None))
        self._summed, self._sum_again = len(self.tail), False

    def _sum(self, calls: Iterable[tuple[CallKey, Call]]) -> None:
        thresholds, groups = self._summary.thresholds, self._summary.sums
        for (step, _), call in calls:
            read, cached, written = call.input_tokens, call.cached_tokens, call.cache_write_tokens
            group = step, call.model, call.variant, bisect_left(thresholds, read) if thresholds else 0
            if (sums := groups.get(group)) is None:
                sums = groups[group] = [0] * _PARTS
            sums[0] += read - cached - written
            sums[1] += cached
            sums[2] += written
            sums[3] += call.output_tokens
            sums[_COUNT] += 1
            if read > sums[_MOST_INPUT]:
                sums[_MOST_INPUT] = read
            if call.parts:
                sums[_PARTS:] = _added(sums[_PARTS:], call.parts)

    def tokens(self, thresholds: tuple[int, ...] | None) -> dict[int, dict[Graded, list[int]]]:
        """By step: uncached input, cache reads, cache writes, output, and any parts of those.

        Calls are grouped by which of the sorted `thresholds` their input exceeds. None accepts any grouping.
        """
        self._sum_the_new()
        summary = self._summary
        if thresholds is not None and thresholds != summary.thresholds:
            most = max((sums[_MOST_INPUT] for sums in summary.sums.values()), default=0)
            were, become = ([t for t in side if t < most] for side in (summary.thresholds, thresholds))
            summary.thresholds, self._sum_again = thresholds, were != become
            self._sum_the_new()
        found: dict[int, dict[Graded, list[int]]] = {}
        for (step, model, variant, above), sums in summary.sums.items():
            least_input = summary.thresholds[above - 1] + 1 if above else 0
            found.setdefault(step, {})[Graded(model, variant, least_input)] = sums[:_COUNT] + sums[_PARTS:]
        return found

    def totals(self) -> list[tuple[tuple[int, str, str], list[int]]]:
        """The sums by step, model and variant. They stand for the calls in the hash of a job's facts."""
        self._sum_the_new()
        totals: dict[tuple[int, str, str], list[int]] = {}
        for (step, model, variant, _), sums in self._summary.sums.items():
            if (other := totals.setdefault((step, model, variant), sums)) is not sums:
                added = totals[step, model, variant] = _added(sums, other)
                added[_MOST_INPUT] = max(sums[_MOST_INPUT], other[_MOST_INPUT])
        return sorted(totals.items())


def _added(some: Iterable[int], others: Iterable[int]) -> list[int]:
    return [one + two for one, two in zip_longest(some, others, fillvalue=0)]
