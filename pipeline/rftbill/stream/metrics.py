"""The worker's Prometheus metrics. None has a label for a job or an organisation."""

from prometheus_client import Counter, Gauge, Histogram

RECORDS = Counter("rftbill_records", "Records read, repeats and refusals included", ["topic"])
FORWARDED = Counter("rftbill_forwarded_records", "Records sent on because they were on the wrong partition")
DEAD_LETTERS = Counter("rftbill_dead_letters", "Records refused")
CHARGES = Counter("rftbill_charges", "Charges written to ClickHouse")
REBALANCES = Counter("rftbill_rebalances", "Assignments of partitions to this worker")
FLUSH_SECONDS = Histogram("rftbill_flush_seconds", "Time that a flush takes")

READY = Gauge(
    "rftbill_ready", "1 if the worker is in its group, has loaded its partitions and reaches both servers"
)
SERVER_UP = Gauge("rftbill_server_up", "0 while the worker waits for the server", ["server"])
PARTITIONS = Gauge("rftbill_partitions", "Partitions owned and loaded")
JOBS = Gauge("rftbill_jobs", "Jobs of those partitions: live, held (among the live) or retired", ["state"])
UNFLUSHED_BYTES = Gauge("rftbill_unflushed_bytes", "Input read and waiting for a flush")
LAG = Gauge("rftbill_lag_records", "Records not yet read", ["partition"])
UNSETTLED_SECONDS = Gauge(
    "rftbill_unsettled_seconds",
    "Age of the last moment up to which all input is charged or held",
    ["partition"],
)
OVERDUE_SECONDS = Gauge(
    "rftbill_overdue_seconds", "How far past its settle delay the oldest undecided job is"
)
