"""Sets Kafka and ClickHouse up as a pair. Safe to repeat, and to kill."""

import asyncio
from collections.abc import Callable
from uuid import uuid4

from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from rftbill.errors import RftbillError
from rftbill.kafka import clients
from rftbill.kafka.topics import Topics
from rftbill.ledger.price_book import PriceBook, read_price_book
from rftbill.logs.cluster import Cluster, find_cluster, record_cluster
from rftbill.logs.price_books import publish, published_books
from rftbill.settings import Settings
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.schema import migrate

_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# The newest segment is never compacted, and a takeover reads it all: keep it small.
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(4 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.3",
}


async def set_up(settings: Settings, book: PriceBook | None, say: Callable[[str], None]) -> None:
    # Both are looked at before either is changed: a blank beside a used one is a loss, not a first start.
    cluster, known = await surviving_cluster(settings), remembered_cluster(settings)
    if cluster is None and known:
        raise RftbillError(
            f"the database {settings.database} was fed by another Kafka cluster than {settings.kafka}."
            " If that one is lost, run `rftbill restore kafka`; if not, check RFTBILL_KAFKA"
        )
    topics = Topics(settings.topic_prefix)
    if known is None and await have_records(settings, topics.changelog, topics.charge_log, topics.close_log):
        raise RftbillError(
            f"Kafka at {settings.kafka} has been billing, but the database {settings.database} is empty."
            " If ClickHouse was lost, run `rftbill restore clickhouse`; if not, check RFTBILL_CLICKHOUSE and"
            " RFTBILL_DATABASE"
        )
    await create_topics(settings, cluster.partitions if cluster else None)
    for name in migrate(settings):
        say(f"Applied the migration {name}")
    warehouse = Warehouse(settings, "setup")
    if cluster is None:
        partitions = (await partition_counts(settings))[topics.jobs]
        cluster = await record_cluster(settings, Cluster(1, uuid4().hex, partitions))
    await require_partitions(settings, cluster)
    if settings.partitions not in (cluster.partitions, Settings().partitions):
        say(f"Kept {cluster.partitions} partitions, not {settings.partitions}: the first setup fixed them")
    if known is None:
        warehouse.insert("store_clusters", [cluster])
    require_pair(warehouse, cluster)

    if book or not await published_books(settings):
        await publish(settings, book or read_price_book(None))
    books = await published_books(settings)
    warehouse.insert("store_price_books", [published.row() for published in books])
    version = books[-1].book.version
    say(f"Ready: {cluster.partitions} partitions, database {settings.database}, price book {version}")


async def surviving_cluster(settings: Settings) -> Cluster | None:
    """None if Kafka is not set up. If only some topics are gone it raises: blank ones would bill again."""
    topics, existing = Topics(settings.topic_prefix), await partition_counts(settings)
    cluster = await find_cluster(settings) if topics.cluster in existing else None
    needed = (*topics.consumed, topics.changelog, topics.price_books, topics.close_log)
    if cluster and (lost := [topic for topic in needed if topic not in existing]):
        raise RftbillError(
            f"Kafka has lost {', '.join(lost)}: delete the other {topics.prefix}.* topics, and run"
            " `rftbill restore kafka`"
        )
    return cluster


def remembered_cluster(settings: Settings) -> Cluster | None:
    """The newest that the database knows of, if there is a database."""
    server = Warehouse(settings, "setup", database="system")
    (answer,) = server.query(f"EXISTS TABLE {settings.database}.store_clusters")
    return newest_cluster(Warehouse(settings, "setup")) if answer["result"] else None


async def have_records(settings: Settings, *topics: str) -> bool:
    counts = await partition_counts(settings)
    places = [TopicPartition(topic, number) for topic in topics for number in range(counts.get(topic, 0))]
    if not places:
        return False
    async with clients.consumer(settings) as consumer:
        await consumer.topics()
        return any((await consumer.end_offsets(places)).values())


async def create_topics(settings: Settings, partitions: int | None = None) -> None:
    """Create those that are missing. Topics that exist are left as they are."""
    topics, existing = Topics(settings.topic_prefix), await partition_counts(settings)
    partitions = partitions or existing.get(topics.jobs, settings.partitions)
    expiring = {"cleanup.policy": "delete", "retention.ms": str(settings.retention_days * 86_400_000)}
    # Retention goes by arrival: a producer's record of an old event must not expire unread.
    expiring["message.timestamp.type"] = "LogAppendTime"
    wanted = {
        **dict.fromkeys((*topics.events, topics.budget_alerts), (partitions, expiring)),
        **dict.fromkeys((topics.commands, topics.charge_log), (partitions, _FOR_EVER)),
        topics.changelog: (partitions, _COMPACTED),
        **dict.fromkeys((topics.price_books, topics.close_log, topics.cluster), (1, _FOR_EVER)),
    }
    copies = settings.replication_factor
    durable = {"min.insync.replicas": str(copies // 2 + 1), "unclean.leader.election.enable": "false"}
    missing = [
        NewTopic(name, count, copies, topic_configs=config | durable)
        for name, (count, config) in wanted.items()
        if name not in existing
    ]
    if not missing:
        return
    async with clients.admin(settings) as admin:
        for name, code, message in (await admin.create_topics(missing)).topic_errors:
            if code and for_code(code) is not TopicAlreadyExistsError:
                raise RftbillError(f"Kafka would not create {name}: {message}")
    for _ in range(300):
        if wanted.keys() <= (await partition_counts(settings)).keys():
            return
        await asyncio.sleep(0.1)
    raise RftbillError("Kafka created the topics, but does not list them: run `rftbill setup` again")


async def partition_counts(settings: Settings) -> dict[str, int]:
    async with clients.admin(settings) as admin:
        return {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}


async def require_partitions(settings: Settings, cluster: Cluster) -> None:
    """With another count a job would move to a partition that lacks its charges, and be billed again."""
    topics, counts = Topics(settings.topic_prefix), await partition_counts(settings)
    for topic in (*topics.consumed, topics.changelog, topics.budget_alerts):
        if (count := counts.get(topic, 0)) != cluster.partitions:
            raise RftbillError(
                f"{topic} has {count} partitions, but jobs are spread over {cluster.partitions}"
            )


def newest_cluster(warehouse: Warehouse) -> Cluster | None:
    rows = warehouse.query(
        "SELECT epoch, cluster_id, partitions FROM store_clusters FINAL ORDER BY epoch DESC"
    )
    return Cluster(**rows[0]) if rows else None


def successor(lost: Cluster) -> Cluster:
    """Its id starts as the first cluster's did, so that a backup of an earlier epoch is known as ours."""
    return Cluster(lost.epoch + 1, f"{_line(lost)}-{uuid4().hex}", lost.partitions)


def descends(cluster: Cluster, earlier: Cluster) -> bool:
    return cluster == earlier or (_line(cluster) == _line(earlier) and cluster.epoch > earlier.epoch)


def _line(cluster: Cluster) -> str:
    return cluster.cluster_id.partition("-")[0]


def require_pair(warehouse: Warehouse, cluster: Cluster) -> None:
    if (known := newest_cluster(warehouse)) is None:
        raise RftbillError("ClickHouse is not set up: run `rftbill setup`")
    if known != cluster:
        raise RftbillError(
            "this ClickHouse database belongs to another Kafka cluster or topic prefix: check RFTBILL_KAFKA,"
            " RFTBILL_TOPIC_PREFIX and RFTBILL_DATABASE"
        )
