"""Organisations' limits, on real servers with two workers."""

import asyncio
import json
import re
import signal
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest

from api.served import Served
from rftbill.fleet import Fleet
from rftbill.kafka import clients
from rftbill.kafka.pause_requests import read_pause_requests
from rftbill.kafka.reading import read_to_end, topic_partitions
from rftbill.kafka.topics import home_partition
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers.balances import insert_progress, refresh
from rftbill.warehouse.customers.limits import standings
from rftbill.warehouse.progress import all_report
from support.repairing import change, invoke, settle
from support.waiting import wait_until

SIGNED = "--reason", "private", "--approver", "cfo"
LONG_AGO = datetime(2025, 3, 3, tzinfo=UTC).timestamp()


@pytest.fixture
def month_start():
    """Early in a month, the tests' work is dated up to three hours ahead, which holds no job."""

    def month_outlasts_the_test():
        now = datetime.now(UTC)
        return (now + timedelta(minutes=3)).month == now.month

    wait_until(month_outlasts_the_test, 240)
    return datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


@pytest.fixture(scope="module")
def stack(module_deployment):
    module_deployment.setup()
    for _ in range(2):
        module_deployment.start_worker()
    warehouse = Warehouse(module_deployment.settings, "reader")
    wait_until(lambda: all_report(warehouse), what="every partition to report")
    return module_deployment


@pytest.fixture(scope="module")
def api(stack):
    served = Served.start(stack)
    with served.client:
        yield served


@pytest.fixture
def fleet(stack, tmp_path):
    with Fleet(kafka=stack.settings.kafka, topic_prefix=stack.topics.prefix, spool=tmp_path) as fleet:
        yield fleet


def hourly(job_id, org_id, *starts):
    """A running job that did an hour's work, worth 100, from each of `starts`."""
    events = [
        {
            "type": "job_created",
            "at": starts[0],
            "org_id": org_id,
            "project_id": "p",
            "model": "o4-mini-2025-04-16",
        },
        {"type": "attempt_started", "at": starts[0], "attempt": 1},
        *(
            {"type": "step_committed", "at": start + 3600, "attempt": 1, "step": step, "seconds": 3600}
            for step, start in enumerate(starts, 1)
        ),
    ]
    return [event | {"job_id": job_id} for event in events]


def standing(stack, org_id):
    rows = stack.query("SELECT amount, used, state FROM limits WHERE org_id = {org:String}", {"org": org_id})
    return tuple(rows[0].values()) if rows else None


def prepay(stack, org_id, amount):
    """Gives a grant, and limits the organisation to its balance."""
    invoke(stack, "grant", org_id, amount, "--kind", "prepaid", "--id", amount, *SIGNED)
    invoke(stack, "limit", org_id, "--balance", *SIGNED)


def rewrite(stack, table, columns, where="1"):
    """Replaces rows with later versions of them."""
    select = f"* REPLACE ({columns}, version + 1 AS version) FROM billing.{table} FINAL WHERE {where}"
    change(stack, f"INSERT INTO billing.{table} SELECT {select}")


def pause_requests(stack):
    async def read():
        async with read_pause_requests(stack.settings) as requests:
            return requests

    return asyncio.run(read())


def on_topic(stack, org_id):
    async def read():
        starts = dict.fromkeys(topic_partitions([stack.topics.budget_alerts], range(4)), 0)
        async with clients.consumer(stack.settings, fetch_max_wait_ms=50) as consumer:
            await consumer.topics()
            return [(r.partition, json.loads(r.value)) async for r in read_to_end(consumer, starts)]

    return [(partition, alert) for partition, alert in asyncio.run(read()) if alert["org_id"] == org_id]


def test_a_monthly_limit_counts_this_months_work_of_the_jobs_that_the_organisation_has(stack, month_start):
    start = month_start.timestamp()
    stack.send(
        hourly("old", "acme", LONG_AGO)
        + hourly("across", "acme", start - 7200, start + 60)
        + hourly("new", "acme", start + 60, start + 3660)
        + hourly("leaves", "acme", start + 60)
    )
    stack.wait()
    assert (
        "400.00 of the 500.00 a month" in invoke(stack, "limit", "acme", "--monthly", "500", *SIGNED).output
    )
    assert standing(stack, "acme") == (500, 400, "warning")
    assert "Nothing changed" in invoke(stack, "limit", "acme", "--monthly", "500.00", *SIGNED).output
    invoke(stack, "may-start", "acme")
    invoke(stack, "limit", "acme", "--monthly", "400", *SIGNED)
    invoke(stack, "may-start", "acme", status=3)
    assert re.search(r"acme +monthly +400.00 +400.00 +reached", invoke(stack, "limits").output)

    invoke(stack, "amend", "leaves", "--org", "heir", *SIGNED, "--apply")
    wait_until(lambda: standing(stack, "acme") == (400, 300, "ok"), what="the move")
    invoke(stack, "limit", "heir", "--monthly", "0", *SIGNED)
    assert standing(stack, "heir") == (0, 100, "reached")

    invoke(stack, "limit", "acme", "--none", *SIGNED)
    assert standing(stack, "acme") is None
    assert "no limit" in invoke(stack, "may-start", "acme").output
    done = stack.query(
        "SELECT subject, amount FROM actions WHERE action = 'limit' AND org_id = 'acme' ORDER BY at"
    )
    assert [tuple(row.values()) for row in done] == [("monthly", 500), ("monthly", 400), ("none", None)]
    invoke(stack, "verify")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ((), 2, "exactly one"),
        (("--monthly", "5", "--balance"), 2, "exactly one"),
        (("--monthly", "-5"), 1, "is not a limit"),
        (("--monthly", "1.005"), 1, "is not a limit"),
    ],
)
def test_a_wrong_limit_is_refused(stack, options, status, message):
    assert message in invoke(stack, "limit", "wrong", *options, *SIGNED, status=status).output
    assert standing(stack, "wrong") is None


def test_a_limit_by_balance_asks_each_attempt_to_pause_and_the_customer_sees_why(stack, api, month_start):
    def grant(key, amount):
        invoke(stack, "grant", "prepaid", amount, "--kind", "prepaid", "--id", key, *SIGNED)

    def pauses():
        return stack.query("SELECT * FROM budget_alerts WHERE job_id = 'paid' AND level = 'pause'")

    start = month_start.timestamp() + 60
    grant("first", 150)
    invoke(stack, "limit", "prepaid", "--balance", *SIGNED)
    stack.send(hourly("paid", "prepaid", start, start + 3600))
    [pause] = wait_until(pauses)
    assert (pause["limit_kind"], pause["limit_usd"], pause["org_used_usd"]) == ("balance", 150, 200)
    stack.send(
        [
            {"type": "attempt_started", "job_id": "paid", "at": start + 7300, "attempt": 2},
            *hourly("more", "prepaid", start, start + 3600),
        ]
    )
    wait_until(lambda: len(pauses()) == 2, what="the second attempt's pause")
    stack.wait()

    key = api.key("prepaid")
    answer, billing = api.json("/v1/limit", key), api.json("/v1/fine_tuning/jobs/paid", key)["billing"]
    assert (answer["may_start"], answer["limit"]["used"]) == (False, "200.00")
    assert api.json("/v1/balance", key)["limit"] == answer["limit"]
    assert billing["budget_alerts"] == []
    assert [alert["level"] for alert in billing["limit_alerts"]] == ["warning", "pause", "pause"]
    of_project = api.key("prepaid", project_id="p")
    assert api.json("/v1/fine_tuning/jobs/paid", of_project)["billing"]["limit_alerts"] == []
    job, *pages = (api.get(f"/dashboard{path}", key).text for path in ("/jobs/paid", "", "/invoices"))
    assert "of its $150.00 credit for the month, so this job was asked to pause" in job
    assert all("has used $200.00 of its $150.00 credit for the month" in page for page in pages)
    assert "private" not in str([answer, job, pages])
    grant("second", 1000)
    assert api.json("/v1/limit", key)["may_start"]
    assert standing(stack, "prepaid") == (1150, 200, "ok")


def test_a_job_counts_once_while_it_is_being_charged(stack):
    prepay(stack, "once", 150)
    ended = {"type": "job_succeeded", "job_id": "once", "at": LONG_AGO + 3600, "attempt": 1}
    settle(stack, [*hourly("once", "once", LONG_AGO), ended])
    figures = "SELECT uninvoiced, accrued, balance, owed FROM balances WHERE org_id = 'once'"
    assert stack.query(figures) == [{"uninvoiced": 100, "accrued": 0, "balance": 50, "owed": 0}]

    # A flush stores the charge first, so for a moment the job's row knows nothing of it.
    rewrite(stack, "store_job_amounts", "0 AS charged_amount", "job_id = 'once'")
    refresh(Warehouse(stack.settings, "worker"), ["once"])
    assert stack.query(figures) == [{"uninvoiced": 100, "accrued": 0, "balance": 50, "owed": 0}]

    settle(stack, hourly("beyond", "once", LONG_AGO))
    assert stack.query(figures) == [{"uninvoiced": 100, "accrued": 100, "balance": 0, "owed": 50}]


def test_a_limits_request_is_there_at_an_attempts_first_call_whatever_the_schedulers_clock(stack, fleet):
    prepay(stack, "hasty", 100)
    resumed = {"type": "job_resumed", "job_id": "hasty", "at": time.time() + 120}
    settle(stack, [*hourly("hasty", "hasty", LONG_AGO), resumed])
    wait_until(lambda: pause_requests(stack).stands("hasty"), what="the request")
    with fleet.job("hasty").attempt(2, restores=(1, 1)) as attempt:
        assert attempt.pause_requested()
        prepay(stack, "hasty", 1000)
        wait_until(lambda: not attempt.pause_requested(), what="the request to lift")


def test_a_budgets_request_lifts_with_a_rollback_or_a_raise_and_goes_with_the_job(stack):
    def after(*events, stands):
        settle(stack, [{"job_id": "capped", "at": LONG_AGO + 7200} | event for event in events])
        wait_until(lambda: pause_requests(stack).stands("capped") == stands, what=f"{events[-1]} to count")

    created, *work = hourly("capped", "capped", LONG_AGO)
    after(created | {"budget_usd": 100}, *work, stands=True)
    after({"type": "attempt_started", "attempt": 2}, stands=False)
    again = {"type": "step_committed", "at": LONG_AGO + 10_800, "attempt": 2, "step": 1, "seconds": 3600}
    after(again, stands=True)
    after({"type": "budget_raised", "budget_usd": 101}, stands=False)
    assert "capped" in pause_requests(stack).jobs
    settle(stack, [{"type": "job_succeeded", "job_id": "capped", "at": LONG_AGO + 10_800, "attempt": 2}])
    wait_until(lambda: "capped" not in pause_requests(stack).jobs, what="its record to go")


def test_old_figures_give_an_error_in_place_of_a_yes(stack, api):
    prepay(stack, "frozen", 100)
    invoke(stack, "limit", "spent", "--balance", *SIGNED)
    key = api.key("frozen")
    assert api.json("/v1/limit", key)["may_start"]
    workers = [process for process in stack.processes if process.log.name.startswith("worker")]
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    try:
        # In place of waiting for them to age.
        rewrite(stack, "store_balance_progress", "settled_at - INTERVAL 2 MINUTE AS settled_at")
        assert "over a minute old" in invoke(stack, "may-start", "frozen", status=1).output
        assert api.get("/v1/limit", key).status_code == 503
        assert api.json("/v1/balance", key)["balance"] == "100.00"
        invoke(stack, "may-start", "spent", status=3)
        invoke(stack, "may-start", "unlimited")
        assert stack.query("SELECT 1 FROM problems WHERE detail LIKE 'its balances are behind%'")
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
    wait_until(lambda: api.get("/v1/limit", key).status_code == 200, what="fresh figures")


def test_a_takeover_does_not_make_fresh_figures_old(deployment):
    def report(version, settled_at):
        row = {"epoch": 1, "settled": {}, "settled_at": settled_at, "version": version}
        insert_progress(
            Warehouse(deployment.settings, "worker"), [row | {"partition": n} for n in range(4)], 4
        )

    prepay(deployment, "steady", 100)
    report(1, None)
    invoke(deployment, "may-start", "steady", status=1)
    report(2, datetime.now(UTC))
    report(3, None)
    invoke(deployment, "may-start", "steady")


def test_figures_are_stale_just_when_the_view_says_so(deployment):
    warehouse, now = Warehouse(deployment.settings, "worker"), datetime.now(UTC)
    versions = count(1)

    def stale_after(epoch, partitions, times):
        row = {"epoch": epoch, "partitions": partitions, "version": next(versions)}
        rows = [row | {"partition": number, "settled_at": at} for number, at in times.items()]
        warehouse.insert("store_balance_progress", rows)
        [view] = warehouse.query("SELECT as_of < now() - 60 AS stale FROM limits")
        assert standings(warehouse, ["org"])["org"].stale == view["stale"]
        return view["stale"]

    prepay(deployment, "org", 100)
    fresh, old = now + timedelta(hours=1), now - timedelta(minutes=2)
    assert stale_after(1, 3, {})
    assert stale_after(1, 3, {0: fresh, 1: fresh})
    assert stale_after(1, 3, {2: None})
    assert stale_after(1, 3, {2: old})
    assert not stale_after(1, 3, {2: fresh})
    assert stale_after(2, 2, {0: fresh})  # a rebuilt Kafka, with fewer partitions
    assert not stale_after(2, 2, {1: fresh})
    rewrite(deployment, "store_balances", "day - 2 AS day")
    assert stale_after(2, 2, {})


def test_a_limit_that_was_reached_last_month_lifts_by_itself(stack):
    invoke(stack, "limit", "monthly", "--monthly", "100", *SIGNED)
    rewrite(stack, "store_balances", "day - 31 AS day, 100 AS used, 'reached' AS state", "org_id = 'monthly'")
    wait_until(lambda: standing(stack, "monthly") == (100, 0, "ok"), what="the new month")
    wait_until(lambda: "monthly" not in pause_requests(stack).at_limit, what="the request to lift")


def coming_holds(stack, job_id):
    sql = "SELECT detail FROM problems WHERE kind = 'coming_hold' AND subject = {job:String}"
    return [row["detail"] for row in stack.query(sql, {"job": job_id})]


def test_work_with_no_rate_is_a_problem_from_its_first_event(stack):
    created, started, step = hourly("unpriced", "unpriced", LONG_AGO)
    settle(stack, [created | {"model": "unknown", "budget_usd": 10}, started])
    assert coming_holds(stack, "unpriced") == []
    settle(stack, [step])
    assert coming_holds(stack, "unpriced") == ["some work has no rate"]


def test_work_with_a_wrong_clock_is_a_problem_and_counts_in_this_month(stack, month_start):
    invoke(stack, "limit", "slow", "--monthly", "100", *SIGNED)
    created, started, step = hourly("slow", "slow", month_start.timestamp() + 60)
    settle(stack, [created, started, step | {"at": LONG_AGO}])
    assert coming_holds(stack, "slow") == ["some work is dated before its attempt started"]
    assert standing(stack, "slow") == (100, 100, "reached")


@pytest.mark.slow
def test_ten_jobs_on_several_partitions_pause_at_the_limit_and_resume_once_it_is_raised(stack):
    def jobs(condition):
        return [
            row["job_id"]
            for row in stack.query(f"SELECT job_id FROM jobs WHERE org_id = 'ten' AND {condition}")
        ]

    def asked():
        return {alert["job_id"] for _, alert in on_topic(stack, "ten") if alert["level"] == "pause"}

    def grant(amount):
        terms = "--kind", "prepaid", "--from", "2025-03-01", "--id", amount
        invoke(stack, "grant", "ten", amount, *terms, *SIGNED)

    # By balance, since the simulator never runs ahead of the clock, and this month may have just begun.
    grant(1000)
    invoke(stack, "limit", "ten", "--balance", *SIGNED)
    shape = "--org", "ten", "--jobs", 10, "--steps", 100_000, "--no-mishaps", "--budget", 900_000
    stack.start("simulate", "--live", *shape, "--start", datetime.fromtimestamp(LONG_AGO, UTC))
    wait_until(lambda: standing(stack, "ten")[2] == "reached", what="the limit")
    reached_at = time.monotonic()
    wait_until(lambda: len(asked()) == 10, what="ten requests to pause")
    print(f"All ten were asked {time.monotonic() - reached_at:.1f} s after the view showed the limit reached")
    wait_until(
        lambda: len(jobs("status = 'paused' AND charged_amount = used_amount")) == 10, what="ten pauses"
    )
    sent = on_topic(stack, "ten")
    assert all(partition == home_partition(alert["job_id"], 4) for partition, alert in sent)
    assert len({partition for partition, _ in sent}) > 1
    assert {Decimal(alert["budget_usd"]) for _, alert in sent} == {900_000}
    [charged] = stack.query("SELECT sum(total) AS total FROM charges WHERE org_id = 'ten'")
    assert charged["total"] >= 1000
    assert standing(stack, "ten")[2] == "reached"

    grant(9_000_000)
    wait_until(lambda: len(jobs("status = 'running' AND attempt = 2")) == 10, what="ten resumes")
