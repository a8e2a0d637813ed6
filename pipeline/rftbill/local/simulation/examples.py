"""The two examples that OpenAI publishes with its billing policy, as events."""

from datetime import datetime
from typing import Any

from rftbill.local.simulation.account import TRAINED_MODEL
from rftbill.local.simulation.fleet import DEFAULT_START
from rftbill.local.simulation.trainer import Event

_STEP_MINUTES = 30


class _Script:
    """A job that has spent an hour and a half, all free, getting ready to train."""

    def __init__(self, job_id: str, start: datetime) -> None:
        self.events: list[Event] = []
        self._job_id, self._at = job_id, int(start.timestamp())
        self.report("job_created", org_id="org-acme", model=TRAINED_MODEL, total_steps=8)
        self.spend("dataset_validation", 10, attempt=0)
        self.spend("safety_checks", 20, attempt=0)
        self.spend("queued", 30, attempt=0)
        self.report("attempt_started", attempt=1)
        self.spend("downloading", 30, attempt=1)

    def report(self, kind: str, **fields: Any) -> None:
        self.events.append({"type": kind, "job_id": self._job_id, "at": self._at, **fields})

    def spend(self, phase: str, minutes: int, attempt: int) -> None:
        self._at += minutes * 60
        self.report("heartbeat", attempt=attempt, worker_id="w0", phase=phase, seconds=minutes * 60)

    def train(self, *steps: int) -> None:
        for step in steps:
            self._at += _STEP_MINUTES * 60
            self.report("step_committed", attempt=1, step=step, seconds=_STEP_MINUTES * 60)


def published_success(job_id: str = "ftjob-example-success", start: datetime = DEFAULT_START) -> list[Event]:
    """Six hours on the clock, four of them training: $400."""
    job = _Script(job_id, start)
    job.train(*range(1, 9))
    job.report("checkpoint_saved", attempt=1, step=8)
    job.spend("safety_evaluation", 30, attempt=1)
    job.report("job_succeeded", attempt=1)
    return job.events


def published_failure(job_id: str = "ftjob-example-failure", start: datetime = DEFAULT_START) -> list[Event]:
    """Two hours of training, a checkpoint, a third hour, and a failure that loses it: $200."""
    job = _Script(job_id, start)
    job.train(1, 2, 3, 4)
    job.report("checkpoint_saved", attempt=1, step=4)
    job.train(5, 6)
    job.report("job_failed", attempt=1, reason="a worker was lost")
    return job.events
