"""Notifications on real servers. The tests share one deployment, and each goes on from the one before."""

import asyncio
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Event
from typing import get_args

import pytest

from chaos.launcher import worker_that_cannot_copy_notifications
from gateway.served import Gateway
from notifications.receiver import SECRET, Receiver
from rftbill.gateway.notifications import Notification
from rftbill.kafka.formats import notification as log
from rftbill.kafka.reading import read_log
from rftbill.local.ports import reserved_port
from rftbill.warehouse.customers.deliveries import Delivery
from support.operating import get
from support.repairing import START, change, invoke, lose_topics, one_hour_job, produce, settle, step
from support.waiting import wait_until

SIGNED = "--reason", "private words", "--approver", "cfo"
TODAY = datetime.now(UTC).date()


class Stack:
    def __init__(self, deployment):
        self.deployment = deployment
        deployment.env |= {"RFTBILL_PARTITIONS": "2", "RFTBILL_REQUESTS_PER_SECOND": "10000"}
        self.run("setup")
        self.worker = deployment.start_worker()
        self.gateway = Gateway.start(deployment)
        self._marks = count()

    def run(self, *args, **more):
        return invoke(self.deployment, *args, **more)

    def feed(self, limit=100):
        found = []
        while True:
            after = found[-1]["id"] if found else ""
            page = self.gateway.json("GET", f"notifications?limit={limit}&after={after}")
            found += page["data"]
            if not page["has_more"]:
                return found

    def told(self, org_id, at_least):
        """Each notification of the organisation, as its type and the rest of its data."""

        def enough():
            own = [(one["type"], one["data"]) for one in self.feed() if one["data"].pop("org_id") == org_id]
            return len(own) >= at_least and own

        return wait_until(enough, what=f"{at_least} notifications of {org_id}")

    def drained(self):
        """The feed, once it has all that was stored before. Notifications of dates come last."""
        settle(self.deployment)
        org_id = f"org-mark-{next(self._marks)}"
        self.grant(org_id, 1, "--expires", TODAY + timedelta(2))
        self.told(org_id, 1)
        return [one for one in self.feed() if not one["data"]["org_id"].startswith("org-mark")]

    def grant(self, org_id, amount, *more):
        self.run("grant", org_id, amount, "--kind", "prepaid", "--id", f"g-{amount}", *SIGNED, *more)


@pytest.fixture(scope="module")
def stack(module_deployment):
    return Stack(module_deployment)


def job(job_id, org_id, events=4, **created):
    first, *rest = one_hour_job(job_id)[:events]
    return [first | {"org_id": org_id} | created, *rest]


def failing_seconds(gateway):
    port = wait_until(lambda: re.search(r"/metrics on port (\d+)", gateway.output()))[1]
    return float(re.search(r"\nrftbill_webhook_failing_seconds (.+)", get(int(port), "/metrics")[1])[1])


def test_a_jobs_charges_budget_and_holds_are_told(stack):
    settle(stack.deployment, job("capped", "org-jobs", 3, budget_usd=120))
    settle(stack.deployment, [step("capped", 2)])
    settle(stack.deployment, one_hour_job("capped")[3:])
    stack.run("credit", "capped", 25, "--id", "goodwill", *SIGNED)
    budget, charge = {"job_id": "capped", "budget_usd": "120.00"}, {"job_id": "capped", "currency": "USD"}
    assert stack.told("org-jobs", 4) == [
        ("budget.warning", budget | {"used_usd": "100.00"}),
        ("budget.reached", budget | {"used_usd": "200.00"}),
        ("job.charged", charge | {"charge_id": "capped/1", "reason": "succeeded", "total": "200.00"}),
        ("job.charged", charge | {"charge_id": "capped/2", "reason": "credit", "total": "-25.00"}),
    ]

    unpriced = job("odd", "org-odd", model="no-such-model")
    settle(stack.deployment, unpriced[:3])
    settle(stack.deployment, unpriced[3:])
    assert stack.told("org-odd", 2) == [
        ("job.unpriced", {"job_id": "odd"}),
        ("job.held", {"job_id": "odd", "code": "unpriced"}),
    ]


def test_an_invoice_is_issued_falls_overdue_and_is_paid(stack):
    stack.run("close", "2025-09", "--wait", 180, "--override", "private words")
    kind, issued = stack.told("org-jobs", 5)[-1]
    assert (kind, issued["period"], issued["amount_due"]) == ("invoice.issued", "2025-09", "200.00")

    past = f"UPDATE due_on = '{TODAY - timedelta(1)}' WHERE 1 SETTINGS mutations_sync = 2"
    change(stack.deployment, f"ALTER TABLE billing.store_invoices {past}")
    for name, amount, so_far in (("part", "50", 6), ("rest", "150", 7)):
        payment = {"amount": amount, "paid_on": str(TODAY), "reason": "private words"}
        stack.gateway.json("PUT", f"invoices/{issued['invoice_id']}/payments/{name}", payment)
        told = stack.told("org-jobs", so_far)
    assert [(kind, data["outstanding"]) for kind, data in told[5:]] == [
        ("invoice.overdue", "150.00"),
        ("invoice.paid", "0.00"),
    ]


def test_only_a_grant_with_a_balance_and_a_week_to_go_is_expiring(stack):
    stack.grant("org-grants", 10)
    stack.grant("org-grants", 20, "--expires", TODAY + timedelta(10))
    stack.grant("org-grants", 30, "--expires", TODAY + timedelta(7))
    soon = {"grant_id": "g-30", "balance": "30.00", "expires_on": str(TODAY + timedelta(7))}
    assert stack.told("org-grants", 1) == [("grant.expiring", soon)]


def test_webhooks_outlast_a_receiver_that_is_down_and_a_gateway_that_is_killed(stack):
    deployment, history = stack.deployment, stack.feed()
    older = "UPDATE timestamp = timestamp - INTERVAL 2 HOUR WHERE 1 SETTINGS mutations_sync = 2"
    change(deployment, f"ALTER TABLE billing.store_notifications {older}")

    def webhooks():
        lines = deployment.run("status", check=False).stdout.splitlines()
        return next(line for line in lines if "Webhooks" in line)

    def jobs(notifications):
        return [one["data"]["job_id"] for one in notifications]

    with reserved_port() as port:
        receiver = Receiver(port)
        env = {"RFTBILL_WEBHOOK_URL": receiver.url, "RFTBILL_WEBHOOK_SECRET": SECRET}
        gateways = [deployment.start("gateway", "--port", 0, **env) for _ in range(2)]
        settle(deployment, [*job("refused", "org-hooks"), *job("early", "org-hooks")])
        wait_until(
            lambda: len(deployment.query("SELECT * FROM problems WHERE kind = 'failing_webhook'")) == 2
        )
        assert webhooks().split()[:5] == ["warn", "Webhooks", "2", "not", "delivered;"]

        in_flight, killed = Event(), Event()

        def answer(notification):
            if jobs([notification]) == ["interrupted"] and not killed.is_set():
                in_flight.set()
                killed.wait(60)
                return 500
            return 307 if jobs([notification]) == ["refused"] else 204

        receiver.answer = answer
        receiver.start()
        wait_until(lambda: receiver.accepted and receiver.refused, what="a retry of each")
        [poster] = wait_until(lambda: [one for one in gateways if failing_seconds(one)])
        settle(deployment, job("interrupted", "org-hooks"))
        assert in_flight.wait(60)
        poster.kill()
        killed.set()
        settle(deployment, job("late", "org-hooks"))
        wait_until(lambda: len(receiver.accepted) >= 3, what="the other gateway to take over")
        receiver.stop()

    assert jobs(receiver.accepted) == ["early", "interrupted", "late"]
    new = stack.feed()[len(history) :]
    assert receiver.accepted == [one for one in new if jobs([one]) != ["refused"]]
    assert receiver.paths == {"/hook?token=hush"}
    logs = "".join(one.output() for one in gateways)
    assert "the receiver answered 307" in logs
    assert "hush" not in logs
    assert SECRET[6:] not in logs
    for one in gateways:
        one.stop()


def test_each_change_of_a_limit_is_told_though_the_worker_is_dead_meanwhile(stack):
    stack.grant("org-limit", 120)
    stack.run("limit", "org-limit", "--balance", *SIGNED)
    shift = datetime(TODAY.year, TODAY.month, 1, tzinfo=UTC).timestamp() - START
    settle(stack.deployment, [one | {"at": one["at"] + shift} for one in job("spender", "org-limit")])
    warning = "limit.warning", {"kind": "balance", "amount": "120.00", "used": "100.00"}
    assert warning in stack.told("org-limit", 2)
    saved = {"type": "checkpoint_saved", "job_id": "silent", "at": START + 3600, "attempt": 1, "step": 1}
    settle(stack.deployment, [*job("silent", "org-silent", 3), saved])

    stack.worker.kill()
    for amount in (50, 500, 50, 500, 50):
        stack.run("limit", "org-limit", "--monthly", amount, *SIGNED)
    change(stack.deployment, "TRUNCATE TABLE billing.store_notification_marks")
    old = "(now() - INTERVAL 1 HOUR, 'limit.lifted')"
    change(stack.deployment, f"INSERT INTO billing.store_notices (noticed_at, type) VALUES {old}")
    stalled = "SELECT 1 FROM problems WHERE kind = 'stalled_feed'"
    assert stack.deployment.query(stalled)
    stack.worker = stack.deployment.start_worker(RFTBILL_PRESUME_DEAD_SECONDS="1")
    changes = [(kind, data["amount"]) for kind, data in stack.told("org-limit", 10) if "limit." in kind]
    reached, lifted = [("limit.warning", "50.00"), ("limit.reached", "50.00")], [("limit.lifted", "500.00")]
    assert Counter(changes[1:]) == Counter(reached * 3 + lifted * 2)
    assert not stack.deployment.query(stalled)


def test_a_presumed_death_is_told_and_so_every_type_has_been(stack):
    assert sorted(kind for kind, _ in stack.told("org-silent", 2)) == ["job.charged", "job.presumed_dead"]
    feed = stack.drained()
    assert {one["type"] for one in feed} == set(get_args(Notification.model_fields["type"].annotation))
    assert "private words" not in json.dumps(feed)
    assert "cfo" not in json.dumps(feed)
    limit = [one for one in feed if one["type"] in ("limit.reached", "limit.lifted")]
    assert [one["type"] for one in limit] == (["limit.reached", "limit.lifted"] * 3)[:5]
    assert limit == sorted(limit, key=lambda one: one["timestamp"])


@pytest.mark.slow
def test_a_notification_is_logged_once_though_it_cannot_be_copied_to_the_feed(stack):
    deployment = stack.deployment
    stack.drained()
    stack.worker.stop()
    failing = deployment.fork(worker_that_cannot_copy_notifications)
    stack.grant("org-uncopied", 1, "--expires", TODAY + timedelta(2))
    wait_until(lambda: failing.output().count("Not copied") >= 3)
    failing.stop()
    stack.worker = deployment.start_worker()
    assert [kind for kind, _ in stack.told("org-uncopied", 1)] == ["grant.expiring"]
    records = asyncio.run(read_log(deployment.settings, deployment.topics.notifications))
    assert sum(b"org-uncopied" in record.value for record in records) == 1


def test_the_feed_pages_and_the_first_record_of_an_id_stands(stack):
    before = stack.drained()
    again = log.Notification(before[0]["id"], "job.held", datetime.now(UTC), {"org_id": "org-other"})
    produce(
        stack.deployment, stack.deployment.topics.notifications, 0, [log.encode_notification(again), b"?"]
    )
    assert stack.drained() == before
    assert stack.feed(limit=7) == stack.feed()
    refused = stack.gateway.ask("GET", "notifications?after=ntf_unknown")
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "after")


@pytest.fixture(scope="module")
def history(stack):
    """The slow tests also run without the others."""
    settle(stack.deployment, job("restored", "org-restored", budget_usd=50))
    stack.run("limit", "org-restored", "--monthly", 0, *SIGNED)
    assert {"job.charged", "limit.reached"} <= {one["type"] for one in stack.drained()}


@pytest.mark.slow
def test_restores_change_nothing_in_the_feed(stack, history):
    deployment, before = stack.deployment, stack.drained()
    stack.worker.stop()
    lose_topics(deployment)
    stack.run("restore", "kafka", "--yes")
    stack.worker = deployment.start_worker()
    assert stack.drained() == before

    stack.worker.stop()
    deployment.command(f"DROP DATABASE {deployment.settings.database} SYNC")
    stack.run("restore", "clickhouse")
    stack.gateway.keys["service"] = stack.gateway.new_key("again", "service")
    stack.worker = deployment.start_worker()
    assert stack.drained() == before


@pytest.mark.slow
def test_a_restore_tells_nothing_of_what_was_billed_before_there_were_notifications(stack, history):
    deployment = stack.deployment
    stack.worker.stop()
    change(deployment, "TRUNCATE TABLE billing.store_notifications")
    lose_topics(deployment)
    stack.run("restore", "kafka", "--yes")
    deployment.command(f"DROP DATABASE {deployment.settings.database} SYNC")
    stack.run("restore", "clickhouse")
    stack.gateway.keys["service"] = stack.gateway.new_key("again", "service")
    stack.worker = deployment.start_worker()
    types = {one["type"] for one in stack.drained()}
    assert "limit.reached" in types  # which it still is
    assert not types & {"job.charged", "budget.warning", "budget.reached", "invoice.issued"}


def test_a_webhook_is_tried_for_days_with_growing_waits():
    waits, tries = [], 0
    while True:
        delivery = Delivery(1, "ntf_1", tries, datetime.now(UTC))
        delivery.tried("the receiver answered 500")
        if not delivery.retry_at:
            break
        waits.append(round((delivery.retry_at - delivery.first_tried_at).total_seconds()))
        tries = delivery.tries
    assert waits[:3] == [2, 4, 8]
    assert max(waits) == 900
    assert sum(waits) >= 3 * 86_400
