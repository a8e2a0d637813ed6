"""A cancellation that nobody asked for must neither reach a caller nor leave a worker half alive."""

import asyncio
from functools import partial

import pytest
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.fetch import FetchRequest

from chaos.launcher import worker_cancelled_in
from rftbill.kafka.reading import reader
from support.repairing import one_hour_job
from support.waiting import TIMEOUT_SECONDS


@pytest.fixture(scope="module")
def deployment(module_deployment):
    return module_deployment.setup()


async def test_a_reader_closes_cleanly_just_after_a_fetch_failed(deployment, monkeypatch):
    failed, send, connections = asyncio.Event(), AIOKafkaConnection.send, set()

    def failing(connection, request, **options):
        connections.add(connection)
        if isinstance(request, FetchRequest):
            asyncio.get_running_loop().call_later(0.01, failed.set)
            raise KafkaConnectionError
        return send(connection, request, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", failing)
    async with reader(deployment.settings, retry_backoff_ms=2000) as consumer:
        consumer.assign([place := TopicPartition(deployment.topics.jobs, 0)])
        consumer.seek(place, 0)
        await asyncio.wait_for(failed.wait(), TIMEOUT_SECONDS)
    assert not any(connection.connected() for connection in connections)


@pytest.mark.parametrize("where", ["a takeover", "an agent"])
def test_a_worker_exits_and_so_gives_up_its_partitions(deployment, where):
    deployment.send(one_hour_job("a"))
    worker = deployment.fork(partial(worker_cancelled_in, where))
    assert worker.wait(TIMEOUT_SECONDS) == 1
    assert "Stopping on an unexpected error" in worker.output()
