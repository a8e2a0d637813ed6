CREATE OR REPLACE VIEW charges AS
SELECT concat(job_id, '/', toString(number)) AS charge_id, job_id, number, org_id, reason, at, issued_at,
    currency, total, price_book, credit_key, note, approver, cause, rules
FROM store_charges FINAL;

CREATE OR REPLACE VIEW charge_lines AS
SELECT concat(job_id, '/', toString(number)) AS charge_id, job_id, number, org_id, reason, at, currency,
    line.item AS item, line.model AS model, line.quantity AS quantity, line.unit_price AS unit_price,
    line.amount AS amount,
    ${hours} AS hours, line.variant AS variant, line.list_price AS list_price
FROM store_charges FINAL
ARRAY JOIN lines AS line;

CREATE OR REPLACE VIEW jobs AS
SELECT job_id, org_id, project_id, model, status, created_at, ended_at, last_seen_at, attempt, step, total_steps,
    billed_seconds, captured_seconds, pending_seconds, lost_seconds, free_seconds, excluded_seconds,
    phase_seconds, grader_tokens, losses, used_amount, pending_amount, charged_amount, credited_amount,
    used_amount - charged_amount AS accrued_amount, budget_usd, flags, due, hold, updated_at,
    training_seconds, work, rules
FROM store_jobs FINAL;

CREATE OR REPLACE VIEW job_work AS
SELECT job_id, org_id, line.fate AS fate, line.item AS item, line.model AS model, line.quantity AS quantity,
    ${hours} AS hours, line.amount AS amount, line.variant AS variant
FROM store_jobs FINAL
ARRAY JOIN work AS line;

CREATE OR REPLACE VIEW job_tokens AS
SELECT job_id, org_id, tokens.model AS model, tokens.fate AS fate, tokens.input_tokens AS input_tokens,
    tokens.cached_input_tokens AS cached_input_tokens, tokens.output_tokens AS output_tokens,
    tokens.amount AS amount
FROM store_jobs FINAL
ARRAY JOIN grader_tokens AS tokens;

CREATE OR REPLACE VIEW holds AS
SELECT job_id, org_id, hold AS cause, held_since, if(hold_code IN ${contradictions}, CAST(hold_code AS String), '') AS code
FROM store_jobs FINAL
PREWHERE job_id IN (SELECT job_id FROM store_jobs WHERE hold != '')  -- spares merging every job's rows
WHERE hold != '';

CREATE OR REPLACE VIEW events AS
SELECT job_id, type, at, payload, epoch, topic, partition, offset, archived_at
FROM store_archive FINAL
WHERE NOT refused AND type NOT IN ('credit', 'reverse_credit', 'rerate', 'amend');

-- A partition's next owner may accept what the last refused, and only the archive shows that. It is asked by
-- key, and in two branches, so that a query for the unresolved letters does not pay for the resolved ones.
CREATE OR REPLACE VIEW dead_letters AS
WITH
    unresolved AS (
        SELECT * FROM store_landmarks FINAL WHERE type = ''
            AND (epoch, topic, partition, offset) NOT IN (SELECT epoch, topic, partition, offset FROM store_resolutions)
    )
SELECT epoch, topic, partition, offset, job_id, cause, payload, archived_at, toUInt8(0) AS resolved,
    toLowCardinality('') AS resolution, '' AS note, CAST(NULL, 'Nullable(DateTime64(3, \'UTC\'))') AS resolved_at
FROM unresolved
WHERE (job_id, epoch, topic, partition, offset) NOT IN (
    SELECT job_id, epoch, topic, partition, offset FROM store_archive FINAL
    WHERE NOT refused AND (job_id, epoch, topic, partition, offset) IN (
        SELECT job_id, epoch, topic, partition, offset FROM unresolved WHERE job_id != ''
    )
)
UNION ALL
SELECT epoch, topic, partition, offset, job_id, cause, payload, archived_at, toUInt8(1), resolution, note,
    toNullable(resolved_at)
FROM (
    SELECT * FROM store_landmarks FINAL
    WHERE type = '' AND (job_id, epoch, topic, partition, offset) NOT IN (
        -- Only a conflict can be accepted later, and a stored letter has nothing but its cause to say that it is one.
        -- Looking up every resolved letter would read much of the archive.
        SELECT job_id, epoch, topic, partition, offset FROM store_archive FINAL
        WHERE NOT refused AND (job_id, epoch, topic, partition, offset) IN (
            SELECT job_id, epoch, topic, partition, offset FROM store_landmarks
            WHERE type = '' AND position(cause, 'conflicts with an earlier') > 0
        )
    )
) AS letters
INNER JOIN (SELECT * FROM store_resolutions FINAL) AS resolutions USING (epoch, topic, partition, offset);

CREATE OR REPLACE VIEW price_books AS
SELECT version, published_at, correction, document
FROM store_price_books FINAL;

CREATE OR REPLACE VIEW budget_alerts AS
SELECT alert_id, job_id, org_id, level, budget_usd, used_usd, at, limit_kind, limit_usd, org_used_usd
FROM store_budget_alerts FINAL;

CREATE OR REPLACE VIEW partitions AS
SELECT partition, worker, settled_at, lag, live_jobs, due_jobs, updated_at
FROM store_partitions FINAL;
