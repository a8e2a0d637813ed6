-- Private: one row. What happened before `began_at` is history, of which nobody is notified.
CREATE OR REPLACE VIEW store_notification_start AS
SELECT min(at) AS began_at FROM (
    SELECT toDateTime64(applied_at, 6, 'UTC') AS at FROM store_migrations PREWHERE name = '0032_notifications'
    UNION ALL
    SELECT timestamp FROM store_notifications PREWHERE position = 1
);

-- Private: one row. While workers read their input again after a restore, figures pass through values that were
-- never true, until `trusted_from`.
CREATE OR REPLACE VIEW store_notification_times AS
SELECT
    maxIf(at, name = 'restored') AS restored_at,
    maxIf(at, name = 'recovered') < restored_at AS recovering,
    if(recovering, toDateTime64('2200-01-01', 6, 'UTC'), maxIf(at, name = 'recovered')) AS trusted_from,
    -- A notice can be read only some time after the moment that it names.
    maxIf(at, name = 'logged') - INTERVAL 5 MINUTE AS unlogged_from
FROM store_notification_marks;

-- Private: the notices that follow from invoices, payments and the calendar.
CREATE OR REPLACE VIEW store_dated_notices AS
WITH (SELECT began_at FROM store_notification_start) AS began_at
SELECT notice.2 AS type, invoice_id AS key, org_id, number * 2 + (notice.2 != 'invoice.issued') AS sequence,
    mapFilter((name, value) -> value != '', map(
        'invoice_id', invoice_id, 'kind', kind, 'period', CAST(period AS String), 'currency', CAST(currency AS String),
        'total', toDecimalString(total, 2), 'amount_due', toDecimalString(amount_due, 2),
        'outstanding', toDecimalString(outstanding, 2), 'due_on', ifNull(toString(due_on), '')
    )) AS data
FROM (
    SELECT *, period IN (SELECT period FROM store_closes WHERE closed_at >= began_at) AS recent,
        invoice_id IN (SELECT invoice_id FROM payments WHERE payment_id = 'settled') AS settled  -- paid long ago
    FROM invoices
)
ARRAY JOIN [
    (recent, 'invoice.issued'),
    (status = 'paid' AND kind = 'invoice' AND (recent OR (paid > 0 AND NOT settled)), 'invoice.paid'),
    (status = 'overdue' AND (recent OR ifNull(due_on >= toDate(began_at), false)), 'invoice.overdue')
] AS notice
WHERE notice.1;

-- Private: what the recent notices call for, with repeats, and with notifications that are in the log already.
-- A limit's changes are numbered, so an even count in the log means that it is not reached. Only the next change
-- shows here, and it has one id whichever worker works it out.
CREATE OR REPLACE VIEW store_recent_notices AS
WITH (SELECT (trusted_from, unlogged_from) FROM store_notification_times) AS times
SELECT type, if(is_state, concat(org_id, '/', toString(changes + 1)), notices.key) AS key, org_id, noticed_at,
    sequence, data
FROM (
    SELECT *, key = '' AS is_state FROM store_notices
    WHERE noticed_at >= times.2 AND (noticed_at >= times.1 OR at >= (SELECT began_at FROM store_notification_start))
) AS notices
LEFT JOIN (
    SELECT org_id, uniqExact(position) AS changes, max(timestamp) AS changed_at FROM store_notifications
    WHERE type IN ('limit.reached', 'limit.lifted') GROUP BY org_id
) AS logged USING org_id
WHERE NOT is_state OR (noticed_at > changed_at AND type = if(changes % 2 = 0, 'limit.reached', 'limit.lifted'));
