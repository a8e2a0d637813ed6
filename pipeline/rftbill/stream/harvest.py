"""Takes from a partition, at one instant, all that its next flush must write."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rftbill.ledger import policy
from rftbill.ledger.decide import uncharged
from rftbill.ledger.price_book import PriceBook
from rftbill.ledger.units import to_datetime
from rftbill.ledger.usage import job_usage
from rftbill.settings import Settings
from rftbill.stream.budgets import BudgetAlert, new_alerts
from rftbill.stream.live_job import LiveJob
from rftbill.stream.partition import Due, Partition, Positions, Round, Unflushed
from rftbill.stream.table import Changes
from rftbill.warehouse.rows import Row, job_row

_IDLE_ROUND_SECONDS = 5
_UNFINISHED_RETIRES_LATER = 60  # times as late as a finished job


@dataclass(slots=True)
class Harvest:
    partition: Partition
    positions: Positions
    unflushed: Unflushed
    changes: Changes
    job_rows: list[Row] = field(default_factory=list)
    alerts: list[BudgetAlert] = field(default_factory=list)
    retired_rows: list[object] = field(default_factory=list)  # RETIRED_COLUMNS of each job in turn
    retiring: dict[str, bytes] = field(default_factory=dict)
    progress_row: Row | None = None


def harvest(
    partition: Partition, settings: Settings, book: PriceBook, books_at: Positions, spare_seconds: float
) -> Harvest:
    """`spare_seconds` bounds the work that can wait for a later flush: job rows and retirements."""
    partition.flushes += 1
    now = time.monotonic()
    taken = Harvest(partition, dict(partition.positions), partition.unflushed, Changes(partition.generation))
    partition.unflushed = Unflushed()

    due = _write_touched(taken, now)
    _refresh_rows(taken, book, time.monotonic() + spare_seconds)
    _start_round(partition, due, taken.positions | books_at, now, settings.settle_seconds)
    _retire_idle(taken, now, settings.retire_seconds, time.monotonic() + spare_seconds / 2)
    _report(taken, now)
    return taken


def _write_touched(taken: Harvest, now: float) -> list[LiveJob]:
    """Returns the jobs that may now owe something else than they were charged."""
    partition = taken.partition
    due = {job_id: partition.jobs[job_id] for job_id in partition.recheck if job_id in partition.jobs}
    partition.recheck = set()
    were_open, partition.open_chunks = partition.open_chunks, []
    for job, key in were_open:
        if key not in job.touched.chunks and key != job.newest_chunk:
            job.chunks[key[0]][key[1]].close()

    for job_id, job in taken.unflushed.touched.items():
        touched, job.touched_at = job.take_touched(), now
        taken.changes.write(job, touched)
        partition.open_chunks += [(job, key) for key in touched.chunks]
        partition.stale.setdefault(job_id, partition.flushes)
        # Steps of a later attempt than any billing event names cannot change what is owed.
        if touched.attempts or any(attempt <= job.billing_attempt for attempt, _ in touched.chunks):
            due[job_id] = job
    return list(due.values())


def _refresh_rows(taken: Harvest, book: PriceBook, deadline: float) -> None:
    partition = taken.partition
    version = partition.version << 64 | partition.flushes
    for job_id in list(partition.stale):
        job = partition.jobs[job_id]
        usage = job_usage(job, job.account, book)
        row = job_row(job, job.account, usage)
        row["due"] = not job.hold and bool(uncharged(job, job.account))
        row["hold"], row["held_since"] = job.hold, to_datetime(job.held_since) if job.hold else None
        row["version"] = str(version)
        taken.job_rows.append(row)
        if alerts := new_alerts(job, usage):
            taken.alerts += alerts
            job.alerts += [alert.alert_id for alert in alerts]
            job.touch_head()
            taken.changes.write(job, job.take_touched())
        job.close_chunks()
        del partition.stale[job_id]
        if time.monotonic() > deadline:
            return


def _start_round(
    partition: Partition, jobs: list[LiveJob], positions: Positions, now: float, settle_seconds: float
) -> None:
    due = {}
    for job in jobs:
        events = policy.billing_events(job)
        job.billing_attempt = max((event.attempt for event in events), default=-1)
        if events or job.commands or job.missing or job.hold or job.account.charges:
            due[job.job_id] = Due(events[-1].position if events else -1, frozenset(job.commands))
            job.due_flush = partition.flushes
    if due or positions != partition.round_positions or now - partition.round_at > _IDLE_ROUND_SECONDS:
        caught_up_at = min(partition.caught_up_at.get(topic, 0) for topic in partition.positions)
        if not due and partition.rounds and not partition.rounds[-1].due:
            partition.rounds.pop()  # the new one says all that it did
        ripe_at = now + settle_seconds if due else now
        partition.rounds.append(Round(partition.flushes, positions, caught_up_at, ripe_at, due))
        partition.round_positions, partition.round_at = positions, now


def _retire_idle(taken: Harvest, now: float, retire_seconds: float, deadline: float) -> None:
    partition = taken.partition
    idle = [job for job in partition.jobs.values() if now - job.touched_at > retire_seconds]
    for job in idle:
        if not job.head.end and now - job.touched_at <= retire_seconds * _UNFINISHED_RETIRES_LATER:
            continue
        busy = job.job_id in partition.stale or job.due_flush > partition.decided_flush
        if busy or job.hold or job.commands or job.missing:
            continue
        facts, state, taken.retiring[job.job_id] = taken.changes.retire(job)
        taken.retired_rows += job.job_id, facts, state, partition.version
        if time.monotonic() > deadline:
            return


def _report(taken: Harvest, now: float) -> None:
    partition, before = taken.partition, taken.partition.settled
    stale_since = next(iter(partition.stale.values()), partition.flushes + 1)
    while partition.decided and partition.decided[0].flush < stale_since:
        partition.settled = partition.decided.popleft()
    settled = partition.settled
    if settled is before and now - partition.reported_at < _IDLE_ROUND_SECONDS:
        return
    partition.reported_at = now
    taken.progress_row = {
        "partition": partition.number,
        "epoch": partition.cluster.epoch,
        "settled": settled.positions if settled else {},
        "settled_at": datetime.fromtimestamp(settled.caught_up_at, UTC)
        if settled and settled.caught_up_at
        else None,
        "lag": partition.lag,
        "live_jobs": len(partition.jobs),
        "due_jobs": len({job_id for waiting in partition.rounds for job_id in waiting.due}),
        "updated_at": datetime.now(UTC),
        "version": str(partition.version << 64 | partition.flushes),
    }


def release_retired(taken: Harvest) -> None:
    """Once their flush is done, retired jobs leave memory, unless a record has named them meanwhile."""
    partition = taken.partition
    for job_id, key in taken.retiring.items():
        if job_id not in partition.unflushed.touched and job_id not in partition.stale:
            del partition.jobs[job_id]
            partition.retired[job_id] = key
