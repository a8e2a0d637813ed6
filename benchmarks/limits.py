"""Measures the pipeline against its limits: latency, memory, takeover, growth, scale and feel."""

import argparse
import resource
import statistics
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

from balances import balance_reads, idle_limits
from latency import latency
from long_archive import explanations, status_reads
from long_jobs import late_event, one_flush, packing
from rig import LIVE, LONG_SECONDS, RETIRED, Bench, Worker, bench, count_lines, drain
from workloads import ends, lockstep

from support import commands
from support.waiting import wait_until


def live_jobs(rig: Bench, jobs: int = 10_000, usages: int = 1) -> None:
    """Memory with 10,000 live jobs of 200 steps; then the worker is killed, and another takes them over."""
    settings = {"RFTBILL_SETTLE_SECONDS": "5", "RFTBILL_SESSION_TIMEOUT_SECONDS": "15"}
    path = rig.write("live", lockstep(jobs, 200, usages))
    with rig.deployment(**settings) as deployment:
        deployment.run("send", path, timeout=LONG_SECONDS)
        worker = Worker(deployment)
        deployment.wait(LONG_SECONDS)
        assert worker.metric(LIVE) == jobs
        print(
            f"{jobs:,} live jobs of 200 steps, {usages} usages a step:"
            f" {worker.memory_bytes() / 2**20:.0f} MiB, peak {worker.peak_bytes() / 2**20:.0f} MiB;"
            f" {worker.cpu_seconds() / count_lines(path) * 1e6:.1f} µs an event"
        )

        worker.child.kill()
        killed_at = time.monotonic()
        successor = deployment.start_worker()
        deployment.send(ends(range(100), 200))  # enough to fall in every partition
        wait_until(lambda: deployment.query("SELECT count() AS n FROM charges")[0]["n"] == 100, LONG_SECONDS)
        print(f"Takeover: charges readable {time.monotonic() - killed_at:.1f} s after the kill", end=" ")
        print("(15 s are the group's timeout, 5 s the settle delay)")
        print(
            "  "
            + next(line for line in successor.output().splitlines() if "Loaded" in line).partition("INFO ")[2]
        )
        [training] = deployment.query(
            "SELECT sum(amount) AS amount FROM charge_lines WHERE item = 'training'"
        )
        assert training["amount"] == 100 * 200


def finished_jobs(rig: Bench, jobs: int = 60_000) -> None:
    """What a freshly started worker's memory grows by for each finished job.

    Reading the changelog also leaves about 15 MB, which would be most of the figure for far fewer jobs.
    """
    with rig.deployment() as deployment:

        def memory_at_start(retired: int) -> int:
            worker = Worker(deployment)
            wait_until(lambda: worker.metric("rftbill_partitions") == 8)
            assert worker.metric(RETIRED) == retired
            memory = worker.memory_bytes()
            worker.child.stop()
            return memory

        empty = memory_at_start(0)
        path = rig.write("finished", [*lockstep(jobs, 2, 1), *ends(range(jobs), 2)])
        deployment.run("send", path, timeout=LONG_SECONDS)
        drain(rig, deployment, count_lines(path), jobs * Decimal("2.11"))
        print(f"Each finished job: {(memory_at_start(jobs) - empty) / jobs:.0f} bytes")


def _bill_seconds(path: Path) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    commands.run("bill", path, "--json", timeout=LONG_SECONDS)
    return spent() - before


def growth(rig: Bench) -> None:
    shapes: dict[str, dict[str, Any]] = {
        "100 jobs, 100 live": {"jobs": 100, "concurrency": 100, "steps": 20},
        "1,000 jobs, 100 live": {"jobs": 1000, "concurrency": 100, "steps": 20},
        "1,000 jobs, 1,000 live": {"jobs": 1000, "concurrency": 1000, "steps": 20},
        "1 job of 10,000 steps": {"jobs": 1, "steps": 10_000, "mishaps": False},
        "1 job of 100,000 steps": {"jobs": 1, "steps": 100_000, "mishaps": False},
    }
    startup_seconds = _bill_seconds(rig.write("empty", []))
    for name, shape in shapes.items():
        path, total = rig.simulated(**shape)
        events = count_lines(path)
        with rig.deployment() as deployment:
            deployment.run("send", path, timeout=LONG_SECONDS)
            worker_seconds = drain(rig, deployment, events, total)["cpu_seconds"]
        bill_seconds = _bill_seconds(path) - startup_seconds
        print(
            f"{name}: {events:,} events, {worker_seconds / events * 1e6:.1f} µs each in the worker,"
            f" {bill_seconds / events * 1e6:.1f} µs in `bill`"
        )
        path.unlink()


def scale(rig: Bench) -> None:
    path, total = rig.simulated(jobs=1000, concurrency=200, steps=20)
    with rig.deployment(RFTBILL_SETTLE_SECONDS="5") as deployment:
        workers = [Worker(deployment), Worker(deployment)]
        wait_until(lambda: [worker.metric("rftbill_partitions") for worker in workers] == [4, 4])
        before = [worker.cpu_seconds() for worker in workers]
        deployment.run("send", path, timeout=LONG_SECONDS)
        deployment.wait(LONG_SECONDS)
        for worker, idle in zip(workers, before, strict=True):
            records = worker.metric("rftbill_records_total")
            print(
                f"Worker with 4 partitions: {records:,.0f} records, {worker.cpu_seconds() - idle:.1f} CPU s"
            )
        assert deployment.query("SELECT sum(total) AS total FROM charges")[0]["total"] == total
        deployment.query("OPTIMIZE TABLE store_archive FINAL")
        [stored] = deployment.query(
            "SELECT sum(bytes_on_disk) AS size FROM system.parts"
            " WHERE active AND database = currentDatabase() AND table = 'store_archive'"
        )
        sent, archived = (size / count_lines(path) for size in (path.stat().st_size, stored["size"]))
        print(f"An event: {sent:.0f} bytes of JSON, {archived:.1f} archived")


def feel(rig: Bench) -> None:
    def seconds(run: Any, *args: object) -> float:
        started_at = time.monotonic()
        run(*args)
        return time.monotonic() - started_at

    print(f"rftbill --help: {statistics.median(seconds(commands.run, '--help') for _ in range(9)):.2f} s")
    path, _ = rig.simulated(jobs=1000, concurrency=100)
    with rig.deployment() as deployment:
        print(f"rftbill send: {count_lines(path) / seconds(deployment.run, 'send', path):,.0f} events/s")


MEASURES = {
    measure.__name__: measure
    for measure in (
        latency,
        live_jobs,
        finished_jobs,
        late_event,
        packing,
        one_flush,
        explanations,
        status_reads,
        balance_reads,
        idle_limits,
        growth,
        scale,
        feel,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    names = parser.parse_args().only
    with bench() as servers:
        for name in names:
            MEASURES[name](servers)
