"""Chooses a close's cut-off in the charge log, and proves that ClickHouse has every charge below it."""

from contextlib import closing
from typing import NamedTuple

from aiokafka import TopicPartition

from rftbill.books.closes import Close, Closed, Cutoff
from rftbill.errors import RftbillError
from rftbill.kafka.formats.cluster import Cluster
from rftbill.kafka.formats.origin import Origin
from rftbill.kafka.gauge import gauge
from rftbill.kafka.logs.charge_log import LogCopy, read_proposals
from rftbill.kafka.logs.cluster import read_cluster
from rftbill.ledger.charges.account import Charge, Declined
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.months.cutoffs import charge_ids_between, count_below, stored_ends

_MEND = "run `rftbill restore clickhouse`"


class Checked(NamedTuple):
    cutoff: Cutoff
    charges_below: int  # by the read that was checked against the charge log
    uncovered: int  # those of them that the previous close does not cover


async def choose_cutoff(settings: Settings, warehouse: Warehouse, previous: Close | None) -> Checked:
    """As far as the workers have stored the log, and never below the previous close's."""
    async with gauge(settings) as kafka:
        epoch, committed = kafka.cluster.epoch, await kafka.committed()
        offsets = [
            max(committed.get(TopicPartition(kafka.topics.charge_log, partition), 0), 0)
            for partition in range(kafka.cluster.partitions)
        ]
    # A worker stores a charge before it commits the offset, so ClickHouse may be further on.
    for partition, end in stored_ends(warehouse, epoch).items():
        offsets[partition] = max(offsets[partition], end)
    if previous and previous.cutoff.epoch == epoch:
        offsets = list(map(max, offsets, previous.cutoff.offsets))
    cutoff = Cutoff(epoch, offsets)
    earlier, covered = await require_charges(settings, warehouse, previous) if previous else (0, 0)
    since = previous.cutoff if previous else None
    stored = charge_ids_between(warehouse, since, cutoff)
    await _require_stored(settings, kafka.cluster, stored, since, cutoff)
    return Checked(cutoff, earlier + len(stored), earlier + len(stored) - covered)


async def require_charges(settings: Settings, warehouse: Warehouse, close: Close) -> tuple[int, int]:
    """Raises unless ClickHouse has all the charges below the close's cut-off. Returns as `count_below`."""
    (count, covered), wanted = count_below(warehouse, Closed.by(close)), close.charges_below
    if count > wanted:
        # A close of format 1 may have counted from a stale read, so the charge log decides.
        with closing(LogCopy(settings, await read_cluster(settings))) as log:
            await log.catch_up()
            places = (place for proposal, place, _ in log.all_decisions() if isinstance(proposal, Charge))
            wanted = sum(_is_below(place, close.cutoff) for place in places)
    if count != wanted:
        raise RftbillError(
            f"{close.period} was closed over {wanted:,} charges, but ClickHouse has {count:,} of them:"
            f" {_MEND}"
        )
    return count, covered


async def _require_stored(
    settings: Settings, cluster: Cluster, stored: set[str], since: Cutoff | None, cutoff: Cutoff
) -> None:
    """A ClickHouse restored from a backup may lack a charge, which would then never be invoiced."""

    def lacking(proposal: Charge | Declined, place: Origin) -> str | None:
        if not isinstance(proposal, Charge) or proposal.charge_id in stored:
            return None
        is_new = _is_below(place, cutoff) and not (since and _is_below(place, since))
        return proposal.charge_id if is_new else None

    # Only the log since the previous close is read, unless it has a proposal that ClickHouse lacks. To tell
    # whether that one won takes all of its job's proposals.
    starts = since.offsets if since and since.epoch == cutoff.epoch else [0] * cluster.partitions
    proposals = read_proposals(settings, cluster, dict(enumerate(starts)))
    job_ids = {proposal.job_id async for proposal, place, _ in proposals if lacking(proposal, place)}
    if not job_ids:
        return
    with closing(LogCopy(settings, cluster, job_ids)) as log:
        await log.catch_up()
        for proposal, place, _ in log.all_decisions():
            if charge_id := lacking(proposal, place):
                raise RftbillError(f"the charge log has {charge_id}, but ClickHouse lacks it: {_MEND}")


def _is_below(place: Origin, cutoff: Cutoff) -> bool:
    if place.epoch != cutoff.epoch:
        return place.epoch < cutoff.epoch
    return place.offset < cutoff.offsets[place.partition]
