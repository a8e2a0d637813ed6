"""Billing goes on while one broker of three is frozen, or the group's coordinator restarts."""

import asyncio
import time

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.errors import KafkaError

from rftbill.kafka import clients
from rftbill.kafka.gauge import gauge
from rftbill.kafka.logs.appending import append_to_log
from rftbill.kafka.reading import reader
from support.deployment import Deployment
from support.observing import charges
from support.repairing import invoke, one_hour_job, settle
from support.servers import unstarted_servers
from support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with unstarted_servers(tmp_path_factory.mktemp("brokers"), brokers=3) as servers:
        for broker in servers.brokers:
            broker.properties["broker.session.timeout.ms"] = "9000"  # Kafka's default
        servers.start()
        yield servers


@pytest.fixture(scope="module")
def billing(cluster, tmp_path_factory):
    env = cluster.env | {"RFTBILL_SESSION_TIMEOUT_SECONDS": "15"}
    with Deployment(env, tmp_path_factory.mktemp("billing"), keep=True) as deployment:
        invoke(deployment, "setup")
        deployment.start_worker()
        deployment.start_worker()
        settle(deployment, [event for number in range(12) for event in one_hour_job(f"first-{number}")])
        wait_until(lambda: "2 running\n" in deployment.run("status", check=False).stdout)
        yield deployment


async def coordinator(deployment):
    async with clients.admin(deployment.settings) as admin:
        return await admin.find_coordinator(deployment.topics.group)


async def all_in_sync(deployment):
    async with clients.admin(deployment.settings) as admin:
        topics = await admin.describe_topics()
    return all(len(partition["isr"]) == 3 for topic in topics for partition in topic["partitions"])


def test_setup_takes_three_copies_and_status_names_a_topic_with_fewer(cluster, billing, tmp_path):
    async def layout():
        async with clients.admin(billing.settings) as admin:
            return await admin.shapes(billing.topics.all), await admin.configs(billing.topics.all)

    wait_until(lambda: asyncio.run(all_in_sync(billing)))
    shapes, configs = asyncio.run(layout())
    assert {shape.copies for shape in shapes.values()} == {3}
    assert {config["min.insync.replicas"] for config in configs.values()} == {"2"}
    assert "replication factor" not in billing.run("status", check=False).stdout
    with Deployment(cluster.env, tmp_path) as single:
        invoke(single, "setup", "--replication-factor", 1)
        [warning] = [
            line for line in single.run("status", check=False).stdout.splitlines() if "Topics" in line
        ]
        assert single.topics.charge_log in warning
        assert "the replication factor is 1, though the brokers allow 3" in warning


@pytest.mark.parametrize("role", ["follower", "coordinator"])
def test_a_frozen_broker_delays_charges_by_under_30_seconds(cluster, billing, role):
    wait_until(lambda: asyncio.run(all_in_sync(billing)))
    node = asyncio.run(coordinator(billing))
    frozen = next(broker for broker in cluster.brokers if (broker.node == node) == (role == "coordinator"))
    jobs = [f"{role}-{number}" for number in range(12)]
    frozen.freeze()
    try:
        frozen_at = time.monotonic()
        status = billing.start("status")
        billing.send(event for job in jobs for event in one_hour_job(job))
        billing.wait(30)
        seconds = time.monotonic() - frozen_at
        print(f"charged {seconds:.1f} s after the {role} froze")
        assert seconds < 30
        assert [charges(billing, job) for job in jobs] == [[("succeeded", 100)]] * len(jobs)
        assert status.wait(60) == 0, status.output()
        billing.run("status")
    finally:
        frozen.thaw()
    assert all(worker.running for worker in billing.processes[:2])


async def test_a_leader_that_wakes_from_a_freeze_hides_no_record_and_reports_no_loss(cluster, billing):
    await asyncio.to_thread(wait_until, lambda: asyncio.run(all_in_sync(billing)))
    settings, place = billing.settings, TopicPartition(billing.topics.named("woken"), 0)

    async def leader():
        async with clients.admin(settings) as admin:
            [topic] = await admin.describe_topics([place.topic])
        return topic["partitions"][0]["leader"]

    async with clients.admin(settings) as admin:
        await admin.create_topics([NewTopic(place.topic, 1, 3)])
    await append_to_log(settings, place.topic, [b"before"])
    async with reader(settings) as asking, reader(settings) as fetching:
        for consumer in asking, fetching:
            assert await consumer.end_offsets([place]) == {place: 1}
        frozen = cluster.brokers[await leader() - 1]
        frozen.freeze()
        try:
            await asyncio.to_thread(wait_until, lambda: asyncio.run(leader()) != frozen.node)
            await append_to_log(settings, place.topic, [b"meanwhile", b"last"])
            # Both still take the frozen broker for the leader, and it finds their questions as it wakes.
            fetching.assign([place])
            fetching.seek(place, 2)
            asyncio.get_running_loop().call_later(0.3, frozen.thaw)
            ends, record = await asyncio.gather(asking.end_offsets([place]), fetching.getone())
        finally:
            frozen.thaw()
    assert (ends, record.value) == ({place: 3}, b"last")


def test_offsets_are_never_read_as_missing_while_the_coordinator_restarts(cluster, billing):
    wait_until(lambda: asyncio.run(all_in_sync(billing)))
    readings = []

    async def read_during_restarts():
        async with gauge(billing.settings) as kafka:
            for _ in range(2):
                broker = cluster.brokers[await coordinator(billing) - 1]
                restart = asyncio.create_task(asyncio.to_thread(lambda b=broker: (b.stop(), b.start())))
                while not restart.done():
                    try:
                        readings.append(len(await kafka.committed()))
                    except KafkaError as error:
                        readings.append(repr(error))
                    await asyncio.sleep(0.005)
                await restart

    asyncio.run(read_during_restarts())
    assert set(readings) == {len(billing.topics.consumed) * billing.settings.partitions}
    settle(billing, one_hour_job("after"))
    assert charges(billing, "after") == [("succeeded", 100)]
    assert all(worker.running for worker in billing.processes[:2])
