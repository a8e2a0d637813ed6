-- Each Kafka cluster that has fed this database. A rebuilt one has the next epoch.
CREATE TABLE IF NOT EXISTS store_clusters (
    epoch UInt16,
    cluster_id String,
    partitions UInt32
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY epoch
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Every record, accepted or refused, under the place where it first arrived. Two owners of a partition
-- may disagree on which of two conflicting events came first, so both kinds share one versioned table.
CREATE TABLE IF NOT EXISTS store_archive (
    job_id String,
    epoch UInt16,
    topic LowCardinality(String),
    partition UInt32,
    offset Int64 CODEC(Delta, ZSTD(1)),
    type LowCardinality(String),
    at DateTime64(3, 'UTC') CODEC(Delta, ZSTD(1)),
    cause String,
    payload String CODEC(ZSTD(1)),
    version UInt64,
    refused Bool DEFAULT cause != '',
    archived_at DateTime('UTC') DEFAULT now(),
    INDEX by_refused refused TYPE minmax GRANULARITY 1
) ENGINE = ${replicated}ReplacingMergeTree(version) ORDER BY (job_id, epoch, topic, partition, offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS store_resolutions (
    epoch UInt16,
    topic LowCardinality(String),
    partition UInt32,
    offset Int64,
    resolution LowCardinality(String),
    note String,
    resolved_at DateTime64(3, 'UTC')
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (epoch, topic, partition, offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- A charge and its lines are one row, so they appear together. `log_*` is where the charge log first
-- accepted it, and `record` is that record.
CREATE TABLE IF NOT EXISTS store_charges (
    org_id String,
    job_id String,
    number UInt32,
    reason LowCardinality(String),
    at DateTime64(3, 'UTC'),
    issued_at DateTime64(3, 'UTC'),
    currency LowCardinality(String),
    total Decimal(38, 2),
    lines Array(Tuple(
        item LowCardinality(String), model LowCardinality(String), quantity Int64,
        unit_price Decimal(38, 9), amount Decimal(38, 2)
    )),
    price_book LowCardinality(String),
    request_id String,
    credit_key String,
    note String,
    approver String,
    log_epoch UInt16,
    log_partition UInt32,
    log_offset Int64,
    record String CODEC(ZSTD(1)),
    INDEX by_job job_id TYPE bloom_filter GRANULARITY 1
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (org_id, job_id, number)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS store_declined (
    job_id String,
    request_id String,
    cause String,
    log_epoch UInt16,
    log_partition UInt32,
    log_offset Int64,
    record String
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (job_id, request_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS store_price_books (
    published_at DateTime64(3, 'UTC'),
    version String,
    correction Bool,
    document String
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (published_at, version)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- `version` is (epoch, generation, flush number), so a former owner cannot overwrite a newer row.
CREATE TABLE IF NOT EXISTS store_jobs (
    job_id String,
    org_id String,
    project_id String,
    model LowCardinality(String),
    status LowCardinality(String),
    created_at Nullable(DateTime64(3, 'UTC')),
    ended_at Nullable(DateTime64(3, 'UTC')),
    last_seen_at DateTime64(3, 'UTC'),
    attempt Int64,
    step Int64,
    total_steps Nullable(Int64),
    billed_seconds Decimal(38, 3),
    captured_seconds Decimal(38, 3),
    pending_seconds Decimal(38, 3),
    lost_seconds Decimal(38, 3),
    free_seconds Decimal(38, 3),
    excluded_seconds Decimal(38, 3),
    phase_seconds Map(LowCardinality(String), Decimal(38, 3)),
    grader_tokens Array(Tuple(
        fate LowCardinality(String), model String,
        input_tokens Int64, cached_input_tokens Int64, output_tokens Int64, amount Decimal(38, 2)
    )),
    losses Array(Tuple(cause LowCardinality(String), month String, seconds Decimal(38, 3), amount Decimal(38, 2))),
    used_amount Decimal(38, 2),
    used_through Map(String, Decimal(38, 2)),
    pending_amount Decimal(38, 2),
    charged_amount Decimal(38, 2),
    credited_amount Decimal(38, 2),
    budget_usd Nullable(Decimal(38, 2)),
    flags Array(LowCardinality(String)),
    due Bool,
    hold String,
    held_since Nullable(DateTime64(3, 'UTC')),
    updated_at DateTime64(3, 'UTC') DEFAULT now64(3),
    version UInt128,
    INDEX by_org org_id TYPE bloom_filter GRANULARITY 1
) ENGINE = ${replicated}ReplacingMergeTree(version) ORDER BY job_id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- The facts of jobs that have left the workers' memory, under the hash that the job's head keeps.
CREATE TABLE IF NOT EXISTS store_retired_jobs (
    job_id String,
    facts String,
    state String CODEC(ZSTD(1)),
    version UInt64
) ENGINE = ${replicated}ReplacingMergeTree(version) ORDER BY (job_id, facts)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, index_granularity = 64;

CREATE TABLE IF NOT EXISTS store_budget_alerts (
    alert_id String,
    job_id String,
    org_id String,
    level LowCardinality(String),
    budget_usd Decimal(38, 2),
    used_usd Decimal(38, 2),
    at DateTime64(3, 'UTC')
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (job_id, alert_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- How far each partition's owner has come. `settled` has an offset for each topic: all before it is
-- charged, held or dead-lettered, and readable here.
CREATE TABLE IF NOT EXISTS store_partitions (
    partition UInt32,
    epoch UInt16,
    worker String,
    settled Map(String, Int64),
    settled_at Nullable(DateTime64(3, 'UTC')),
    lag Int64,
    live_jobs UInt32,
    due_jobs UInt32,
    updated_at DateTime64(3, 'UTC'),
    version UInt128
) ENGINE = ${replicated}ReplacingMergeTree(version) ORDER BY partition;
