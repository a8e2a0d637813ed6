"""Which of a job's work is billable: docs/policy.md, rule by rule.

A billing event makes a *claim* on each attempt, which says which of its steps are billable. A step's
fate follows from three claims: that of the last charged billing event (billed), that of a crash at this
moment (captured), and that of a cancel at this moment (pending). Work that none of them wants is lost.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from rftbill.ledger.chunk import Chunk, Step
from rftbill.ledger.job import Attempt, Job
from rftbill.ledger.names import EndReason
from rftbill.ledger.price_book import Terms
from rftbill.ledger.units import NEVER

Fate = Literal["billed", "captured", "pending", "lost", "excluded"]
FATES: tuple[Fate, ...] = get_args(Fate)
KEPT: tuple[Fate, ...] = ("billed", "captured", "pending")
_UNKNOWN = Attempt()


class BillingEvent(NamedTuple):
    reason: Literal["paused"] | EndReason
    attempt: int
    at: int

    @property
    def position(self) -> int:
        """Pauses come in attempt order, then the end."""
        return self.attempt if self.reason == "paused" else NEVER


def billing_events(job: Job) -> list[BillingEvent]:
    end = job.head.end
    last = (end.attempt, end.at) if end else (NEVER, NEVER)
    pauses = sorted(
        (number, attempt.paused_at) for number, attempt in job.attempts.items() if attempt.paused_at != NEVER
    )
    found = [BillingEvent("paused", *pause) for pause in pauses if pause <= last]
    return [*found, BillingEvent(end.reason, end.attempt, end.at)] if end else found


class Ending(NamedTuple):
    cause: Literal["crash", "silence", "paused"] | EndReason
    at: int

    @property
    def is_crash(self) -> bool:
        return self.cause in ("crash", "failed", "silence")


def ending(job: Job, number: int, terms: Terms) -> Ending | None:
    """The earliest of the attempt's crash, its pause and the job's end; on equal times, in that order."""
    attempt, end = job.attempts.get(number, _UNKNOWN), job.head.end
    end_at = end.at if end and end.attempt == number else NEVER
    at = min(attempt.crashed_at, attempt.paused_at, end_at)
    if at == NEVER:
        return None
    if at == attempt.crashed_at:
        return Ending("crash", at)
    if at == attempt.paused_at or end is None:
        return Ending("paused", at)
    if end.reason == "cancelled" and _silent(job, number, at, terms):
        return Ending("silence", at)
    return Ending(end.reason, at)


def _silent(job: Job, number: int, cancelled_at: int, terms: Terms) -> bool:
    outlines = [chunk.outline() for _, chunk in job.chunks_of(number)]
    heartbeat_at = max(
        [job.attempts.get(number, _UNKNOWN).free_heartbeat_at, *(o.heartbeat_at for o in outlines)]
    )
    heard_at = max([heartbeat_at, *(outline.commit_at for outline in outlines)])
    return heartbeat_at > 0 and cancelled_at - heard_at > terms.heartbeat_timeout_seconds * 1000


def highest_checkpoint(job: Job, number: int, by: int) -> int:
    for _, chunk in reversed(job.chunks_of(number)):
        for step, at in chunk.outline().checkpoints:
            if at <= by:
                return step
    return -1


def highest_commit(job: Job, number: int) -> int:
    commits = (chunk.outline().highest_commit for _, chunk in reversed(job.chunks_of(number)))
    return next((step for step in commits if step >= 0), -1)


class Claim(NamedTuple):
    """Steps up to `through` count whole. Those `above` count if they began by `until`, and only so far."""

    through: int = -1
    above: int = NEVER
    until: int = 0

    def counts(self, step: int, began: int, time_ms: int) -> int | None:
        if step <= self.through:
            return time_ms
        if step > self.above and began <= self.until:
            return min(time_ms, self.until - began)
        return None


NO_CLAIM = Claim()
WHOLE = Claim(through=NEVER)
Claims = dict[int, Claim]


def _ancestry(job: Job, number: int) -> Iterator[tuple[int, int]]:
    """What the attempt restored, what that restored, and so on, never above a later restore."""
    ancestor, through = number, NEVER
    while restores := job.attempts.get(ancestor, _UNKNOWN).restores:
        ancestor, through = restores[0], min(through, restores[1])
        yield ancestor, through


def inherited(job: Job, number: int, below: int) -> tuple[int, int] | None:
    """The attempt's first ancestor under `below`. No more of it bears on the claims on attempts so early."""
    return next((restored for restored in _ancestry(job, number) if restored[0] < below), None)


def claims(job: Job, number: int, own: Ending, terms: Terms, first: int = 0) -> Claims:
    """The billable steps, by attempt from `first`, at a billing event whose attempt ended as `own`."""
    # 1. Its own steps: up to its last checkpoint if it crashed, else all that began before it stopped.
    if own.is_crash:
        found = {number: Claim(through=highest_checkpoint(job, number, by=own.at))}
    else:
        found = {number: Claim(above=-1, until=own.at)}

    # 2. Its ancestry.
    for ancestor, through in _ancestry(job, number):
        if ancestor < first:
            break
        found[ancestor] = Claim(through=through)

    # 3. Abandoned steps: those that an earlier pause cut short.
    for earlier in job.attempts_between(first, number - 1):
        if (paused := ending(job, earlier, terms)) and paused.cause == "paused":
            found[earlier] = Claim(
                found.get(earlier, NO_CLAIM).through, highest_commit(job, earlier), paused.at
            )
    return found


def claims_at(job: Job, event: BillingEvent, terms: Terms, first: int = 0) -> Claims:
    # An end that was charged may since have given way to an earlier one, which names another attempt.
    own = ending(job, event.attempt, terms) or Ending(event.reason, event.at)
    return claims(job, event.attempt, own, terms, first)


def unstarted(job: Job, claimed: Claims) -> list[int]:
    """The attempts that a charge needs and whose `attempt_started` has not arrived."""
    return sorted(
        number for number in claimed if number and job.attempts.get(number, _UNKNOWN).started_at == NEVER
    )


class Outlook(NamedTuple):
    """The three claims on each attempt that decide its steps' fates."""

    billed: Claims
    captured: Claims
    pending: Claims
    complete: bool = True  # False while a missing `attempt_started` leaves some fates a guess


def outlook(job: Job, charged: BillingEvent | None, terms: Terms) -> Outlook:
    """The job as it stands, where `charged` is its last billing event to have been charged."""
    billed = claims_at(job, charged, terms) if charged else {}
    started = (number for number, attempt in job.attempts.items() if attempt.started_at != NEVER)
    newest = job.head.end.attempt if job.head.end else max(started, default=0)
    own = ending(job, newest, terms)
    captured = claims(job, newest, own or Ending("crash", NEVER), terms)
    pending = captured | ({} if own else {newest: WHOLE})
    # Until an attempt's start says what it restored, neither its work nor earlier work is known to be lost.
    missing = max(unstarted(job, captured), default=0)
    unsure = [
        n for n in job.chunks if n not in pending and (n < missing or (n > newest and not job.head.end))
    ]
    return Outlook(billed, captured, pending | dict.fromkeys(unsure, WHOLE), not unsure and not missing)


class Rules(NamedTuple):
    """All that decides the fates of one attempt's steps."""

    started_at: int
    restored_step: int
    stopped_at: int  # work that began later was never asked for: it is excluded rather than lost
    billed: Claim
    captured: Claim
    pending: Claim


def rules(job: Job, number: int, view: Outlook, terms: Terms) -> Rules:
    attempt, own, end = job.attempts[number], ending(job, number, terms), job.head.end
    stopped_at = 0 if end and number > end.attempt else own.at if own and not own.is_crash else NEVER
    return Rules(
        attempt.started_at,
        attempt.restores[1] if attempt.restores else -1,
        stopped_at,
        view.billed.get(number, NO_CLAIM),
        view.captured.get(number, NO_CLAIM),
        view.pending.get(number, NO_CLAIM),
    )


class Verdict(NamedTuple):
    """A step's tokens and `counted_ms` of its time meet `fate`. The rest of `reported_ms` is excluded."""

    number: int
    step: Step
    began: int
    reported_ms: int
    clock_ms: int  # what the wall clock allows; 0 for a step that repeats restored work
    counted_ms: int
    fate: Fate


def verdicts(chunk: Chunk, by: Rules, running_ms: int) -> Iterator[Verdict]:
    """The fate of each step in a chunk. `running_ms` is the `clock_ms` of the attempt's earlier steps."""
    for number, step in sorted(chunk.open().steps.items()):
        began = step.began()
        if began == NEVER:
            continue
        if step.commit_at != NEVER:
            reported_ms, reported_at = step.commit_ms, step.commit_at
        else:
            reported_ms, reported_at = step.heartbeat_ms, step.heartbeat_at

        if number <= by.restored_step:
            yield Verdict(number, step, began, reported_ms, 0, 0, "excluded")
            continue

        clock_ms = reported_ms
        if by.started_at != NEVER and clock_ms > (room_ms := reported_at - by.started_at - running_ms):
            clock_ms = max(room_ms, 0)
        running_ms += clock_ms

        fate: Fate
        counted_ms = by.pending.counts(number, began, clock_ms)
        if counted_ms is None:
            fate, counted_ms = ("excluded", 0) if began > by.stopped_at else ("lost", clock_ms)
        elif by.billed.counts(number, began, clock_ms) == counted_ms:
            fate = "billed"
        else:
            fate = "pending" if by.captured.counts(number, began, clock_ms) is None else "captured"
        yield Verdict(number, step, began, reported_ms, clock_ms, counted_ms, fate)
