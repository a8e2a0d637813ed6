"""ClickHouse: its schema, and what is written to it and read from it. May import ledger and logs.

Tables are named `store_*` and are private. Every write is idempotent: a row has a deterministic key in
a `ReplacingMergeTree`, and the views, which are public, read through `FINAL`.
"""
