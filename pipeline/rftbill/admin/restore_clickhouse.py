"""Refills ClickHouse from Kafka. Every write is idempotent, so it is safe to kill and to repeat."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec import json

from rftbill.admin.setup import surviving_cluster
from rftbill.errors import RftbillError
from rftbill.finance.closing.recovery import refill_closes
from rftbill.kafka import clients
from rftbill.kafka.formats.cluster import Cluster, descends
from rftbill.kafka.layout import create_topics
from rftbill.kafka.logs.charge_log import LogCopy
from rftbill.kafka.logs.price_books import published_books
from rftbill.kafka.reading import read_to_end, reader, topic_partitions
from rftbill.kafka.topics import Topics
from rftbill.ledger.charges.account import Charge, Declined
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse, pages
from rftbill.warehouse.clusters import insert_cluster, remembered_cluster
from rftbill.warehouse.customers.balances import refresh_all
from rftbill.warehouse.customers.notifications import copy_log, mark
from rftbill.warehouse.months.closes import issued_ids
from rftbill.warehouse.schema import migrate
from rftbill.warehouse.writes.books import insert_books
from rftbill.warehouse.writes.decisions import insert_decisions
from rftbill.warehouse.writes.flushes import insert_alerts

_BATCH_ROWS = 2000


async def restore_clickhouse(settings: Settings, say: Callable[[str], None]) -> None:
    if (cluster := await surviving_cluster(settings)) is None:
        raise RftbillError(f"Kafka at {settings.kafka} is not set up, so it has nothing to restore from")
    known = remembered_cluster(settings)
    if known and not descends(cluster, known):
        raise RftbillError(
            f"the database {settings.database} belongs to another Kafka cluster or topic prefix: check"
            " RFTBILL_KAFKA, RFTBILL_TOPIC_PREFIX and RFTBILL_DATABASE"
        )
    await _require_stopped(settings)
    migrate(settings)
    await create_topics(settings, cluster.partitions)  # those that an earlier release lacked
    warehouse = Warehouse(settings, "setup")
    mark(warehouse, "restored")
    async with reader(settings) as consumer:
        await copy_log(settings, consumer, warehouse, cluster.epoch)
    books = await published_books(settings)
    insert_books(warehouse, books)

    charges, declined = await _copy_decisions(settings, cluster, warehouse)
    await _copy_alerts(settings, cluster, warehouse)
    await refill_closes(settings, warehouse)
    refresh_all(warehouse)
    retained, expired = await _rewind(settings, cluster)
    # Last, since it is what lets a worker start on a database that was empty.
    insert_cluster(warehouse, cluster)

    say(
        f"Restored. Charges: {charges:,}. Declined commands: {declined:,}. Price books: {len(books):,}."
        f" Closed months: {len(issued_ids(warehouse)):,}."
    )
    if expired:
        say(f"Kafka no longer has the oldest {expired:,} input records. Only a backup can bring those back.")
    say(f"Now start the workers, to read {retained:,} records again. Then run `rftbill wait` and `audit`.")


async def _require_stopped(settings: Settings) -> None:
    group = Topics(settings.topic_prefix).group
    async with clients.admin(settings) as admin:
        members = (await admin.group(group)).members
    if members:
        raise RftbillError(
            f"stop the workers first: the group {group} has {members}. One that was killed stays in it"
            " for RFTBILL_SESSION_TIMEOUT_SECONDS"
        )


async def _copy_decisions(settings: Settings, cluster: Cluster, warehouse: Warehouse) -> tuple[int, int]:
    """Returns how many charges there are, and how many declined commands."""
    counts: Counter[type] = Counter()
    with closing(LogCopy(settings, cluster)) as log:
        await log.catch_up()
        for batch in pages(log.all_decisions(), _BATCH_ROWS):
            insert_decisions(warehouse, batch)
            counts.update(type(decision.proposal) for decision in batch)
    return counts[Charge], counts[Declined]


async def _copy_alerts(settings: Settings, cluster: Cluster, warehouse: Warehouse) -> None:
    """A worker raises each alert only once, so reading the input again would not bring them back."""
    columns = "alert_id", "job_id", "org_id", "level", "budget_usd", "used_usd", "at"
    of_a_limit = "limit_kind", "limit_usd", "org_used_usd"
    places = topic_partitions([Topics(settings.topic_prefix).budget_alerts], range(cluster.partitions))
    rows: list[dict[str, str]] = []
    async with reader(settings) as consumer:
        async for record in read_to_end(consumer, await consumer.beginning_offsets(places)):
            with suppress(ValueError, KeyError, RecursionError):  # a record that is no alert
                alert = json.decode(record.value or b"", type=dict[str, str])
                names = (*columns, *of_a_limit) if "limit_kind" in alert else columns
                rows.append({name: alert[name] for name in names})
            if len(rows) >= _BATCH_ROWS:
                insert_alerts(warehouse, rows)
                rows = []
    insert_alerts(warehouse, rows)


async def _rewind(settings: Settings, cluster: Cluster) -> tuple[int, int]:
    """Have the workers read the input again. Returns how many records Kafka still has, and how many not."""
    await _require_stopped(settings)
    topics = Topics(settings.topic_prefix)
    places = topic_partitions(topics.inputs, range(cluster.partitions))
    async with clients.admin(settings) as admin:
        committed = await admin.committed(topics.group)
    async with reader(settings, group_id=topics.group) as consumer:
        starts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
        # An offset never moves forward, since that would hide records that expired unread. Its metadata
        # is kept: it tells the next owner how much of the changelog the offset relies on.
        rewound = {
            place: (min(starts[place], committed[place].offset), committed[place].metadata)
            for place in places
            if place in committed
        }
        # The charge log's notes say how much ClickHouse had stored before, which no longer holds.
        rewound |= {p: (at.offset, "") for p, at in committed.items() if p.topic == topics.charge_log}
        if rewound:
            consumer.assign(list(rewound))
            await consumer.commit(rewound)
    return sum(ends.values()) - sum(starts.values()), sum(starts.values())
