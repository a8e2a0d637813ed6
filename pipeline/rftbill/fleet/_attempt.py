"""What a training loop reports: an attempt's steps, phases, checkpoints and grader calls."""

import operator
import secrets
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from rftbill.events import CORE_PHASES, FREE_PHASES, CorePhase, FreePhase, Refused
from rftbill.fleet._meter import STALL, Clock, Meter
from rftbill.fleet._reporter import Reporter, checked
from rftbill.fleet._spool import Worth


class _Model(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


# With None, since that is how the SDK types a response's `usage`. It is refused when it happens.
ProviderUsage = _Model | Mapping[str, Any] | None


def free_phase(meter: Meter, name: FreePhase) -> AbstractContextManager[None]:
    if name not in FREE_PHASES:
        raise Refused("phase", f"must be one of {', '.join(FREE_PHASES)} (got {name!r}); a step has the rest")
    return meter.free(name)


def report_usage(
    reporter: Reporter, clock: Clock, job_id: str, usage_id: str | None, **fields: object
) -> None:
    reporter.require_usable()
    usage_id = secrets.token_hex(12) if usage_id is None else usage_id
    reporter.report(Worth.USAGE, "grader_usage", job_id, clock.read()[1], usage_id=usage_id, **fields)


class Attempt:
    """One worker's view of one unbroken run of a job. `Job.attempt` makes it."""

    def __init__(self, reporter: Reporter, clock: Clock, meter: Meter, restored: int, leader: bool) -> None:
        self._reporter = reporter
        self._clock = clock
        self._meter = meter
        self._restored = restored
        self._leader = leader

    @property
    def number(self) -> int:
        return self._meter.attempt

    @contextmanager
    def step(self, number: int) -> Iterator["Step"]:
        """Time a step, from the previous commit on, and commit it on leaving. An exception abandons it."""
        number = self._step_number(number)
        token = self._meter.begin(number)
        try:
            yield Step(self._reporter, self._clock, self._meter, number, token)
        except BaseException:
            self._meter.abandon(token)
            raise
        self._meter.commit(token, report=self._leader)

    def phase(self, name: FreePhase) -> AbstractContextManager[None]:
        """Time free work, inside a step or between two. No step's time runs meanwhile."""
        return free_phase(self._meter, name)

    def stalled(self) -> AbstractContextManager[None]:
        """Wait for the platform: no step's time runs, and no heartbeat is sent."""
        return self._meter.free(STALL)

    @contextmanager
    def checkpoint(self, step: int) -> Iterator[None]:
        """Save the work up to `step`. The time is free, and unless it raises the checkpoint is reported."""
        self._require_begun(step)
        with self._meter.free("checkpointing"):
            yield
        if self._reporter.usable:
            self.checkpoint_saved(step)

    def checkpoint_saved(self, step: int) -> None:
        """Report a checkpoint that was saved in the background, while training went on."""
        self._require_begun(step)
        self._meter.advanced()
        if self._leader:
            job_id, at = self._meter.job_id, self._clock.read()[1]
            self._reporter.report(Worth.FACT, "checkpoint_saved", job_id, at, attempt=self.number, step=step)

    def _require_begun(self, step: int) -> None:
        # A checkpoint ahead of the work would bill steps that a crash loses.
        if self._step_number(step) > max(self._meter.highest_step, self._restored):
            raise ValueError(f"step {step} has not begun, so no checkpoint can hold it")

    def _step_number(self, step: int) -> int:
        checked("checkpoint_saved", self._meter.job_id, self._clock.read()[1], attempt=1, step=step)
        return operator.index(step)


class Step:
    """A step in flight, for any thread or task to use. `Attempt.step` makes it."""

    def __init__(self, reporter: Reporter, clock: Clock, meter: Meter, number: int, token: object) -> None:
        self._reporter = reporter
        self._clock = clock
        self._meter = meter
        self._number = number
        self._token = token

    @property
    def number(self) -> int:
        return self._number

    def phase(self, name: CorePhase) -> AbstractContextManager[None]:
        """Name what the step is doing. It explains the bill and never changes it."""
        if name not in CORE_PHASES:
            cause = f"must be one of {', '.join(CORE_PHASES)} (got {name!r}); an attempt has the free ones"
            raise Refused("phase", cause)
        return self._meter.core(self._token, name)

    def grader_usage(
        self, usage: ProviderUsage, *, model: str, usage_id: str | None = None, grader: str | None = None
    ) -> None:
        """Report one call to a model grader, even after the step's end. Each `usage_id` counts once."""
        meter = self._meter
        fields = {"attempt": meter.attempt, "step": self._number, "model": model, "grader": grader}
        report_usage(self._reporter, self._clock, meter.job_id, usage_id, usage=usage, **fields)
        meter.advanced()

    def advanced(self) -> None:
        """Say that a long phase is getting somewhere. Only `stall_after_seconds` takes notice."""
        self._meter.advanced()

    def abandon(self) -> None:
        """Stop part-way, for a pause or a cancel: send a last heartbeat, and commit nothing on leaving."""
        self._reporter.require_usable()
        self._meter.abandon(self._token)
