-- All four tables are a pure function of the close log and the charges. A month's row here is written
-- last, and the views show nothing of a month without it, so its invoices appear together.
CREATE TABLE IF NOT EXISTS store_closes (
    period String,
    close_id String,
    closed_at DateTime64(3, 'UTC'),
    log_epoch UInt16,
    log_offsets Array(Int64),
    invoices UInt32,
    total Decimal(38, 2),
    override_reason String,
    overridden Array(String),
    record String CODEC(ZSTD(1))
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY period
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS store_invoices (
    org_id String,
    period LowCardinality(String),
    number UInt64,
    invoice_id String,
    issued_on Date32,
    currency LowCardinality(String),
    total Decimal(38, 2),
    seller Map(String, String),
    customer Map(String, String)
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (org_id, period)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 1024;

-- A copy of each invoiced charge, so that one invoice is one range of the key.
CREATE TABLE IF NOT EXISTS store_invoice_charges (
    org_id String,
    period LowCardinality(String),
    job_id String,
    number UInt32,
    invoice_id String,
    reason LowCardinality(String),
    at DateTime64(3, 'UTC'),
    currency LowCardinality(String),
    total Decimal(38, 2),
    lines Array(Tuple(
        item LowCardinality(String), model LowCardinality(String), quantity Int64,
        unit_price Decimal(38, 9), amount Decimal(38, 2)
    )),
    note String
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (org_id, period, job_id, number)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- What an invoice says of a job besides its charges, as it stood at the close.
CREATE TABLE IF NOT EXISTS store_invoice_jobs (
    org_id String,
    period LowCardinality(String),
    job_id String,
    project_id String,
    lost_seconds Decimal(38, 3),
    lost_amount Decimal(38, 2)
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (org_id, period, job_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
