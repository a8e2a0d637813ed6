"""A job's facts. `fold` puts events into them, and the rules read them.

`head` and `attempts` are what was reported. The rules read `org_id`, `end` and `facts_of`, which lay
people's amendments over the reports.
"""

from bisect import bisect_left, bisect_right
from collections.abc import ItemsView, Iterable, Iterator
from copy import copy
from functools import reduce

from msgspec import Raw, Struct
from msgspec.structs import replace

from rftbill.ledger.facts import digest
from rftbill.ledger.facts.caches import Caches, per_job
from rftbill.ledger.facts.chunk import CHUNK_STEPS, Chunk, Commit, Extent
from rftbill.ledger.facts.commands import Amend, Amendment, End
from rftbill.ledger.facts.reported import AttemptFacts, Head, StepFacts
from rftbill.ledger.facts.spans import Span, first_commit_at, highest_checkpoint, path_to
from rftbill.ledger.units import NEVER

_UNHEARD_OF = AttemptFacts()
_UNAMENDED = Amendment()
_NO_STEPS = Extent(None, NEVER, NEVER, NEVER, 0, 0, 0, 0, 0, 0, 0, 0)


class Touched(Struct):
    """The parts of a job that events have named, changed or not."""

    attempts: set[int]  # the head counts as attempt 0
    chunks: set[tuple[int, int]]  # (attempt, index)


class JobFacts:
    __slots__ = (
        "_is_view",
        "_step",
        "_trees",
        "_unsorted",
        "amendment",
        "attempts",
        "caches",
        "chunks",
        "edited_chunk",
        "head",
        "job_id",
        "opened",
        "touched",
    )
    edited_chunk: Chunk  # the one that has the step which `edit_step` last gave
    _step: StepFacts

    def __init__(self, job_id: str) -> None:
        self.job_id = job_id
        self.head = Head()
        self.attempts: dict[int, AttemptFacts] = {}
        self.chunks: dict[int, dict[int, Chunk]] = {}  # by attempt, then by step // CHUNK_STEPS
        self.opened: set[tuple[int, int]] = set()  # the places of the chunks that are open
        self._trees: dict[int, Span | Chunk] = {}  # the same chunks by attempt: see `spans`
        self._unsorted = False  # whether a chunk has arrived out of order
        self.touched = Touched(set(), set())
        self.caches = Caches()
        self.amendment = _UNAMENDED  # all of its amendments in one; in a view, what stands in for them
        self._is_view = False

    # Changing the facts. The `edit_` methods also note what must be stored again.

    def merge_head(self, facts: Head) -> bool:
        """False if they conflict with those that it has."""
        self._before_a_change()
        agrees = self.head.merge(facts)
        if facts.amendments:
            self.amendment = self._first_amendments(len(self.head.amendments))
        return agrees

    def attempt(self, number: int) -> AttemptFacts:
        self._before_a_change()
        if number not in self.attempts:
            self.attempts[number] = AttemptFacts()
        return self.attempts[number]

    def chunk(self, attempt: int, index: int) -> Chunk:
        """Ask for it again if the job is read between two changes."""
        if (chunks := self.chunks.get(attempt)) is None:
            self.attempt(attempt)
            chunks = self.chunks[attempt] = {}
        if (chunk := chunks.get(index)) is None:
            self._unsorted |= index < next(reversed(chunks), 0)
            chunk = chunks[index] = Chunk(attempt, index, self.opened)
        root = self._trees.get(attempt, chunk)
        path = [root] if root is chunk else path_to(root, chunk)
        self._trees[attempt] = path[0]
        self._before_a_change(path)
        return chunk

    def _before_a_change(self, parts: Iterable[Span | Chunk] = ()) -> None:
        assert not self._is_view, "a view shares the job's facts, and is only for reading"
        self.caches.forget(parts)

    def add_stored(self, other: "JobFacts") -> None:
        """Take in the facts of a job that was read from storage, and has not changed since."""
        self.merge_head(other.head)
        for number, facts in other.attempts.items():
            self.attempt(number).merge(facts)
            for index, chunk in other.chunks.get(number, {}).items():
                self.chunk(number, index).add_pages_of(chunk)

    def edit_head(self, facts: Head) -> bool:
        self.touched.attempts.add(0)
        return self.merge_head(facts)

    def edit_attempt(self, number: int) -> AttemptFacts:
        self.touched.attempts.add(number)
        return self.attempt(number)

    def edit_step(self, attempt: int, number: int) -> StepFacts:
        last = self.caches
        if number != last.step or attempt != last.attempt:
            index = number // CHUNK_STEPS
            if attempt != last.attempt or index != last.step // CHUNK_STEPS:
                self.touched.chunks.add((attempt, index))
                self.edited_chunk = self.chunk(attempt, index).edit()
            if (step := self.edited_chunk.steps.get(number)) is None:
                step = self.edited_chunk.steps[number] = StepFacts()
            self._step, last.attempt, last.step = step, attempt, number
        return self._step

    def amend(self, command: Amend) -> None:
        self.edit_head(Head(amendments={command.request_id: command}))

    def take_touched(self) -> Touched:
        self.caches.read()  # so that the next event marks its chunk as touched again
        touched, self.touched = self.touched, Touched(set(), set())
        return touched

    # Amendments

    def amendments(self) -> list[Amend]:
        """Oldest first."""
        return sorted(self.head.amendments.values(), key=lambda command: (command.at, command.request_id))

    @per_job
    def _first_amendments(self, count: int) -> Amendment:
        return reduce(Amendment.then, (one.amendment for one in self.amendments()[:count]), _UNAMENDED)

    def as_if(self, amendment: Amendment) -> "JobFacts":
        """A view of the job with one more amendment."""
        return self._view(self.amendment.then(amendment))

    def with_first_amendments(self, count: int) -> "JobFacts":
        """A view of the job without its later amendments."""
        return self._view(self._first_amendments(count))

    def _view(self, amendment: Amendment) -> "JobFacts":
        self.caches.read()  # the view fills the caches of the same chunks
        view = copy(self)
        view.amendment, view._is_view, view.caches = amendment, True, Caches()
        return view

    # Reading the facts

    @property
    def org_id(self) -> str:
        return self.amendment.org_id or self.head.org_id

    @property
    def end(self) -> End | None:
        """It may name no attempt: `policy.end_of` says which it then means."""
        amendment = self.amendment
        return amendment.end or self.head.end or (self.presumed_end if amendment.presumed_dead else None)

    @property
    def presumed_end(self) -> End | None:
        """While the job is presumed dead. An end, or any new report of work or of a pause, withdraws that."""
        amendment = self.amendment
        if not amendment.presumed_dead or amendment.end or self.head.end:
            return None
        return amendment.presumed_dead.get(self.work_digest())

    def facts_of(self, attempt: int) -> AttemptFacts:
        """An attempt that no event has named has no facts."""
        facts, amendment = self.attempts.get(attempt, _UNHEARD_OF), self.amendment
        if amendment is _UNAMENDED:
            return facts
        return replace(
            facts,
            started_at=amendment.started.get(attempt, facts.started_at),
            last_started_at=amendment.started.get(attempt, facts.last_started_at),
            restores=amendment.restores.get(attempt, facts.restores),
            crashed_at=NEVER if amendment.ignore_crash.get(attempt) else facts.crashed_at,
            paused_at=NEVER if amendment.ignore_pause.get(attempt) else facts.paused_at,
        )

    def restored_step(self, attempt: int) -> int | None:
        restores = self.facts_of(attempt).restores
        return restores[1] if restores else None

    def attempts_before(self, attempt: int) -> Iterator[int]:
        """Those that any event or amendment names, if only as restored. The newest first."""
        numbers = self._named_attempts()
        return map(numbers.__getitem__, range(bisect_left(numbers, attempt) - 1, -1, -1))

    @per_job
    def _named_attempts(self) -> list[int]:
        named = set(self.attempts)
        for number in named.union(self.amendment.restores):
            if restores := self.facts_of(number).restores:
                named.add(restores[0])
        return sorted(named)

    def pauses(self) -> list[tuple[int, int]]:
        """Each attempt that paused, and when, in the order of the attempts."""
        found = []
        for number, facts in self.attempts.items():
            if facts.paused_at != NEVER and not self.amendment.ignore_pause.get(number):
                found.append((number, facts.paused_at))
        return sorted(found)

    def tree_of(self, attempt: int) -> Span | Chunk | None:
        """Every reader of steps comes through here or `chunks_of`."""
        self.caches.read()
        return self._trees.get(attempt)

    def chunks_of(self, attempt: int) -> ItemsView[int, Chunk]:
        """An attempt's chunks with their indexes, in step order."""
        self.caches.read()
        if self._unsorted:
            for number, chunks in self.chunks.items():
                self.chunks[number] = dict(sorted(chunks.items()))
            self._unsorted = False
        return self.chunks.get(attempt, {}).items()

    def extent(self, attempt: int) -> Extent:
        tree = self.tree_of(attempt)
        return tree.extent() if tree else _NO_STEPS

    def highest_checkpoint(self, attempt: int, saved_by: int) -> int | None:
        tree = self.tree_of(attempt)
        return highest_checkpoint(tree, saved_by) if tree else None

    def highest_commit(self, attempt: int) -> Commit | None:
        return self.extent(attempt).highest_commit

    def first_commit_at(self, attempt: int, above: int) -> int:
        """The earliest time of a commit of any step above that number, or NEVER."""
        tree = self.tree_of(attempt)
        return first_commit_at(tree, above) if tree else NEVER

    @per_job
    def work_digest(self) -> str:
        """A hash of the reported starts, steps and pauses. Unlike `digest`, no release may change it."""
        reports = [
            (
                number,
                facts.started_at,
                facts.paused_at,
                [one.work_digest() for _, one in self.chunks_of(number)],
            )
            for number, facts in sorted(self.attempts.items())
            if number in self.chunks or min(facts.started_at, facts.paused_at) != NEVER
        ]
        return digest.hashed((reports, self.head.last_paused_at), 12).hex()

    def digest(self, through_attempt: int = NEVER) -> str:
        """A hash of the facts that can bear on a billing event of that attempt."""
        numbers, encoded = self._encoded_attempts()
        count = bisect_right(numbers, through_attempt)
        for number in numbers[len(encoded) : count]:
            chunks = [chunk.digest() for _, chunk in self.chunks_of(number)]
            encoded.append(Raw(digest.encode((number, digest.stated(self.attempts[number]), chunks))))
        head = self.head
        facts = [head.org_id, head.model, head.end, sorted(head.amendments), *encoded[:count]]
        return digest.CURRENT + digest.hashed(facts, 12).hex()

    @per_job
    def _encoded_attempts(self) -> tuple[list[int], list[Raw]]:
        """The attempts in order, and what `digest` has so far taken from the first of them."""
        return sorted(self.attempts), []
