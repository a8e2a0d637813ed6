"""An attempt's steps, sixteen at a time, so that an event costs the same however old its job is.

A chunk that is not being changed is closed: it is then only its pages, the bytes that are stored. The first
page has the steps and the latest grader calls. Any others are full pages of calls.
"""

from typing import NamedTuple

from msgspec import Raw, Struct, msgpack

from rftbill.ledger.facts.caches import PartCache, per_part
from rftbill.ledger.facts.call_set import PAGE_FORMAT, CallSet, CallSums, Graded, checksum, decode_calls
from rftbill.ledger.facts.digest import hashed, stated
from rftbill.ledger.facts.reported import StepFacts
from rftbill.ledger.units import NEVER

CHUNK_STEPS = 16


class _Page(Struct, array_like=True):
    """Stored."""

    steps: dict[int, StepFacts]
    calls: Raw
    reported_at: int
    format: int = PAGE_FORMAT
    summary: CallSums | None = None


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(_Page).decode


def _has_steps(page: bytes) -> bool:
    return page[1:2] != b"\x80"  # MessagePack for the empty map, which follows the array's one byte


def further_pages(first_page: bytes) -> list[str]:
    """The checksums of the pages that belong with a chunk's first."""
    summary = _decode(first_page).summary
    return summary.checksums if summary else []


def _as_named(pages: list[bytes], checksums: list[str]) -> list[bytes] | None:
    """The pages in the order of these checksums, or None if they are not just those."""
    by_checksum = {checksum(page): page for page in pages}
    return [by_checksum[name] for name in checksums] if by_checksum.keys() == set(checksums) else None


class Commit(NamedTuple):
    step: int
    at: int


class Extent(NamedTuple):
    """What the ledger asks of a run of steps without opening it."""

    highest_commit: Commit | None
    first_saved_at: int  # the earliest time of a checkpoint, or NEVER
    first_commit_at: int  # likewise
    first_heartbeat_at: int  # likewise
    # The highest or latest of each, or 0:
    highest_step: int
    heartbeat_at: int
    commit_at: int
    reported_at: int  # in any commit or grader call, repeats included
    committed_step_began: int  # by its heartbeats and commit together
    commit_counts_from: int  # a commit's time less its seconds
    worked_until: int  # the latest end of a step's time, heartbeat or commit
    seen_at: int  # of any report


class Outline(Struct, frozen=True):
    """A chunk's extent, and which steps have what. A set of steps is a bit mask: bit 0 is its first step."""

    worked: int  # the steps with a heartbeat, a commit or a grader call
    committed: int
    checkpoints: tuple[tuple[int, int], ...]  # (step, at), highest first
    extent: Extent


class Chunk:
    __slots__ = (
        "_opened",
        "_pages_checked",
        "_pages_saved",
        "cache",
        "calls",
        "changed",
        "first",
        "is_open",
        "pages",
        "place",
        "reported_at",
        "steps",
        "sums_only",
    )
    width = CHUNK_STEPS
    steps: dict[int, StepFacts]
    calls: CallSet

    def __init__(self, attempt: int, index: int, opened: set[tuple[int, int]]) -> None:
        """While it is open, its `place` is in `opened`."""
        self.place, self.first, self._opened = (attempt, index), index * CHUNK_STEPS, opened
        self.pages: list[bytes] = []
        self.is_open = False
        self.changed = False  # since `pack`
        self.sums_only = False  # whether its full pages were left out on purpose, to read it quickly
        self._pages_checked = True  # whether the full pages are known to be the summary's, in its order
        self._pages_saved = True  # False if it has pages that `pack` has not yet listed for storing
        self.cache = PartCache()

    def open(self) -> "Chunk":
        if not self.is_open:
            self.steps, self.calls, self.reported_at = {}, CallSet(), 0
            if self.pages:
                self._read_pages()
            self.is_open = True
            self._opened.add(self.place)
        return self

    def edit(self) -> "Chunk":
        assert not self.sums_only, "a repeated call could not be told from a new one"
        self.changed = True
        return self.open()

    def close(self) -> None:
        """Free the decoded steps and calls, unless they have changes that are not in the pages yet."""
        if self.is_open and not self.changed:
            del self.steps, self.calls
            self.is_open = False
            self._opened.discard(self.place)

    def add_page(self, page: bytes) -> None:
        """Take in stored facts. On a conflict, those already here stand."""
        if self.is_open:
            self._merge(_decode(page))
        self.pages.append(page)
        self._pages_saved = self._pages_checked = False

    def add_pages_of(self, other: "Chunk") -> None:
        """As `add_page` for each. If this chunk was empty, their checksums need not be checked again."""
        alone = not (self.pages or self.is_open)
        for page in other.pages:
            self.add_page(page)
        self._pages_checked = alone and other._pages_checked

    def _read_pages(self) -> None:
        firsts = [_decode(page) for page in self.pages if _has_steps(page)]
        full = [page for page in self.pages if not _has_steps(page)]
        # The stored sums are right unless two owners, or a write that was cut short, left other calls.
        if firsts and (summary := firsts[0].summary) and all(one.calls == firsts[0].calls for one in firsts):
            named = full if self._pages_checked or self.sums_only else _as_named(full, summary.checksums)
            if named is not None:
                self.pages, self._pages_checked = [*filter(_has_steps, self.pages), *named], True
                self.calls.resume(decode_calls(firsts[0].calls), summary, named, self._pages_saved)
                for page in firsts:
                    self._merge_steps(page)
                return
        # Full pages go first, so that packing makes the same pages again, under the same checksums.
        for page in (*map(_decode, full), *firsts):
            self._merge(page)

    def _merge(self, page: _Page) -> None:
        self._merge_steps(page)
        self.calls.add_all(decode_calls(page.calls))

    def _merge_steps(self, page: _Page) -> None:
        self.reported_at = max(self.reported_at, page.reported_at)
        if not self.steps:
            self.steps = page.steps
            return
        for number, step in page.steps.items():
            if (known := self.steps.setdefault(number, step)) is not step:
                known.merge(step)

    def pack(self) -> list[int]:
        """Bring `pages` up to date, and say which must be stored, in that order.

        The first page is stored last. It no longer has the calls that have moved to full pages, so storing
        it first could lose them.
        """
        calls = self.open().calls
        summary = calls.seal()
        first = _Page(self.steps, Raw(_encode(calls.tail)), self.reported_at, PAGE_FORMAT, summary)
        # A copy, since the encoder's own bytes keep up to half their size spare.
        self.pages = [bytes(memoryview(_encode(first))), *calls.pages]
        unsaved = range(calls.saved_pages + 1, len(self.pages))
        calls.saved_pages, self.changed = len(calls.pages), False
        self._pages_saved = self._pages_checked = True
        return [*unsaved, 0]

    def tokens(self, thresholds: tuple[int, ...] | None = None) -> dict[int, dict[Graded, list[int]]]:
        return self.open().calls.tokens(thresholds)

    def extent(self) -> Extent:
        outline: Outline = self.cache.outline or self.outline()
        return outline.extent

    def outline(self) -> Outline:
        outline: Outline = self.cache.outline or _outline(self.open().steps, self.reported_at)
        self.cache.outline = outline
        return outline

    @per_part
    def first_commit_at(self, above: int) -> int:
        times = (step.commit_at for number, step in self.open().steps.items() if number > above)
        return min(times, default=NEVER)

    @per_part
    def work_digest(self) -> bytes:
        """Changes with every new report of work. It is stored, so it must never take in another field."""
        steps = [
            (number, step.heartbeat_ms, step.heartbeat_at, step.commit_at, step.checkpoint_at)
            for number, step in sorted(self.open().steps.items())
        ]
        return hashed((steps, self.calls.count()), 16)

    def digest(self) -> bytes:
        """The same for the same facts, in whatever order they came."""
        if not self.cache.digest:
            steps = [(number, stated(step)) for number, step in sorted(self.open().steps.items())]
            self.cache.digest = hashed((steps, self.calls.totals()), 16)
        return self.cache.digest


def _outline(steps: dict[int, StepFacts], reported_at: int) -> Outline:
    # Every job's row needs its newest chunk's, so the comparisons are written out rather than call `max`.
    worked = committed = heartbeat_at = commit_at = committed_began = counts_from = until = saved_at = 0
    number, highest_commit = -1, None
    first_saved_at = first_commit_at = first_heartbeat_at = NEVER
    checkpoints = []
    for number in sorted(steps):
        step, bit = steps[number], 1 << number % CHUNK_STEPS
        began, time_ms = step.first_at, step.heartbeat_ms
        if step.commit_at != NEVER:
            committed, highest_commit, time_ms = committed | bit, number, step.commit_ms
            if step.commit_at > commit_at:
                commit_at = step.commit_at
            if step.commit_at < first_commit_at:
                first_commit_at = step.commit_at
            if (start := step.commit_at - time_ms) > counts_from:
                counts_from = start
            if start < began:
                began = start
            if began > committed_began:
                committed_began = began
        elif began == NEVER:
            began = step.graded_at
        if began != NEVER:
            worked |= bit
            if began + time_ms > until:
                until = began + time_ms
        if step.heartbeat_at > heartbeat_at:
            heartbeat_at = step.heartbeat_at
        if step.first_heartbeat_at < first_heartbeat_at:
            first_heartbeat_at = step.first_heartbeat_at
        if step.checkpoint_at != NEVER:
            checkpoints.append((number, step.checkpoint_at))
            first_saved_at, saved_at = (
                min(first_saved_at, step.checkpoint_at),
                max(saved_at, step.checkpoint_at),
            )
    reported_at = max(commit_at, reported_at)
    extent = Extent(
        None if highest_commit is None else Commit(highest_commit, steps[highest_commit].commit_at),
        first_saved_at,
        first_commit_at,
        first_heartbeat_at,
        number,
        heartbeat_at,
        commit_at,
        reported_at,
        committed_began,
        counts_from,
        max(until, heartbeat_at, commit_at),
        max(heartbeat_at, reported_at, saved_at),
    )
    return Outline(worked, committed, tuple(reversed(checkpoints)), extent)
