"""A worker waits out a server, says so, and still stops when it is told to."""

import json

import pytest

from rftbill.stream.worker import MAX_UNFLUSHED_BYTES
from support.deployment import Deployment
from support.observing import charges, metric, probe
from support.repairing import START, invoke, one_hour_job, produce, settle
from support.servers import running_servers
from support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow

PAID = [("succeeded", 100)]


@pytest.fixture(scope="module")
def own_servers(tmp_path_factory):
    with running_servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture
def running(own_servers, tmp_path):
    own_servers.start()
    with Deployment(own_servers.env | {"RFTBILL_PARTITIONS": "1"}, tmp_path, keep=True) as deployment:
        invoke(deployment, "setup")
        deployment.start_worker()
        settle(deployment, one_hour_job("before"))
        yield deployment


def send(deployment, events):
    produce(deployment, deployment.topics.jobs, 0, (json.dumps(event).encode() for event in events))


def await_waiting(worker, server):
    wait_until(lambda: f"Waiting for {server}" in worker.output())
    wait_until(lambda: server in probe(worker, "/readyz")[1])
    assert (probe(worker, "/readyz")[0], probe(worker, "/healthz")[0]) == (503, 200)


def test_sigterm_commits_all_that_was_read_and_leaves_the_group(running):
    [worker] = running.processes
    read = metric(worker, "rftbill_records_total")
    send(running, one_hour_job("drained")[:3])
    wait_until(lambda: metric(worker, "rftbill_records_total") == read + 3)
    assert worker.stop(TIMEOUT_SECONDS) == 0
    assert "without a last flush" not in worker.output()
    assert len(running.query("SELECT 1 FROM events WHERE job_id = 'drained'")) == 3

    successor = running.start_worker()
    settle(running)
    assert metric(successor, "rftbill_records_total") == 0


def test_without_clickhouse_a_worker_stops_reading_and_later_carries_on(running, own_servers):
    [worker] = running.processes
    own_servers.clickhouse.kill()
    send(running, one_hour_job("during"))
    await_waiting(worker, "ClickHouse")

    bulky = {"type": "job_resumed", "job_id": "bulky", "at": START, "padding": "x" * 60_000}
    count = 2 * MAX_UNFLUSHED_BYTES // 60_000
    # Uncompressed, or one fetch would hold them all.
    produce(running, running.topics.jobs, 0, [json.dumps(bulky).encode()] * count, compression_type=None)
    wait_until(lambda: metric(worker, "rftbill_unflushed_bytes") >= MAX_UNFLUSHED_BYTES)
    own_servers.clickhouse.start()
    assert metric(worker, "rftbill_unflushed_bytes") < 1.1 * MAX_UNFLUSHED_BYTES

    settle(running)
    assert charges(running, "during") == PAID
    assert running.query("SELECT count() AS n FROM events WHERE job_id = 'bulky'") == [{"n": count}]
    assert "ClickHouse answers again" in worker.output()
    wait_until(lambda: probe(worker, "/readyz")[0] == 200)


def test_sigterm_ends_a_worker_that_waits_for_clickhouse_and_loses_nothing(running, own_servers):
    [worker] = running.processes
    own_servers.clickhouse.kill()
    send(running, one_hour_job("during"))
    await_waiting(worker, "ClickHouse")
    assert worker.stop(30) == 0  # Kubernetes's grace period
    assert "without a last flush" in worker.output()

    own_servers.clickhouse.start()
    running.start_worker()
    settle(running)
    assert charges(running, "during") == PAID


def test_without_kafka_one_worker_is_stopped_and_the_other_carries_on(running, own_servers):
    staying, leaving = running.processes[0], running.start_worker()
    wait_until(lambda: "Assigned" in leaving.output())
    own_servers.kafka.kill()
    await_waiting(staying, "Kafka")
    assert leaving.stop(30) == 0

    own_servers.kafka.start()
    settle(running, one_hour_job("after"))
    assert charges(running, "after") == PAID
    wait_until(lambda: "Kafka answers again" in staying.output())
