"""Works out the record that would close the next month. It writes nothing."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import uuid4

from msgspec import Raw, json

from rftbill.books.closes import Close, Closed, CloseLog, Issue, JobNote, grants_hash
from rftbill.books.draws import close_grants
from rftbill.books.entries import Grant, by_organisation
from rftbill.books.movements import net_drawn
from rftbill.books.work import JobWork
from rftbill.errors import RftbillError
from rftbill.finance.closing.cutoff import choose_cutoff
from rftbill.finance.parties import Parties
from rftbill.finance.signer import Signer
from rftbill.ledger.units import ZERO, to_datetime, to_ms
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.months import selection
from rftbill.warehouse.months.accruals import accruals_at
from rftbill.warehouse.months.cutoffs import invoice_sums
from rftbill.warehouse.months.job_notes import job_notes
from rftbill.warehouse.months.open_work import open_work

_STALE_PAUSES_SECONDS = (0, 0.5, 2)  # before each try at reading the month's sums


async def plan_close(
    settings: Settings, warehouse: Warehouse, log: CloseLog, period: str, parties: Parties, signer: Signer
) -> Close:
    previous = log.closes[-1] if log.closes else None
    cutoff, charges_below, uncovered = await choose_cutoff(settings, warehouse, previous)
    closed, before = Closed(period, cutoff), Closed.by(previous) if previous else None
    entries = by_organisation(log.entries)
    granted = sorted({entry.org_id for entry in log.entries if isinstance(entry, Grant)})
    sums, jobs = await _read_sums(warehouse, closed, before, uncovered, granted)
    openings, today = log.openings(), datetime.now(UTC).date()
    movements = {
        org: close_grants(openings.get(org, {}), entries[org], jobs.get(org, []), period, today).movements
        for org in granted
    }
    notes: dict[str, list[JobNote]] = defaultdict(list)
    for org_id, note in job_notes(warehouse, selection.invoiced_by(closed, before), period):
        notes[org_id].append(note)

    earlier = log.carried_over()
    now, invoices = to_datetime(to_ms(datetime.now(UTC))), []
    for number, row in enumerate(sums, start=1 + earlier.invoices):
        org_id = row["org_id"]
        drawn = net_drawn(movements.get(org_id, []))
        invoices.append(
            Issue(
                number=number,
                invoice_id=f"INV-{number:06}",
                customer=parties.customer(org_id),
                jobs=Raw(json.encode(notes[org_id])),
                drawn=drawn,
                due_on=parties.due_on(org_id, now.date()) if row["total"] > drawn else None,
                **row,
            )
        )
    accruals = accruals_at(warehouse, closed)
    posted = {org_id for org_id, own in movements.items() if own} | {one.org_id for one in accruals}
    uninvoiced = posted.intersection(parties.customers) - {one.org_id for one in invoices}
    return Close(
        close_id=uuid4().hex,
        follows=previous.close_id if previous else "",
        entries=len(log.entries),
        grants=grants_hash(log.entries),
        period=period,
        closed_at=now,
        cutoff=cutoff,
        charges_below=charges_below,
        seller=parties.seller,
        invoices=invoices,
        movements=[movement for own in movements.values() for movement in own],
        accruals=Raw(json.encode(accruals)),
        actor=signer.actor,
        reason=signer.reason,
        customers={org_id: parties.customer(org_id) for org_id in sorted(uninvoiced)},
        earlier=earlier,
    )


async def _read_sums(
    warehouse: Warehouse, closed: Closed, before: Closed | None, uncovered: int, granted: list[str]
) -> tuple[list[dict[str, Any]], dict[str, list[JobWork]]]:
    """The invoices' sums, and the jobs of the organisations in `granted`.

    A sum in the close log can never be corrected, so a read that missed a charge is made again.
    """
    for pause in _STALE_PAUSES_SECONDS:
        await asyncio.sleep(pause)
        seen, sums = invoice_sums(warehouse, closed, before)
        jobs = open_work(warehouse, granted, before, closed)
        totals = {row["org_id"]: row["total"] for row in sums}
        if seen == uncovered and all(
            totals.get(org, 0) == _total(jobs.get(org, []), closed.period) for org in granted
        ):
            return sums, jobs
    raise RftbillError(
        f"ClickHouse's reads disagree on the charges of {closed.period}, so it was not closed: a replica may"
        " be behind. Try again, and then run `rftbill audit`"
    )


def _total(jobs: list[JobWork], period: str) -> Decimal:
    charges = (job.open_charges[period] for job in jobs if period in job.open_charges)
    return sum((charged.work + charged.credit for charged in charges), ZERO)
