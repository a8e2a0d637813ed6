CREATE OR REPLACE VIEW closes AS
SELECT period, closed_at, invoices, total, override_reason, overridden
FROM store_closes FINAL;

CREATE OR REPLACE VIEW invoices AS
SELECT invoice_id, number, org_id, period, if(total < 0, 'credit_note', 'invoice') AS kind, issued_on,
    currency, total, customer['name'] AS customer_name, customer['tax_id'] AS customer_tax_id,
    seller['name'] AS seller_name
FROM store_invoices FINAL
WHERE period IN (SELECT period FROM store_closes);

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
    if(item = 'training', toDecimal128(round(toDecimal128(quantity, 6) / 3600, 2), 2), NULL) AS hours
FROM store_invoice_charges FINAL
ARRAY JOIN lines AS line
WHERE period IN (SELECT period FROM store_closes);

CREATE OR REPLACE VIEW lost_work AS
SELECT job_id, org_id, model, loss.month AS period, loss.cause AS cause, loss.seconds AS seconds,
    loss.amount AS amount
FROM store_jobs FINAL
ARRAY JOIN losses AS loss;
