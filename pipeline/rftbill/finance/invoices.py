"""An organisation's invoice for a month: as frozen at the close, or a draft while the month is open."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from msgspec.structs import replace

from rftbill.books.closes import Close
from rftbill.books.invoices import Invoice
from rftbill.books.statements import GrantStatement, draft_statements, statements
from rftbill.errors import Unknown
from rftbill.finance.customers import current_parties
from rftbill.finance.parties import Parties
from rftbill.periods import parse_period
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers.balances import account, balance_entries
from rftbill.warehouse.months.alterations import require_as_closed
from rftbill.warehouse.months.invoices import draft_invoice, issued_invoices, orgs_with_drafts
from rftbill.warehouse.months.selection import latest_close


class NoInvoice(Unknown):
    """The organisation has no charge on that month."""


def load_invoice(warehouse: Warehouse, org_id: str, period: str, parties: Parties) -> Invoice:
    """Raises `NoInvoice`. Only a draft uses `parties`: an issued invoice has those of its close."""
    period, latest = parse_period(period), latest_close(warehouse)
    if latest and period <= latest.period:
        close = require_as_closed(warehouse, period, org_id)
        if close and (invoice := next(closed_invoices(warehouse, close, org_id), None)):
            return invoice
        raise NoInvoice(f"{period} is closed, and {org_id} has no invoice for it")
    with ThreadPoolExecutor(1) as beside:
        its_account = beside.submit(account, warehouse, org_id)
        parties = current_parties(warehouse, parties, org_id)
        draft = draft_invoice(warehouse, latest, org_id, period, parties.seller, parties.customer(org_id))
    if draft:
        closed, today = latest.period if latest else None, datetime.now(UTC).date()
        return replace(draft, grants=draft_statements(*its_account.result(), closed, period, today))
    raise NoInvoice(f"{org_id} has no charges in {period}")


def month_drafts(warehouse: Warehouse, period: str, parties: Parties) -> Iterator[Invoice]:
    """Every organisation's for an open month, one in memory at a time."""
    org_ids = orgs_with_drafts(warehouse, latest_close(warehouse), period)
    return (load_invoice(warehouse, org_id, period, parties) for org_id in org_ids)


def closed_invoices(warehouse: Warehouse, close: Close, org_id: str | None) -> Iterator[Invoice]:
    """With no `org_id`, everyone's, one in memory at a time."""
    grants = closed_statements(warehouse, close, org_id)
    for invoice in issued_invoices(warehouse, close, org_id):
        yield replace(invoice, grants=grants.get(invoice.org_id, []) if close.earlier else None)


def closed_statements(
    warehouse: Warehouse, close: Close, org_id: str | None
) -> dict[str, list[GrantStatement]]:
    """By organisation. The amounts are the close's own, so they never change. Empty before 0.3.0."""
    if not close.earlier:
        return {}
    openings, moved = close.earlier.openings, defaultdict(list)
    for one in close.movements:
        moved[one.org_id].append(one)
    org_ids = (whose for whose in openings.keys() | moved.keys() if org_id in (None, whose))
    return {
        whose: statements(openings.get(whose, {}), entries, close.period, moved[whose])
        for whose, entries in sorted(balance_entries(warehouse, org_ids).items())
    }
