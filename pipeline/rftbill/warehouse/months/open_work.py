"""Reads, for `books`, the jobs that the open months will bill."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from rftbill.books.closes import Closed
from rftbill.books.work import Charged, JobWork
from rftbill.ledger.units import ZERO
from rftbill.periods import period_start
from rftbill.warehouse.client import OF_ORGS, Warehouse
from rftbill.warehouse.months import selection
from rftbill.warehouse.months.accruals import WORK_TOTAL

MOVED_JOBS = """SELECT job_id FROM store_landmarks
    PREWHERE type = 'amend' AND JSONExtractString(payload, 'body', 'amendment', 'org_id') != ''"""
_MOVES = f"""
SELECT 1 FROM (
    SELECT job_id FROM store_job_amounts PREWHERE {OF_ORGS}
    UNION ALL SELECT job_id FROM store_charges PREWHERE {OF_ORGS}
) WHERE job_id IN (
    {MOVED_JOBS} UNION ALL SELECT job_id FROM store_charges PREWHERE cause IN ('moved_out', 'moved_in')
) LIMIT 1"""


def has_moves(warehouse: Warehouse, org_ids: Iterable[str]) -> bool:
    """Whether a job has moved to or from any of them. That is rare, and allowing for it triples a query."""
    return bool(list(warehouse.stream_for(org_ids, _MOVES)))


def job_amounts(moves: bool) -> str:
    """What to select from, up to a condition on `org_id` and `job_id`."""
    return "store_job_amounts_now WHERE" if moves else "store_job_amounts FINAL PREWHERE"


def open_work(
    warehouse: Warehouse,
    org_ids: Iterable[str],
    previous: Closed | None,
    closing: Closed | None = None,
    moves: bool = True,
) -> dict[str, list[JobWork]]:
    """By organisation, as the close `previous` left them. `closing` is a next close that is being planned.

    A job's uncharged work is what it has used less the charges that this read saw. So a job whose charge is
    stored before its row, or after it, counts once.
    """
    parts: dict[tuple[str, str], dict[str, Any]] = defaultdict(
        lambda: {"invoiced": {}, "invoiced_work": ZERO, "open_charges": {}}
    )
    rows = warehouse.stream_for(org_ids, _parts(previous, closing, moves))
    for kind, org_id, job_id, month, total, work, days, months, misdated in rows:
        job = parts[org_id, job_id]
        if kind == "used":
            job["used_by_day"], job["misdated"] = _dated(total, days, months), bool(misdated)
        elif kind == "open":
            job["open_charges"][month] = Charged(work, total - work)
        else:
            job["invoiced"][month] = total
            job["invoiced_work"] += work
    found: dict[str, list[JobWork]] = defaultdict(list)
    for (org_id, job_id), job in sorted(parts.items()):
        found[org_id].append(JobWork(job_id, **job))
    return found


def _parts(previous: Closed | None, closing: Closed | None, moves: bool) -> str:
    """One query, so that all three kinds of part are of the same jobs."""
    reach = selection.reach_of(closing or previous)
    month = selection.open_period(reach)
    is_open = selection.uninvoiced(reach) if moves else f"NOT {selection.covered(reach)}"
    if closing:
        month = f"if({selection.covered(reach)}, '{closing.period}', {month})"
        is_open = f"({selection.invoiced_by(closing, previous)} OR {is_open})"
    ours = f"{OF_ORGS} AND (org_id, job_id) IN unfinished"
    sums = f"sum(total), sum({WORK_TOTAL}), map(), map(), 0"
    return f"""
    WITH unfinished AS (
        SELECT org_id, job_id FROM store_job_amounts FINAL
        PREWHERE {OF_ORGS} WHERE used_amount != charged_amount
        UNION ALL
        SELECT org_id, job_id FROM store_charges
        PREWHERE {OF_ORGS} AND NOT {selection.covered(selection.reach_of(previous))}
    )
    SELECT 'used', org_id, job_id, '', used_amount, used_amount, used_by_day, used_through,
        has(flags, 'wrong_clock')
    FROM {job_amounts(moves)} {ours}
    UNION ALL
    SELECT 'open', org_id, job_id, {month} AS month, {sums} FROM store_charges FINAL
    PREWHERE {ours} WHERE {is_open} GROUP BY org_id, job_id, month
    UNION ALL
    SELECT 'invoiced', org_id, job_id, toString(period), {sums} FROM store_invoice_charges FINAL
    PREWHERE {ours} AND period <= '{previous.period if previous else ""}' GROUP BY org_id, job_id, period"""


def _dated(used: Decimal, days: Mapping[str, Decimal], through: Mapping[str, Decimal]) -> dict[date, Decimal]:
    """A row without days has what was used by each month's end, which then dates from the month's start."""
    if days:
        return {date.fromisoformat(day): amount for day, amount in days.items()}
    months = sorted(through) or ["1970-01"]
    so_far = [ZERO, *(through[month] for month in months[:-1]), used]
    return {period_start(month).date(): so_far[n + 1] - so_far[n] for n, month in enumerate(months)}
