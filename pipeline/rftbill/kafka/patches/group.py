"""A consumer in a group that reads from the offsets it is given, and commits under one membership only."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError

from rftbill.errors import RftbillError
from rftbill.kafka.fetches import Fetch, Mark, Marks
from rftbill.kafka.patches.prefetch import PrefetchedRuns

Commits = Mapping[TopicPartition, tuple[int, str]]  # an offset, and the note beside it
# How long a broker may hold a fetch that finds nothing. In a backlog, the other partitions wait behind it.
BUSY_WAIT_MS, _IDLE_WAIT_MS = 100, 500
_IDLE_AFTER_SECONDS = 0.3
_GATHERED_BYTES = 200_000


class Membership(NamedTuple):
    member_id: str
    generation: int  # the consumer group's


class GroupConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    _wanted: dict[TopicPartition, int] | None = None
    _moved_at = 0.0  # when `_wanted` last changed

    async def start(self) -> None:
        await super().start()
        self._fetcher._records = PrefetchedRuns()

    @property
    def membership(self) -> Membership:
        return Membership(self._coordinator.member_id, self._coordinator.generation)

    async def fetch(
        self, wanted: dict[TopicPartition, int], max_records: int, gather: bool
    ) -> tuple[list[Fetch], Marks]:
        """Read from the offsets in `wanted`, seeking wherever the consumer stands elsewhere.

        With `gather`, a broker holds a small answer for its whole wait. Fewer, larger fetches cost less.
        """
        self._coordinator.check_errors()  # a fatal error that nobody reads would hang the worker
        if self._fetcher._fetch_task.done():
            self._fetcher._fetch_task.result()
        subscription = self._subscription.subscription
        assignment = subscription and subscription.assignment
        if (
            self._subscription.reassignment_in_progress
            or not assignment
            or not wanted.keys() & assignment.tps
        ):
            await asyncio.sleep(0.02)
            return [], {}
        states = {place: assignment.state_value(place) for place in wanted if place in assignment.tps}
        for place, state in states.items():
            if not state.has_valid_position or state.position != wanted[place]:
                self.seek(place, wanted[place])
        self._fetcher._records.make_room(max_records)
        if wanted != self._wanted:
            self._wanted, self._moved_at = wanted, time.monotonic()
        wait_ms = _IDLE_WAIT_MS if time.monotonic() - self._moved_at > _IDLE_AFTER_SECONDS else BUSY_WAIT_MS
        self._fetcher._fetch_max_wait_ms = wait_ms
        self._fetcher._fetch_min_bytes = _GATHERED_BYTES if gather and wait_ms == BUSY_WAIT_MS else 1
        try:
            found = await self.getmany(*states, timeout_ms=wait_ms)
        except (OffsetOutOfRangeError, NoOffsetForPartitionError) as error:
            # An error about a position from before the seek is stale. One about ours means lost records.
            if (
                assignment.active
                and isinstance(error, OffsetOutOfRangeError)
                and error.args[0].items() <= wanted.items()
            ):
                raise RftbillError(
                    f"Kafka no longer has records that were never read: {error.args[0]}"
                ) from None
            return [], {}
        if not assignment.active:
            return [], {}
        fetches = [
            Fetch(place.topic, place.partition, wanted[place], state.position, found.get(place, ()))
            for place, state in states.items()
            if state.position != wanted[place]
        ]
        marks: Marks = {}
        for (topic, number), state in states.items():
            if state.timestamp:
                marks.setdefault(number, {})[topic] = Mark(state.highwater, state.timestamp / 1000)
        return fetches, marks

    async def commits(self, places: Sequence[TopicPartition]) -> Commits:
        return dict(await self._coordinator.fetch_committed_offsets(places))

    async def commit_as(self, commits: Commits, membership: Membership) -> bool:
        """aiokafka's own commit would retry under a later membership, and so defeat Kafka's fencing."""
        if self.membership != membership:
            return False
        pairs = {place: OffsetAndMetadata(*pair) for place, pair in commits.items()}
        await self._coordinator._do_commit_offsets(None, pairs)
        return True

    async def leave(self) -> None:
        await self._coordinator._maybe_leave_group()
