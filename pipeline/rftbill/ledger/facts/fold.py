"""Puts events into a job's facts, by min, max or union, so that order and repetition change nothing."""

from collections.abc import Callable, Iterable
from itertools import groupby
from math import floor
from typing import Any

from rftbill import events
from rftbill.events import CORE_PHASES, PARTS, Event, Refused
from rftbill.events._fields import milliseconds
from rftbill.ledger.facts import quick
from rftbill.ledger.facts.calls import Call, DetailedCall, call_of
from rftbill.ledger.facts.commands import End
from rftbill.ledger.facts.job import JobFacts
from rftbill.ledger.facts.reported import AttemptFacts, Head
from rftbill.ledger.names import END_REASONS
from rftbill.ledger.units import NEVER, to_seconds

AnyEvent = Event | quick.Quick


def fold_event(job: JobFacts, event: AnyEvent) -> None:
    """Raises `Refused`, with nothing changed, if the event conflicts with an earlier one."""
    _FOLDS[type(event)](job, event)


def fold_all(job: JobFacts, run: Iterable[AnyEvent]) -> list[tuple[AnyEvent, Refused]]:
    """As `fold_event` for each in turn, but quicker. Returns those that were refused."""
    refused = []
    for kind, alike in groupby(run, type):
        if kind is quick.QuickHeartbeat:
            _heartbeats(job, alike)
            continue
        fold = _FOLDS[kind]
        for event in alike:
            try:
                fold(job, event)
            except Refused as conflict:
                refused.append((event, conflict))
    return refused


def _conflict(job: JobFacts, field: str, earlier: str) -> Refused:
    return Refused(field, f"conflicts with an earlier {earlier}", job.job_id)


def _heartbeat(job: JobFacts, event: events.CoreHeartbeat | quick.QuickHeartbeat) -> None:
    _heartbeats(job, (event,))


def _heartbeats(job: JobFacts, heartbeats: Iterable[Any]) -> None:
    # Most events are these or grader calls, so `min`, `max` and `milliseconds` are written out.
    attempt = number = -1
    for event in heartbeats:
        if event.step != number or event.attempt != attempt:
            if event.step == quick.NO_STEP:
                _free_heartbeat(job, event)
                continue
            attempt, number = event.attempt, event.step
            step = job.edit_step(attempt, number)
        at, elapsed_ms = floor(event.at * 1000.0 + 0.5), floor(event.seconds * 1000.0 + 0.5)
        if elapsed_ms > step.heartbeat_ms:
            step.heartbeat_ms = elapsed_ms
        if at > step.heartbeat_at:
            step.heartbeat_at = at
        if at < step.first_heartbeat_at:
            step.first_heartbeat_at = at
        if at - elapsed_ms < step.first_at:
            step.first_at = at - elapsed_ms


def _grader_usage(job: JobFacts, event: events.GraderUsage) -> None:
    _grader_call(job, event, call_of(event))


def _grader_call(job: JobFacts, event: Any, call: Call | None = None) -> None:
    call = call or event.call
    step = job.edit_step(event.attempt, event.step)
    chunk, at = job.edited_chunk, floor(event.at * 1000.0 + 0.5)
    if at <= job.head.kept_calls_through and (event.step, event.usage_id) in chunk.calls:
        return  # a repeat, whatever today's reader takes from it: see `coverage.keep_calls`
    if known := chunk.calls.add((event.step, event.usage_id), call):
        earlier = f"grader_usage of {known.model} with {known.input_tokens} input, "
        earlier += f"{known.cached_tokens} cached and {known.output_tokens} output tokens"
        if isinstance(known, DetailedCall):
            earlier += f", {known.cache_write_tokens} cache writes and the service tier {known.variant!r}"
            earlier += "".join(f", {n} {part}" for part, n in zip(PARTS, known.parts, strict=False) if n)
        raise _conflict(job, "usage" if known.model == call.model else "model", earlier)
    if at < step.graded_at:
        step.graded_at = at
    if at > chunk.reported_at:
        chunk.reported_at = at


def _step_committed(job: JobFacts, event: events.StepCommitted | quick.QuickCommit) -> None:
    step, phases, at = job.edit_step(event.attempt, event.step), event.phases, milliseconds(event.at)
    phases_ms = tuple([milliseconds(phases.get(phase) or 0) for phase in CORE_PHASES]) if phases else ()
    meters = tuple(sorted((name, n) for name, n in event.meters.items() if n)) if event.meters else ()
    if field := step.add_commit(milliseconds(event.seconds), at, phases_ms, meters):
        what = f"{to_seconds(step.commit_ms)} seconds" if field == "seconds" else dict(step.meters)
        raise _conflict(job, field, f"step_committed of {what}")
    if at > job.edited_chunk.reported_at:
        job.edited_chunk.reported_at = at


def _checkpoint_saved(job: JobFacts, event: events.CheckpointSaved) -> None:
    step = job.edit_step(event.attempt, event.step)
    step.checkpoint_at = min(step.checkpoint_at, milliseconds(event.at))


def _free_heartbeat(job: JobFacts, event: events.FreeHeartbeat) -> None:
    job.edit_attempt(event.attempt).add_free(event.phase, milliseconds(event.seconds), milliseconds(event.at))


def _attempt_started(job: JobFacts, event: events.AttemptStarted) -> None:
    restores = (event.restores.attempt, event.restores.step) if event.restores else None
    facts = AttemptFacts(
        milliseconds(event.at), restores, gpus=event.gpus or 0, hardware=event.hardware or ""
    )
    if field := job.edit_attempt(event.attempt).merge(facts):
        known = job.attempts[event.attempt]
        restored = "attempt {}, step {}".format(*known.restores) if known.restores else "nothing"
        what = f"restores {restored}" if field == "restores" else f"gives {getattr(known, field)}"
        raise _conflict(job, field, f"attempt_started that {what}")


def _worker_crashed(job: JobFacts, event: events.WorkerCrashed) -> None:
    job.edit_attempt(event.attempt).merge(AttemptFacts(crashed_at=milliseconds(event.at)))


def _job_paused(job: JobFacts, event: events.JobPaused) -> None:
    job.edit_attempt(event.attempt).merge(AttemptFacts(paused_at=milliseconds(event.at)))
    job.edit_head(Head(last_paused_at=milliseconds(event.at)))


def _job_created(job: JobFacts, event: events.JobCreated) -> None:
    details = event.project_id or "", event.total_steps or 0, event.budget_usd
    if not job.edit_head(Head(event.org_id, event.model, milliseconds(event.at), *details)):
        field = "model" if event.org_id == job.head.org_id else "org_id"
        raise _conflict(job, field, f"job_created for {job.head.org_id} and {job.head.model}")


def _budget_raised(job: JobFacts, event: events.BudgetRaised) -> None:
    job.edit_head(Head(raised_budget=event.budget_usd))


def _job_resumed(job: JobFacts, event: events.JobResumed) -> None:
    job.edit_head(Head(resumed_at=milliseconds(event.at)))


def _job_ended(job: JobFacts, event: events.JobEnded) -> None:
    rank = END_REASONS.index(event.type.removeprefix("job_"))
    attempt = NEVER if event.attempt is None else event.attempt
    job.edit_head(Head(end=End(milliseconds(event.at), rank, attempt)))


_FOLDS: dict[type, Callable[[JobFacts, Any], None]] = {
    quick.QuickHeartbeat: _heartbeat,
    quick.GraderCall: _grader_call,
    quick.QuickCommit: _step_committed,
    events.CoreHeartbeat: _heartbeat,
    events.GraderUsage: _grader_usage,
    events.StepCommitted: _step_committed,
    events.CheckpointSaved: _checkpoint_saved,
    events.FreeHeartbeat: _free_heartbeat,
    events.AttemptStarted: _attempt_started,
    events.WorkerCrashed: _worker_crashed,
    events.JobPaused: _job_paused,
    events.JobCreated: _job_created,
    events.BudgetRaised: _budget_raised,
    events.JobResumed: _job_resumed,
    events.JobEnded: _job_ended,
}
