"""What a scheduler reports of a job, and the way into its attempts."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

from rftbill.events import FreePhase, Refused
from rftbill.fleet._attempt import Attempt, ProviderUsage, free_phase, report_usage
from rftbill.fleet._meter import Clock, Meter, Meters
from rftbill.fleet._reporter import Reporter, checked
from rftbill.fleet._spool import Worth

Moment = datetime | float | None  # with a time zone, or in Unix seconds; None is now
Dollars = Decimal | int | str


class Job:
    """`Fleet.job` makes it. Any process may hold one, and none needs to know what the others reported."""

    def __init__(self, reporter: Reporter, meters: Meters, job_id: str) -> None:
        self._reporter = reporter
        self._meters = meters
        self._job_id = job_id
        self._clock = Clock()
        self._outside: dict[int, Meter] = {}  # for `phase`, by attempt
        checked("job_resumed", job_id, self._now())

    @property
    def job_id(self) -> str:
        return self._job_id

    def created(
        self,
        *,
        org_id: str,
        model: str,
        project_id: str | None = None,
        total_steps: int | None = None,
        budget_usd: Dollars | None = None,
        hyperparameters: Mapping[str, Any] | None = None,
        at: Moment = None,
    ) -> None:
        """Say whose job it is. Its charges are held until this arrives."""
        self._report(
            "job_created",
            at,
            org_id=org_id,
            model=model,
            project_id=project_id,
            total_steps=total_steps,
            budget_usd=_exact(budget_usd),
            hyperparameters=hyperparameters,
        )

    def budget_raised(self, budget_usd: Dollars, *, at: Moment = None) -> None:
        """Give the job's new budget in full, not the increase."""
        self._report("budget_raised", at, budget_usd=_exact(budget_usd))

    def resumed(self, *, at: Moment = None) -> None:
        self._report("job_resumed", at)

    def paused(self, *, attempt: int, at: Moment = None) -> None:
        """The customer paused, and the attempt has stopped and saved its checkpoint."""
        self._end("job_paused", attempt, at)

    def succeeded(self, *, attempt: int, at: Moment = None) -> None:
        self._end("job_succeeded", attempt, at)

    def cancelled(self, *, attempt: int, reason: str | None = None, at: Moment = None) -> None:
        """`at` is when the customer cancelled: nothing after it is billed."""
        self._end("job_cancelled", attempt, at, reason=reason)

    def failed(self, *, attempt: int, reason: str | None = None, at: Moment = None) -> None:
        self._end("job_failed", attempt, at, reason=reason)

    def crashed(
        self, *, attempt: int, worker_id: str | None = None, reason: str | None = None, at: Moment = None
    ) -> None:
        """An attempt died and could not say so. `at` is when its progress stopped."""
        self._end("worker_crashed", attempt, at, worker_id=worker_id, reason=reason)

    def grader_usage(
        self,
        usage: ProviderUsage,
        *,
        attempt: int,
        step: int,
        model: str,
        usage_id: str | None = None,
        grader: str | None = None,
    ) -> None:
        """`Step.grader_usage`, for a process that grades and does not train."""
        fields = {"attempt": attempt, "step": step, "model": model, "grader": grader}
        report_usage(self._reporter, self._clock, self._job_id, usage_id, usage=usage, **fields)

    def phase(self, name: FreePhase, *, attempt: int = 0) -> AbstractContextManager[None]:
        """Time free work that no trainer does, such as queueing. Attempt 0 is before the first."""
        self._reporter.require_usable()
        checked("job_paused", self._job_id, self._now(), attempt=attempt)
        if attempt not in self._outside:
            meter = Meter(self._reporter, self._clock, self._job_id, attempt)
            self._outside[attempt] = self._meters.add(meter)
        return free_phase(self._outside[attempt], name)

    @contextmanager
    def attempt(
        self,
        number: int,
        *,
        restores: tuple[int, int] | None = None,
        leader: bool = True,
        stall_after_seconds: float | None = None,
    ) -> Iterator[Attempt]:
        """Run an attempt, from the checkpoint `restores=(attempt, step)` or else from scratch.

        An exception that leaves the block is reported as a crash, and goes on. Of an attempt's workers
        exactly one is the `leader`, which alone reports its start, commits and checkpoints. A step that
        shows no progress for `stall_after_seconds` stops counting, and beating, until it shows some.
        """
        self._reporter.require_usable()
        if stall_after_seconds is not None and not 0 < stall_after_seconds < math.inf:
            raise ValueError(f"stall_after_seconds must be above 0 and finite, not {stall_after_seconds}")
        checkpoint = None if restores is None else _checkpoint(restores)
        checked("attempt_started", self._job_id, self._now(), attempt=number, restores=checkpoint)
        if leader:
            self._report("attempt_started", None, attempt=number, restores=checkpoint)
        stall_after_ms = None if stall_after_seconds is None else round(stall_after_seconds * 1000)
        meter = self._meters.add(Meter(self._reporter, self._clock, self._job_id, number, stall_after_ms))
        try:
            yield Attempt(self._reporter, self._clock, meter, restores[1] if restores else 0, leader)
        except BaseException as error:
            clean_exit = isinstance(error, SystemExit) and error.code in (0, None)
            if self._reporter.usable and not (meter.ended or clean_exit):
                # Only its type: a message may hold a key, or a customer's data.
                reason, worker_id = type(error).__name__, self._reporter.worker_id
                self.crashed(attempt=number, worker_id=worker_id, reason=reason, at=meter.failed_at())
            raise
        finally:
            if self._reporter.usable:
                meter.end()

    def _now(self) -> float:
        return self._clock.read()[1]

    def _report(self, kind: str, at: Moment, **fields: object) -> None:
        self._reporter.require_usable()
        self._reporter.report(Worth.FACT, kind, self._job_id, self._now() if at is None else at, **fields)

    def _end(self, kind: str, attempt: int, at: Moment, **fields: object) -> None:
        """If the attempt runs in this process, its step in flight is abandoned first."""
        self._reporter.require_usable()
        checked(kind, self._job_id, self._now() if at is None else at, attempt=attempt, **fields)
        for meter in self._meters:
            if (meter.job_id, meter.attempt) == (self._job_id, attempt):
                meter.end()
        self._report(kind, at, attempt=attempt, **fields)


def _exact(amount: Dollars | None) -> Dollars | None:
    if isinstance(amount, float):
        raise Refused("budget_usd", f"must be a Decimal, an int or text, not a float (got {amount})")
    return amount


def _checkpoint(restores: tuple[int, int]) -> dict[str, int]:
    match restores:
        case (attempt, step):
            return {"attempt": attempt, "step": step}
    raise Refused("restores", f"must be a pair (attempt, step) (got {restores!r})")
