"""`rftbill send-spool`: what trainers that have gone left unsent."""

import click

from rftbill.cli.options import with_settings
from rftbill.errors import RftbillError
from rftbill.plurals import counted
from rftbill.settings import Settings


@click.command()
@click.argument("spool", required=False, type=click.Path(exists=True, file_okay=False))
@with_settings()
def send_spool(settings: Settings, spool: str | None) -> None:
    """Send the events that stopped trainers left in their spool.

    SPOOL is the folder that they were given [RFTBILL_SPOOL]. What Kafka has taken is deleted. Files that
    a running process holds are left to it, so this is safe at any time.

    \b
    Example:
      rftbill send-spool /var/spool/rftbill
    """
    import asyncio
    from dataclasses import replace

    from rftbill.fleet._segments import spool_folder
    from rftbill.fleet._sender import connect

    folder = spool_folder(replace(settings, spool=spool or settings.spool))
    if not folder.is_dir():
        raise RftbillError(f"there is no spool at {folder}: check SPOOL and RFTBILL_TOPIC_PREFIX")

    async def send() -> tuple[int, list[str]]:
        async with connect(settings) as connection:
            return await connection.send_segments(folder)

    sent, failures = asyncio.run(send())
    click.echo(f"Sent {counted(sent, 'record')} from {folder}", err=True)
    if failures:
        raise RftbillError("; ".join(failures))
