"""Three brokers that demand SASL over TLS and hold the documented ACLs, and ClickHouse behind HTTPS."""

import asyncio
import json
import socket
import socketserver
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from select import select

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from deploy import acls
from rftbill.errors import RftbillError, Unreachable
from rftbill.fleet import Fleet
from rftbill.kafka import clients
from rftbill.kafka.reading import topic_partitions
from rftbill.local.ports import HOST, reserved_port
from support.deployment import Deployment
from support.operating import SCENARIOS, ask, get
from support.repairing import one_hour_job
from support.servers import unstarted_servers
from support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.heavy
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
PASSWORD = "right-horse-battery"


def demand_sasl(kafka, directory, mutual_address):
    """No listener that a client can use is left open: one takes SASL, and the other a certificate."""
    controller = kafka.properties["listeners"].split(",")[1]
    listeners = f"SASL_SSL://{kafka.address},SSL://{mutual_address}"
    module = "org.apache.kafka.common.security"
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("billing", *acls.documented_users()))
    plain = f'username="billing" password="{PASSWORD}" {users}'
    kafka.properties |= {
        "listeners": f"{listeners},{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "SSL",
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "identity.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.*$/broker/",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:billing;User:broker;User:ANONYMOUS",  # the last is the controllers' listener
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{module}.plain.PlainLoginModule required {plain};",
    }
    for scram in MECHANISMS[1:]:
        setting = f"listener.name.sasl_ssl.{scram.lower()}.sasl.jaas.config"
        kafka.properties[setting] = f"{module}.scram.ScramLoginModule required;"
        kafka.format_options += "--add-scram", f"{scram}=[name=billing,password={PASSWORD}]"


def https_front(identity, port):
    """The local ClickHouse cannot serve HTTPS itself."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    identity.configure_cert(context)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection((HOST, port)) as server,
            ):
                while True:
                    for source in select([client, server], [], [])[0]:
                        if not (data := source.recv(1 << 16)):
                            return
                        (server if source is client else client).sendall(data)

    front = socketserver.ThreadingTCPServer((HOST, 0), Relay)
    front.daemon_threads = True
    threading.Thread(target=front.serve_forever, daemon=True).start()
    return front


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with unstarted_servers(tmp_path_factory.mktemp("servers"), brokers=3) as servers:
        yield servers


@pytest.fixture(scope="module")
def secured(cluster, tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    identity = authority.issue_cert(HOST)
    authority.cert_pem.write_to_path(directory / "ca.pem")
    # Java reads only PKCS #8 keys.
    key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (directory / "identity.pem").write_bytes(key + identity.cert_chain_pems[0].bytes())
    (directory / "password").write_text(PASSWORD + "\n")
    with ExitStack() as cleanup:
        for broker in cluster.brokers:
            mutual_address = f"{HOST}:{cleanup.enter_context(reserved_port())}"
            demand_sasl(broker, directory, mutual_address)
        cluster.start()
        front = cleanup.enter_context(https_front(identity, cluster.clickhouse.http_port))
        cleanup.callback(front.shutdown)
        login = cluster.clickhouse.login("finance")
        env = cluster.env | {
            "RFTBILL_KAFKA_SECURITY": "SASL_SSL",
            "RFTBILL_KAFKA_USERNAME": "billing",
            "RFTBILL_KAFKA_PASSWORD_FILE": str(directory / "password"),
            "RFTBILL_KAFKA_CA": str(directory / "ca.pem"),
            "RFTBILL_CLICKHOUSE": f"https://{login}@{HOST}:{front.server_address[1]}",
            "RFTBILL_CLICKHOUSE_CA": str(directory / "ca.pem"),
            "RFTBILL_SPOOL": str(directory / "spool"),
            "TEST_MUTUAL_KAFKA": mutual_address,
        }
        deployment = cleanup.enter_context(Deployment(env, directory, keep=True))
        asyncio.run(acls.grant(deployment.settings))
        assert deployment.run("setup", RFTBILL_KAFKA_USERNAME="setup").stderr == ""
        yield deployment


def test_a_month_is_billed_and_closed_with_each_user_allowed_only_what_the_manual_lists(secured, monkeypatch):
    worker = secured.start_worker(RFTBILL_KAFKA_USERNAME="worker")
    operate = partial(secured.run, RFTBILL_KAFKA_USERNAME="operator")
    operate("send", SCENARIOS / "success.jsonl")
    for name, value in (secured.env | {"RFTBILL_KAFKA_USERNAME": "fleet"}).items():
        monkeypatch.setenv(name, value)
    with Fleet() as fleet:
        job = fleet.job("ftjob-queued")
        job.created(org_id="org-acme", model="o4-mini-2025-04-16")
        job.cancelled(attempt=0)
        assert fleet.flush(TIMEOUT_SECONDS)
    # A job over its budget, on the wrong topic: the worker must write the event topics and the alerts.
    over_budget = {"job_id": "ftjob-dear", "at": time.time(), "attempt": 1}
    for event in (
        {"type": "job_created", "org_id": "org-acme", "model": "o4-mini-2025-04-16", "budget_usd": "1.00"},
        {"type": "attempt_started", "at": time.time() - 3600},
        {"type": "step_committed", "step": 1, "seconds": 3600},
    ):
        asyncio.run(write(secured, "scheduler", "jobs", json.dumps(over_budget | event).encode()))
    operate("wait", "--timeout", TIMEOUT_SECONDS)
    assert asyncio.run(first_alert(secured))["job_id"] == "ftjob-dear"
    operate("credit", "ftjob-success", "25", "--reason", "goodwill", "--approver", "finance", "--id", "1")
    operate("close", "2026-03")

    for view, totals in (("charges", [-25, 0, 400]), ("invoices", [400])):
        found = operate("sql", f"SELECT total FROM {view} ORDER BY total").stdout.split()
        assert list(map(Decimal, found)) == totals
    assert "ok    Input" in operate("status", check=False).stdout
    serve_as_the_gateway(secured)
    assert worker.stop() == 0
    assert PASSWORD not in worker.output()
    assert "ACL" not in worker.output()


def serve_as_the_gateway(secured):
    """It writes each of its topics, looks at the workers' group and joins its own."""
    service, finance = (
        secured.run("keys", "create", role, "--role", role).stdout.strip() for role in ("service", "finance")
    )
    with reserved_port() as port, socket.create_server((HOST, 0)) as receiver:
        webhooks = {
            "RFTBILL_WEBHOOK_URL": f"http://{HOST}:{receiver.getsockname()[1]}/",
            "RFTBILL_WEBHOOK_SECRET": "a" * 32,
        }
        gateway = secured.start("gateway", "--port", port, RFTBILL_KAFKA_USERNAME="gateway", **webhooks)
        gateway.wait_ready(lambda: get(port, "/readyz")[0] == 200, TIMEOUT_SECONDS)
        call = partial(ask, f"http://{HOST}:{port}")
        call(service, "PUT", "organizations/org-acme", {"name": "Acme"})
        job = call(service, "PUT", "jobs/ftjob-http", {"org_id": "org-acme", "model": "o4-mini-2025-04-16"})
        cancel = {"type": "job_cancelled", "job_id": "ftjob-http", "at": time.time()}
        assert call(job["token"], "POST", "events", [cancel])["accepted"] == 1
        call(finance, "PUT", "jobs/ftjob-success/credits/2", {"amount": "5.00", "reason": "goodwill"})
        receiver.settimeout(TIMEOUT_SECONDS)
        with receiver.accept()[0] as posted:
            assert posted.recv(4) == b"POST"
    assert gateway.stop() == 0
    assert "ACL" not in gateway.output()


async def write(secured, user, topic, record):
    async with clients.producer(replace(secured.settings, kafka_username=user)) as producer:
        await producer.send_and_wait(secured.topics.named(topic), record, partition=0)


async def first_alert(secured):
    settings = replace(secured.settings, kafka_username="scheduler")
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        clients.consumer(settings, auto_offset_reset="earliest") as consumer,
    ):
        consumer.assign(topic_partitions([secured.topics.budget_alerts], range(settings.partitions)))
        return json.loads((await consumer.getone()).value)


@pytest.mark.parametrize(
    ("user", "topic"),
    [
        ("fleet", "commands"),
        ("scheduler", "charge-log"),
        ("operator", "charge-log"),
        ("worker", "price-books"),
        ("gateway", "price-books"),
    ],
)
async def test_a_user_cannot_write_what_the_manual_does_not_list(secured, user, topic):
    with pytest.raises(RftbillError, match="check its ACLs"):
        await write(secured, user, topic, b"{}")


@pytest.mark.parametrize(
    ("command", "mechanism"), [("setup", "PLAIN"), ("worker", "SCRAM-SHA-256"), ("wait", "SCRAM-SHA-512")]
)
def test_a_wrong_kafka_password_gives_one_line_and_no_secret(secured, command, mechanism):
    done = secured.run(
        command, check=False, RFTBILL_KAFKA_PASSWORD="wrong-horse", RFTBILL_KAFKA_SASL_MECHANISM=mechanism
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"Error: Kafka at {secured.settings.kafka} refused the user or password:"
        " check RFTBILL_KAFKA_USERNAME and RFTBILL_KAFKA_PASSWORD\n"
    )


def test_the_fleet_logs_a_wrong_password_and_keeps_its_events(secured, monkeypatch, tmp_path, caplog):
    for name, value in (secured.env | {"RFTBILL_KAFKA_PASSWORD": "wrong-horse"}).items():
        monkeypatch.setenv(name, value)
    fleet = Fleet(spool=tmp_path)
    fleet.job("ftjob-refused").cancelled(attempt=0)
    wait_until(lambda: "refused the user or password" in caplog.text, what="the fleet's warning")
    assert not fleet.close(0)
    assert "horse" not in caplog.text


async def topics(settings):
    async with asyncio.timeout(TIMEOUT_SECONDS), clients.admin(settings) as admin:
        return await admin.list_topics()


async def test_the_other_ways_in_work_and_the_other_mistakes_are_named(secured):
    settings = secured.settings
    mutual = replace(settings, kafka=secured.env["TEST_MUTUAL_KAFKA"], kafka_security="SSL")
    assert secured.topics.jobs in await topics(replace(settings, kafka_sasl_mechanism="SCRAM-SHA-256"))
    assert secured.topics.jobs in await topics(replace(mutual, kafka_cert=secured.directory / "identity.pem"))
    with pytest.raises(RftbillError, match=r"certificate that is not trusted.*RFTBILL_KAFKA_CA"):
        await topics(replace(settings, kafka_ca=""))
    for insecure in (mutual, replace(settings, kafka_security="PLAINTEXT")):
        with pytest.raises(Unreachable, match="RFTBILL_KAFKA_SECURITY"):
            await topics(insecure)


@pytest.mark.parametrize(
    ("mistake", "line"),
    [
        ({"RFTBILL_CLICKHOUSE_CA": ""}, "has a certificate that is not trusted: check RFTBILL_CLICKHOUSE_CA"),
        (
            {"RFTBILL_CLICKHOUSE_READER_LOGIN": "rftbill_finance:wrong-horse"},
            "refused the user or password: check RFTBILL_CLICKHOUSE_READER_LOGIN",
        ),
    ],
)
def test_a_mistake_about_clickhouse_gives_one_line_and_no_secret(secured, mistake, line):
    done = secured.run("sql", "SELECT 1", check=False, **mistake)
    address = secured.settings.clickhouse.rpartition("@")[2]
    assert (done.returncode, done.stderr) == (1, f"Error: ClickHouse at {address} {line}\n")


async def coordinator_once_in_sync(secured):
    async with clients.admin(secured.settings) as admin:
        topics = await admin.describe_topics()
        if all(len(partition["isr"]) == 3 for topic in topics for partition in topic["partitions"]):
            return await admin.find_coordinator(secured.topics.group)
    return None


def test_each_job_is_charged_once_though_the_coordinator_is_killed(cluster, secured):
    """Last, since the broker stays dead."""
    settings = {"RFTBILL_KAFKA_USERNAME": "worker", "RFTBILL_SESSION_TIMEOUT_SECONDS": "15"}
    workers = [secured.start_worker(**settings) for _ in range(2)]
    jobs = {f"killed-{number}": one_hour_job(f"killed-{number}") for number in range(12)}
    for worker in workers:
        wait_until(lambda worker=worker: "Loaded" in worker.output())
    node = wait_until(lambda: asyncio.run(coordinator_once_in_sync(secured)))
    secured.send(event for events in jobs.values() for event in events[:-1])
    cluster.brokers[node - 1].kill()
    secured.send(events[-1] for events in jobs.values())
    secured.wait()
    charged = secured.run("sql", "SELECT job_id FROM charges WHERE total = 100").stdout.split()
    assert sorted(charged) == sorted(jobs)
    secured.run("audit")
    assert all(worker.running for worker in workers)
