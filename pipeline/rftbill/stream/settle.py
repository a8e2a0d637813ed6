"""Says when a job may be charged: once the input that could change its charge is in.

A job that becomes due first waits out the settle delay. Then all workers must have read the input that
exists by then, and have forwarded any record that was on a wrong partition. Last, this worker must read what
was forwarded. That is why a backlog gives the same charges as live traffic.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from functools import partial

from aiokafka import TopicPartition

from rftbill.kafka.batches import Record
from rftbill.kafka.formats.charge_log import encode_proposal
from rftbill.kafka.reading import topic_partitions
from rftbill.ledger.charges.account import Charge, Declined
from rftbill.stream.state.partition import Partition
from rftbill.stream.state.rounds import DueJobs, Round
from rftbill.stream.state.table import restore_facts
from rftbill.stream.worker import Worker

_POLL_SECONDS = 0.05


async def settled_jobs(worker: Worker) -> AsyncIterator[dict[Partition, DueJobs]]:
    """Yields the jobs to charge. Their rounds count as decided when the caller comes back for more."""
    while True:
        now = time.monotonic()
        ripe = {p: rounds for p in worker.ready_partitions() if (rounds := p.rounds.ripe(now))}
        if not ripe:
            await asyncio.sleep(_POLL_SECONDS)
            continue
        due = {
            partition: {job_id: what for one in rounds for job_id, what in one.due.items()}
            for partition, rounds in ripe.items()
        }
        if any(due.values()):
            await _wait_for_group(worker, ripe)
            await _read_to_end(worker, list(due))
            for partition, jobs in due.items():
                await _restore_missing_facts(worker, partition, jobs)
            yield due
            worker.flush_now.set()
        for partition, rounds in ripe.items():
            partition.rounds.decide(rounds[-1], partition.next_flush)


async def _wait_for_group(worker: Worker, ripe: dict[Partition, list[Round]]) -> None:
    sent, own = await worker.kafka(worker.gauge.ends), worker.ready_partitions()
    for partition in own:
        for topic in worker.topics.inputs:
            await worker.reach(partition, topic, sent[TopicPartition(topic, partition.number)])
    # Our own commit does not matter, once the rounds' events are stored and nothing is left to forward.
    done = [p.number for p in own if p.ready and p.has_flushed(ripe[p][-1].flush if p in ripe else 0)]
    if len(done) < len(own):
        worker.flush_now.set()
    sent |= dict.fromkeys(topic_partitions(worker.topics.inputs, done), 0)
    if len(done) < worker.cluster.partitions:
        while await worker.kafka(partial(worker.gauge.unread, sent)):
            await asyncio.sleep(_POLL_SECONDS)


async def _read_to_end(worker: Worker, partitions: list[Partition]) -> None:
    own = topic_partitions(worker.topics.consumed, [partition.number for partition in partitions])
    ends = await worker.kafka(partial(worker.gauge.consumer.end_offsets, [*own, worker.gauge.books]))
    await worker.read_books(ends[worker.gauge.books])
    for partition in partitions:
        for topic in worker.topics.consumed:
            await worker.reach(partition, topic, ends[TopicPartition(topic, partition.number)])


async def _restore_missing_facts(worker: Worker, partition: Partition, job_ids: Iterable[str]) -> None:
    jobs = [job for job_id in job_ids if (job := partition.jobs[job_id]).missing]
    archived = await worker.read_archived([(job.job_id, facts) for job in jobs for facts in job.missing])
    for job in jobs:
        restore_facts(job, archived)


async def propose(worker: Worker, partition: Partition, proposals: list[Charge | Declined]) -> int:
    """Append them to the charge log. Returns the offset after the last."""
    records: list[Record] = [(one.job_id.encode(), encode_proposal(one), ()) for one in proposals]
    return await worker.produce(worker.topics.charge_log, partition.number, records)
