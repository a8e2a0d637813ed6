"""Makes the agents' work durable: ClickHouse, then the changelog, then the offsets.

Each step waits for the one before it to be acknowledged, and is retried until it is. A crash anywhere
leaves the offsets behind, so the next owner reads the same records again, which changes nothing.
"""

import asyncio
import os
import socket
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rftbill.kafka.batches import Record
from rftbill.ledger.charges.account import Charge
from rftbill.stream import metrics
from rftbill.stream.books import Books
from rftbill.stream.state.harvest import Harvest, harvest
from rftbill.stream.state.lease import Lease, changelog_lost
from rftbill.stream.state.live_job import LiveJob
from rftbill.stream.state.partition import Partition
from rftbill.stream.worker import Worker
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.progress import lacking_partitions, stale_database
from rftbill.warehouse.writes.flushes import insert_flush

_EVERY_SECONDS = 0.5
_BACKLOG_EVERY_SECONDS = 3  # a flush's cost goes by jobs, not events, so fewer flushes drain a backlog sooner
# For this long after a backlog, flushes leave out the rows of jobs that are about to be charged.
_HURRY_SECONDS = 5
_ROWS_SECONDS = 0.008  # how long making rows may keep the event loop
_LULL_TURNS, _QUIET_SECONDS = 4, 0.0001
_WORKER = f"{socket.gethostname()}:{os.getpid()}"


async def flush_for_ever(worker: Worker) -> None:
    """Returns after a last flush, once the worker is stopping."""
    flushed_at = hurried_until = time.monotonic()
    while True:
        every = _BACKLOG_EVERY_SECONDS if worker.behind else _EVERY_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(min(flushed_at + every - time.monotonic(), _EVERY_SECONDS)):
                await worker.flush_now.wait()
        if not worker.flush_now.is_set() and time.monotonic() < flushed_at + every:
            continue
        share = 0.03 if worker.behind else 0.15  # of the time, for the work that could wait
        if worker.behind:
            hurried_until = time.monotonic() + _HURRY_SECONDS
        hurried = (worker.flush_now.is_set() or time.monotonic() < hurried_until) and not worker.stopping
        worker.flush_now.clear()
        stopping, elapsed, flushed_at = worker.stopping, time.monotonic() - flushed_at, time.monotonic()
        spare_seconds = min(elapsed, _BACKLOG_EVERY_SECONDS) * share
        with metrics.FLUSH_SECONDS.time():
            await flush(worker, spare_seconds, hurried)
        if stopping:
            return


async def make_rows_for_ever(worker: Worker) -> None:
    """Uses only time that the worker would spend waiting, so that charges and fetches come first."""
    while True:
        made = False
        for partition in worker.ready_partitions():
            if partition.ready and not worker.behind and _make_some_rows(partition, worker.books):
                made = True
                await _lull()
        if not made:
            await worker.progressed()


async def _lull() -> None:
    """Returns once the event loop has had next to nothing to do for a few turns."""
    turns = quiet_turns = 0
    while quiet_turns < _LULL_TURNS:
        used_seconds, turns = time.thread_time(), turns + 1
        await asyncio.sleep(0 if turns % 100 else 0.01)  # or a slow machine would spin here
        quiet_turns = quiet_turns + 1 if time.thread_time() - used_seconds < _QUIET_SECONDS else 0


def _make_some_rows(partition: Partition, books: Books) -> bool:
    charging = partition.rounds.ripe_jobs(time.monotonic())

    def about_to_change(job: LiveJob) -> bool:
        return job.job_id in charging or (job.end is not None and job.changed)

    return partition.rows.refresh(books, _ROWS_SECONDS, about_to_change)


async def flush(worker: Worker, spare_seconds: float, hurried: bool) -> None:
    partitions = worker.ready_partitions()
    harvests = [
        harvest(partition, worker.settings, worker.books, spare_seconds / len(partitions), hurried)
        for partition in partitions
    ]
    worker.progress()
    await write_warehouse(worker, harvests)
    await write_changelog(worker, harvests)
    await commit_offsets(worker, harvests)
    for taken in harvests:
        taken.partition.finish_flush(taken.flush, taken.retiring)
    worker.progress()


async def write_warehouse(worker: Worker, harvests: list[Harvest]) -> None:
    rows: dict[str, list[Any]] = defaultdict(list)
    for taken in harvests:
        rows["archive"] += taken.records.archive
        rows["decisions"] += taken.records.decisions
        rows["jobs"] += taken.job_rows
        rows["jobs_without_facts"] += taken.rows_without_facts
        rows["alerts"] += taken.alerts
        rows["retired"] += taken.retired_rows
        rows["progress"] += [taken.progress_row | {"worker": _WORKER}] if taken.progress_row else []
    stored = {taken.partition.number: taken.partition.lease.stored_version for taken in harvests}

    def insert(warehouse: Warehouse) -> list[int]:
        # Check at every try: the server may be back on an old backup, and new rows would hide the gap.
        if not (lacking := lacking_partitions(warehouse, stored)):
            insert_flush(warehouse, **rows)
        return lacking

    if any(rows.values()) and (lacking := await worker.clickhouse(insert)):
        raise stale_database(lacking)
    for taken in harvests:
        worker.written.add(taken)
        if taken.progress_row:
            taken.partition.lease.stored_version = int(taken.version)
    metrics.CHARGES.inc(sum(isinstance(decision.proposal, Charge) for decision in rows["decisions"]))


async def write_changelog(worker: Worker, harvests: list[Harvest]) -> None:
    async def write(taken: Harvest) -> None:
        partition, changes = taken.partition, taken.changes
        await worker.send_alerts(partition.number, taken.alerts)
        # Deletes go second: an old row must stay until the new row with its facts is acknowledged.
        for rows in (changes.puts, dict.fromkeys(changes.deletes)):
            if rows and partition.lease.held:
                await write_rows(worker, rows, partition.lease)

    await asyncio.gather(*map(write, harvests))


async def write_rows(worker: Worker, rows: Mapping[bytes, bytes | None], lease: Lease) -> None:
    """Append rows to the changelog. None deletes a row."""
    topic = worker.topics.changelog
    end = await worker.produce(topic, lease.number, [(key, value, ()) for key, value in rows.items()])
    if not lease.appended(len(rows), end):
        raise changelog_lost(topic, lease.number)


async def commit_offsets(worker: Worker, harvests: list[Harvest]) -> None:
    """A record on the wrong partition is acknowledged on the right one before its offset is committed."""
    forwards: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for taken in harvests:
        for place, records in taken.records.forwards.items():
            forwards[place] += records
    await asyncio.gather(*(worker.produce(*place, records) for place, records in forwards.items()))
    # A commit that a rebalance refuses is made by the next flush, if the partition is still ours.
    await worker.commit({taken.partition: taken.positions for taken in harvests})
