"""Makes the agents' work durable: ClickHouse, then the changelog, then the offsets.

Each step waits for the one before it to be acknowledged, and is retried until it is. A crash anywhere
leaves the offsets behind, so the next owner reads the same records again, which changes nothing.
"""

import asyncio
import os
import socket
import time
from collections import defaultdict
from contextlib import suppress

from msgspec import json

from rftbill.kafka.batches import Record
from rftbill.stream import metrics
from rftbill.stream.harvest import Harvest, harvest, release_retired
from rftbill.stream.worker import Worker
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.rows import ARCHIVE_COLUMNS, RETIRED_COLUMNS, Row

_EVERY_SECONDS = 0.5
_BACKLOG_EVERY_SECONDS = 3  # a flush costs the same for each job however many of its events it holds
_WORKER = f"{socket.gethostname()}:{os.getpid()}"


async def flush_for_ever(worker: Worker) -> None:
    """Returns after a last flush, once the worker is stopping."""
    flushed_at = time.monotonic()
    while True:
        every = _BACKLOG_EVERY_SECONDS if worker.behind else _EVERY_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(min(flushed_at + every - time.monotonic(), _EVERY_SECONDS)):
                await worker.flush_now.wait()
        if not worker.flush_now.is_set() and time.monotonic() < flushed_at + every:
            continue
        # Job rows are rewritten whole, so they get a share of the time: less while a backlog or charge waits.
        share = 0.05 if worker.behind else 0.15 if worker.flush_now.is_set() else 0.6
        worker.flush_now.clear()
        stopping, elapsed, flushed_at = worker.stopping, time.monotonic() - flushed_at, time.monotonic()
        spare_seconds = min(elapsed, _BACKLOG_EVERY_SECONDS) * share
        with metrics.FLUSH_SECONDS.time():
            await flush(worker, spare_seconds)
        if stopping:
            return


async def flush(worker: Worker, spare_seconds: float) -> None:
    partitions, books = worker.loaded_partitions(), worker.books
    harvests = [
        harvest(partition, worker.settings, books.newest, books.position, spare_seconds / len(partitions))
        for partition in partitions
    ]
    worker.progress()
    await write_warehouse(worker, harvests)
    await write_changelog(worker, harvests)
    await commit_offsets(worker, harvests)
    for taken in harvests:
        release_retired(taken)
    worker.progress()


async def write_warehouse(worker: Worker, harvests: list[Harvest]) -> None:
    archive: list[object] = []
    retired: list[object] = []
    rows: dict[str, list[object]] = defaultdict(list)
    progress: list[Row] = []
    for taken in harvests:
        archive += taken.unflushed.archive
        retired += taken.retired_rows
        for table, row in taken.unflushed.decisions:
            rows[table].append(row)
        rows["store_jobs"] += taken.job_rows
        rows["store_budget_alerts"] += taken.alerts
        if taken.progress_row:
            progress.append(taken.progress_row | {"worker": _WORKER})

    def insert(warehouse: Warehouse) -> None:
        # Events before the charges that they explain, and `wait`'s signal last.
        warehouse.insert_flat("store_archive", ARCHIVE_COLUMNS, archive)
        for table in ("store_charges", "store_declined", "store_jobs", "store_budget_alerts"):
            warehouse.insert(table, rows[table])
        warehouse.insert_flat("store_retired_jobs", RETIRED_COLUMNS, retired)
        warehouse.insert("store_partitions", progress)

    if archive or retired or progress or any(rows.values()):
        await worker.clickhouse(insert)
    metrics.CHARGES.inc(len(rows["store_charges"]))


async def write_changelog(worker: Worker, harvests: list[Harvest]) -> None:
    async def write(taken: Harvest) -> None:
        partition, changes = taken.partition, taken.changes
        alerts: list[Record] = [(alert.job_id.encode(), json.encode(alert), ()) for alert in taken.alerts]
        await worker.produce(worker.topics.budget_alerts, partition.number, alerts)
        # An older row goes only once the facts in it are acknowledged in a newer one.
        for rows in (changes.puts, dict.fromkeys(changes.deletes)):
            if rows and partition.owned:
                await worker.table.write(rows, worker.produce, partition)

    await asyncio.gather(*map(write, harvests))


async def commit_offsets(worker: Worker, harvests: list[Harvest]) -> None:
    """A record on the wrong partition is acknowledged on the right one before its offset is committed."""
    forwards: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for taken in harvests:
        for place, records in taken.unflushed.forwards.items():
            forwards[place] += records
    await asyncio.gather(*(worker.produce(*place, records) for place, records in forwards.items()))
    # A commit that a rebalance refuses is made by the next flush, if the partition is still ours.
    await worker.commit({taken.partition: taken.positions for taken in harvests})
