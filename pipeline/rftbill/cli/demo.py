"""`rftbill demo`."""

from collections.abc import Iterator
from pathlib import Path

import click

from rftbill.cli.files import write_document
from rftbill.cli.printing import table
from rftbill.cli.up import announce, interrupt_on_signals
from rftbill.errors import RftbillError
from rftbill.finance.documents.figures import money
from rftbill.finance.explain.wording import FREE_PHASES
from rftbill.ledger.prices.items import item_named
from rftbill.ledger.units import hours
from rftbill.local.demo import PERIOD, Demonstration, demonstrate
from rftbill.plurals import counted

_LOSSES = {
    "crash": "a crash threw it away",
    "failure": "the job failed before saving it",
    "silence": "the workers had died unreported",
    "rollback": "a rollback or a preemption threw it away",
}
_NEXT = """\
The demo's servers have stopped, and their data is gone. To keep a stack running:
  rftbill up --dir .rftbill
and in another terminal:
  set -a; . .rftbill/env; set +a
  rftbill simulate --jobs 20 | rftbill send - && rftbill wait
  rftbill sql 'SELECT * FROM charges'"""


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default="rftbill-demo",
    show_default=True,
    metavar="DIR",
    help="Where the invoice and the timeline go.",
)
def demo(output: Path) -> None:
    """See it all work, on real Kafka and ClickHouse, in under a minute.

    It bills the policy's two published examples and a simulated fleet, checks the totals against the fleet's
    own account, closes the month, and serves a prepaid customer over HTTP. It leaves an invoice and a job's
    timeline to open. Needs the `local` extra, and no Docker. It touches no other deployment.

    \b
    Example:
      rftbill demo
    """
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RftbillError(f"cannot create {output}: {error.strerror}") from None
    interrupt_on_signals()
    shown = demonstrate(announce)
    for name, document in shown.files.items():
        write_document(output / name, document)
    links = "".join(f"\n  {(output / name).as_uri()}" for name in shown.files)
    click.echo("\n\n".join(("", *_report(shown), _NEXT, f"Open an invoice and a job's timeline:{links}"))[1:])


def _report(shown: Demonstration) -> Iterator[str]:
    fates = "billed", "lost", "free"
    examples = (
        (
            job.job_id,
            job.status,
            *(f"{hours(job.seconds[fate])} h" for fate in fates),
            money(job.total, "USD"),
        )
        for job in shown.examples
    )
    yield _titled(
        "The policy's published examples, at $100 for each hour of training that is kept",
        table(("JOB", "STATUS", *map(str.upper, fates), "CHARGED"), examples),
    )

    billed = []
    for row in shown.billed:
        item, count = item_named(row["item"]), row["quantity"]
        unit = item.unit
        quantity = f"{hours(count):,} {unit.per_symbol}" if unit.is_time else counted(count, unit.name)
        billed.append((item.label, quantity, money(row["amount"], "USD")))
    yield _titled(
        f"A simulated fleet of {shown.fleet_jobs} jobs that crash, roll back, pause and are cancelled",
        table(("BILLED", "QUANTITY", "AMOUNT"), billed),
    )
    lost = (
        (f"Lost work: {_LOSSES[row['cause']]}", f"{hours(row['seconds']):,} h", money(row["amount"], "USD"))
        for row in shown.lost
    )
    free = (
        (f"Not training: {FREE_PHASES[row['phase']]}", f"{hours(row['seconds']):,} h", "")
        for row in shown.free
    )
    yield _indented(table(("FREE, AND WHY", "TIME", "WORTH"), (*lost, *free)))
    yield _indented(
        f"Every job matches the fleet's own account, to the cent: {money(shown.fleet_total, 'USD')}."
    )

    yield _titled("What the fleet cost to run, at made-up prices for its GPUs", "\n".join(_costs(shown)))

    invoices = ((one.invoice_id, one.org_id, one.charges, money(one.total, "USD")) for one in shown.invoices)
    yield _titled(f"Closed {PERIOD}", table(("INVOICE", "ORGANISATION", "CHARGES", "TOTAL"), invoices))
    yield _titled("A new customer, through the gateway", table(("STEP", "ANSWER"), shown.customer))


def _costs(shown: Demonstration) -> Iterator[str]:
    revenue, cost, lost = (money(shown.margin[name], "USD") for name in ("revenue", "cost", "lost_cost"))
    yield f"Goodput: {shown.margin['goodput']:.1%} of the attempts' time went into work that was kept."
    yield f"It earned {revenue} and cost {cost}, of which lost work was {lost}."
    best = shown.advice
    machines = f"{best['gpus'].normalize():f} x {best['hardware']}"
    yield (
        f"Best saving: {money(best['saving'], 'USD')} on {machines}, from a"
        f" checkpoint every {best['best_interval_seconds'] / 60:.0f} minutes"
        f" in place of {best['interval_seconds'] / 60:.0f}, going by {best['failures']} failures."
    )


def _titled(title: str, body: str) -> str:
    return f"{click.style(title, bold=True)}\n{_indented(body)}"


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())
