"""aiokafka speaks each part of the protocol that rftbill needs to this version of Kafka."""

import asyncio

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rftbill.kafka import clients
from support.waiting import TIMEOUT_SECONDS


@pytest.fixture
async def topic(empty_deployment):
    name = empty_deployment.topics.jobs
    async with clients.admin(empty_deployment.settings) as admin:
        await admin.create_topics([NewTopic(name, 1, 1, topic_configs={"retention.ms": "-1"})])
    return name


async def test_a_topics_configuration_can_be_read_and_changed(empty_deployment, topic):
    async with clients.admin(empty_deployment.settings) as admin:

        async def retention():
            [response] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
            return {name: value for name, value, *_ in response.resources[0][4]}.get("retention.ms")

        await eventually(retention, "-1")
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": "9000"})])
        await eventually(retention, "9000")


async def test_a_group_with_a_one_second_session_commits_offsets(empty_deployment, topic):
    settings, group = empty_deployment.settings, empty_deployment.topics.group
    async with clients.producer(settings) as producer:
        await producer.send_and_wait(topic, b"one")
    timing = {"session_timeout_ms": 1000, "heartbeat_interval_ms": 100}
    async with clients.consumer(settings, group_id=group, auto_offset_reset="earliest", **timing) as consumer:
        consumer.subscribe([topic])
        assert (await consumer.getone()).value == b"one"
        await consumer.commit()
    async with clients.admin(settings) as admin:
        offsets = await admin.list_consumer_group_offsets(group)
    assert offsets[TopicPartition(topic, 0)].offset == 1


async def test_only_committed_transactions_are_read(empty_deployment, topic):
    async with clients.producer(empty_deployment.settings, transactional_id=topic) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"aborted")
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send(topic, b"committed")
    async with clients.consumer(empty_deployment.settings, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        record = await consumer.getone()
    assert (record.value, record.offset) == (b"committed", 2)


async def eventually(read, expected):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while await read() != expected:
            await asyncio.sleep(0.05)
