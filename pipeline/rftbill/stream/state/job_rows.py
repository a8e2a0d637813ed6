"""Keeps the jobs' rows in ClickHouse up to date.

A row is costly, so a flush makes only a few. The rest are made between flushes, and go with the next one.
"""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rftbill.ledger.charges.decide import uncharged
from rftbill.ledger.rules.clocks import last_report_at
from rftbill.ledger.rules.policy import SKEW_MS
from rftbill.ledger.units import to_datetime
from rftbill.stream.books import Books
from rftbill.stream.state.budgets import BudgetAlert, new_alerts
from rftbill.stream.state.jobs import Jobs
from rftbill.stream.state.live_job import LiveJob
from rftbill.warehouse.client import Row
from rftbill.warehouse.jobs.retired import fingerprint
from rftbill.warehouse.writes.rows import job_row


class FreshRow(NamedTuple):
    job: LiveJob
    row: Row  # all but its version, which is the flush's
    lacks_facts: bool
    alerts: list[BudgetAlert]  # decided with the row, since the job may change before the flush


class JobRows:
    """A job's row is stale once a flush finds the job changed, then fresh, and then taken by a flush."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._stale: dict[str, int] = {}  # the flush that first found each one stale, oldest first
        self._fresh: dict[str, FreshRow] = {}

    @property
    def stale_count(self) -> int:
        return len(self._stale)

    def awaited(self, job_id: str) -> bool:
        """Whether a flush has still to take this job's row."""
        return job_id in self._stale or job_id in self._fresh

    def mark_stale(self, job_ids: Iterable[str], flush: int) -> None:
        for job_id in job_ids:
            self._stale.setdefault(job_id, flush)

    def refresh(self, books: Books, seconds: float, left_out: Callable[[LiveJob], bool]) -> bool:
        """Make rows for that long, the oldest first, and at least one. False if there was none to make."""
        deadline, made = time.monotonic() + seconds, False
        for job_id in list(self._stale):
            if not left_out(job := self._jobs[job_id]):
                self._fresh[job_id], made = _fresh_row(job, books), True
                del self._stale[job_id]
                if time.monotonic() > deadline:
                    break
        return made

    def take_fresh(self) -> Iterable[FreshRow]:
        fresh, self._fresh = self._fresh, {}
        return fresh.values()

    def written_through(self, flush: int) -> int:
        """The latest flush, up to `flush`, whose changes all show in the rows that are made."""
        return next(iter(self._stale.values()), flush + 1) - 1


def _fresh_row(job: LiveJob, books: Books) -> FreshRow:
    usage = job.usage(books)
    row = job_row(job, job.account, usage)
    now = time.time_ns() // 1_000_000
    if usage.last_seen_at > now + SKEW_MS:  # a report from the future must not hide that the job is silent
        row["last_seen_at"] = to_datetime(last_report_at(job, now + SKEW_MS) or now)
    row["due"] = not job.hold and bool(uncharged(job, job.account))
    row["hold"], row["held_since"] = job.hold, to_datetime(job.held_since) if job.hold else None
    row["hold_code"] = job.hold_code
    stopped = usage.status not in ("queued", "running") and not job.missing
    row["fingerprint"] = fingerprint(job) if stopped else ""
    job.close_chunks()
    return FreshRow(job, row, bool(job.missing), new_alerts(job, usage))
