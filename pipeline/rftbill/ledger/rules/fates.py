"""Applies the policy to each step, to find its fate.

The policy is asked three times which steps are billable: at the last billing event that was charged (billed),
if the job crashed at this moment (captured), and if it were cancelled at this moment (pending). Work that
is billable in none of the three is lost.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from rftbill.ledger.facts.chunk import Chunk, Commit, Extent
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.reported import StepFacts
from rftbill.ledger.prices.book_tables import Terms
from rftbill.ledger.rules import clocks, policy
from rftbill.ledger.rules.policy import BillingEvent, Claim, Ending
from rftbill.ledger.units import NEVER

Fate = Literal["billed", "captured", "pending", "lost", "excluded"]
FATES: tuple[Fate, ...] = get_args(Fate)
KEPT: tuple[Fate, ...] = ("billed", "captured", "pending")

Claims = dict[int, Claim]  # by attempt
NO_STEP = Claim()
EVERY_STEP = Claim(whole_up_to=NEVER)
_A_CRASH = Ending("crash", NEVER)


def claims_at(job: JobFacts, event: BillingEvent, terms: Terms, from_attempt: int = 0) -> Claims:
    """The steps that are billable at a billing event, leaving out attempts below `from_attempt`."""
    # Another end may have replaced the one that was charged. The charged attempt then has no ending.
    ended = policy.ending(job, event.attempt, terms) or Ending(event.reason, event.at)
    claims = policy.billable_steps(job, event.attempt, ended, terms)
    return dict(takewhile(lambda claimed: claimed[0] >= from_attempt, claims))


def union(before: Claim, after: Claim) -> Claim:
    """The steps of either. It is `after` itself if that has all the steps of `before`."""
    whole = max((n for n in (before.whole_up_to, after.whole_up_to) if n is not None), default=None)
    if before.begun_by is None:
        return after._replace(whole_up_to=whole)
    has_no_gap = after.only_above is None or (whole is not None and whole >= after.only_above)
    if after.begun_by == before.begun_by and (has_no_gap or after.only_above == before.only_above):
        return after._replace(whole_up_to=whole)
    return before._replace(whole_up_to=whole)


def unstarted(job: JobFacts, attempts: Iterable[int]) -> list[int]:
    """Those whose `attempt_started` has not arrived. Attempt 0 has none."""
    return sorted([number for number in attempts if number and job.facts_of(number).started_at == NEVER])


class Outlook(Struct, frozen=True):
    """The three claims on each attempt that decide its steps' fates."""

    billed: Claims
    captured: Claims
    pending: Claims
    complete: bool = True  # False while a missing `attempt_started` leaves some fates a guess
    # The attempts that count by their reported time until a person decides.
    unclocked: frozenset[int] = frozenset()


def outlook(job: JobFacts, charged: BillingEvent | None, terms: Terms) -> Outlook:
    """The job as it stands, where `charged` is its last billing event to have been charged."""
    billed, end = claims_at(job, charged, terms) if charged else {}, policy.end_of(job)
    newest = end.attempt if end else _newest_started(job)
    ended = policy.ending(job, newest, terms)
    captured = dict(policy.billable_steps(job, newest, ended or _A_CRASH, terms))
    pending = captured | ({} if ended else {newest: EVERY_STEP})
    # Until an attempt's start says what it restored, neither its work nor earlier work is known to be lost.
    missing = waiting[-1] if (waiting := unstarted(job, captured)) else 0
    complete = not missing
    for number in job.chunks:
        if number not in pending and (number < missing or (number > newest and not end)):
            pending[number], complete = EVERY_STEP, False
    return Outlook(billed, captured, pending, complete, clocks.in_doubt(job))


def _newest_started(job: JobFacts) -> int:
    newest = 0
    for number, attempt in job.attempts.items():
        if number > newest and attempt.started_at != NEVER:
            newest = number
    return newest


class Rules(NamedTuple):
    """All that decides the fates of one attempt's steps."""

    clock_started_at: int
    started_at: int  # the attempt's; 0 while that is unknown or in doubt, and then the clock cuts nothing
    restored_step: int | None
    highest_commit: Commit | None
    stopped_at: int  # work that began later was never asked for: it is excluded rather than lost
    # The claims stay last.
    billed: Claim
    captured: Claim
    pending: Claim

    def within(self, first: int, steps: Extent) -> "Rules":
        """The simplest rules that give the same verdicts on a run of steps.

        A run is judged again only when these change. So a new commit, say, leaves older runs alone.
        """
        last, until = steps.highest_step, steps.worked_until

        def simplest(claim: Claim) -> Claim:
            if claim is NO_STEP or claim is EVERY_STEP:
                return claim
            whole_up_to, begun_by, only_above = claim
            if whole_up_to is not None and whole_up_to >= first:
                return EVERY_STEP if whole_up_to >= last else claim
            if begun_by is None or (only_above is not None and only_above >= last):
                return NO_STEP
            return EVERY_STEP if until <= begun_by and (only_above is None or only_above < first) else claim

        commit = self.highest_commit if self.highest_commit and self.highest_commit.step < last else None
        stopped_at = NEVER if until <= self.stopped_at else self.stopped_at
        claims = simplest(self.billed), simplest(self.captured), simplest(self.pending)
        return Rules(self.clock_started_at, self.started_at, self.restored_step, commit, stopped_at, *claims)

    def apart_from_claims(self) -> tuple[object, ...]:
        return self[:-3]

    def shared_fate(self) -> Fate | None:
        """The fate of every step, if all are kept and have the same. Only for a result of `within`."""
        if self.pending is EVERY_STEP:
            if self.billed is EVERY_STEP:
                return "billed"
            if self.billed is NO_STEP and self.captured in (EVERY_STEP, NO_STEP):
                return "captured" if self.captured is EVERY_STEP else "pending"
        return None


def rules(job: JobFacts, number: int, view: Outlook, terms: Terms) -> Rules:
    ended, end = policy.ending(job, number, terms), policy.end_of(job)
    stopped_at = 0 if end and number > end.attempt else ended.at if ended and not ended.is_crash else NEVER
    started_at = 0 if number in view.unclocked else policy.start_or_0(job, number)
    return Rules(
        policy.clock_start(job, number) if started_at else NEVER,
        started_at,
        job.restored_step(number),
        job.highest_commit(number),
        stopped_at,
        view.billed.get(number, NO_STEP),
        view.captured.get(number, NO_STEP),
        view.pending.get(number, NO_STEP),
    )


class Verdict(Struct, frozen=True, gc=False):
    """A step's tokens and `counted_ms` of its time meet `fate`. The rest of `reported_ms` is excluded."""

    number: int
    step: StepFacts
    began: int  # for its price, day and month
    reported_ms: int
    clock_ms: int  # what the wall clock allows; 0 for a step that repeats restored work
    counted_ms: int
    fate: Fate


class Elapsed(Struct):
    """The time that an attempt's steps have taken so far. Judging a chunk moves it on."""

    all_steps_ms: int = 0
    unfinished_ms: int = 0  # of the steps above its highest commit


def verdicts(chunk: Chunk, by: Rules, clock: Elapsed) -> Iterator[Verdict]:
    """The fate of each step in a chunk. An attempt's chunks go through here in order, with one `clock`."""
    clock_started_at, started_at, restored_step, highest_commit, stopped_at, billed, captured, pending = by
    steps = chunk.open().steps
    for number in sorted(steps):
        step = steps[number]
        began, reported_ms = policy.step_began(step), policy.step_time(step)
        if began == NEVER:
            continue  # only its checkpoint is known
        if policy.repeats_restored_work(number, restored_step):
            yield Verdict(number, step, max(began, started_at), reported_ms, 0, 0, "excluded")
            continue
        clock_ms = policy.time_within_the_clock(step, clock_started_at, clock.all_steps_ms)
        turn_began = clock_started_at + clock.all_steps_ms if started_at else 0
        if highest_commit and number > highest_commit.step:
            since_ms = policy.time_since_the_last_commit(step, highest_commit.at, clock.unfinished_ms)
            clock_ms, turn_began = (
                min(clock_ms, since_ms),
                max(turn_began, highest_commit.at + clock.unfinished_ms),
            )
            clock.unfinished_ms += clock_ms
        clock.all_steps_ms += clock_ms

        fate: Fate
        asked = number, began, clock_ms, turn_began
        counted_ms = pending.billable_time(*asked)
        if counted_ms is None:
            fate, counted_ms = ("excluded", 0) if began > stopped_at else ("lost", clock_ms)
        elif billed.billable_time(*asked) == counted_ms:
            fate = "billed"
        else:
            fate = "pending" if captured.billable_time(*asked) is None else "captured"
        assert 0 <= counted_ms <= clock_ms <= reported_ms, "no rule adds time to a step"
        dated = policy.step_dated(step, clock_ms, started_at, turn_began)
        if began <= stopped_at < dated:  # it was under way at the ending, whatever a fast clock says
            dated = stopped_at - counted_ms
        yield Verdict(number, step, dated, reported_ms, clock_ms, counted_ms, fate)
