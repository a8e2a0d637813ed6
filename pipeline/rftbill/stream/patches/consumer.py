"""Faust's consumer, made to read from the worker's own positions and to commit only when told to."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from aiokafka import TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message

from rftbill.kafka.clients import connection_options
from rftbill.kafka.fetches import Fetch, Marks
from rftbill.kafka.patches.failover import with_failover
from rftbill.kafka.patches.group import BUSY_WAIT_MS, Commits, GroupConsumer, Membership
from rftbill.kafka.reading import Offsets
from rftbill.settings import Settings

T = TypeVar("T")
_CALL_SECONDS = 20
_log = logging.getLogger("faust")

Assigned = Callable[[set[TopicPartition], Membership], None]
Fetches = AsyncIterable[tuple[Fetch, asyncio.Future[None]]]  # the agent sets the future when it is done


class Reader(Protocol):
    """The worker, as the consumer sees it."""

    def wanted(self) -> Offsets: ...
    def fetch_records(self) -> int: ...
    def short_of_time(self) -> bool: ...
    def fetched(self, marks: Marks) -> None: ...
    def fail(self, error: BaseException) -> None: ...


class _Thread(driver.AIOKafkaConsumerThread):
    """Heartbeats go out from this thread, so a busy event loop does not cost the worker its partitions."""

    logger = _log

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> GroupConsumer:
        settings: Settings = self.app.settings  # type: ignore[attr-defined]
        session_ms = int(settings.session_timeout_seconds * 1000)
        consumer = GroupConsumer(
            **connection_options(settings),
            client_id="rftbill",
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RangePartitionAssignor],  # it keeps a job's topics together
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 1000),
            request_timeout_ms=session_ms + 10_000,
            max_poll_interval_ms=2**31 - 1,  # reading stops while ClickHouse is down; stay in the group
            max_partition_fetch_bytes=256 << 10,
            fetch_max_bytes=2 << 20,
            fetch_max_wait_ms=BUSY_WAIT_MS,
        )
        return with_failover(consumer)


class GroupMember(driver.Consumer):
    """Runs each call of a `GroupConsumer` in that consumer's thread, and hands its fetches to the agents."""

    reader: Reader
    assigned: Assigned
    logger = _log

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    @property
    def _kafka(self) -> GroupConsumer:
        return cast(GroupConsumer, self._thread._ensure_consumer())

    async def _in_thread(self, call: Coroutine[Any, Any, T]) -> T:
        assert self._thread.thread_loop
        async with asyncio.timeout(_CALL_SECONDS):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._thread.thread_loop))

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        try:
            membership = self._kafka.membership._replace(generation=generation_id)
            self.assigned({TopicPartition(*place) for place in assigned}, membership)
            await super().on_partitions_assigned(assigned, generation_id)
            self.app.flow_control.resume()
            self.resume_flow()
            self.app.on_rebalance_end()
        except Exception as error:
            self.reader.fail(error)  # aiokafka would log it and carry on

    async def read_for_ever(self) -> None:
        """Hand each fetch to its agent, and wait until it is applied or Faust has dropped it."""
        reader = self.reader
        while True:
            rebalances = self.app.rebalancing_count
            try:
                fetching = self._kafka.fetch(reader.wanted(), reader.fetch_records(), reader.short_of_time())
                fetches, marks = await self._in_thread(fetching)
            except TimeoutError:
                continue  # a long rebalance; whatever it fetched is fetched again
            applied: list[asyncio.Future[None]] = []
            for fetch in fetches:
                if not self.app.rebalancing and rebalances == self.app.rebalancing_count:
                    applied.append(self.loop.create_future())
                    await self.callback(self._message(fetch, applied[-1]))
            while applied and rebalances == self.app.rebalancing_count:
                applied = list((await asyncio.wait(applied, timeout=0.2))[1])
            reader.fetched(marks)

    def _message(self, fetch: Fetch, applied: asyncio.Future[None]) -> Message:
        value: Any = fetch, applied
        place, generation = TP(fetch.topic, fetch.partition), self.app.consumer_generation_id
        return Message(*place, fetch.start, 0, 0, None, None, value, None, generation_id=generation)

    async def committed(self, places: Sequence[TopicPartition]) -> Commits:
        return await self._in_thread(self._kafka.commits(places))

    async def commit_as(self, commits: Commits, membership: Membership) -> bool:
        try:
            return await self._in_thread(self._kafka.commit_as(commits, membership))
        except (KafkaError, TimeoutError):
            return False

    async def leave(self) -> None:
        """Let the others take over at once, rather than after the session's timeout."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(2):
                await self._in_thread(self._kafka.leave())

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would warn of a slow consumer, since it never sees a commit of its own."""
