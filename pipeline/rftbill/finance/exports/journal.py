"""A closed month as double-entry postings. Each entry balances by itself."""

from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal

from rftbill.errors import RftbillError
from rftbill.finance.csv_cells import text_cell
from rftbill.finance.periods import period_end
from rftbill.finance.selection import latest_close
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.history import price_books

COLUMNS = ["entry_id", "date", "account", "debit", "credit", "currency", "org_id", "customer", "memo"]

_INVOICES = """
SELECT invoice_id, org_id, customer_name, kind, currency, total, training, graders, credits
FROM invoices
LEFT JOIN (
    SELECT invoice_id, sumIf(amount, item = 'training') AS training,
        sumIf(amount, startsWith(item, 'grader')) AS graders, sumIf(amount, item = 'credit') AS credits
    FROM invoice_lines WHERE period = {period:String} GROUP BY invoice_id
) AS sums USING invoice_id
WHERE period = {period:String}
ORDER BY number
"""
_ACCRUALS = """
SELECT org_id, sum(amount) AS accrued FROM accrued_revenue WHERE period = {period:String}
GROUP BY org_id ORDER BY org_id
"""


def journal_rows(warehouse: Warehouse, period: str, *, accruals: bool) -> list[list[str]]:
    """With `accruals`, also revenue earned and not invoiced, and its reversal on the next day."""
    latest = latest_close(warehouse)
    if not latest or period > latest.period:
        raise RftbillError(f"{period} is still open, so it has no journal: run `rftbill close {period}`")
    last_day = period_end(period).date() - timedelta(days=1)
    rows = [COLUMNS]
    for row in warehouse.query(_INVOICES, period=period):
        debits = {
            "Accounts receivable": row["total"],
            "Revenue: training": -row["training"],
            "Revenue: grader tokens": -row["graders"],
            "Revenue: customer credits": -row["credits"],
        }
        memo = f"{row['kind'].replace('_', ' ').capitalize()} {row['invoice_id']} for {period}"
        details = row["currency"], row["org_id"], text_cell(row["customer_name"]), memo
        rows += _entry(row["invoice_id"], last_day, debits, *details)
    if accruals:
        currency = next(iter(price_books(warehouse).values())).currency
        for org_id, amount in warehouse.stream(_ACCRUALS, period=period):
            for name, day, sign in (("Accrual", last_day, 1), ("Reversal", period_end(period).date(), -1)):
                debits = {"Unbilled receivable": sign * amount, "Revenue: accrued": -sign * amount}
                memo = f"{name} of unbilled revenue at the end of {period}"
                rows += _entry(f"{name.upper()}-{period}-{org_id}", day, debits, currency, org_id, "", memo)
    return rows


def _entry(entry_id: str, day: date, debits: dict[str, Decimal], *details: str) -> Iterator[list[str]]:
    """A negative debit is posted as a credit."""
    if sum(debits.values()):
        raise RftbillError(f"{entry_id} does not balance: run `rftbill reconcile`")
    for account, amount in debits.items():
        if amount:
            sides = (f"{side if side > 0 else 0:.2f}" for side in (amount, -amount))
            yield [entry_id, day.isoformat(), account, *sides, *details]
