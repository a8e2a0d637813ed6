"""Plain Faust: an agent that adds each event to its job's row in a table."""

import sys

import faust
import meter

app = faust.App(
    f"{meter.PREFIX}.faust",
    broker=f"kafka://{meter.BROKER}",
    store="memory://",
    topic_partitions=8,
    topic_disable_leader=True,
    web_enabled=False,
    table_standby_replicas=0,
    producer_linger=0.05,
    broker_max_poll_records=2000,
    # Faust drops what is fetched while its table recovers; this leaves the agent time to start.
    stream_recovery_delay=1,
)
totals = app.Table("totals", default=int)


@app.agent(app.topic(*meter.TOPICS, key_serializer="raw", value_serializer="json"))
async def add(events):
    seen = 0
    async for event in events:
        if not seen:
            meter.start()
        totals[event["job_id"]] += round(event.get("seconds", 0) * 1000)
        seen += 1
        if seen == meter.EVENTS:
            await app.producer.flush()
            meter.finish(sum(totals.values()))


sys.argv[1:] = ["worker"]
app.main()
