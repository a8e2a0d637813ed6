"""Damage to Kafka that could bill a job twice or not at all stops the worker, and it says why."""

import asyncio
import json

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete

from chaos.launcher import worker_whose_changelog_reads_short
from rftbill.kafka import clients
from rftbill.kafka.layout import create_topics, partition_counts
from rftbill.kafka.reading import read_log
from support.observing import charges
from support.repairing import invoke, one_hour_job, settle, step
from support.waiting import TIMEOUT_SECONDS, wait_until

CHARGED = [("succeeded", 100)]


@pytest.fixture
def billed(empty_deployment):
    """One partition, one charged job, and its worker still running."""
    empty_deployment.env["RFTBILL_PARTITIONS"] = "1"
    invoke(empty_deployment, "setup")
    empty_deployment.start_worker()
    settle(empty_deployment, one_hour_job("a"))
    return empty_deployment


def refusal(worker):
    assert worker.wait(TIMEOUT_SECONDS) == 1
    assert "Traceback" not in worker.output()
    return worker.output().splitlines()[-1]


def administer(deployment, call):
    async def run():
        async with clients.admin(deployment.settings) as admin:
            await call(admin)

    asyncio.run(run())


def recreate_changelog(deployment):
    name = deployment.topics.changelog
    administer(deployment, lambda admin: admin.delete_topics([name]))
    wait_until(lambda: name not in asyncio.run(partition_counts(deployment.settings)))
    asyncio.run(create_topics(deployment.settings))


def test_a_changed_partition_count(billed):
    steps = billed.topics.named("steps")
    administer(billed, lambda admin: admin.create_partitions({steps: NewPartitions(2)}))
    wait_until(lambda: asyncio.run(partition_counts(billed.settings))[steps] == 2)
    assert f"{steps} has 2 partitions, but jobs are spread over 1" in refusal(billed.start_worker())


def test_events_that_expired_unread_until_a_person_accepts_the_loss(billed):
    billed.processes[0].stop()
    invoke(billed, "send", "-", input=json.dumps(step("a", 2)).encode())
    steps = TopicPartition(billed.topics.named("steps"), 0)
    administer(billed, lambda admin: admin.delete_records({steps: RecordsToDelete(2)}))
    assert "starts at 2, but was read only to 1" in refusal(billed.start_worker())

    billed.start_worker(RFTBILL_ACCEPT_LOST_EVENTS="yes")
    settle(billed, [step("a", 2)])
    assert charges(billed, "a") == [*CHARGED, ("adjustment", 100)]


@pytest.mark.parametrize("part", [b"head", b"steps"])
def test_a_corrupt_changelog_row(billed, part):
    billed.processes[0].stop()

    async def corrupt():
        rows = await read_log(billed.settings, billed.topics.changelog)
        row = [row for row in rows if row.key.startswith(b"3 a " + part)][-1]
        async with clients.producer(billed.settings) as producer:
            await producer.send_and_wait(row.topic, row.value[:-3], row.key)

    asyncio.run(corrupt())
    assert "the changelog's rows of a are corrupt" in refusal(billed.start_worker())
    assert charges(billed, "a") == CHARGED


@pytest.mark.slow
def test_a_recreated_changelog_however_often_the_worker_is_restarted(billed):
    billed.processes[0].stop()
    recreate_changelog(billed)
    for _ in range(2):
        assert "has lost records" in refusal(billed.start_worker())
    assert asyncio.run(read_log(billed.settings, billed.topics.changelog)) == []


@pytest.mark.slow
def test_a_changelog_that_lacks_the_owners_own_claim(billed):
    billed.processes[0].stop()
    worker = billed.fork(worker_whose_changelog_reads_short)
    assert worker.wait(TIMEOUT_SECONDS) == 1
    assert "has lost records" in worker.output()
    assert "Loaded" not in worker.output()


@pytest.mark.slow
def test_a_changelog_recreated_under_a_running_worker(billed):
    recreate_changelog(billed)
    invoke(billed, "send", "-", input=json.dumps(step("a", 2)).encode())
    assert "has lost records" in refusal(billed.processes[0])
    assert "has lost records" in refusal(billed.start_worker())
    assert charges(billed, "a") == CHARGED


def test_setup_says_that_it_keeps_the_partition_count(empty_deployment):
    assert "Kept" not in invoke(empty_deployment, "setup").stdout
    assert "Kept 4 partitions, not 32" in invoke(empty_deployment, "setup", "--partitions", "32").stdout
    assert asyncio.run(partition_counts(empty_deployment.settings))[empty_deployment.topics.jobs] == 4
