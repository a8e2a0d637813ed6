"""Quix Streams: a stateful function that adds each event to its job's total."""

import meter
from quixstreams import Application

app = Application(
    broker_address=meter.BROKER,
    consumer_group=f"{meter.PREFIX}.quix",
    auto_offset_reset="earliest",
    loglevel="ERROR",
)
frames = [app.dataframe(app.topic(name, value_deserializer="json")) for name in meter.TOPICS]
events = frames[0]
for frame in frames[1:]:
    events = events.concat(frame)
totals, seen = {}, 0


def add(event, state):
    global seen
    if not seen:
        meter.start()
    totals[event["job_id"]] = total = state.get("total", 0) + round(event.get("seconds", 0) * 1000)
    state.set("total", total)
    seen += 1
    if seen == meter.EVENTS:
        app.stop()  # it commits its checkpoint on the way out


events.update(add, stateful=True)
app.run()
meter.finish(sum(totals.values()))
