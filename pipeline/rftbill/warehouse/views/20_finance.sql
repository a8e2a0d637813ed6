CREATE OR REPLACE VIEW closes AS
SELECT period, closed_at, invoices, total, override_reason, overridden, actor, reason, accruals_frozen,
    arrayFold((before, own) -> lower(hex(SHA256(concat(before, own)))), hashes, '') AS digest
FROM (
    SELECT * EXCEPT record, groupArray(record_hash) OVER (ORDER BY period) AS hashes FROM store_closes FINAL
);

CREATE OR REPLACE VIEW close_records AS
SELECT period, record
FROM store_closes FINAL;

CREATE OR REPLACE VIEW payments AS
SELECT invoice_id, payment_id, org_id, amount, paid_on, recorded_at, actor, reason, position
FROM (
    SELECT org_id, position, at AS recorded_at,
        JSONExtractString(record, 'body', 'invoice_id') AS invoice_id,
        JSONExtractString(record, 'body', 'payment_id') AS payment_id,
        toDecimal128OrZero(JSONExtractString(record, 'body', 'amount'), 2) AS amount,
        toDate32OrZero(JSONExtractString(record, 'body', 'paid_on')) AS paid_on,
        JSONExtractString(record, 'body', 'actor') AS actor,
        JSONExtractString(record, 'body', 'reason') AS reason
    FROM store_entries FINAL WHERE type = 'payment'
)
WHERE (invoice_id, payment_id) NOT IN (
    SELECT JSONExtractString(record, 'body', 'invoice_id'), JSONExtractString(record, 'body', 'payment_id')
    FROM store_entries WHERE type = 'reverse_payment'
);

-- Refunds to grants can leave money due on a negative total, and a credit note never asks for payment.
CREATE OR REPLACE VIEW invoices AS
SELECT invoice_id, number, org_id, period,
    if(total < 0 AND total <= drawn, 'credit_note', 'invoice') AS kind, issued_on,
    currency, total, customer['name'] AS customer_name, customer['tax_id'] AS customer_tax_id,
    seller['name'] AS seller_name, total - drawn AS amount_due, due_on, customer['country'] AS customer_country,
    customer['external_id'] AS customer_external_id,
    multiIf(outstanding <= 0, 'paid', ifNull(due_on < toDate(now('UTC')), false), 'overdue', 'open') AS status,
    paid, amount_due - paid AS outstanding, last_paid_on
FROM (SELECT * FROM store_invoices FINAL WHERE period IN (SELECT period FROM store_closes)) AS issued
LEFT JOIN (
    SELECT org_id, invoice_id, sum(amount) AS paid, maxOrNull(paid_on) AS last_paid_on FROM payments GROUP BY ALL
) AS received USING (org_id, invoice_id);

-- An invoice with no due date ages from the day on which it was issued.
CREATE OR REPLACE VIEW receivables AS
SELECT org_id, currency, sumIf(owed, days <= 0) AS not_due, sumIf(owed, days BETWEEN 1 AND 30) AS days_1_30,
    sumIf(owed, days BETWEEN 31 AND 60) AS days_31_60, sumIf(owed, days BETWEEN 61 AND 90) AS days_61_90,
    sumIf(owed, days > 90) AS days_over_90, sum(outstanding - owed) AS credit, sum(outstanding) AS total
FROM (
    SELECT org_id, currency, outstanding, greatest(outstanding, 0) AS owed,
        dateDiff('day', ifNull(due_on, issued_on), toDate(now('UTC'))) AS days
    FROM invoices WHERE outstanding != 0
)
GROUP BY org_id, currency;

CREATE OR REPLACE VIEW invoice_charges AS
SELECT invoice_id, org_id, period, concat(job_id, '/', toString(number)) AS charge_id, job_id, number, reason,
    at, toBool(formatDateTime(at, '%Y-%m') < period) AS prior_period, currency, total, note
FROM store_invoice_charges FINAL
WHERE period IN (SELECT period FROM store_closes);

CREATE OR REPLACE VIEW invoice_lines AS
SELECT invoice_id, org_id, period, concat(job_id, '/', toString(number)) AS charge_id, job_id, number, reason,
    at, toBool(formatDateTime(at, '%Y-%m') < period) AS prior_period, currency,
    line.item AS item, line.model AS model, line.quantity AS quantity, line.unit_price AS unit_price,
    line.amount AS amount,
    ${hours} AS hours, line.variant AS variant, line.list_price AS list_price
FROM store_invoice_charges FINAL
ARRAY JOIN lines AS line
WHERE period IN (SELECT period FROM store_closes);

CREATE OR REPLACE VIEW lost_work AS
SELECT job_id, org_id, model, loss.month AS period, loss.cause AS cause, loss.seconds AS seconds,
    loss.amount AS amount
FROM store_jobs FINAL
ARRAY JOIN losses AS loss;

-- A job's time with an organisation ends at its refund there. If it had nothing to refund, it ends before
-- its first charge to the next one. `log_*` is the place of the first charge that shows the move.
CREATE OR REPLACE VIEW job_moves AS
SELECT job_id, range(after + 1, last + 1) AS numbers,
    toBool(hasAny(numbers, on_invoices)) AS invoiced,
    place.1 AS log_epoch, place.2 AS log_partition, place.3 AS log_offset
FROM (
    SELECT job_id, last, place, lagInFrame(last, 1, toInt64(0)) OVER (PARTITION BY job_id ORDER BY last) AS after
    FROM (
        SELECT job_id, toInt64(number) - (cause = 'moved_in') AS last,
            min((log_epoch, log_partition, log_offset)) AS place
        FROM store_charges WHERE cause IN ('moved_out', 'moved_in') GROUP BY job_id, last
    )
) AS moves
LEFT JOIN (
    SELECT job_id, groupArray(toInt64(number)) AS on_invoices FROM store_invoice_charges
    WHERE (org_id, job_id) IN (
        SELECT org_id, job_id FROM store_charges
        WHERE job_id IN (SELECT job_id FROM store_charges WHERE cause IN ('moved_out', 'moved_in'))
    )
    GROUP BY job_id
) AS copies USING job_id;

-- By the latest close's cut-off, so that no invoice needs to be read. `selection.py` has the conditions.
CREATE OR REPLACE VIEW uninvoiced_charges AS
WITH ${latest_reach} AS latest
SELECT org_id, ${open_period} AS period, concat(job_id, '/', toString(number)) AS charge_id, job_id, number,
    reason, at, toBool(formatDateTime(at, '%Y-%m') < period) AS prior_period, currency, total, note
FROM store_charges FINAL
WHERE ${uninvoiced};

-- A closed month shows what its close froze. For any other, it is worked out from the jobs as they stand.
CREATE OR REPLACE VIEW accrued_revenue AS
SELECT period, org_id, job_id, earned, invoiced, earned - invoiced AS amount, false AS frozen
FROM (${accruals_so_far})
WHERE period NOT IN (SELECT period FROM store_closes WHERE accruals_frozen)
UNION ALL
SELECT toString(period), org_id, job_id, earned, invoiced, earned - invoiced, true
FROM store_accruals FINAL
WHERE period IN (SELECT period FROM store_closes);

CREATE OR REPLACE VIEW silent_jobs AS
SELECT job_id, org_id, last_seen_at, age('day', last_seen_at, now64(3, 'UTC')) AS silent_days,
    used_amount - charged_amount AS accrued_amount
FROM store_jobs FINAL
PREWHERE job_id IN (
    SELECT job_id FROM store_jobs WHERE status = 'running' OR (ended_at IS NULL AND used_amount != charged_amount)
)
WHERE (status = 'running' OR (ended_at IS NULL AND accrued_amount != 0)) AND silent_days >= 1;
