"""ClickHouse's copy of the claims that stand, and what they reserve."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from rftbill.books.admissions import REMEMBERED, Claim, Funds, Reported, reservation
from rftbill.books.work import JobWork
from rftbill.kafka.formats.envelope import seal, unseal
from rftbill.ledger.units import NEVER
from rftbill.upgrade.logs import ADMISSIONS
from rftbill.warehouse.client import OF_ORGS, Warehouse
from rftbill.warehouse.customers.limits import STALE
from rftbill.warehouse.months.open_work import job_amounts

_LAST_CLAIMS = f"SELECT org_id, max(position) FROM store_admissions PREWHERE {OF_ORGS} GROUP BY org_id"
_REPORTED = """if(has(flags, 'presumed_dead'), 'paused', status), attempt, budget_usd, used_amount,
    charged_amount, toUnixTimestamp64Milli(last_seen_at)"""


class Reservations(Struct):
    """One organisation's."""

    last_claim: int = 0
    budgets: dict[str, Decimal] = {}  # by job
    used: dict[str, Decimal] = {}
    lapses_at: int = NEVER

    def laid_over(self, jobs: Iterable[JobWork]) -> list[JobWork]:
        found = {job.job_id: job for job in jobs}
        for job_id, budget in self.budgets.items():
            job = found.get(job_id)  # one whose work is all invoiced is left out
            unspent = JobWork(job_id, admitted_budget=budget - self.used[job_id])
            found[job_id] = replace(job, admitted_budget=budget) if job else unspent
        return list(found.values())


def reservations(warehouse: Warehouse, org_ids: Iterable[str], moves: bool) -> dict[str, Reservations]:
    """Claims are copied in order, so the second read has all up to the last that the first one saw."""
    found = {org_id: Reservations(last) for org_id, last in warehouse.stream_for(org_ids, _LAST_CLAIMS)}
    unfinished = f"""
    SELECT record, toUnixTimestamp64Milli(now64()), {_REPORTED} FROM (
        SELECT org_id, job_id, argMax(record, position) AS record FROM store_admissions
        PREWHERE {OF_ORGS} GROUP BY org_id, job_id
    ) AS claims LEFT JOIN (SELECT * FROM {job_amounts(moves)} {OF_ORGS}) AS jobs USING (org_id, job_id)
    WHERE status IN ('', 'queued', 'running', 'paused') OR has(flags, 'presumed_dead')"""
    for record, now, *fields in warehouse.stream_for(found, unfinished):
        claim, job = _claim(record), Reported(*fields)
        if reserved := reservation(claim, job if job.status else None, now):
            own = found[claim.org_id]
            own.budgets[claim.job_id], own.used[claim.job_id] = reserved[0], job.used
            own.lapses_at = min(own.lapses_at, reserved[1])
    return defaultdict(Reservations, found)


def _claim(record: str) -> Claim:
    claim: Claim = unseal(record.encode(), Claim, ADMISSIONS)
    return claim


def insert_claims(warehouse: Warehouse, claims: Iterable[Claim]) -> None:
    columns = "org_id", "job_id", "position"
    rows = [
        {name: getattr(one, name) for name in columns} | {"record": seal(one, ADMISSIONS).decode()}
        for one in claims
    ]
    warehouse.insert("store_admissions", rows)


def latest_claims(warehouse: Warehouse) -> list[Claim]:
    sql = f"SELECT record FROM store_admissions FINAL ORDER BY position DESC LIMIT {REMEMBERED}"
    return [_claim(row["record"]) for row in reversed(warehouse.query(sql))]


def stored_claim(warehouse: Warehouse, job_id: str) -> Claim | None:
    sql = "SELECT position, record FROM store_admissions PREWHERE job_id = {job:String}"
    rows = list(warehouse.stream(sql, job=job_id))
    return _claim(max(map(tuple, rows))[1]) if rows else None


def stored_job(warehouse: Warehouse, job_id: str) -> tuple[str, Reported | None]:
    """Its organisation, if that is known, and the job."""
    sql = f"SELECT org_id, {_REPORTED} FROM store_jobs FINAL PREWHERE job_id = {{job:String}}"
    rows = [(row[0], Reported(*row[1:])) for row in warehouse.stream(sql, job=job_id)]
    return rows[0] if rows else ("", None)


def stored_funds(warehouse: Warehouse, org_id: str) -> Funds | None:
    """None without a limit."""
    sql = f"""SELECT kind, available, reserving, last_claim, {STALE}
        FROM store_balances FINAL PREWHERE org_id = {{org:String}}"""
    return next((Funds(*row) for kind, *row in list(warehouse.stream(sql, org=org_id)) if kind), None)
