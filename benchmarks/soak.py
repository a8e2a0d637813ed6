"""Runs a worker, the API and the gateway under steady traffic, and fails unless their memory is flat."""

import json
import statistics
import time
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from typing import Any

import click
import psutil
from rig import RETIRED, Worker, bench

from api.served import Served
from gateway.served import Gateway
from rftbill.local.simulation import SimulatedFleet

# Each customer has this many jobs. One with all of them would have an ever longer invoice to keep in memory.
JOBS_OF_A_CUSTOMER = 100
MOST_GROWTH_MIB = 8
RETIRED_JOB_MIB = 1.1 / 1024  # a worker keeps this for each finished job
JOB = "/v1/fine_tuning/jobs/{job_id}"
API_PATHS = (
    *(JOB, f"{JOB}/explanation", f"{JOB}/charges", "/dashboard/jobs/{job_id}", "/v1/fine_tuning/jobs"),
    *("/v1/spend", "/v1/limit", "/v1/balance", "/dashboard", "/v1/invoices"),
    "/v1/invoices/{period}?format=pdf",
)
LATEST = "SELECT org_id, job_id, formatDateTime(at, '%Y-%m') AS period FROM charges ORDER BY at DESC LIMIT 1"


def of_customers(fleet: SimulatedFleet) -> Iterator[dict[str, Any]]:
    owners: dict[str, str] = {}
    for event in fleet:
        if "org_id" in event:
            org_id = owners.setdefault(event["job_id"], f"org-soak-{len(owners) // JOBS_OF_A_CUSTOMER}")
            event = event | {"org_id": org_id}
        yield event


def growth(samples: list[float]) -> float:
    """From the second quarter's median to the last's. The first quarter fills caches."""
    quarter = len(samples) // 4
    return statistics.median(samples[-quarter:]) - statistics.median(samples[quarter : 2 * quarter])


@click.command(help=__doc__)
@click.option("--minutes", default=60.0, type=click.FloatRange(min=1), show_default=True)
@click.option("--rate", default=300, show_default=True, help="Events a second.")
def main(minutes: float, rate: int) -> None:
    with bench() as rig, rig.deployment() as deployment:
        worker = Worker(deployment, RFTBILL_RETIRE_SECONDS="5")
        api, gateway = Served.start(deployment), Gateway.start(deployment)

        @cache
        def key_of(org_id: str) -> str:
            gateway.json("PUT", f"organizations/{org_id}", {"name": "Soak"})
            return api.key(org_id)

        fleet = SimulatedFleet(jobs=None, steps=30, org_id="org-soak")
        events, paths = of_customers(fleet), cycle(API_PATHS)
        pids = {"worker": worker.child.pid, "API": api.process.pid, "gateway": gateway.process.pid}
        sizes: dict[str, list[float]] = {name: [] for name in pids}
        retired: list[float] = []

        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < minutes * 60:
            lines = "\n".join(map(json.dumps, islice(events, rate)))
            sent = gateway.ask(
                "POST", "events", content=lines, headers={"Content-Type": "application/x-ndjson"}
            )
            assert sent.raise_for_status().json()["accepted"] == rate, sent.text
            for latest in deployment.query(LATEST):
                for path in islice(paths, 3):
                    answer = api.get(path.format(**latest), key_of(latest["org_id"]))
                    may_be_missing = "{job_id}" in path  # a job's row may follow its charge
                    assert answer.status_code in ((200, 404) if may_be_missing else (200,)), answer.text
                gateway.json("GET", f"organizations/{latest['org_id']}")
            for name, pid in pids.items():
                # Without the pages of files, which the kernel may drop, and so hide a leak.
                memory = psutil.Process(pid).memory_info()
                sizes[name].append((memory.rss - memory.shared) / 2**20)
            retired.append(worker.metric(RETIRED))
            if len(retired) % 60 == 0:
                now = ", ".join(f"{name} {own[-1]:.0f} MiB" for name, own in sizes.items())
                click.echo(f"{elapsed / 60:.0f} min: {now}, {retired[-1]:,.0f} jobs retired")
            time.sleep(max(0, began + elapsed + 1 - time.monotonic()))

        deployment.wait()
        charged = deployment.query("SELECT job_id, sum(total) AS total FROM charges GROUP BY job_id")
        true_bills = {job_id: bill.total for job_id, bill in fleet.bills.items() if bill.total}
        assert true_bills.items() <= {(row["job_id"], row["total"]) for row in charged}, "a bill is wrong"
    click.echo(
        f"{len(retired) * rate:,} events, and {len(fleet.bills):,} jobs that ended with their true bills"
    )
    assert growth(retired) > 0, "no job retired"
    is_flat = True
    for name, own in sizes.items():
        allowed = MOST_GROWTH_MIB + (growth(retired) * RETIRED_JOB_MIB if name == "worker" else 0)
        click.echo(
            f"{name}: {own[-1]:.0f} MiB at the end; it grew by {growth(own):.1f}, and may by {allowed:.1f}"
        )
        is_flat &= growth(own) <= allowed
    raise SystemExit(0 if is_flat else "Memory is not flat.")


if __name__ == "__main__":
    main()
