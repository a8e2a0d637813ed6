"""Compose's services, with their own commands and environment, as processes beside local servers.

Only addresses and paths are changed. A service sees no secret but those of the volumes that it mounts.
"""

import json
import sys
from contextlib import ExitStack
from decimal import Decimal
from functools import partial

import clickhouse_connect
import pytest
import yaml

from rftbill.gateway.tokens import verify
from rftbill.local.ports import HOST, reserved_port
from rftbill.local.process import Child
from rftbill.local.servers import local_servers
from rftbill.settings import Settings
from rftbill.warehouse.users import ROLES
from support import commands
from support.operating import ROOT, SCENARIOS, ask, get, succeed
from support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


class Container:
    def __init__(self, compose, name):
        self.service, self._compose = SERVICES[name], compose
        self.port = compose.cleanup.enter_context(reserved_port())
        self.ports = dict.fromkeys(("9108", "8000", "8100"), self.port)
        if name == "gateway":
            self.ports["9108"] = compose.cleanup.enter_context(reserved_port())
        self.root = compose.directory / f"{name}-{self.port}"
        self.home = self.root / "home"
        self.home.mkdir(parents=True)
        for source, target, *_ in (mount.split(":") for mount in self.service.get("volumes", [])):
            if not source.startswith("."):
                (compose.directory / source).mkdir(exist_ok=True)
                (self.root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
                (self.root / target[1:]).symlink_to(compose.directory / source)

    def local(self, text):
        text = str((self.ports | {"0.0.0.0": HOST}).get(text, text))
        for inside, port in self.ports.items():
            text = text.replace(f":{inside}/", f":{port}/")
        text = text.replace("kafka:19092", self._compose.servers.kafka.address)
        text = text.replace("clickhouse:8123", self._compose.servers.clickhouse.address)
        return text.replace("/secrets", f"{self.root}/secrets")

    @property
    def env(self):
        given = self.service.get("environment", {})
        return {name: self.local(value) for name, value in given.items() if value is not None}

    def run(self, *arguments, **options):
        return commands.run(*arguments or map(self.local, self.service["command"]), env=self.env, **options)

    def start(self):
        command = [*commands.RFTBILL, *map(self.local, self.service["command"])]
        environ = commands.environment(self.env | {"HOME": str(self.home)})
        self.process = Child(self.root.name, command, self.root / "log", environ, cwd=self.home)
        self._compose.cleanup.callback(self.process.kill)
        return self

    def answers(self, path):
        assert self.process.running, self.process.output()
        return get(self.port, path)[0]


class Compose:
    def __init__(self, directory, cleanup):
        self.directory, self.cleanup = directory, cleanup
        self.servers = cleanup.enter_context(local_servers(directory / "servers"))
        Container(self, "users").run()
        self._start_servers()
        Container(self, "setup").run()
        self.workers = [Container(self, "worker") for _ in range(SERVICES["worker"]["deploy"]["replicas"])]
        self.api, self.gateway, self.cli = (Container(self, name) for name in ("api", "gateway", "cli"))
        self.gateway.start()
        self.serving = [container.start() for container in (*self.workers, self.api)]

    def _start_servers(self):
        kafka, clickhouse = self.servers.kafka, self.servers.clickhouse
        controller = kafka.properties["controller.quorum.voters"].removeprefix("1@")
        outside = f"{HOST}:{self.cleanup.enter_context(reserved_port())}"
        places = {"19092": kafka.address, "19093": controller, "9092": outside}
        for name, value in SERVICES["kafka"]["environment"].items():
            value = value.replace("//:", "//kafka:").replace("127.0.0.1", "kafka")
            for port, address in places.items():
                value = value.replace(f"kafka:{port}", address)
            kafka.properties[name.removeprefix("KAFKA_").lower().replace("_", ".")] = value
        kafka.properties["log.dirs"] = "data"
        clickhouse.passwords = {r: (self.directory / f"login-{r}/password").read_text() for r in ROLES}
        clickhouse.databases = {"billing"}
        self.servers.start()

    def wait_for_readiness(self, status):
        wait_until(
            lambda: {found.answers("/readyz") for found in self.serving} == {status}, what=f"{status}s"
        )

    def wait_until_up_to_date(self):
        wait_until(lambda: self.cli.run(check=False).returncode == 0, what="status to be green")

    def charged(self, scenario):
        sql = f"SELECT sum(total) FROM charges WHERE job_id = 'ftjob-{scenario}'"
        return Decimal(self.cli.run("sql", sql).stdout)


def owed(scenario):
    lines = (SCENARIOS / f"{scenario}.charges.jsonl").read_text().splitlines()
    return sum(Decimal(json.loads(line)["total"]) for line in lines)


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    with ExitStack() as cleanup:
        up = Compose(tmp_path_factory.mktemp("compose"), cleanup)
        up.wait_for_readiness(200)
        yield up


def test_the_services_become_healthy_and_bill_a_job(compose):
    for container in (*compose.serving, compose.gateway):
        _, _, *check = container.service["healthcheck"]["test"]
        wait_until(lambda found=container: found.answers("/readyz") == 200)
        succeed(sys.executable, *map(container.local, check))
    compose.cli.run("send", "-", input=(SCENARIOS / "crash-and-redo.jsonl").read_bytes())
    compose.cli.run("wait", "--timeout", TIMEOUT_SECONDS)
    assert compose.charged("crash-and-redo") == owed("crash-and-redo")
    assert compose.cli.run("keys", "create", "org-acme").stdout.strip()
    compose.wait_until_up_to_date()
    assert "2 running" in compose.cli.run().stdout
    for container in (*compose.serving, compose.gateway):
        assert all(json.loads(line) for line in container.process.output().splitlines())
        assert list(container.home.iterdir()) == [], "its file system is read-only in Compose"


def test_the_local_server_has_the_users_that_compose_mounts_and_a_restart_keeps_them(compose):
    Container(compose, "users").run()
    mounted = Container(compose, "clickhouse").root / "etc/clickhouse-server/users.d/rftbill.xml"
    assert mounted.read_text() == (compose.servers.clickhouse.directory / "users.d/rftbill.xml").read_text()


def test_the_gateway_signs_tokens_with_a_secret_that_a_restart_keeps_and_prometheus_finds_it(compose):
    wait_until(lambda: compose.gateway.answers("/readyz") == 200)
    key = compose.cli.run("keys", "create", "backend", "--role", "service").stdout.strip()
    call = partial(ask, f"http://{HOST}:{compose.gateway.port}")
    call(key, "PUT", "organizations/org-compose", {})
    admitted = call(
        key, "PUT", "jobs/ftjob-compose", {"org_id": "org-compose", "model": "o4-mini-2025-04-16"}
    )

    Container(compose, "users").run()
    assert verify(Settings.load(compose.gateway.env), admitted["token"]).claims.job_id == "ftjob-compose"
    scraped = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())["scrape_configs"]
    ports = {found["names"][0]: found["port"] for job in scraped for found in job["dns_sd_configs"]}
    _, metrics = get(compose.gateway.ports[str(ports["gateway"])], "/metrics")
    assert 'rftbill_http_requests_total{operation="admit_job",status="200"} 1' in metrics


def test_grafanas_data_source_logs_in(compose):
    provisioning = ROOT / "deploy/grafana/provisioning/datasources/rftbill.yml"
    source = yaml.safe_load(provisioning.read_text())["datasources"][0]
    path = source["secureJsonData"]["password"].removeprefix("$__file{/").removesuffix("}")
    with clickhouse_connect.get_client(
        host=HOST,
        port=compose.servers.clickhouse.http_port,
        username=source["jsonData"]["username"],
        password=(Container(compose, "grafana").root / path).read_text(),
        database=source["jsonData"]["defaultDatabase"],
    ) as client:
        assert client.command("SELECT count() FROM price_books") == 1


def test_stopping_clickhouse_turns_readiness_and_status_red_and_both_recover(compose):
    compose.servers.clickhouse.kill()
    compose.wait_for_readiness(503)
    assert {container.answers("/healthz") for container in compose.serving} == {200}
    red = compose.cli.run(check=False)
    assert red.returncode == 1
    assert "fail  ClickHouse    cannot reach ClickHouse" in red.stdout
    compose.cli.run("send", SCENARIOS / "success.jsonl")

    compose.servers.clickhouse.start()
    compose.wait_for_readiness(200)
    compose.cli.run("wait", "--timeout", TIMEOUT_SECONDS)
    compose.wait_until_up_to_date()
    assert compose.charged("success") == owed("success")


def test_the_demo_profile_runs_jobs(compose):
    fleet = Container(compose, "fleet").start()
    running = "SELECT count() > 0 FROM jobs WHERE status = 'running' AND used_amount > 0"
    wait_until(lambda: not fleet.process.running or compose.cli.run("sql", running).stdout == "1\n")
    assert fleet.process.running, fleet.process.output()
