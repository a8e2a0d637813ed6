"""What jobs have earned and been invoiced by a month's end, for the close and the view `accrued_revenue`."""

from rftbill.books.closes import Accrual, Closed
from rftbill.ledger.prices.items import CREDIT
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.months import selection

# What a charge bills for work. Any charge may have a credit line, whatever its reason.
WORK_TOTAL = f"arraySum(line -> line.5, arrayFilter(line -> line.1 != '{CREDIT.name}', lines))"

# Each month from a job's first to its last, or to this one while it may still be charged.
_MONTHS = "arrayMap(month -> toDate(concat(month, '-01')), arrayConcat(mapKeys(used_through), periods))"
_LAST = f"greatest(arrayMax({_MONTHS}), if(is_open, toDate(now('UTC')), toDate(0)))"
_EVERY_PERIOD = f"""arrayMap(
    later -> formatDateTime(addMonths(arrayMin({_MONTHS}), later), '%Y-%m'),
    range(if(empty({_MONTHS}), 0, dateDiff('month', arrayMin({_MONTHS}), {_LAST}) + 1))
)"""


def _earned_by(period: str) -> str:
    """The worth of a job's kept work by the end of the month that the SQL expression `period` gives.

    From the last month in which it worked, that is all that it has used.
    """
    worked = "arraySort(mapKeys(used_through))"
    return (
        f"if({period} >= {worked}[-1], used_amount,"
        f" used_through[arrayLast(month -> month <= {period}, {worked})])"
    )


def _accruals(jobs: str, charges: str, periods: str) -> str:
    """Where the two sides differ. A job that has moved away has earned nothing from its former organisation.

    `jobs` is a condition, `charges` a query of each charge's month and work, and `periods` an array.
    """
    return f"""
    SELECT period, org_id, job_id, {_earned_by("period")} AS earned,
        arraySum(arrayFilter((total, month) -> month <= period, totals, periods)) AS invoiced
    FROM (
        SELECT org_id, job_id, used_amount, used_through, ended_at IS NULL OR due OR hold != '' AS is_open
        FROM store_jobs FINAL WHERE {jobs}
    ) AS used
    FULL JOIN (
        SELECT org_id, job_id, groupArray(period) AS periods, groupArray(work) AS totals
        FROM ({charges}) GROUP BY org_id, job_id
    ) AS charged USING (org_id, job_id)
    ARRAY JOIN {periods} AS period
    WHERE earned != invoiced"""


def accruals_so_far() -> str:
    """A query of every month's, as the jobs stand, with each charge on the month that has it or will."""
    charges = f"""
        SELECT org_id, job_id, toString(period) AS period, {WORK_TOTAL} AS work
        FROM store_invoice_charges FINAL WHERE period IN (SELECT period FROM store_closes)
        UNION ALL
        SELECT org_id, job_id, {selection.open_period()}, {WORK_TOTAL}
        FROM store_charges FINAL WHERE {selection.uninvoiced()}"""
    return _accruals("1", charges, _EVERY_PERIOD)


def accruals_at(warehouse: Warehouse, closed: Closed) -> list[Accrual]:
    """As the jobs stand now, and as this close would leave their invoices."""
    month = f"'{closed.period}'"
    recent = f"used_amount != charged_amount OR arrayExists(later -> later > {month}, mapKeys(used_through))"
    # Any other job has been charged what it had earned, and invoiced what it was charged.
    unsettled = f"""
        SELECT job_id FROM store_jobs FINAL {selection.jobs_where(recent)}
            AND {_earned_by(month)} != charged_amount
        UNION ALL SELECT job_id FROM store_charges
        WHERE NOT {selection.covered(selection.reach_of(closed))}"""
    charges = (
        f"SELECT org_id, job_id, {month} AS period, {WORK_TOTAL} AS work FROM store_charges FINAL"
        f" PREWHERE job_id IN unsettled WHERE {selection.invoiced_through(closed)}"
    )
    rows = warehouse.stream(
        f"WITH unsettled AS ({unsettled}) SELECT org_id, job_id, earned, invoiced"
        f" FROM ({_accruals('job_id IN unsettled', charges, f'[{month}]')}) ORDER BY org_id, job_id"
    )
    return [Accrual(*row) for row in rows]
