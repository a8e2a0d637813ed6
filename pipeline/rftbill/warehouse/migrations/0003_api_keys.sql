-- Customers' keys, as hashes. `revoked` is the row's version, so a revocation outranks the key's creation
-- in whatever order the two are written, replayed or merged.
CREATE TABLE IF NOT EXISTS store_api_keys (
    key_hash String,
    key_id String,
    org_id String,
    name String,
    created_at DateTime64(3, 'UTC'),
    revoked_at Nullable(DateTime64(3, 'UTC')),
    revoked UInt8 DEFAULT revoked_at IS NOT NULL
) ENGINE = ${replicated}ReplacingMergeTree(revoked) ORDER BY key_hash
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
