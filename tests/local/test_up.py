"""`rftbill up`, run as a user runs it."""

import json
import signal
from contextlib import contextmanager, suppress
from decimal import Decimal

import psutil
import pytest

from rftbill.errors import RftbillError
from rftbill.local.process import Child
from rftbill.local.stack import Stack
from support import commands
from support.servers import read_env
from support.waiting import TIMEOUT_SECONDS, wait_until

ONE_HOUR_JOB = [
    {"type": "job_created", "at": "2026-03-02T00:00:00Z", "org_id": "org-a", "model": "o4-mini-2025-04-16"},
    {"type": "attempt_started", "at": "2026-03-02T00:00:00Z", "attempt": 1},
    {"type": "step_committed", "at": "2026-03-02T01:00:00Z", "attempt": 1, "step": 1, "seconds": 3600},
    {"type": "job_succeeded", "at": "2026-03-02T01:00:00Z", "attempt": 1},
]


class Up:
    def __init__(self, directory, process):
        self.directory, self.process = directory, process

    def wait_for(self, text):
        self.process.wait_ready(lambda: text in self.process.output(), TIMEOUT_SECONDS)

    @property
    def env(self):
        return read_env(self.directory / "env")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def bill(self, job_id):
        events = "".join(json.dumps(event | {"job_id": job_id}) + "\n" for event in ONE_HOUR_JOB)
        commands.run("send", "-", env=self.env, input=events)
        commands.run("wait", env=self.env)

    def charges(self):
        table = commands.run("sql", "SELECT job_id, total FROM charges", "--format", "TSV", env=self.env)
        return {job_id: Decimal(total) for job_id, total in map(str.split, table.stdout.splitlines())}


@contextmanager
def up(directory, *args, until="Ready.", **env):
    command = [*commands.RFTBILL, "up", "--dir", str(directory), *args]
    process = Child("up", command, directory.with_suffix(".log"), commands.environment(env))
    try:
        stack = Up(directory, process)
        stack.wait_for(until)
        yield stack
    finally:
        process.kill()


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Started from a shell that holds another deployment's settings."""
    with up(
        tmp_path_factory.mktemp("up") / "a folder",
        RFTBILL_SETTLE_SECONDS="0.2",
        RFTBILL_SESSION_TIMEOUT_SECONDS="6",
        RFTBILL_KAFKA_SECURITY="SASL_SSL",
        RFTBILL_CLICKHOUSE_CLUSTER="production",
        RFTBILL_CLICKHOUSE_WORKER_LOGIN="production:secret",
        RFTBILL_REPLICATION_FACTOR="3",
    ) as running:
        yield running


def test_the_env_file_is_private_and_keeps_only_settings_that_apply(stack):
    assert (stack.directory / "env").stat().st_mode & 0o777 == 0o600
    assert stack.env["RFTBILL_SETTLE_SECONDS"] == "0.2"
    assert stack.env["RFTBILL_KAFKA_SECURITY"] == "PLAINTEXT"
    assert "production" not in str(stack.env)


def test_a_folder_in_use_is_refused_and_left_alone(stack):
    before = stack.env
    second = commands.run("up", "--dir", stack.directory, check=False)
    assert second.returncode == 1
    assert f"in use by another `rftbill up` (process {stack.process.pid})" in second.stderr
    assert stack.env == before


def test_a_dead_worker_and_a_dead_server_are_restarted(stack):
    for child in stack.children():
        if child.cmdline()[-1] in ("worker", str(stack.directory / "clickhouse")):
            child.kill()
    stack.wait_for("ClickHouse was ended by signal 9")
    stack.wait_for("`rftbill worker` was ended by signal 9")
    # The worker's end may be noticed first, and then ClickHouse is still starting.
    wait_until(lambda: commands.run("sql", "SELECT 1", env=stack.env, check=False).returncode == 0)
    stack.bill("job-restarted")
    assert stack.charges()["job-restarted"] == 100


@pytest.mark.slow
def test_a_second_stack_is_separate_leaves_no_orphan_and_keeps_its_data(stack, tmp_path):
    with up(tmp_path / "second", **stack.env) as second:
        second.bill("job-second")
        assert "job-second" not in stack.charges()
        env, children = second.env, second.children()
        assert "java" in [child.name() for child in children]
        second.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not alive(children), what="the children to end")

    with up(tmp_path / "second", "--no-worker", until="Starting", **stack.env) as again:
        assert not (again.directory / "env").exists()
        again.wait_for("Ready.")
        assert again.env == env
        assert again.charges() == {"job-second": 100}
        children = again.children()
        assert "worker" not in [child.cmdline()[-1] for child in children]
        assert again.process.stop(TIMEOUT_SECONDS) == 0
        assert not alive(children)
        assert not (again.directory / "env").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_during_the_start_stops_it_cleanly(tmp_path, number):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
    try:
        with up(tmp_path / "stack", until="Starting") as starting:
            children = wait_until(starting.children, what="a server's process")
            starting.process.send_signal(number)
            assert starting.process.wait(TIMEOUT_SECONDS) == 0
            wait_until(lambda: not alive(children), what="the children to end")
            assert "Traceback" not in starting.process.output()
    finally:
        signal.signal(signal.SIGHUP, inherited)


def test_it_gives_up_on_a_worker_that_keeps_dying(private_servers):
    said = []
    stack = Stack(private_servers, {"PYTHONIOENCODING": "no-such-codec"}, said.append)
    stack.start_worker()
    with pytest.raises(RftbillError, match=r"(?s)stopped 4 times.*worker\.log.*no-such-codec"):
        stack.keep_running()
    assert len(said) == 3


def test_a_bad_price_book_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "prices.toml").write_text("not = = TOML")
    refused = commands.run(
        "up", "--dir", tmp_path / "stack", "--prices", tmp_path / "prices.toml", check=False
    )
    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: ")
    assert "prices.toml" in refused.stderr
    assert not (tmp_path / "stack").exists()
