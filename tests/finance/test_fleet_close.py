"""A simulated fleet, closed with grants. Its jobs that cost nothing are the ones that examples forget."""

import json
from decimal import Decimal

import pytest

from finance.office import Office, job, simple_job
from rftbill.finance.prices.listing import as_toml
from rftbill.ledger.prices.price_book import read_price_book

PAUSED_THEN_UNDONE = "start 1 @0; commit 1.1 9 @9; save 1.1 @9; pause 1 @9; start 2 @20; fail 2 @25"


def test_months_that_sum_to_zero_close_beside_a_grant(empty_deployment):
    office = Office(empty_deployment)
    office.send(
        *job("unstarted", "acme", "2025-01-10", "start 1 @0; fail 1 @5"),
        *job("undone", "acme", "2025-01-11", PAUSED_THEN_UNDONE),
        *simple_job("plain", "acme", "2025-01-12", 30),
    )
    office.grant("acme", 100, "prepaid", "--from", "2025-01-01")
    office.run("close", "2025-01")
    assert office.rows("SELECT total, amount_due FROM invoices") == ["30.00 0.00"]
    assert office.rows("SELECT drawn, remaining FROM grants") == ["30.00 70.00"]
    office.run("export", "journal", "2025-01")
    office.run("reconcile", "2025-01")


@pytest.mark.slow
def test_a_simulated_fleet_closes_with_grants(empty_deployment):
    office = Office(empty_deployment, as_toml(read_price_book(None)))
    events = [json.loads(line) for line in office.run("simulate", "--jobs", 60).stdout.splitlines()]
    office.send(*events)
    assert office.rows("SELECT job_id FROM charges GROUP BY job_id HAVING sum(total) = 0")
    months = office.rows("SELECT DISTINCT formatDateTime(at, '%Y-%m') AS month FROM charges ORDER BY month")
    used = dict(office.warehouse.stream("SELECT org_id, sum(total) FROM charges GROUP BY org_id"))
    for org_id in used:
        office.grant(org_id, 150, "promotional", "--from", f"{months[0]}-01")
        office.grant(org_id, 2000, "prepaid", "--from", f"{months[0]}-01")
    for month in months:
        office.run("close", month)
        office.run("reconcile", month)
    due = dict(office.warehouse.stream("SELECT org_id, sum(amount_due) FROM invoices GROUP BY org_id"))
    assert due == {org_id: max(total - 2150, Decimal(0)) for org_id, total in used.items()}
    office.run("verify")
