"""All that a worker has in memory for one partition."""

import asyncio
from collections.abc import Mapping
from typing import Final

from rftbill.kafka.batches import Record
from rftbill.stream.state.cursor import Cursor, Positions
from rftbill.stream.state.job_rows import JobRows
from rftbill.stream.state.jobs import Jobs
from rftbill.stream.state.lease import Lease
from rftbill.stream.state.live_job import LiveJob
from rftbill.stream.state.rounds import Rounds
from rftbill.stream.state.table import Row
from rftbill.stream.state.unflushed import Unflushed


class Partition:
    def __init__(self, lease: Lease, jobs: Jobs) -> None:
        self.lease: Final = lease
        self.jobs: Final = jobs  # this partition of the Faust table
        self.cursor: Final = Cursor()
        self.unflushed = Unflushed()
        self.rounds: Final = Rounds()
        self.rows: Final = JobRows(jobs)
        self.intake: Final = asyncio.Lock()  # the agents take turns, so that no two revive one job
        self._loaded = False
        self._flushes = self._finished_flush = 0
        self._forwarding_flush = 0  # the one that takes the latest record to be forwarded
        self._recheck: set[str] = set()  # jobs that may be due though no record has named them

    @property
    def number(self) -> int:
        return self.lease.number

    @property
    def ready(self) -> bool:
        """Loaded, and still ours."""
        return self._loaded and self.lease.held

    @property
    def next_flush(self) -> int:
        return self._flushes + 1

    def start(self, positions: Positions) -> None:
        """Call it once `jobs` is loaded."""
        self.cursor.start(positions)
        # The last owner's rounds and proposals died with it, so every live job is looked at afresh.
        self._recheck = set(self.jobs)
        self.rows.mark_stale(self.jobs, self.next_flush)
        self._loaded = True

    def begin_flush(self) -> tuple[int, list[LiveJob]]:
        """Returns the flush's number, and the jobs to look at again whether they changed or not."""
        self._flushes += 1
        recheck, self._recheck = self._recheck, set()
        return self._flushes, [self.jobs[job_id] for job_id in recheck if job_id in self.jobs]

    def forward(self, topic: str, home: int, record: Record) -> None:
        self.unflushed.forward(topic, home, record)
        self._forwarding_flush = self.next_flush

    def has_flushed(self, flush: int) -> bool:
        """Whether that flush has finished, and every record that was read so far has been forwarded."""
        return self._finished_flush >= max(flush, self._forwarding_flush)

    def take_unflushed(self) -> Unflushed:
        taken, self.unflushed = self.unflushed, Unflushed()
        return taken

    def reprice(self) -> None:
        """A new price book changes every job's row, and may lift a hold."""
        self.rows.mark_stale(self.jobs, self.next_flush)
        self._recheck.update(job.job_id for job in self.jobs.values() if job.hold)

    def look_at_holds_again(self, now_ms: int) -> None:
        """Some holds end without any new record, so the next flush checks those jobs."""
        self._recheck.update(job.job_id for job in self.jobs.values() if job.hold_may_have_ended(now_ms))

    def finish_flush(self, flush: int, retired: Mapping[str, Row]) -> None:
        """The jobs that it retired leave memory, unless they are needed again."""
        self._finished_flush = flush
        for job_id, row in retired.items():
            if not self.rows.awaited(job_id):
                self.jobs.retire(job_id, row)
