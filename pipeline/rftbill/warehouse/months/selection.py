"""Which charges go on which month's invoices, as conditions on `store_charges`.

A close *covers* each charge that is dated before its month's end and lies below its cut-off. Both only
grow from one close to the next, so a month's charges are those that its close covers and the one before
does not, and each charge is on exactly one invoice. Only numbers and dates enter this SQL.

The exception is a job that moved to another organisation before the first had been invoiced for it. Its
charges there are *withdrawn*: with their refund they add up to nothing, and they go on no invoice.

The view `uninvoiced_charges` is built from these conditions too, so drafts, closes and views agree.
"""

from datetime import datetime

from rftbill.books.closes import Closed, Cutoff
from rftbill.periods import period_end, period_start
from rftbill.warehouse.client import Warehouse

# A close's *reach* is the SQL tuple of its month's end, and its cut-off's epoch and offsets. This is the
# latest close's, as the query finds it. With no close it is in 1970, and covers nothing.
LATEST_REACH = """assumeNotNull((
    SELECT max((toDateTime64(addMonths(toDate(concat(period, '-01')), 1), 3, 'UTC'), log_epoch, log_offsets))
    FROM store_closes
))"""


def latest_close(warehouse: Warehouse) -> Closed | None:
    rows = warehouse.query(
        "SELECT period, log_epoch, log_offsets FROM store_closes ORDER BY period DESC LIMIT 1"
    )
    return Closed(rows[0]["period"], Cutoff(rows[0]["log_epoch"], rows[0]["log_offsets"])) if rows else None


def jobs_where(condition: str) -> str:
    """After `store_jobs FINAL`, for a rare `condition`: it spares merging every job's rows."""
    return f"PREWHERE job_id IN (SELECT job_id FROM store_jobs WHERE {condition}) WHERE ({condition})"


def reach_of(closed: Closed | None) -> str:
    if not closed:
        return "tuple(toDateTime64(0, 3, 'UTC'), 0, [0])"
    return f"tuple({_time(period_end(closed.period))}, {closed.cutoff.epoch:d}, {closed.cutoff.offsets})"


def _time(moment: datetime) -> str:
    return f"toDateTime64('{moment:%F %T}', 3, 'UTC')"


def dated_before(moment: datetime) -> str:
    return f"at < {_time(moment)}"


def dated_in(period: str) -> str:
    return f"({dated_before(period_end(period))} AND NOT {dated_before(period_start(period))})"


def below(cutoff: Cutoff) -> str:
    return _below(f"{cutoff.epoch:d}", str(cutoff.offsets))


def _below(epoch: str, offsets: str) -> str:
    return f"((log_epoch, log_offset) < ({epoch}, {offsets}[log_partition + 1]))"


def covered(reach: str) -> str:
    return f"(at < {reach}.1 AND {_below(f'{reach}.2', f'{reach}.3')})"


def withdrawn(cutoff: Cutoff | None = None) -> str:
    """By the moves below `cutoff`, or by all so far."""
    return (
        "((job_id, number) IN (SELECT job_id, arrayJoin(numbers) FROM job_moves"
        f" WHERE NOT invoiced AND {below(cutoff) if cutoff else 1}))"
    )


def invoiced_through(closed: Closed | None) -> str:
    """What is on this month's invoices or on earlier ones."""
    return f"({covered(reach_of(closed))} AND NOT {withdrawn(closed.cutoff)})" if closed else "0"


def invoiced_by(closed: Closed, previous: Closed | None) -> str:
    return f"({invoiced_through(closed)} AND NOT {covered(reach_of(previous))})"


def uninvoiced(reach: str = LATEST_REACH) -> str:
    """What is still to go on an invoice."""
    return f"(NOT {covered(reach)} AND NOT {withdrawn()})"


def open_period(reach: str = LATEST_REACH) -> str:
    """The month that a charge which is not yet invoiced will go on: its own, or else the next open one."""
    return f"formatDateTime(greatest(at, {reach}.1), '%Y-%m')"


def drafted(latest: Closed | None, period: str) -> str:
    """What an open month's invoices would have, were it closed now."""
    reach = reach_of(latest)
    return f"({uninvoiced(reach)} AND {open_period(reach)} = '{period}')"
