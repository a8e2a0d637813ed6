"""Looks the worker over every second: its health, its gauges, and whether there is a new price book."""

import asyncio
import time

from rftbill.errors import RftbillError
from rftbill.stream import metrics
from rftbill.stream.health import Health
from rftbill.stream.worker import Worker

_QUIET_SECONDS = 15
_HUNG_SECONDS = 120
_LOOK_FOR_FACTS_SECONDS = 10


async def watch_for_ever(worker: Worker, health: Health) -> None:
    well_at = looked_at = time.monotonic()
    while True:
        now, problem = time.monotonic(), _problem(worker)
        outage = worker.kafka_outage.cause or worker.clickhouse_outage.cause
        health.report(outage or problem)
        if outage or not problem or problem.startswith("loading"):
            well_at = now
        if now - well_at > _HUNG_SECONDS + worker.settings.session_timeout_seconds:
            raise RftbillError(
                f"both servers answer, yet for {now - well_at:.0f} s the worker has been {problem}"
            )
        if now - looked_at > _LOOK_FOR_FACTS_SECONDS:
            looked_at = now
            for partition in worker.loaded_partitions():
                partition.recheck |= {job_id for job_id, job in partition.jobs.items() if job.missing}
        _set_gauges(worker, now)
        await asyncio.sleep(1)


async def read_books_for_ever(worker: Worker) -> None:
    place = worker.gauge.books
    while True:
        await asyncio.sleep(1)
        ends = await worker.kafka(lambda: worker.gauge.consumer.end_offsets([place]))
        await worker.read_books(ends[place])


def _problem(worker: Worker) -> str:
    if worker.membership is None or worker.member.app.rebalancing:
        return "joining its consumer group"
    if loading := sorted(number for number, partition in worker.partitions.items() if not partition.loaded):
        return f"loading the partitions {loading}"
    if any(time.time() - partition.heard_at > _QUIET_SECONDS for partition in worker.partitions.values()):
        return "getting no answer to its fetches"
    if time.monotonic() - worker.committed_at > _QUIET_SECONDS:
        return "unable to finish a flush"
    return "stopping" if worker.stopping else ""


def _set_gauges(worker: Worker, now: float) -> None:
    partitions = worker.loaded_partitions()
    metrics.PARTITIONS.set(len(partitions))
    metrics.UNFLUSHED_BYTES.set(worker.unflushed_bytes())
    metrics.JOBS.labels("live").set(sum(len(partition.jobs) for partition in partitions))
    metrics.JOBS.labels("retired").set(sum(len(partition.retired) for partition in partitions))
    metrics.JOBS.labels("held").set(sum(1 for p in partitions for job in p.jobs.values() if job.hold))
    ripe = [partition.rounds[0].ripe_at for partition in partitions if partition.rounds]
    metrics.OVERDUE_SECONDS.set(now - min([now, *ripe]))
    metrics.LAG.clear()
    metrics.UNSETTLED_SECONDS.clear()
    for partition in partitions:
        metrics.LAG.labels(partition.number).set(partition.lag)
        settled_at = (partition.settled and partition.settled.caught_up_at) or partition.owned_at
        metrics.UNSETTLED_SECONDS.labels(partition.number).set(time.time() - settled_at)
