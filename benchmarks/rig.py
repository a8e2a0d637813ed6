"""What the pipeline's benchmarks share: servers, backlogs, and a worker whose costs are read from outside."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from rftbill.local.process import Child
from rftbill.local.simulation import SimulatedFleet
from support.deployment import Deployment
from support.observing import metric
from support.servers import read_env, running_servers
from support.waiting import wait_until

LONG_SECONDS = 1800
LIVE, RETIRED = 'rftbill_jobs{state="live"}', 'rftbill_jobs{state="retired"}'


@dataclass(frozen=True)
class Bench:
    env: dict[str, str]
    folder: Path

    @contextmanager
    def deployment(self, prices: Path | None = None, **env: str) -> Iterator[Deployment]:
        defaults = {"RFTBILL_PARTITIONS": "8", "RFTBILL_SETTLE_SECONDS": "0"}
        with Deployment(self.env | defaults | env, Path(tempfile.mkdtemp(dir=self.folder))) as deployment:
            yield deployment.setup(prices)

    def write(self, name: str, events: Iterable[dict[str, Any]]) -> Path:
        path = self.folder / f"{name}.jsonl"
        with path.open("w") as file:
            file.writelines(json.dumps(event) + "\n" for event in events)
        return path

    def simulated(self, **shape: Any) -> tuple[Path, Decimal]:
        """A fleet's events, and its true bill."""
        fleet = SimulatedFleet(**shape)
        path = self.write("-".join(f"{name}{value}" for name, value in shape.items()), fleet)
        return path, sum((bill.total for bill in fleet.bills.values()), Decimal(0))

    def clickhouse_cpu_seconds(self) -> float:
        return sum(self._server("RFTBILL_CLICKHOUSE").cpu_times()[:2])

    def _server(self, setting: str) -> psutil.Process:
        port = int(self.env[setting].rpartition(":")[2].strip("/"))
        listeners = (c for c in psutil.net_connections() if c.status == "LISTEN")
        return psutil.Process(next(c.pid for c in listeners if c.laddr.port == port))

    @contextmanager
    def own_core(self, worker: "Worker") -> Iterator[None]:
        """Keeps the servers and this process off one core, and the worker on it."""
        cores = sorted(os.sched_getaffinity(0))
        others = self._server("RFTBILL_CLICKHOUSE"), self._server("RFTBILL_KAFKA"), psutil.Process()
        _pin([psutil.Process(worker.child.pid)], cores[:1])
        _pin(others, cores[1:])
        try:
            yield
        finally:
            _pin(others, cores)


def _pin(processes: Iterable[psutil.Process], cores: list[int]) -> None:
    for thread in (thread for process in processes for thread in process.threads()):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


@contextmanager
def bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        if running := os.environ.get("RFTBILL_TEST_SERVERS"):
            yield Bench(read_env(Path(running)), Path(folder))
            return
        with running_servers(Path(folder) / "servers") as servers:
            yield Bench(servers.env, Path(folder))


class Worker:
    """A real worker process. Its clocks start when it is first given partitions."""

    def __init__(self, deployment: Deployment, **env: str) -> None:
        self.child: Child = deployment.start_worker(**env)
        self._process = psutil.Process(self.child.pid)
        deadline = time.monotonic() + 120
        while "Assigned the partitions" not in self.child.output():
            assert self.child.running, self.child.output()
            assert time.monotonic() < deadline, "the worker never joined its group"
            time.sleep(0.005)
        self.started_at, self._startup_seconds = time.monotonic(), sum(self._process.cpu_times()[:2])

    def cpu_seconds(self) -> float:
        """Of all its threads."""
        return sum(self._process.cpu_times()[:2]) - self._startup_seconds

    def memory_bytes(self) -> int:
        return self._process.memory_info().rss

    def peak_bytes(self) -> int:
        return peak_bytes(self.child.pid)

    def metric(self, series: str) -> float:
        return metric(self.child, series)


def peak_bytes(pid: int) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for line in file if line.strip())


def drain(rig: Bench, deployment: Deployment, events: int, total: Decimal) -> dict[str, float]:
    """One worker takes the deployment's backlog all the way: charged, readable and retired."""
    clickhouse_seconds = rig.clickhouse_cpu_seconds()
    worker = Worker(deployment, RFTBILL_RETIRE_SECONDS="1")
    deployment.wait(LONG_SECONDS)
    wall_seconds = time.monotonic() - worker.started_at
    clickhouse_seconds = rig.clickhouse_cpu_seconds() - clickhouse_seconds
    ended = deployment.query("SELECT count() AS n FROM jobs WHERE ended_at IS NOT NULL AND hold = ''")[0]["n"]
    wait_until(lambda: worker.metric(RETIRED) >= ended, what="jobs to retire")
    result = {
        "cpu_seconds": worker.cpu_seconds(),
        "wall_seconds": wall_seconds,
        "peak_bytes": worker.peak_bytes(),
        "clickhouse_seconds": clickhouse_seconds,
    }
    worker.child.stop()
    [found] = deployment.query(
        "SELECT sum(total) AS total, countIf(reason = 'adjustment') AS adjustments,"
        " (SELECT count() FROM store_archive FINAL) AS archived FROM charges"
    )
    assert found == {"total": total, "adjustments": 0, "archived": events}, found
    return result
