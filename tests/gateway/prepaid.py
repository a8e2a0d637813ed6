"""A prepaid customer, and trainers that spend its credit through the gateway."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count
from unittest.mock import patch

from api.stories import GRADER, MODEL
from gateway.served import Gateway
from rftbill.fleet import Attempt, Fleet, Step
from support.deployment import Deployment
from support.waiting import TIMEOUT_SECONDS, wait_until

JOBS = 5


def prepaid(gateway: Gateway, org_id: str, amount: str = "100") -> None:
    org = f"organizations/{org_id}"
    gateway.json("PUT", org, {})
    grant = {"amount": amount, "kind": "prepaid", "reason": "Paid", "starts_on": "2025-01-01"}
    gateway.json("PUT", f"{org}/grants/first", grant)
    gateway.json("PUT", f"{org}/limit", {"kind": "balance", "reason": "Prepaid"})
    wait_for_fresh_limits(gateway.deployment)


def wait_for_fresh_limits(deployment: Deployment) -> None:
    wait_until(lambda: deployment.query("SELECT 1 FROM limits WHERE as_of > now() - 50"))


def spend(step: Step, dollars: int) -> None:
    step.grader_usage(model=GRADER, usage={"prompt_tokens": dollars * 500_000, "completion_tokens": 0})


def overshoot(gateway: Gateway, org_id: str, budget: int, work: Callable[[Attempt, Step], None]) -> Decimal:
    """What it owes once five jobs, which share all its credit, have each done `work` until asked to pause."""
    deployment, fleets = gateway.deployment, {}
    prepaid(gateway, org_id, str(JOBS * budget))
    for job_id in (f"{org_id}-{number}" for number in range(JOBS)):
        job = {"org_id": org_id, "model": MODEL, "budget_usd": str(budget)}
        token = gateway.json("PUT", f"jobs/{job_id}", job)["token"]
        with patch.dict(os.environ, RFTBILL_URL=gateway.url, RFTBILL_TOKEN=token):
            fleets[job_id] = Fleet(spool=gateway.process.log.parent / job_id)

    def train(job_id: str) -> None:
        with fleets[job_id] as fleet:
            job = fleet.job(job_id)
            with job.attempt(1) as attempt:
                for number in count(1):
                    with attempt.step(number) as step:
                        work(attempt, step)
                    if attempt.pause_requested():
                        break
                attempt.checkpoint_saved(number)
                job.paused()
            assert fleet.flush(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(JOBS) as threads:
        list(threads.map(train, fleets))
    deployment.wait()
    return deployment.query("SELECT owed FROM balances WHERE org_id = {org:String}", {"org": org_id})[0][
        "owed"
    ]
