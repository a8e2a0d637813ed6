"""Produces records to the topics and partitions where their events belong."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import get_args, get_type_hints

from msgspec import Struct, json

from rftbill.events import Event
from rftbill.events._fields import is_id
from rftbill.kafka import clients
from rftbill.kafka.batches import Record, send_all
from rftbill.kafka.topics import Topics, home_partition
from rftbill.logs.cluster import read_cluster
from rftbill.settings import Settings

_ROUND_BYTES = 4 << 20
_ROUND_SECONDS = 60


class _Address(Struct):
    type: str
    job_id: str


async def send(
    settings: Settings, records: Iterable[bytes], report: Callable[[int], None] = lambda _: None
) -> int:
    """Returns how many were sent. One that cannot be routed goes to the jobs topic, and is refused there."""
    topics, partitions = Topics(settings.topic_prefix), (await read_cluster(settings)).partitions
    topic_of = {
        name: topics.named(model.topic)
        for model in get_args(Event)
        for name in get_args(get_type_hints(model)["type"])
    }
    read_address = json.Decoder(_Address).decode

    @lru_cache(maxsize=1 << 16)
    def home(job_id: str) -> tuple[bytes | None, int]:
        return (job_id.encode(), home_partition(job_id, partitions)) if is_id(job_id) else (None, 0)

    waiting: dict[tuple[str, int], list[Record]] = defaultdict(list)
    sent = size = 0
    async with clients.producer(settings) as producer:

        async def send_waiting() -> None:
            # An idempotent producer would retry for ever.
            async with asyncio.timeout(_ROUND_SECONDS):
                await asyncio.gather(*(send_all(producer, *place, batch) for place, batch in waiting.items()))
            waiting.clear()
            report(sent)

        for record in records:
            try:
                address = read_address(record)
            except (ValueError, RecursionError):
                address = _Address("", "")
            key, partition = home(address.job_id)
            waiting[topic_of.get(address.type, topics.jobs), partition].append((key, record, ()))
            sent, size = sent + 1, size + len(record)
            if size > _ROUND_BYTES:
                await send_waiting()
                size = 0
        await send_waiting()
    return sent
