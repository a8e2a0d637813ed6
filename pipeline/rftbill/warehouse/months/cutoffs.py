"""The stored charges on either side of a close's cut-off in the charge log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rftbill.books.closes import Closed, Cutoff
from rftbill.periods import period_end, period_start
from rftbill.warehouse.client import OF_ORGS, Warehouse
from rftbill.warehouse.months.selection import below, covered, dated_before, invoiced_by, reach_of

# A charge as text. Closes store hashes of this, so it must never change.
_CHARGE_TEXT = """arrayStringConcat([
    job_id, toString(number), reason, toString(toUnixTimestamp64Milli(at)), currency,
    toDecimalString(total, 2), hex(note),
    arrayStringConcat(arrayMap(line -> arrayStringConcat([
        line.1, hex(line.2), toString(line.3), toDecimalString(line.4, 9), toDecimalString(line.5, 2),
        hex(line.6), toDecimalString(ifNull(line.7, 0), 9)
    ], ','), lines), ';')
], ' ')"""


def content_hash(condition: str = "1") -> str:
    """An aggregate: one hash of the charges that meet `condition`."""
    return f"lower(hex(SHA256(arrayStringConcat(arraySort(groupArrayIf({_CHARGE_TEXT}, {condition})), '|'))))"


def records_hash(condition: str = "1") -> str:
    """Like `content_hash`, but of the charges' records. It too must never change."""
    hashes = f"groupArrayIf(hex(SHA256(record)), {condition})"
    return f"lower(hex(SHA256(arrayStringConcat(arraySort({hashes})))))"


def uncovered_charges(closed: Closed | None) -> str:
    """What to select from. PREWHERE spares reading the lines and records of the months that are closed."""
    return f"store_charges FINAL PREWHERE NOT {covered(reach_of(closed))}"


def stored_ends(warehouse: Warehouse, epoch: int) -> dict[int, int]:
    """For each partition of the charge log, the offset after its last stored charge."""
    rows = warehouse.stream(
        "SELECT log_partition, max(log_offset) FROM store_charges WHERE log_epoch = {epoch:UInt16}"
        " GROUP BY log_partition",
        epoch=epoch,
    )
    return {partition: highest + 1 for partition, highest in rows}


def count_below(warehouse: Warehouse, closed: Closed) -> tuple[int, int]:
    """How many charges are below a close's cut-off, and how many of them it covers."""
    dated = dated_before(period_end(closed.period))
    sql = f"SELECT count(), countIf({dated}) FROM store_charges FINAL WHERE {below(closed.cutoff)}"
    count, covered_count = warehouse.query(sql)[0].values()
    return count, covered_count


def charge_ids_between(warehouse: Warehouse, since: Cutoff | None, cutoff: Cutoff) -> set[str]:
    """Of the charges that are below `cutoff`, and not below `since`."""
    where = f"{below(cutoff)} AND NOT {below(since) if since else 0}"
    sql = f"SELECT concat(job_id, '/', toString(number)) FROM store_charges WHERE {where}"
    return set(warehouse.column(sql))


def oldest_month_before(warehouse: Warehouse, period: str) -> str | None:
    """The first month that has a charge, if it is earlier than `period`."""
    rows = warehouse.query(
        "SELECT formatDateTime(at, '%Y-%m') AS period FROM store_charges"
        f" WHERE {dated_before(period_start(period))} ORDER BY at LIMIT 1"
    )
    return rows[0]["period"] if rows else None


def invoice_sums(
    warehouse: Warehouse, closed: Closed, previous: Closed | None
) -> tuple[int, list[dict[str, Any]]]:
    """The organisation, currency, sums and hashes of each invoice that a close would issue, as in `Issue`.

    First comes how many charges it saw below the cut-off that `previous` left, which shows a stale read.
    """
    rows = warehouse.query(
        f"SELECT org_id, any(currency), countIf(is_new), sumIf(total, is_new), {content_hash('is_new')},"
        f" {records_hash('is_new')}, count() FROM (SELECT *, {invoiced_by(closed, previous)} AS is_new"
        f" FROM {uncovered_charges(previous)} WHERE {below(closed.cutoff)}) GROUP BY org_id ORDER BY org_id"
    )
    names = "org_id", "currency", "charges", "total", "content", "records", "seen"
    sums = [dict(zip(names, row.values(), strict=True)) for row in rows]
    return sum(one.pop("seen") for one in sums), [one for one in sums if one["charges"]]


def latest_invoices(warehouse: Warehouse, org_ids: Iterable[str], before: str) -> Iterator[Sequence[Any]]:
    """Each organisation with the number, the customer and the due date of its latest before that month."""
    sql = (
        "SELECT org_id, invoice_id, customer, due_on FROM store_invoices FINAL"
        f" WHERE {OF_ORGS} AND period < '{before}' ORDER BY period DESC LIMIT 1 BY org_id"
    )
    return warehouse.stream_for(org_ids, sql)
