-- The figures include all events that had arrived by `as_of`. It is in 1970 until every partition has
-- reported, and stops at midnight until the row has been worked out for the new day.
CREATE OR REPLACE VIEW limits AS
SELECT org_id, CAST(kind AS String) AS kind, formatDateTime(day, '%Y-%m') AS period, amount, used,
    CAST(state AS String) AS state, set_at, reason, approver, actor, position, reserved, available,
    toDateTime64(${limits_as_of}, 3, 'UTC') AS as_of
FROM store_balances FINAL
WHERE kind != '';
