"""The core of the billing rules. Headings, names and order are those of docs/policy.md.

Times are Unix milliseconds. `NEVER` is the time of something that has not been reported.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from rftbill.ledger.facts.caches import per_job, per_part
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.facts.commands import End
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.reported import StepFacts
from rftbill.ledger.names import EndReason
from rftbill.ledger.prices.book_tables import Terms
from rftbill.ledger.prices.currencies import decimals_of
from rftbill.ledger.prices.items import Item
from rftbill.ledger.units import NEVER, cost, half_up

SKEW_MS = 600_000  # clocks that differ by less are taken to agree

# Measuring a step


def step_time(step: StepFacts) -> int:
    """What its commit says. With no commit, the largest figure in its heartbeats, or else 0."""
    return step.commit_ms if step.commit_at != NEVER else step.heartbeat_ms


def step_began(step: StepFacts) -> int:
    """The earliest time less seconds among its heartbeats and commit; or else its first grader call."""
    began = _timed_from(step)
    return began if began != NEVER else step.graded_at


def _timed_from(step: StepFacts) -> int:
    return step.first_at if step.commit_at == NEVER else min(step.first_at, step.commit_at - step.commit_ms)


def last_timed_at(step: StepFacts) -> int:
    """The time of its commit, or else of its last heartbeat, or else 0."""
    return step.commit_at if step.commit_at != NEVER else step.heartbeat_at


def repeats_restored_work(step_number: int, restored_step: int | None) -> bool:
    """The first safeguard: restored work counts once."""
    return restored_step is not None and step_number <= restored_step


def start_or_0(job: JobFacts, attempt: int) -> int:
    started_at = job.facts_of(attempt).started_at
    return 0 if started_at == NEVER else started_at


@per_job
def clock_start(job: JobFacts, attempt: int) -> int:
    """The later of the attempt's start and the beginning of its first step that counts."""
    return max(job.facts_of(attempt).started_at, first_new_step_began(job, attempt) or 0)


def first_new_step_began(job: JobFacts, attempt: int) -> int | None:
    """Of its lowest step that is no repeat of restored work, and has a heartbeat or commit.

    A step that began after another such step's commit ran out of order, and is passed over.
    """
    restored = job.restored_step(attempt)
    above = -1 if restored is None else restored
    first_commit_at = job.first_commit_at(attempt, above)
    started_at = start_or_0(job, attempt)
    for _, chunk in job.chunks_of(attempt):
        if (began := _first_began(chunk, above, first_commit_at, started_at)) != NEVER:
            return began
    return None


@per_part
def _first_began(chunk: Chunk, above: int, by: int, started_at: int) -> int:
    steps = chunk.open().steps
    for number in sorted(steps):
        if number > above and (at := _began_since(steps[number], started_at)) <= by and at != NEVER:
            return at
    return NEVER


def _began_since(step: StepFacts, started_at: int) -> int:
    """Reports that reach back before the start have a slow clock or a wrong unit, so go by the others."""
    by_its_last = last_timed_at(step) - step_time(step)
    if by_its_last + SKEW_MS < started_at <= step.first_at <= last_timed_at(step):
        return step.first_at
    return by_its_last if step.first_at < started_at else _timed_from(step)


def time_within_the_clock(step: StepFacts, clock_started_at: int, earlier_steps_ms: int) -> int:
    """The second safeguard: no attempt bills more than the clock shows."""
    if clock_started_at == NEVER:
        return step_time(step)  # for live figures only: nothing is charged until `attempt_started` arrives
    room_ms = last_timed_at(step) - clock_started_at - earlier_steps_ms
    time_ms = step_time(step)
    return time_ms if time_ms <= room_ms else max(0, room_ms)


def time_since_the_last_commit(step: StepFacts, highest_commit_at: int, earlier_unfinished_ms: int) -> int:
    """The same safeguard again, for steps above the highest commit: their clock starts at that commit."""
    return time_within_the_clock(step, highest_commit_at, earlier_unfinished_ms)


def step_dated(step: StepFacts, clock_ms: int, started_at: int, turn_began: int) -> int:
    """When it began, for its price, day and month. A wrong unit or clock must not move that.

    `clock_ms` is the time that the clock leaves it. The steps before it fill the clock until `turn_began`.
    """
    at = last_timed_at(step) - clock_ms if last_timed_at(step) else step.graded_at
    if clock_ms == step_time(step) and max(started_at, turn_began - SKEW_MS) <= step.first_at < at:
        return step.first_at
    return at if at >= started_at else turn_began


# How an attempt ends


class Ending(NamedTuple):
    cause: Literal["crash", "silence", "paused"] | EndReason
    at: int

    @property
    def is_crash(self) -> bool:
        """A failed job, and a cancel after silence, are treated as crashes."""
        return self.cause in ("crash", "failed", "silence")


def end_of(job: JobFacts) -> End | None:
    """An end that names no attempt means the newest that had started by then, or 0."""
    end = job.end
    return _with_its_attempt(job, end) if end and end.attempt == NEVER else end


@per_job
def _with_its_attempt(job: JobFacts, end: End) -> End:
    started = (number for number in job.attempts if job.facts_of(number).started_at <= end.at)
    return end._replace(attempt=max(started, default=0))


def ending(job: JobFacts, attempt: int, terms: Terms) -> Ending | None:
    """The first of the attempt's crash, its pause, and a job's end that names it. Ties go in that order."""
    facts, end = job.facts_of(attempt), end_of(job)
    ended_at = end.at if end and end.attempt == attempt else NEVER
    if facts.crashed_at == facts.paused_at == ended_at == NEVER:
        return None
    first = min(facts.crashed_at, facts.paused_at, ended_at)
    if first == facts.crashed_at:
        return Ending("crash", first)
    if first == facts.paused_at or end is None:
        return Ending("paused", first)
    if end.reason == "cancelled" and had_gone_silent(job, attempt, first, terms):
        return Ending("silence", first)
    return Ending(end.reason, first)


@per_job
def had_gone_silent(job: JobFacts, attempt: int, cancelled_at: int, terms: Terms) -> bool:
    """It had sent a heartbeat by the cancel, but nothing shows it alive in the timeout before the cancel."""
    facts, steps = job.facts_of(attempt), job.extent(attempt)
    since = cancelled_at - terms.heartbeat_timeout_seconds * 1000
    free = [facts.free_heartbeat_at, *(at for times in facts.free_times.values() for at in times)]
    if not any(0 < at <= cancelled_at for at in (*free, steps.first_heartbeat_at, steps.heartbeat_at)):
        return False
    # Only a free phase's first and last heartbeat are kept. Those between count if it ran through the cancel.
    in_a_free_phase = any(since <= at <= cancelled_at for at in free) or any(
        max(first, last - facts.free_ms[phase]) <= cancelled_at <= last
        for phase, (first, last) in facts.free_times.items()
    )
    recent = (chunk for _, chunk in job.chunks_of(attempt) if chunk.extent().seen_at >= since)
    return not in_a_free_phase and not any(
        _shows_life(step, since, cancelled_at) for chunk in recent for step in chunk.open().steps.values()
    )


def _shows_life(step: StepFacts, since: int, cancelled_at: int) -> bool:
    """A report that is dated after the cancel counts only if its step was under way at the cancel."""
    if any(
        since <= at <= cancelled_at for at in (step.first_heartbeat_at, step.heartbeat_at, step.commit_at)
    ):
        return True
    if last_timed_at(step) <= cancelled_at:
        return False
    # Workers' clocks may differ, so try both the earliest and the last report's word on when it began.
    time_ms = step_time(step)
    return any(since - time_ms <= at <= cancelled_at for at in (step.first_at, last_timed_at(step) - time_ms))


# Which steps are billable


class Claim(NamedTuple):
    """A claim says which steps of one attempt are billable. An empty one says that none are."""

    whole_up_to: int | None = None  # Steps up to this number count whole.
    begun_by: int | None = None  # Steps that had begun by this time count, but only their time until then.
    only_above: int | None = None  # `begun_by` applies only to the steps above this number.

    def billable_time(self, step_number: int, began: int, time_ms: int, turn_began: int = 0) -> int | None:
        """None if the step is not billable. If it is, even for no time, its tokens count in full.

        A step that ran beside earlier ones takes its turn on the clock after them, from `turn_began`.
        """
        if self.whole_up_to is not None and step_number <= self.whole_up_to:
            return time_ms
        if self.begun_by is None or began > self.begun_by:
            return None
        if self.only_above is not None and step_number <= self.only_above:
            return None
        return max(0, min(time_ms, self.begun_by - max(began, turn_began)))


_NO_ANCESTOR = None, Claim()


def own_steps(job: JobFacts, attempt: int, ended: Ending) -> Claim:
    """Group 1. After a crash, those up to its highest checkpoint; else every step that had begun."""
    if ended.is_crash:
        return Claim(whole_up_to=job.highest_checkpoint(attempt, saved_by=ended.at))
    return Claim(begun_by=ended.at)


def steps_built_on(job: JobFacts, attempt: int) -> Iterator[tuple[int, Claim]]:
    """Group 2. The steps up to the checkpoint that it restored, then those that that attempt built on.

    If attempt 2 restored step 5 of attempt 1, and attempt 3 went back to step 4, step 5 does not count.
    """
    up_to = None
    while restored := job.facts_of(attempt).restores:
        assert restored[0] < attempt, "events and amendments may only restore an earlier attempt"
        attempt, step = restored
        up_to = step if up_to is None else min(up_to, step)
        yield attempt, Claim(whole_up_to=up_to)


def steps_cut_short(job: JobFacts, earlier_attempt: int, terms: Terms) -> Claim | None:
    """Group 3. If an earlier attempt ended in a pause, its steps above its highest commit."""
    ended = ending(job, earlier_attempt, terms)
    if ended is None or ended.cause != "paused":
        return None
    commit = job.highest_commit(earlier_attempt)
    return Claim(begun_by=ended.at, only_above=commit.step if commit else None)


def counted_once(built_on: Claim, cut_short: Claim) -> Claim:
    """A step in both groups 2 and 3 counts once, with its time from group 2."""
    return Claim(built_on.whole_up_to, cut_short.begun_by, cut_short.only_above)


def billable_steps(job: JobFacts, attempt: int, ended: Ending, terms: Terms) -> Iterator[tuple[int, Claim]]:
    """The three groups together: one claim on each attempt that has any, the newest attempt first."""
    yield attempt, own_steps(job, attempt, ended)
    ancestry = steps_built_on(job, attempt)
    ancestor, built_on = next(ancestry, _NO_ANCESTOR)
    for earlier in job.attempts_before(attempt):
        cut_short = steps_cut_short(job, earlier, terms)
        if earlier == ancestor:
            yield earlier, counted_once(built_on, cut_short or Claim())
            ancestor, built_on = next(ancestry, _NO_ANCESTOR)
        elif cut_short:
            yield earlier, cut_short


# From steps to money


def rounded_quantity(item: Item, lifetime_sum: int, terms: Terms) -> int:
    """Time goes to a multiple of `round_to_seconds`, halves up."""
    if not item.unit.is_time:
        return lifetime_sum
    return half_up(lifetime_sum, terms.round_to_seconds * item.unit.measured_in) * terms.round_to_seconds


def amount(item: Item, quantity: int, unit_price: Decimal, currency: str) -> Decimal:
    """A line's amount is rounded to the currency's minor unit, halves up."""
    return cost(quantity, unit_price, item.unit.per, decimals_of(currency))


def waits_for_the_end(item: Item, terms: Terms) -> bool:
    """Under `tokens_at = "job_end"`, a pause bills no grader tokens."""
    return terms.tokens_at == "job_end" and item.rate == "grader"


# Charges


class BillingEvent(NamedTuple):
    reason: Literal["paused"] | EndReason
    attempt: int
    at: int

    @property
    def position(self) -> int:
        """Pauses come in the order of their attempts, and the end after them all."""
        return self.attempt if self.reason == "paused" else NEVER


def billing_events(job: JobFacts) -> list[BillingEvent]:
    """The job's pauses and then its end. A pause after the end is ignored."""
    pauses = [BillingEvent("paused", attempt, at) for attempt, at in job.pauses()]
    end = end_of(job)
    if end is None:
        return pauses
    before_the_end = [pause for pause in pauses if (pause.attempt, pause.at) <= (end.attempt, end.at)]
    return [*before_the_end, BillingEvent(end.reason, end.attempt, end.at)]


def credit_in_force(granted: Decimal, owed: Decimal) -> Decimal:
    """A job never nets below zero."""
    return min(granted, owed)
