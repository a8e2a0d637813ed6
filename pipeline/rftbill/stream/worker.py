"""What a worker's tasks share: its partitions, its price books, and calls that wait out an outage."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError
from msgspec import json

from rftbill.errors import RftbillError, Unreachable
from rftbill.kafka import clients
from rftbill.kafka.batches import Record, send_all
from rftbill.kafka.fetches import Marks
from rftbill.kafka.formats.commit_note import stored_note
from rftbill.kafka.gauge import Gauge
from rftbill.kafka.logs.price_books import published_books
from rftbill.kafka.patches.group import Membership
from rftbill.kafka.patches.leaders import wait_for_leaders
from rftbill.kafka.reading import Offsets
from rftbill.settings import Settings
from rftbill.stream.books import Books
from rftbill.stream.outages import Outage
from rftbill.stream.patches.consumer import GroupMember
from rftbill.stream.patches.store import JobTable
from rftbill.stream.state.budgets import BudgetAlert
from rftbill.stream.state.cursor import Positions
from rftbill.stream.state.partition import Partition
from rftbill.stream.written import Written
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.jobs.retired import Archived, retired_facts
from rftbill.warehouse.writes.books import insert_books

T = TypeVar("T")
# Reading stops at this much unflushed input, so an outage of ClickHouse costs bounded memory.
MAX_UNFLUSHED_BYTES = 32 << 20
_MAX_NEW_JOBS = 4000  # between two flushes. A job in memory is many times the size of its first record
_FETCH_RECORDS = 20_000
_KAFKA_CALL_SECONDS = 20
_BEHIND_RECORDS = 20_000
_MANY_ROWS = 200
_log = logging.getLogger(__name__)


class Worker:
    books: Books
    member: GroupMember
    table: JobTable

    def __init__(self, settings: Settings, gauge: Gauge, producer: AIOKafkaProducer, warehouse: Warehouse):
        self.settings, self.gauge, self.topics, self.cluster = settings, gauge, gauge.topics, gauge.cluster
        self._producer, self._warehouse = producer, warehouse
        wait_for_leaders(producer)
        self.partitions: dict[int, Partition] = {}
        self.written = Written()
        self.at_limit: set[str] | None = None  # the organisations whose limit is reached, once that is known
        self.membership: Membership | None = None
        self.stopping = False
        self.committed_at = time.monotonic()
        self.flush_now = asyncio.Event()
        self._progressed = asyncio.Event()
        self._reading_books = asyncio.Lock()
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.kafka_outage = Outage("Kafka", self._passing_kafka_error)
        # Any refusal of ClickHouse's may pass: a full disk, too many parts, a missing grant.
        self.clickhouse_outage = Outage(
            "ClickHouse", lambda e: str(e) if isinstance(e, RftbillError) else None
        )

    def _passing_kafka_error(self, error: Exception) -> str | None:
        if isinstance(error, Unreachable):
            return str(error)
        passing = isinstance(error, KafkaError | TimeoutError)
        return str(clients.unreachable(self.settings, error)) if passing else None

    def fail(self, error: BaseException) -> None:
        """End the process. Skipping a record is never an option."""
        if not self.failure.done():
            self.failure.set_exception(error)

    def ready_partitions(self) -> list[Partition]:
        return [partition for partition in self.partitions.values() if partition.ready]

    def owns(self, number: int) -> bool:
        return number in self.partitions and self.partitions[number].ready

    @property
    def behind(self) -> bool:
        return sum(partition.cursor.lag for partition in self.partitions.values()) > _BEHIND_RECORDS

    def unflushed_bytes(self) -> int:
        return sum(partition.unflushed.size_bytes for partition in self.partitions.values())

    def progress(self) -> None:
        """Wake the tasks that wait for a fetch, a flush or a rebalance."""
        self._progressed.set()
        self._progressed.clear()

    async def progressed(self) -> None:
        await self._progressed.wait()

    async def reach(self, partition: Partition, topic: str, offset: int) -> None:
        """Wait until the agents have read up to `offset`, or the partition is lost."""
        while partition.lease.held and not partition.cursor.has_reached(topic, offset):
            await self.progressed()

    async def kafka(self, call: Callable[[], Awaitable[T]]) -> T:
        async def bounded() -> T:
            async with asyncio.timeout(_KAFKA_CALL_SECONDS):
                return await call()

        return await self.kafka_outage.retry(bounded)

    async def clickhouse(self, call: Callable[[Warehouse], T]) -> T:
        return await self.clickhouse_outage.retry(partial(asyncio.to_thread, call, self._warehouse))

    async def produce(self, topic: str, partition: int, records: Sequence[Record]) -> int:
        """Returns the offset after the last record, once all are acknowledged.

        The producer itself retries whatever can be retried, in order. Any other error ends the process.
        """
        if not records:
            return 0
        sending = asyncio.ensure_future(send_all(self._producer, topic, partition, records))
        await self.kafka(partial(asyncio.wait, [sending]))
        return sending.result()

    async def send_alerts(self, partition: int, alerts: Sequence[BudgetAlert]) -> None:
        records: list[Record] = [(alert.job_id.encode(), json.encode(alert), ()) for alert in alerts]
        await self.produce(self.topics.budget_alerts, partition, records)

    async def commit(self, positions: dict[Partition, Positions]) -> None:
        """Kafka refuses it unless this worker's membership, and so its ownership, is still current."""
        owned = {p: at for p, at in positions.items() if p.lease.held and not p.cursor.has_committed(at)}
        offsets = {
            TopicPartition(topic, partition.number): (offset, self._note(topic, partition))
            for partition, reached in owned.items()
            for topic, offset in reached.items()
        }
        if not offsets or (self.membership and await self.member.commit_as(offsets, self.membership)):
            self.committed_at = time.monotonic()
            for partition, reached in owned.items():
                partition.cursor.committed(reached)

    def _note(self, topic: str, partition: Partition) -> str:
        lease = partition.lease
        return (
            stored_note(lease.stored_version) if topic == self.topics.charge_log else str(lease.changelog_end)
        )

    def wanted(self) -> Offsets:
        """Where to read from next; nowhere while the buffers are full."""
        if self.unflushed_bytes() >= MAX_UNFLUSHED_BYTES or self._new_jobs() >= _MAX_NEW_JOBS:
            self.flush_now.set()
            return {}
        return {
            TopicPartition(topic, partition.number): offset
            for partition in self.ready_partitions()
            for topic, offset in partition.cursor.positions().items()
            if not self.stopping
        }

    def _new_jobs(self) -> int:
        return sum(partition.jobs.new_count for partition in self.partitions.values())

    def fetch_records(self) -> int:
        """The most to fetch at once: few during a flood of unknown jobs, when each record is a new job."""
        flooded = any(partition.jobs.flooded for partition in self.partitions.values())
        return _MAX_NEW_JOBS // 2 if flooded else _FETCH_RECORDS

    def short_of_time(self) -> bool:
        """Whether it keeps up with the input, while many jobs wait for their rows."""
        return not self.behind and sum(p.rows.stale_count for p in self.partitions.values()) > _MANY_ROWS

    def fetched(self, marks: Marks) -> None:
        for partition in self.ready_partitions():
            partition.cursor.heard(marks.get(partition.number, {}))
        self.progress()

    async def read_archived(self, wanted: list[tuple[str, str]]) -> Archived:
        """The facts of retired jobs, by job and hash."""
        return await self.clickhouse(partial(retired_facts, wanted=wanted)) if wanted else {}

    async def read_new_books(self) -> None:
        """Call it before taking in another worker's charges, since each names the book that priced it."""
        place = self.gauge.books
        await self.read_books((await self.kafka(lambda: self.gauge.consumer.end_offsets([place])))[place])

    async def read_books(self, end: int) -> None:
        """Read the price books, if their topic has grown to `end`."""
        async with self._reading_books:
            if hasattr(self, "books") and end <= self.books.end:
                return
            published = await self.kafka(partial(published_books, self.settings))
            # A charge names its book, so ClickHouse has the book first.
            await self.clickhouse(lambda warehouse: insert_books(warehouse, published))
            self.books = Books(self.topics.price_books, end, published)
            _log.info("Pricing by the book %s", self.books.newest.version)
            for partition in self.ready_partitions():
                partition.reprice()
