"""Takes partitions over, and lets them go.

A new owner first appends a claim to the partition's changelog, whose offset becomes its generation. It then
reads the committed offsets and commits them again, which Kafka refuses if the partition has moved on. So a
later owner always has a higher generation, even after the group has expired. Only then does it load the
table, which therefore holds every fact below those offsets.
"""

import asyncio
import logging
import time
from functools import partial

from aiokafka import TopicPartition

from rftbill.errors import RftbillError
from rftbill.kafka.formats.commit_note import changelog_length, stored_version
from rftbill.kafka.formats.origin import Origin
from rftbill.kafka.layout import require_layout
from rftbill.kafka.patches.group import Membership
from rftbill.kafka.reading import Offsets, read_to_end, reader, topic_partitions
from rftbill.stream import metrics
from rftbill.stream.rereading import reread
from rftbill.stream.state.cursor import Positions
from rftbill.stream.state.lease import Lease, changelog_lost
from rftbill.stream.state.partition import Partition
from rftbill.stream.state.table import CLAIM_KEY, Rows, retired_hashes, split_by_job
from rftbill.stream.worker import Worker
from rftbill.warehouse.writes.archive import insert_loss

_log = logging.getLogger(__name__)


def assign(worker: Worker, assigned: set[TopicPartition], membership: Membership) -> None:
    numbers = {place.partition for place in assigned}
    if assigned != set(topic_partitions(worker.topics.consumed, numbers)):
        raise RftbillError("Kafka assigned a job's topics to different workers: check their partition counts")
    # If this worker missed a rebalance, another may have owned its partitions meanwhile: it loads them anew.
    unbroken = worker.membership == Membership(membership.member_id, membership.generation - 1)
    for number in list(worker.partitions):
        if not unbroken or number not in numbers:
            worker.partitions.pop(number).lease.lose()
            worker.table.data.drop_partition(number)
    for number in numbers - worker.partitions.keys():
        lease = Lease(number, worker.cluster)
        worker.partitions[number] = Partition(lease, worker.table.data.add_partition(lease))
    worker.membership = membership
    metrics.REBALANCES.inc()
    _log.info("Assigned the partitions %s", sorted(numbers))
    worker.progress()


async def take_over_for_ever(worker: Worker) -> None:
    while True:
        if partitions := [partition for partition in worker.partitions.values() if not partition.ready]:
            await worker.kafka(partial(require_layout, worker.settings, worker.cluster))
            await take_over(worker, partitions)
        else:
            await worker.progressed()


async def take_over(worker: Worker, partitions: list[Partition]) -> None:
    started_at = time.monotonic()
    starts = await asyncio.gather(*(_claim(worker, partition) for partition in partitions))
    changelogs = await worker.kafka_outage.retry(partial(_read, worker, partitions))
    await worker.read_new_books()
    for partition, positions in zip(partitions, starts, strict=True):
        live, retired = split_by_job(changelogs.pop(partition.number))
        archived = await worker.read_archived(retired_hashes(key for rows in live.values() for key in rows))
        if partition.lease.held:
            partition.jobs.load(live, retired, archived, time.monotonic())
            for job in await reread(worker, partition.lease, positions, partition.jobs.values()):
                partition.jobs.put(job)
            partition.start(positions)
            worker.progress()
    loaded = [partition for partition in partitions if partition.ready]
    _log.info(
        "Loaded %d live and %d retired jobs of the partitions %s in %.1f s",
        sum(len(partition.jobs) for partition in loaded),
        sum(partition.jobs.retired_count for partition in loaded),
        sorted(partition.number for partition in loaded),
        time.monotonic() - started_at,
    )


async def _claim(worker: Worker, partition: Partition) -> Positions:
    """Returns where to start reading."""
    lease, places = partition.lease, topic_partitions(worker.topics.consumed, [partition.number])
    await _check_changelog(worker, partition, places)
    lease.claimed(await worker.produce(worker.topics.changelog, partition.number, [(CLAIM_KEY, b"", ())]))
    committed = await worker.kafka(partial(worker.member.committed, places))
    starts: Offsets = await worker.kafka(partial(worker.gauge.consumer.beginning_offsets, places))
    lease.stored_version = stored_version(note for _, note in committed.values())
    positions: Positions = {}
    for place in places:
        offset, _ = committed.get(place, (0, ""))
        if lease.held and offset < starts[place] and worker.settings.accept_lost_events:
            await _accept_loss(worker, place, offset, starts[place] - offset)
        elif lease.held and offset < starts[place]:
            raise RftbillError(
                f"{place.topic} partition {place.partition} starts at {starts[place]}, but was read only to"
                f" {offset}: events may have expired unbilled. Have them sent again, then start once with"
                " RFTBILL_ACCEPT_LOST_EVENTS=yes"
            )
        positions[place.topic] = max(offset, starts[place])
    while lease.held and not partition.cursor.has_committed(positions):
        await worker.commit({partition: positions})
        if not partition.cursor.has_committed(positions):
            await asyncio.sleep(0.1)
    return positions


async def _accept_loss(worker: Worker, place: TopicPartition, first_offset: int, records: int) -> None:
    """Record the loss in ClickHouse, before any commit moves past it."""
    first = Origin(worker.cluster.epoch, place.topic, place.partition, first_offset)
    await worker.clickhouse(partial(insert_loss, first=first, records=records))
    _log.warning("Going on without %d records of %s partition %d: see jobs_with_lost_events", records, *place)


async def _check_changelog(worker: Worker, partition: Partition, places: list[TopicPartition]) -> None:
    """Each commit notes the changelog's length, so a shorter one has lost rows. Look before adding to it."""
    notes = [note for _, note in (await worker.kafka(partial(worker.member.committed, places))).values()]
    place = TopicPartition(worker.topics.changelog, partition.number)
    ends = await worker.kafka(partial(worker.gauge.consumer.end_offsets, [place]))
    if ends[place] < changelog_length(notes):
        raise changelog_lost(*place)


async def _read(worker: Worker, partitions: list[Partition]) -> dict[int, Rows]:
    tables: dict[int, Rows] = {partition.number: {} for partition in partitions}
    sizes = {"max_partition_fetch_bytes": 4 << 20, "fetch_max_bytes": 16 << 20}
    async with reader(worker.settings, **sizes) as consumer:
        starts = await consumer.beginning_offsets(topic_partitions([worker.topics.changelog], tables))
        async for record in read_to_end(consumer, starts):
            if record.value:
                tables[record.partition][record.key] = record.value
            else:
                tables[record.partition].pop(record.key, None)
        for lease in (partition.lease for partition in partitions):
            place = TopicPartition(worker.topics.changelog, lease.number)
            if await consumer.position(place) < lease.generation:  # it lacks even this owner's claim
                raise changelog_lost(*place)
    return tables
