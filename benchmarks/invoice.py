"""How long one organisation's invoice takes with many charge lines stored. The target is 1 s at 10 million.

A year's charges and jobs are written straight into ClickHouse, four lines to a job. `rftbill close` then
closes eleven months, and the twelfth stays a draft. Each figure is the median over several organisations.
"""

import argparse
import statistics
import time
from collections.abc import Callable

from rig import LONG_SECONDS, bench

from rftbill.finance.invoices import load_invoice
from rftbill.finance.parties import Parties
from rftbill.warehouse.client import Warehouse

TARGET_SECONDS = 1
LINES_A_JOB = 4
MONTHS = [f"2025-{month:02}" for month in range(1, 13)]

# Ids are hashed, as real ones are, so that an organisation's jobs lie all over the jobs table.
JOBS = """
SELECT concat('org-', toString(intDiv(number, 12) % {orgs})) AS org_id,
    concat('ftjob-', hex(cityHash64(number))) AS job_id,
    addSeconds(addMonths(toDateTime64('2025-01-01', 3, 'UTC'), number % 12), number % 2000000) AS at,
    toInt64(number % 500 + 1) AS size, number AS serial
FROM numbers({jobs})
"""
FILL_CHARGES = """
INSERT INTO store_charges
    (org_id, job_id, number, reason, at, issued_at, currency, lines, total,
    log_epoch, log_partition, log_offset)
SELECT org_id, job_id, 1, 'succeeded', at, at, 'USD',
    [
        ('training', 'o4-mini-2025-04-16', size * 36, '100', size, '', NULL),
        ('grader_cached_input', 'gpt-4.1-2025-04-14', size * 2000000, '0.5', size, '', NULL),
        ('grader_input', 'gpt-4.1-2025-04-14', size * 500000, '2', size, '', NULL),
        ('grader_output', 'gpt-4.1-2025-04-14', size * 125000, '8', size, '', NULL)
    ],
    size * 4, 1, serial % 8, intDiv(serial, 8)
FROM ({jobs})
"""
# Each job used what it was charged. Otherwise every later close would freeze the difference as an accrual.
FILL_JOBS = """
INSERT INTO store_jobs (job_id, org_id, project_id, status, used_amount, used_through, losses)
SELECT job_id, org_id, 'proj-main', 'succeeded', size * 4, map(formatDateTime(at, '%Y-%m'), size * 4),
    arrayFilter(loss -> serial % 5 = 0, [('crash', formatDateTime(at, '%Y-%m'), 360, 10)])
FROM ({jobs})
"""


def seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000, help="charge lines to store")
    parser.add_argument("--invoice-jobs", type=int, default=200, help="jobs on each invoice")
    parser.add_argument("--rounds", type=int, default=5, help="organisations to time")
    options = parser.parse_args()
    count = options.lines // LINES_A_JOB
    orgs = max(count // (len(MONTHS) * options.invoice_jobs), 1)
    chosen = [f"org-{index * orgs // options.rounds}" for index in range(options.rounds)]

    with bench() as servers, servers.deployment() as deployment:
        warehouse = Warehouse(deployment.settings, "setup", timeout_seconds=LONG_SECONDS)
        for statement in (FILL_CHARGES, FILL_JOBS):
            warehouse.command(statement.format(jobs=JOBS.format(orgs=orgs, jobs=count)))
        [stored] = warehouse.query("SELECT count() AS lines FROM charge_lines")
        print(f"{stored['lines']:,} charge lines of {orgs:,} organisations", flush=True)
        closing = [seconds(deployment.run, "close", month, timeout=LONG_SECONDS) for month in MONTHS[:-1]]
        print(f"rftbill close: {closing[0]:.1f} s for the first month, {closing[-1]:.1f} s for the eleventh")
        if warehouse.query("SELECT 1 FROM store_accruals LIMIT 1"):
            raise SystemExit("The stored jobs do not match their charges, so the closes froze accruals.")

        slowest = 0.0
        for month in MONTHS[-2:]:
            invoice = load_invoice(warehouse, chosen[0], month, Parties())
            print(f"\n{invoice.status}, {len(invoice.jobs)} jobs, {len(invoice.lines)} lines")
            times = [seconds(load_invoice, warehouse, org_id, month, Parties()) for org_id in chosen]
            print(f"  reading it from ClickHouse      {statistics.median(times):.3f} s")
            for form in ("json", "csv", "html", "pdf"):
                command = month, "--format", form, "-o", deployment.directory / "invoice"
                times = [seconds(deployment.run, "invoice", org_id, *command) for org_id in chosen]
                print(f"  rftbill invoice --format {form:<6} {statistics.median(times):.3f} s", flush=True)
                slowest = max(slowest, statistics.median(times))
    print(f"\nThe slowest command takes {slowest:.3f} s; the target is {TARGET_SECONDS} s")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
