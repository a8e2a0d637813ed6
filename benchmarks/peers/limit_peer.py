"""The limit for a Python pipeline: fetch with aiokafka, validate with rftbill's own models, keep nothing."""

import asyncio
import gc

import meter
from aiokafka import AIOKafkaConsumer

from rftbill.events import parse_event


async def main() -> None:
    consumer = AIOKafkaConsumer(
        *meter.TOPICS, bootstrap_servers=meter.BROKER, auto_offset_reset="earliest", fetch_max_bytes=4 << 20
    )
    await consumer.start()
    gc.disable()
    meter.start()
    seen = total_ms = 0
    while seen < meter.EVENTS:
        for records in (await consumer.getmany(timeout_ms=100, max_records=5000)).values():
            for record in records:
                total_ms += round(getattr(parse_event(record.value), "seconds", 0) * 1000)
            seen += len(records)
    meter.finish(total_ms)


asyncio.run(main())
