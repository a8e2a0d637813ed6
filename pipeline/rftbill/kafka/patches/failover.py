"""Keeps aiokafka's clients working while a broker is silent.

A frozen broker accepts connections and answers nothing. Kafka drops it from the cluster within seconds, but
aiokafka waits out its whole timeout on each request to it, the request for newer metadata included, and
opens no other connection meanwhile. Here metadata comes from whichever broker answers first, and a request
fails, to be retried elsewhere, as soon as its broker has been dropped.

When that broker wakes, it answers for a moment as the leader that it was, whose logs lack all that was
written meanwhile. So its word for where a log ends counts only if another broker names it as the leader.
"""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any, TypeVar

import aiokafka
from aiokafka import TopicPartition
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, CloseReason, create_conn
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    NoError,
    NotLeaderForPartitionError,
    OffsetOutOfRangeError,
    for_code,
)
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

T = TypeVar("T")
TESTED_VERSION = "0.14.0"
_ASK_NEXT_SECONDS = 0.3  # how long one broker has to give metadata before another is asked too
_SLOW_SECONDS = 1  # a request that takes longer is a reason to ask whether its broker is still there
_FAILURES = (OSError, KafkaError, asyncio.TimeoutError)


async def _first_answer(questions: Iterable[Callable[[], Coroutine[Any, Any, T]]]) -> T | None:
    """Starts each when the one before has failed or is slow. None if all fail."""
    unasked, asked = list(questions), set[asyncio.Task[T]]()
    try:
        while unasked or asked:
            if unasked:
                asked.add(asyncio.create_task(unasked.pop(0)()))
            done, asked = await asyncio.wait(
                asked, timeout=_ASK_NEXT_SECONDS if unasked else None, return_when=asyncio.FIRST_COMPLETED
            )
            if answered := [task for task in done if not isinstance(task.exception(), _FAILURES)]:
                return answered[0].result()
        return None
    finally:
        for task in asked:
            task.cancel()


class _Client(AIOKafkaClient):  # type: ignore[misc]
    _connecting: defaultdict[tuple[int, int], asyncio.Lock]
    _last_to_answer: int | None = None

    async def _connect(self, host: str, port: int, **options: Any) -> AIOKafkaConnection:
        names = "client_id", "request_timeout_ms", "ssl_context", "security_protocol", "sasl_mechanism"
        login = "sasl_plain_username", "sasl_plain_password", "sasl_oauth_token_provider"
        options |= {name: getattr(self, f"_{name}") for name in (*names, *login)}
        return await create_conn(host, port, max_idle_ms=self._connections_max_idle_ms, **options)

    async def bootstrap(self) -> None:
        async def ask(host: str, port: int) -> tuple[tuple[str, int], Any]:
            connection = await self._connect(host, port)
            try:
                metadata = await connection.send(MetadataRequest([]))
            finally:
                connection.close()
            if not metadata.brokers:
                raise NodeNotReadyError
            return (host, port), metadata

        if not (answer := await _first_answer(partial(ask, host, port) for host, port, _ in self.hosts)):
            raise KafkaConnectionError(f"no answer from {self._bootstrap_servers}")
        address, metadata = answer
        self.cluster.update_metadata(metadata)
        nodes = {(broker.host, broker.port): broker.nodeId for broker in self.cluster.brokers()}
        self._last_to_answer = nodes.get(address)
        self._sync_task: asyncio.Task[None] = self._sync_task or asyncio.create_task(self._md_synchronizer())

    async def _ask_metadata(self, nodes: set[int], topics: Iterable[str] | None) -> tuple[int, Any] | None:
        """The first of the brokers to answer, and its answer."""
        # A topic that Kafka made on request would have the broker's defaults, and not billing's settings.
        request = MetadataRequest(list(topics) if topics else None, allow_auto_topic_creation=False)

        async def ask(node: int) -> tuple[int, Any]:
            if not (metadata := await self.send(node, request)).brokers:
                raise NodeNotReadyError
            return node, metadata

        return await _first_answer(partial(ask, node) for node in random.sample(list(nodes), len(nodes)))

    def _nodes(self) -> set[int]:
        return {broker.nodeId for broker in self.cluster.brokers()}

    async def _metadata_update(self, cluster_metadata: Any, topics: Iterable[str] | None) -> bool:
        if not (answer := await self._ask_metadata(self._nodes(), topics)):
            cluster_metadata.failed_update(None)
            return False
        self._last_to_answer, metadata = answer
        cluster_metadata.update_metadata(metadata)
        return True

    def get_random_node(self) -> Any:
        """For a request that any broker can answer."""
        return self._last_to_answer if self._is_listed(self._last_to_answer) else super().get_random_node()

    def _is_listed(self, node: int | None) -> bool:
        return self.cluster.broker_metadata(node) is not None

    async def _while_listed(self, node: int, call: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(call)
        try:
            while not (await asyncio.wait([task], timeout=_SLOW_SECONDS))[0]:
                if not self._is_listed(node):
                    raise KafkaConnectionError(f"broker {node} has left the cluster")
                self.force_metadata_update()
            return task.result()
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()  # it failed just as the caller gave up, which needs no warning

    async def _get_conn(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT, **_: Any) -> Any:
        key = node_id, group

        async def connect() -> AIOKafkaConnection:
            async with self._connecting[key]:
                if key not in self._conns or not self._conns[key].connected():
                    if (broker := self.cluster.broker_metadata(node_id)) is None:
                        raise NodeNotReadyError
                    closed = self._on_connection_closed
                    self._conns[key] = await self._connect(broker.host, broker.port, on_close=closed)
                return self._conns[key]

        if key in self._conns and self._conns[key].connected():
            return self._conns[key]
        try:
            return await self._while_listed(node_id, connect())
        except _FAILURES:
            self.force_metadata_update()
            return None

    async def send(self, node_id: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        if (connection := await self._get_conn(node_id, group=group)) is None:
            raise NodeNotReadyError(f"no connection to broker {node_id}")
        sent_at = time.monotonic()
        try:
            response = await self._while_listed(node_id, super().send(node_id, request, group=group))
        except (KafkaConnectionError, asyncio.CancelledError):
            # Answers come in order, so every later request would wait behind the one that was given up.
            if time.monotonic() - sent_at >= _SLOW_SECONDS:
                connection.close(reason=CloseReason.CONNECTION_TIMEOUT)
            raise
        # A coordinator that is loading, or has moved, answers with this error and no offsets. aiokafka reads
        # that as a group that has committed none.
        if isinstance(request, OffsetFetchRequest) and (code := getattr(response, "error_code", 0)):
            raise for_code(code)()
        if isinstance(request, OffsetRequest):
            await self._require_leader(node_id, _answered(response, NoError))
        elif isinstance(request, FetchRequest):
            await self._require_leader(node_id, _answered(response, OffsetOutOfRangeError))
        return response

    async def _require_leader(self, node: int, places: list[TopicPartition]) -> None:
        """Raises an error on which aiokafka asks again, unless another broker agrees or there is none."""
        if not (places and (others := self._nodes() - {node})):
            return
        witnessed = ClusterMetadata()
        if answer := await self._ask_metadata(others, {place.topic for place in places}):
            witnessed.update_metadata(answer[1])
        if any(witnessed.leader_for_partition(place) != node for place in places):
            self.force_metadata_update()
            raise NotLeaderForPartitionError(f"no other broker names {node} as the leader")


def _answered(response: Any, outcome: type[KafkaError]) -> list[TopicPartition]:
    return [
        TopicPartition(topic, number)
        for topic, partitions in response.topics
        for number, code, *_ in partitions
        if code == outcome.errno
    ]


def with_failover(owner: T) -> T:
    """Fits a producer, consumer or admin client that has not started yet.

    Any other aiokafka is left as it is. The version is pinned, but a later `pip install` can replace it.
    """
    if aiokafka.__version__ != TESTED_VERSION:
        return owner
    client = _client_of(owner)
    client.__class__ = _Client
    client._connecting = defaultdict(asyncio.Lock)
    return owner


async def stop(owner: Any) -> None:
    """Stops a producer or a consumer.

    A consumer cancels its fetches. If one is resting after a failure, aiokafka lets that cancellation through
    to the caller, as if it were the caller's own, and leaves the connections open.
    """
    [error] = await asyncio.gather(owner.stop(), return_exceptions=True)
    if isinstance(error, asyncio.CancelledError):
        await _client_of(owner).close()
    elif error:
        raise error


def _client_of(owner: object) -> Any:
    [client] = [part for part in vars(owner).values() if isinstance(part, AIOKafkaClient)]
    return client
