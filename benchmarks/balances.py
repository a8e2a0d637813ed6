"""What balances and limits cost ClickHouse, each at the usual size and at ten times it."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from rig import LONG_SECONDS, Bench, Worker
from workloads import ends, lockstep

from api.served import Served
from gateway.prepaid import wait_for_fresh_limits
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers.balances import refresh
from support.deployment import Deployment

_SIGNED = "--reason", "a benchmark's", "--approver", "cfo"
_ORG = "org-bench"
_IDLE_SECONDS = 20


def _limit_by_balance(deployment: Deployment) -> None:
    deployment.run("grant", _ORG, 10_000_000, "--kind", "prepaid", "--id", "first", *_SIGNED)
    deployment.run("limit", _ORG, "--balance", *_SIGNED)
    wait_for_fresh_limits(deployment)


def _cpu_ms(rig: Bench, call: Callable[[], Any], times: int) -> float:
    """Of the whole server, its background work included."""
    call()
    before = rig.clickhouse_cpu_seconds()
    for _ in range(times):
        call()
    return (rig.clickhouse_cpu_seconds() - before) / times * 1000


def _half_ended(jobs: int) -> Iterator[dict[str, Any]]:
    yield from lockstep(jobs, 2, 0)
    yield from ends(range(jobs // 2), 2)


def balance_reads(rig: Bench, sizes: Sequence[int] = (20, 20_000, 200_000)) -> None:
    """Through a real API process, for one organisation whose jobs are all still to be invoiced."""
    for jobs in sizes:
        with rig.deployment(RFTBILL_RETIRE_SECONDS="1") as deployment:
            deployment.run("send", rig.write("limited", _half_ended(jobs)), timeout=LONG_SECONDS)
            worker = Worker(deployment)
            deployment.wait(LONG_SECONDS)
            _limit_by_balance(deployment)
            api = Served.start(deployment)
            key = api.key(_ORG)
            assert api.json("/v1/balance", key)["balance"] == f"{10_000_000 - 2 * jobs}.00"
            limit, balance = (
                _cpu_ms(rig, partial(api.json, path, key), 500) for path in ("/v1/limit", "/v1/balance")
            )
            worker.child.stop()
            warehouse, before = Warehouse(deployment.settings, "worker"), time.process_time()
            again = _cpu_ms(rig, partial(refresh, warehouse, [_ORG]), 2)
            own = (time.process_time() - before) / 3 * 1000
            print(
                f"{jobs:,} jobs: ClickHouse spends {limit:.0f} ms on /v1/limit and {balance:.0f} ms on"
                f" /v1/balance. Working the balance out takes it {again:.0f} ms, and the worker {own:.0f} ms"
            )


def idle_limits(rig: Bench, sizes: Sequence[int] = (1000, 10_000)) -> None:
    """One worker, whose running jobs all have a limit and report nothing."""
    for jobs in sizes:
        with rig.deployment() as deployment:
            deployment.run("send", rig.write("idle", lockstep(jobs, 2, 0)), timeout=LONG_SECONDS)
            worker = Worker(deployment)
            _limit_by_balance(deployment)
            deployment.wait(LONG_SECONDS)
            busy = _cpu_ms(rig, partial(time.sleep, 1), _IDLE_SECONDS)
            worker.child.stop()
            alone = _cpu_ms(rig, partial(time.sleep, 1), _IDLE_SECONDS)
            print(
                f"{jobs:,} idle limited jobs: ClickHouse uses {busy / 10:.1f}% of a core,"
                f" and {alone / 10:.1f}% with no worker"
            )
