-- The figures include all events that had arrived by `as_of`. It is in 1970 until every partition has
-- reported, and stops at midnight until the row has been worked out for the new day.
CREATE OR REPLACE VIEW limits AS
SELECT org_id, CAST(kind AS String) AS kind, formatDateTime(day, '%Y-%m') AS period, amount, used,
    CAST(state AS String) AS state, set_at, reason, approver, actor, position, reserved, available,
    toDateTime64(least(toDateTime64(day + 1, 3, 'UTC'), ifNull((
        SELECT if(count(settled_at) = any(partitions), min(settled_at), NULL)
        FROM store_balance_progress FINAL GROUP BY epoch ORDER BY epoch DESC LIMIT 1
    ), toDateTime64(0, 3))), 3, 'UTC') AS as_of
FROM store_balances FINAL
WHERE kind != '';
