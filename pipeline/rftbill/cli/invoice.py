"""The command that writes an invoice."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from rftbill.cli.files import output_option, write_document
from rftbill.cli.options import with_settings
from rftbill.finance.documents.formats import FORMATS
from rftbill.finance.documents.pdf import getting_ready
from rftbill.finance.invoices import load_invoice
from rftbill.finance.parties import misspelt_customers, read_parties
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse


@click.command()
@click.argument("org")
@click.argument("month", metavar="YYYY-MM")
@click.option(
    "--format",
    "form",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    help="By default, what the output file's name ends in, or else html.",
)
@output_option
@with_settings("parties")
def invoice(settings: Settings, org: str, month: str, form: str | None, output: Path) -> None:
    """Write an organisation's invoice for a month; a draft while the month is open.

    An issued invoice is the same, byte for byte, every time. A draft takes the seller's and the customer's
    details from the parties file; without it, ids stand in.

    \b
    Example:
      rftbill invoice org-acme 2026-03 --format pdf -o acme-2026-03.pdf
    """
    ending = output.suffix.lower().removeprefix(".")
    form = form or (ending if ending in FORMATS else "html")
    if form == "pdf" and str(output) == "-" and sys.stdout.isatty():
        raise click.UsageError("a PDF cannot be shown on a terminal: add -o FILE")
    with getting_ready() if form == "pdf" else nullcontext():
        parties = read_parties(settings.parties)
        found = load_invoice(Warehouse(settings, "reader"), org, month, parties)
        for warning in misspelt_customers(parties, [org]):
            click.echo(warning, err=True)
        write_document(output, FORMATS[form].render(found))
