"""What can be told of reporters' clocks: work dated outside its attempt, and reports dated in the future."""

from collections.abc import Iterator
from typing import NamedTuple

from rftbill.ledger.facts.caches import per_job, per_part
from rftbill.ledger.facts.chunk import Chunk
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.rules import policy
from rftbill.ledger.rules.policy import SKEW_MS
from rftbill.ledger.units import NEVER

NOTABLE_CUT_MS = 1000  # less is only the jitter between a wall clock and a monotonic one


class EarlyReport(NamedTuple):
    """They sort with commits first, and then by time."""

    kind: str  # commit or heartbeat
    at: int


@per_job
def early_reports(job: JobFacts) -> dict[int, EarlyReport]:
    """By attempt: a report that is dated too early for its start, so that the clock would cut its step."""
    found = {}
    for attempt in sorted(job.chunks):
        started_at, steps = policy.start_or_0(job, attempt), job.extent(attempt)
        first_at = min(steps.first_commit_at, steps.first_heartbeat_at)
        if first_at < started_at - SKEW_MS or 0 < steps.commit_at < steps.heartbeat_at - SKEW_MS:
            restored = job.restored_step(attempt)
            reports = (_early_report(chunk, started_at, restored) for _, chunk in job.chunks_of(attempt))
            if report := min(filter(None, reports), default=None):
                found[attempt] = report
    return found


@per_part
def _early_report(chunk: Chunk, started_at: int, restored: int | None) -> EarlyReport | None:
    found = []
    for number, step in chunk.open().steps.items():
        cut_ms = policy.step_time(step) - policy.time_within_the_clock(step, started_at, 0)
        if cut_ms >= NOTABLE_CUT_MS and not policy.repeats_restored_work(number, restored):
            # Heartbeats that go on after the commit show that its clock is at fault, and not its unit.
            if step.commit_at < max(started_at, step.heartbeat_at if cut_ms > SKEW_MS else 0) - SKEW_MS:
                found.append(EarlyReport("commit", step.commit_at))
            if step.first_heartbeat_at < started_at - SKEW_MS:
                found.append(EarlyReport("heartbeat", step.first_heartbeat_at))
    return min(found, default=None)


def in_doubt(job: JobFacts) -> frozenset[int]:
    """The attempts whose early report will hold the job, since no person has accepted it."""
    if not (reports := early_reports(job)):
        return frozenset()
    return frozenset(
        attempt
        for attempt, report in reports.items()
        if f"before_the_start:{attempt}:{report.at}" not in job.amendment.accepts
    )


def seems_ahead_by(job: JobFacts, attempt: int, ended: policy.Ending) -> int:
    """How far the workers' clock seems to be ahead of the scheduler's, or 0.

    Workers that merely outlive their attempt report late only at its ending. A clock that is ahead also makes
    their first report late, by at least as much, or else their start later than the ending. And no job
    succeeds before its last commit.
    """
    steps = job.extent(attempt)
    overran_ms = max(steps.commit_at, steps.heartbeat_at) - ended.at
    if overran_ms <= SKEW_MS:
        return 0
    facts = job.facts_of(attempt)
    if ended.at + SKEW_MS < (steps.commit_at if ended.cause == "succeeded" else facts.started_at) < NEVER:
        return overran_ms
    # The commits come first, since the leader's clock may be the only one that is wrong.
    own = (step for _, chunk in job.chunks_of(attempt) for _, step in sorted(chunk.open().steps.items()))
    first = next((step for step in own if step.commit_at != NEVER), None)
    began = first.commit_at - first.commit_ms if first else steps.first_heartbeat_at
    if first and first.first_at != NEVER and ended.cause in ("cancelled", "paused"):
        began = max(began, first.first_at)  # these endings bill by the heartbeats' dates too
    first_at = min([began, *map(min, facts.free_times.values())])
    return overran_ms if first_at - facts.started_at > max(overran_ms - SKEW_MS, SKEW_MS) else 0


def last_report_at(job: JobFacts, now: int) -> int:
    """The latest time that is not after `now`, in any report but an end; or else 0."""
    times = [job.head.created_at, job.head.resumed_at, job.head.last_paused_at]
    times += (last_report_of(job, number, now) for number in job.attempts)
    return latest(times, now)


def last_report_of(job: JobFacts, attempt: int, now: int) -> int:
    """The same for one attempt."""
    facts, seen_at = job.facts_of(attempt), job.extent(attempt).seen_at
    times = [facts.started_at, facts.crashed_at, facts.paused_at, facts.free_heartbeat_at]
    for both in facts.free_times.values():
        times += both
    times += (seen_at,) if seen_at <= now else _step_times(job, attempt, now)
    return latest(times, now)


def latest(times: list[int], by: int = NEVER) -> int:
    """Of those that are known and not after `by`; or else 0."""
    found = 0
    for at in times:
        if found < at <= by and at != NEVER:
            found = at
    return found


def _step_times(job: JobFacts, attempt: int, now: int) -> Iterator[int]:
    for _, chunk in job.chunks_of(attempt):
        seen_at = chunk.extent().seen_at
        yield from (seen_at,) if seen_at <= now else _all_times(chunk)


@per_part
def _all_times(chunk: Chunk) -> list[int]:
    times = [chunk.open().reported_at]
    for step in chunk.steps.values():
        times += (
            step.first_heartbeat_at,
            step.heartbeat_at,
            step.commit_at,
            step.checkpoint_at,
            step.graded_at,
        )
        if step.heartbeat_at:  # its last heartbeat by the slowest clock, which a fast one has hidden
            times.append(min(step.first_at + step.heartbeat_ms, step.heartbeat_at))
    return times
