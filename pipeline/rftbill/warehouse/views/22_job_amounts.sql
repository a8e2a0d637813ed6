-- Private: each job's amounts, under the organisation that has it today. Filter it by `org_id`.
CREATE OR REPLACE VIEW store_job_amounts_now AS
WITH moved AS (${moved_jobs})
SELECT org_id, job_id, used_amount, used_by_day, used_through, flags,
    charged_amount, status, attempt, budget_usd, last_seen_at
FROM store_job_amounts FINAL
WHERE job_id NOT IN moved OR (org_id, job_id) IN (SELECT org_id, job_id FROM store_jobs FINAL WHERE job_id IN moved);
