"""Sending many records at once, for a fraction of what `producer.send` costs each."""

import asyncio
from collections.abc import Iterable, Sequence

from aiokafka import AIOKafkaProducer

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
    receipts = [await producer.send_batch(batch, topic, partition=partition) for batch in batches]
    last = (await asyncio.gather(*receipts))[-1]
    return int(last.offset + batches[-1].record_count())
