-- Written last, so a run that was killed has no row here.
CREATE TABLE IF NOT EXISTS store_audits (
    audit_id String,
    started_at DateTime64(3, 'UTC'),
    finished_at DateTime64(3, 'UTC'),
    all_jobs Bool,
    log_checked Bool,
    jobs_checked UInt64,
    jobs_held UInt64,
    jobs_in_flight UInt64,
    charges_checked UInt64,
    differences UInt64
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY audit_id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS store_audit_differences (
    audit_id String,
    position UInt64,
    job_id String,
    charge_id String,
    kind LowCardinality(String),
    detail String
) ENGINE = ${replicated}ReplacingMergeTree ORDER BY (audit_id, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
