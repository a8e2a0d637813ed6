"""`rftbill worker`, with a trap at each boundary.

The worker's own functions are wrapped, so the product has no fault hooks. A boundary counts as reached only
when there is work in flight across it.
"""

import asyncio
from functools import partial
from pathlib import Path

from chaos import traps
from chaos.sabotage import SABOTAGE
from rftbill.cli import main
from rftbill.errors import RftbillError
from rftbill.stream import flush, ownership, settle
from rftbill.stream.state.jobs import Jobs
from rftbill.stream.worker import Worker
from rftbill.warehouse.client import Warehouse, packed
from rftbill.warehouse.customers import notifications

_INSERTS = {
    "store_archive": "after-archive-insert",
    "store_charges": "after-charges-insert",
    "store_jobs": "after-jobs-insert",
    "store_retired_jobs": "after-retired-insert",
}


def wraps(owner, name):
    """Put the decorated function in the place of `owner.name`. Its first argument is the real one."""
    real = getattr(owner, name)
    return lambda wrapper: setattr(owner, name, lambda *args, **named: wrapper(real, *args, **named))


def _set_flush_traps(directory: Path) -> None:
    reach = partial(traps.spring, directory)

    def has_events(harvests):
        return any(taken.records.archive for taken in harvests)

    @wraps(flush, "write_warehouse")
    async def _(real, worker, harvests):
        for taken in harvests:
            for row in taken.job_rows:
                # Says whose row it is without the help of the versions that are under test.
                row["flags"] = [*row["flags"], f"owned-at-{taken.partition.lease.began_at:.3f}"]
        if has_events(harvests):
            reach("before-clickhouse")
        await real(worker, harvests)

    @wraps(Warehouse, "_insert")
    def _(real, warehouse, table, *args, **named):
        real(warehouse, table, *args, **named)
        if table in _INSERTS:
            reach(_INSERTS[table])

    @wraps(flush, "write_changelog")
    async def _(real, worker, harvests):
        if has_events(harvests):
            reach("before-changelog")
        if any(packed(["amend"]) in rows for taken in harvests for rows in taken.records.archive):
            reach("after-amendment-insert")
        await real(worker, harvests)

    @wraps(flush, "write_rows")
    async def _(real, worker, rows, *args):
        if None in rows.values():
            reach("before-changelog-deletes")
        elif len(rows) > 1 and traps.is_set(directory, "amid-changelog-rows"):
            pairs, half = list(rows.items()), len(rows) // 2
            await real(worker, dict(pairs[:half]), *args)
            reach("amid-changelog-rows")
            rows = dict(pairs[half:])
        await real(worker, rows, *args)

    @wraps(flush, "commit_offsets")
    async def _(real, worker, harvests):
        if any(taken.records.forwards for taken in harvests):
            reach("before-forwards")
        await real(worker, harvests)
        if has_events(harvests):
            reach("after-commit")

    @wraps(Worker, "commit")
    async def _(real, worker, positions):
        if any(p.ready and not p.cursor.has_committed(reached) for p, reached in positions.items()):
            reach("before-commit")
        await real(worker, positions)


def _set_other_traps(directory: Path) -> None:
    reach = partial(traps.spring, directory)

    @wraps(settle, "propose")
    async def _(real, worker, partition, proposals):
        if proposals:
            reach("before-proposal")
        end = await real(worker, partition, proposals)
        if proposals:
            reach("after-proposal")
        if any(getattr(proposal, "cause", "") in ("amendment", "moved_out") for proposal in proposals):
            reach("after-amended-proposal")
        return end

    @wraps(Worker, "produce")
    async def _(real, worker, topic, partition, records):
        end = await real(worker, topic, partition, records)
        if records and records[0][0] == ownership.CLAIM_KEY:
            reach("after-claim")
        return end

    @wraps(ownership, "_read")
    async def _(real, *args):
        reach("before-table-load")
        return await real(*args)

    @wraps(Jobs, "revive")
    def _(real, jobs, job):
        real(jobs, job)
        print(f"Revived {job.job_id}\n", end="", flush=True)


def trapped_worker(directory: Path, sabotage: str | None) -> None:
    _set_flush_traps(directory)
    _set_other_traps(directory)
    if sabotage:
        SABOTAGE[sabotage].apply()
    main(["worker"])


def worker_cancelled_in(where: str) -> None:
    @wraps(*{"a takeover": (ownership, "_read"), "an agent": (settle, "propose")}[where])
    async def _(*_):
        raise asyncio.CancelledError

    main(["worker"])


def worker_whose_changelog_reads_short() -> None:
    @wraps(ownership, "read_to_end")
    def _(real, consumer, starts):
        async def no_ends(places):
            return dict.fromkeys(places, 0)

        consumer.end_offsets = no_ends
        return real(consumer, starts)

    main(["worker"])


def worker_that_cannot_copy_notifications() -> None:
    @wraps(notifications, "_copy")
    def _(real, warehouse, records, *rest):
        if records:
            print("Not copied", flush=True)
            raise RftbillError("ClickHouse refused the feed's rows")
        return real(warehouse, records, *rest)

    main(["worker"])
