"""Sending many records at once, for a fraction of what `producer.send` costs each."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaTimeoutError
from aiokafka.structs import RecordMetadata

Record = tuple[bytes | None, bytes | None, Sequence[tuple[str, bytes]]]  # key, value, headers


async def send_all(producer: AIOKafkaProducer, topic: str, partition: int, records: Iterable[Record]) -> int:
    """Returns, once all are acknowledged, the offset after the last; 0 if there were none."""
    batches = [producer.create_batch()]
    for key, value, headers in records:
        # An empty batch takes a record of any size.
        while batches[-1].append(key=key, value=value, timestamp=None, headers=list(headers)) is None:
            batches.append(producer.create_batch())
    if not batches[-1].record_count():
        return 0
    receipts: list[asyncio.Future[RecordMetadata]] = []
    while len(receipts) < len(batches):
        # A batch that timed out waiting for its turn was not queued. The caller bounds the whole wait.
        with suppress(KafkaTimeoutError):
            receipts.append(await producer.send_batch(batches[len(receipts)], topic, partition=partition))
    last = (await asyncio.gather(*receipts))[-1]
    return int(last.offset + batches[-1].record_count())
