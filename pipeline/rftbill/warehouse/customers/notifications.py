"""Notifications, from the fact to the feed.

ClickHouse catches each fact as a *notice* when it is stored. A worker appends the notices whose ids are new
to the notification log, which gives them their order, and copies the records that stand back here. Each step
can be repeated, by any number of workers. `views/48_notifications.sql` says which notices count.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Literal, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from msgspec.structs import asdict

from rftbill.events import Refused
from rftbill.kafka.batches import Addressed
from rftbill.kafka.formats.envelope import unseal
from rftbill.kafka.formats.notification import Notification, encode_notification
from rftbill.kafka.reading import read_to_end, require_topic
from rftbill.kafka.topics import Topics
from rftbill.settings import Settings
from rftbill.upgrade.logs import NOTIFICATIONS
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import balances

Mark = Literal[
    "logged",  # all that was noticed before it is in the log
    "restored",  # when the last restore ran
    "recovered",  # when the workers had caught up after that
    "webhooks",  # from when notifications are posted
]

BATCH = 5000
_COLUMNS = "id, type, timestamp, data"
# A hash, since a webhook's id may have no full stop, and a job's may.
_ID = "concat('ntf_', lower(hex(substring(SHA256(concat(type, ' ', key)), 1, 16))))"


def _unlogged(notices: str) -> str:
    """A condition that the log lacks a notice, which must be among `notices`."""
    return f"{_ID} NOT IN (SELECT id FROM store_notifications WHERE id IN (SELECT {_ID} FROM {notices}))"


def mark(warehouse: Warehouse, name: Mark, at: datetime | None = None) -> None:
    """A mark never moves back."""
    warehouse.insert("store_notification_marks", [{"name": name, "at": at or _now(warehouse)}])


def _now(warehouse: Warehouse) -> datetime:
    """By the clock that stamps notices."""
    now: datetime = warehouse.query("SELECT now64(6, 'UTC') AS now")[0]["now"]
    return now


class Fingerprint(NamedTuple):
    """It changes whenever there may be something new to tell, and costs next to nothing."""

    notices: int
    invoices: tuple[int, int, date] | None  # all that their statuses follow from. None before the first close


def fingerprint(warehouse: Warehouse) -> Fingerprint:
    sql = """SELECT (SELECT count() FROM store_notices), (SELECT count() FROM store_entries),
        (SELECT count() FROM store_closes), toDate(now('UTC'))"""
    notices, entries, closes, today = warehouse.query(sql)[0].values()
    return Fingerprint(notices, (entries, closes, today) if closes else None)


def has_recovered(warehouse: Warehouse, partitions: int) -> bool:
    """False from a restore until the workers have caught up. It then has every limit noticed afresh."""
    sql = """SELECT recovering, (SELECT groupArray(settled_at) FROM store_balance_progress FINAL) AS settled,
        arrayCount(at -> at > restored_at, settled) AS caught_up FROM store_notification_times"""
    [row] = warehouse.query(sql)
    if row["recovering"] and row["caught_up"] >= partitions:
        now = _now(warehouse)
        balances.refresh_all(warehouse)
        mark(warehouse, "recovered", now)
    return not row["recovering"]


def notice_dates(warehouse: Warehouse) -> None:
    """Makes the notices that no insert makes: those of invoices."""
    columns, view = "type, key, org_id, sequence, data", "store_dated_notices"
    warehouse.command(
        f"INSERT INTO store_notices ({columns}) SELECT {columns} FROM {view} WHERE {_unlogged(view)}"
    )


def unlogged(warehouse: Warehouse) -> list[Notification]:
    """The oldest that the log lacks. Once they are in it, there may be more."""
    sql = "SELECT now64(6, 'UTC'), toUnixTimestamp64Micro(unlogged_from) FROM store_notification_times"
    now, since = warehouse.query(sql)[0].values()
    # Far cheaper to plan than the view. It lacks only each limit's next change, which the log lacks too.
    recent = f"store_notices WHERE key != '' AND noticed_at >= fromUnixTimestamp64Micro({since:d}, 'UTC')"
    sql = f"""SELECT {_ID} AS id, type, noticed_at, mapConcat(map('org_id', org_id), data)
        FROM store_recent_notices WHERE {_unlogged(recent)}
        ORDER BY noticed_at, type != 'limit.lifted', type NOT LIKE '%.warning', sequence
        LIMIT 1 BY id LIMIT {BATCH}"""
    found = [Notification(*row) for row in warehouse.stream(sql)]
    mark(warehouse, "logged", found[0].timestamp if found else now)
    return found


async def copy_log(settings: Settings, consumer: AIOKafkaConsumer, warehouse: Warehouse, epoch: int) -> int:
    """Brings the feed up to the log's end, and returns its last position."""
    sql = "SELECT position, log_epoch, log_offset FROM store_notifications ORDER BY position DESC LIMIT 1"
    last = await asyncio.to_thread(warehouse.query, sql)
    position, last_epoch, last_offset = last[0].values() if last else (0, 0, 0)
    topic = Topics(settings.topic_prefix).notifications
    starts = {TopicPartition(topic, 0): last_offset + 1 if last_epoch == epoch else 0}
    records: list[ConsumerRecord] = []
    await require_topic(settings, consumer, topic)
    async for record in read_to_end(consumer, starts, chase=False):
        records.append(record)
        if len(records) == BATCH:
            position, records = await asyncio.to_thread(_copy, warehouse, records, epoch, position), []
    consumer.pause(*starts)  # else it would go on fetching
    return await asyncio.to_thread(_copy, warehouse, records, epoch, position)


def _copy(warehouse: Warehouse, records: Sequence[ConsumerRecord], epoch: int, position: int) -> int:
    first: dict[str, dict[str, object]] = {}
    for record in records:
        with suppress(Refused):  # not a worker's
            one = unseal(record.value or b"", Notification, NOTIFICATIONS)
            first.setdefault(one.id, asdict(one) | {"log_epoch": epoch, "log_offset": record.offset})
    # Rows past `position` are another worker's copy of these same records, which gets the same numbers.
    sql = "SELECT id, position FROM store_notifications WHERE id IN {ids:Array(String)}"
    known = {id_ for id_, at in warehouse.stream_for(first, sql) if at <= position}
    new = [row for id_, row in first.items() if id_ not in known]
    warehouse.insert(
        "store_notifications", [row | {"position": at} for at, row in enumerate(new, position + 1)]
    )
    return position + len(new)


def log_records(warehouse: Warehouse, topic: str) -> Iterator[Addressed]:
    """The feed, as the records of a new log."""
    for row in warehouse.stream(f"SELECT {_COLUMNS} FROM store_notifications FINAL ORDER BY position"):
        yield topic, 0, (None, encode_notification(Notification(*row)), ())


def position_of(warehouse: Warehouse, notification_id: str) -> int | None:
    sql = "SELECT position FROM store_notifications WHERE id = {id:String}"
    return next((row["position"] for row in warehouse.query(sql, id=notification_id)), None)


def at_positions(warehouse: Warehouse, positions: Sequence[int]) -> dict[int, Notification]:
    """Those that exist, in order. Positions have no gaps."""
    sql = f"""SELECT position, {_COLUMNS} FROM store_notifications FINAL
        WHERE position IN {{positions:Array(UInt64)}} ORDER BY position"""
    return {row[0]: Notification(*row[1:]) for row in warehouse.stream(sql, positions=list(positions))}
