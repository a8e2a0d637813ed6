"""Customers' details in the close log."""

import asyncio

from msgspec.structs import asdict

from rftbill.books.closes import CloseLog
from rftbill.books.entries import Customer, Heading
from rftbill.finance.parties import CustomerDetails, Parties, as_logged, logged_details
from rftbill.finance.signer import Signer
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.months.entries import stored_entries


def put_customer(settings: Settings, org_id: str, details: CustomerDetails, signer: Signer) -> None:
    """Replaces all of its details. Safe to repeat."""
    from rftbill.finance.closing.entering import enter  # readers need no Kafka client, which is slow to load

    def decide(log: CloseLog, heading: Heading) -> Customer | None:
        if logged_details(entry for entry in log.entries if entry.org_id == org_id).get(org_id) == details:
            return None
        return Customer(details=details.model_dump(exclude_defaults=True), **asdict(heading))

    asyncio.run(enter(settings, org_id, signer, decide))


def current_parties(warehouse: Warehouse, file: Parties, org_id: str = "") -> Parties:
    """The parties file, brought up to date for one organisation or for all."""
    return as_logged(file, stored_entries(warehouse, Customer, org_id=org_id))
