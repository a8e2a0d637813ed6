"""Every panel, variable and alert query, run as Grafana's user on jobs whose figures are worked out here."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import ANY
from urllib.parse import quote

import clickhouse_connect
import pytest

from deploy.grafana_schema.reading import displayed, faults, field, with_extremes
from deploy.panels import DASHBOARDS, GRAFANA, queries, title
from support.operating import ROOT
from support.waiting import wait_until

ALERTS = json.loads((GRAFANA / "provisioning/alerting/rftbill.json").read_text())["groups"][0]["rules"]
MODEL, GRADER = "o4-mini-2025-04-16", "gpt-4.1-2025-04-14"  # $100 an hour; $2 and $8 a million tokens
START = datetime(2025, 9, 1, tzinfo=UTC)
SEPTEMBER = START, START + timedelta(days=30)
SUMMER = START - timedelta(days=31), SEPTEMBER[1]
PRICES = (ROOT / "pipeline/rftbill/ledger/default-prices.toml").read_text().replace('"USD"', '"eur"')
PRICES += f"""
[[training]]
model = "{MODEL}"
hardware = "H200"
per_hour = "2000"

[[discount]]
org_id = "1001"
percent = "10"

[[cost]]
hardware = "H200"
per_gpu_hour = "3.50"
"""


def hour(number):
    return START + timedelta(hours=number)


def event(job_id, at_hour, kind, **fields):
    return {"type": kind, "job_id": job_id, "at": hour(at_hour).isoformat(), "attempt": 1} | fields


def usage(job_id, at_hour, step, read=0, written=0):
    tokens = {"prompt_tokens": read, "completion_tokens": written}
    return event(job_id, at_hour, "grader_usage", step=step, usage_id="u", model=GRADER, usage=tokens)


# Invoiced, and the only job whose cost is known. It keeps 2 h at 1,800, and holds 8 GPUs for 3 h at 3.50.
NODE = {"gpus": 8, "hardware": "H200"}
AUGUST = [
    event("2002", -48, "job_created", org_id="1001", model=MODEL),
    event("2002", -48, "attempt_started", **NODE),
    event("2002", -47, "step_committed", step=1, seconds=3600, phases={"rollout": 3600}),
    event("2002", -47, "checkpoint_saved", step=1),
    event("2002", -46, "step_committed", step=2, seconds=3600),
    event("2002", -46, "worker_crashed", reason="gpu_fault", worker_id="17"),
    event("2002", -46, "attempt_started", attempt=2, restores={"attempt": 1, "step": 1}, **NODE),
    event("2002", -45, "step_committed", attempt=2, step=2, seconds=3600),
    event("2002", -45, "job_succeeded", attempt=2),
]
EVENTS = [
    # Keeps 1.5 h and $2 of tokens, and loses 1 h and $6 of tokens to a crash.
    event("crashed", 0, "job_created", org_id="acme", model=MODEL),
    event("crashed", 0, "heartbeat", attempt=0, worker_id="w", phase="queued", seconds=360),
    event("crashed", 0, "attempt_started"),
    event("crashed", 1, "step_committed", step=1, seconds=3600, phases={"rollout": 2700, "update": 900}),
    usage("crashed", 1, 1, read=1_000_000),
    event("crashed", 1, "checkpoint_saved", step=1),
    event("crashed", 2, "step_committed", step=2, seconds=3600),
    usage("crashed", 2, 2, read=3_000_000),
    event("crashed", 2, "worker_crashed"),
    event("crashed", 2, "attempt_started", attempt=2, restores={"attempt": 1, "step": 1}),
    event("crashed", 3, "step_committed", attempt=2, step=2, seconds=1800),
    event("crashed", 3, "job_succeeded", attempt=2),
    # 2 h, ending at midnight sharp. Then $8 of tokens come late, and it gets a credit of $10.
    event("midnight", 22, "job_created", org_id="beta", model=MODEL),
    event("midnight", 22, "attempt_started"),
    event("midnight", 24, "step_committed", step=1, seconds=7200),
    event("midnight", 24, "job_succeeded"),
    # 1 h captured and 0.5 h pending, and no word since.
    event("running", 30, "job_created", org_id="beta", model=MODEL, total_steps=10),
    event("running", 30, "attempt_started"),
    event("running", 31, "step_committed", step=1, seconds=3600),
    event("running", 31, "checkpoint_saved", step=1),
    event("running", 32, "step_committed", step=2, seconds=1800),
    event("held", 40, "job_cancelled", attempt=0),
    event("refused", 0, "no_such_type"),
]
PARTITIONS = [(number, ANY, ANY, 0, ANY, 0) for number in range(4)]
COSTED = 1, 0, 3600, 84, 3516, 3516, pytest.approx(2 / 3)
LOST, LOST_UNCOSTED = (1, 0, 28, 28), (1, 1, None, None)
EXPECTED = {
    "margin": {  # of August and September
        "Revenue": [(4100,)],
        "Cost": [(None,)],
        "Margin": [(None,)],
        "Goodput": [(0.7,)],
        "Jobs of unknown cost": [(3,)],
        "Margin of the other jobs": [(3516,)],
        "Margin and goodput by month": [
            ("2025-09", 4, 3, 500, None, None, 0, pytest.approx(5 / 7)),
            ("2025-08", *COSTED),
        ],
        "Margin and goodput by organisation": [
            ("1001", *COSTED),
            ("beta", 2, 2, 348, None, None, None, 0.875),
            ("acme", 1, 1, 152, None, None, None, 0.5),
            ("", 1, 0, 0, 0, 0, 0, None),  # the held job, which never ran
        ],
        "Margin and goodput by model": [
            (MODEL, 4, 3, 4100, None, None, 3516, 0.7),
            ("", 1, 0, 0, 0, 0, 0, None),
        ],
        "Margin and goodput by hardware": [
            ("H200", *COSTED),
            ("not reported", 4, 3, 500, None, None, 0, pytest.approx(5 / 7)),
        ],
        "Lost cost by reason": [("gpu_fault", *LOST), ("crash", *LOST_UNCOSTED)],
        "Lost cost by hardware": [("H200", *LOST), ("not reported", *LOST_UNCOSTED)],
        "Lost cost by crashed worker": [("17", *LOST), ("not reported", *LOST_UNCOSTED)],
        "Checkpoint advice (whole fleet, latest 30 days)": [  # one failure is too few for advice
            (MODEL, "H200", 8, 1, 10800, None, 3600, None, None, None),
            (MODEL, "not reported", None, 1, 25200, None, 3600, None, None, None),
        ],
    },
    "revenue": {
        "Revenue, net of credits": [(360,)],  # the credit is dated today
        "Adjustments": [(8,)],
        "Credits": [(0,)],
        "Accrued, not yet charged (now)": [(150,)],
        "Revenue by day": [
            (hour(0), "grader_input", 2),
            (hour(0), "training", 150),
            (hour(24), "grader_output", 8),
            (hour(24), "training", 200),
        ],
        "By organisation (top 15)": [("beta", 208), ("acme", 152)],
        "By model, before credits": [(MODEL, 350), (GRADER, 10)],
        "By item": [("training", 350), ("grader_output", 8), ("grader_input", 2)],
        "By hardware, meter and tier": [],  # tests/finance/test_price_cases.py has jobs for these two
        "Discounts given (top 15)": [],
        "Credits and adjustments": [(hour(24), "midnight", "beta", "adjustment", 8, "", "")],
        "Largest jobs": [("midnight", "beta", 208), ("crashed", "acme", 152)],
        "Owed now, by days overdue (top 200)": [("1001", ANY, 0, 0, 0, ANY, 0, 3600)],
    },
    "fleet": {
        "Running jobs": [(1,)],
        "Time at risk": [(0.5,)],
        "Work at risk": [(50,)],
        "Time lost (whole months)": [(1,)],
        "Lost work's price (whole months)": [(106,)],
        "Unfinished jobs": [("running", 1)],
        "Time by phase, of jobs active in the range": [("rollout", 0.75), ("update", 0.25), ("queued", 0.1)],
        "Lost work's price by cause": [("crash", 106)],
        "Running jobs, by work at risk": [("running", "beta", 1, 2, 10, 150, 50, None, hour(32))],
        "Jobs that lost most": [("crashed", "acme", "crash", 1, 106)],
    },
    "job": {
        "Job": [("acme", MODEL, "succeeded", 2, 2, None, hour(0), hour(3), "", "")],
        "Used so far": [(152,)],
        "Charged": [(152,)],
        "Accrued, not yet charged": [(0,)],
        "At risk": [(0,)],
        "Time by fate": [
            ("billed", 1.5),
            ("captured", 0),
            ("pending", 0),
            ("lost", 1),
            ("free", 0.1),
            ("excluded", 0),
        ],
        "Time by phase": [("rollout", 0.75), ("update", 0.25), ("queued", 0.1)],
        "Work by fate": [
            ("billed", "grader_input", GRADER, "", 1_000_000, None, 2),
            ("billed", "training", MODEL, "", 5400, Decimal("1.5"), 150),
            ("lost", "grader_input", GRADER, "", 3_000_000, None, 6),
            ("lost", "training", MODEL, "", 3600, 1, 100),
        ],
        "Charges": [(1, "succeeded", hour(3), ANY, 152, ANY, "")],
        "Charge lines": [
            (1, "grader_input", GRADER, "", 1_000_000, None, None, 2, 2),
            (1, "training", MODEL, "", 5400, Decimal("1.5"), None, 100, 150),
        ],
        "Pick a recent job": [
            (job_id, ANY, ANY, ANY) for job_id in ("held", "running", "midnight", "crashed", "2002")
        ],
    },
    "pipeline": {
        "Freshness": [(pytest.approx(30, abs=30),)],
        "Records unread": [(0,)],
        "Stalled partitions": [(0,)],
        "Overdue charges": [(0,)],
        "Held jobs": [(1,)],
        "Unresolved dead letters": [(1,)],
        "Charges issued": [],  # all were issued today
        "Partitions": PARTITIONS,
        "Holds": [("held", "", "", 1, ANY, ANY)],
        "Dead letters by cause": [(ANY, 1, ANY, ANY)],
        "Overdue, silent or audited wrong": [("silent_job", "running", "attempt 1, step 2", hour(32))],
    },
}


@pytest.fixture(scope="module")
def billed(module_deployment, tmp_path_factory):
    book = tmp_path_factory.mktemp("prices") / "prices.toml"
    book.write_text(PRICES)
    deployment = module_deployment.setup(book)
    deployment.start_worker()
    deployment.send(AUGUST)
    deployment.run("close", "2025-08", "--wait", 180)
    deployment.send(EVENTS)
    deployment.wait()
    deployment.send([usage("midnight", 23, 1, written=1_000_000)])
    deployment.run("credit", "midnight", "10", "--reason", "slow queue", "--approver", "support", "--id", "1")
    deployment.wait()
    wait_until(lambda: deployment.query("SELECT 1 FROM partitions WHERE settled_at > 0 AND lag = 0")[3:])
    return deployment


def expand(sql, period=SEPTEMBER, org="*", job="crashed"):
    """What Grafana and its ClickHouse plugin make of a query's variables and macros."""
    start, end = (f"toDateTime({moment.timestamp():.0f})" for moment in period)
    sql = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= {start} AND \1 <= {end}", sql)
    sql = re.sub(r"\$__timeInterval\((\w+)\)", r"toStartOfInterval(toDateTime(\1), INTERVAL 60 second)", sql)
    sql = sql.replace("$__fromTime", start).replace("$__toTime", end)
    return re.sub(r"\$\{(org|job):percentencode}", lambda m: quote({"org": org, "job": job}[m[1]], "*"), sql)


@pytest.fixture(scope="module")
def answer(billed, servers):
    client = clickhouse_connect.get_client(
        dsn=servers.clickhouse_url("grafana"), database=billed.settings.database, tz_mode="aware"
    )

    yield lambda sql, **choices: client.query(expand(sql, **choices), settings={"max_execution_time": 60})
    client.close()


@pytest.fixture(scope="module")
def ask(answer):
    return lambda sql, **choices: answer(sql, **choices).result_rows


@pytest.mark.parametrize("dashboard", sorted(DASHBOARDS))
def test_every_panel_shows_the_right_figures(ask, dashboard):
    period = SUMMER if dashboard == "margin" else SEPTEMBER
    assert {title: ask(sql, period=period) for title, sql in queries(dashboard).items()} == EXPECTED[
        dashboard
    ]


@pytest.fixture(scope="module")
def results(answer):
    """Each ClickHouse panel with its columns, over all time and for the job whose ids are digits."""
    found = []
    for panel in (panel for dashboard in DASHBOARDS.values() for panel in dashboard["panels"]):
        if sql := panel["targets"][0].get("rawSql"):
            result = answer(sql, period=(SUMMER[0], datetime.now(UTC) + timedelta(days=1)), job="2002")
            assert result.result_rows, panel["title"]
            types = [kind.name for kind in result.column_types]
            columns = zip(result.column_names, types, zip(*result.result_rows, strict=True), strict=True)
            found.append((panel, [field(*column) for column in columns]))
    return found


def all_faults(results):
    cases = [(panel, rows) for panel, fields in results for rows in with_extremes(fields)]
    judged = zip(cases, displayed(cases), strict=True)
    return {(title(case[0]), fault) for case, shown in judged for fault in faults(*case, shown)}


@pytest.mark.tools
def test_grafanas_library_makes_every_panel_readable(results):
    assert sorted(all_faults(results)) == []


@pytest.mark.tools
def test_an_unknown_cost_is_said_to_be_unknown(results):
    chosen = {title(panel): (panel, fields) for panel, fields in results}
    cost, by_month = displayed([chosen["Cost"], chosen["Margin and goodput by month"]])
    assert cost["figures"] == [[None, "unknown"]]
    assert list(zip(*(column["cells"] for column in by_month["columns"]), strict=True)) == [
        ("2025-09", "4", "3", "500.00", "unknown", "unknown", "0.00", "71.4%"),
        ("2025-08", "1", "0", "3,600.00", "84.00", "3,516.00", "3,516.00", "66.7%"),
    ]


@pytest.mark.tools
def test_the_check_finds_fault_with_a_unit_for_the_whole_panel_and_default_widths(results):
    plain = {"fieldConfig": {"defaults": {"unit": "prefix:$", "decimals": 2}, "overrides": []}}
    spoiled = [(panel | plain | {"title": title(panel)}, fields) for panel, fields in results]
    assert all_faults(spoiled) >= {
        ("By organisation (top 15)", "text is changed"),
        ("By hardware, meter and tier", "a bar has not its row's name"),
        ("Charged", "money is not in full, with separators and no symbol"),
        ("Charged", "the currency is not named"),
        ("Charge lines", "a column is off the screen"),
        ("Cost", "a null is not put in words"),
    }


def test_todays_panels_show_the_credit_and_what_was_issued(ask):
    today = datetime.now(UTC) - timedelta(days=1), datetime.now(UTC) + timedelta(days=1)
    revenue = {title: ask(sql, period=today) for title, sql in queries("revenue").items()}
    assert revenue["Credits"] == revenue["Revenue, net of credits"] == [(-10,)]
    assert revenue["Credits and adjustments"] == [
        (ANY, "midnight", "beta", "credit", -10, "slow queue", "support")
    ]
    assert sum(count for _, _, count in ask(queries("pipeline")["Charges issued"], period=today)) == 5
    assert ask(queries("fleet")["Lost work's price (whole months)"], period=today) == [(0,)]


def test_a_charge_at_midnight_is_in_one_day_only(ask):
    sql = queries("revenue")["Revenue, net of credits"]
    assert [ask(sql, period=(hour(at), hour(at + 24))) for at in (0, 24)] == [[(152,)], [(208,)]]


def test_variables_narrow_the_panels_and_stay_text(ask):
    variables = [found for dashboard in DASHBOARDS.values() for found in dashboard["templating"]["list"]]
    options = {(found["name"], *ask(found["query"])) for found in variables if found["type"] == "query"}
    assert options == {("org", ("1001",), ("acme",), ("beta",)), ("currency", ("EUR",))}
    assert ask(queries("margin")["Margin"], period=SUMMER, org="1001") == [(3516,)]
    assert ask(queries("margin")["Lost cost by reason"], period=SUMMER, org="1001") == [("gpu_fault", *LOST)]
    assert ask(queries("revenue")["Revenue, net of credits"], org="acme") == [(152,)]
    assert ask(queries("fleet")["Running jobs"], org="acme") == [(0,)]
    assert ask(queries("job")["Charges"], job="\\') OR (1 = 1) --") == []


def test_a_book_that_names_no_currency_is_in_dollars(ask):
    sql = DASHBOARDS["job"]["templating"]["list"][-1]["query"]
    assert ask(sql.replace("price_books", "(SELECT '{}' AS document, now() AS published_at)")) == [("USD",)]


def test_a_discount_is_counted_in_each_items_own_unit(ask):
    sql = queries("revenue")["Discounts given (top 15)"]
    assert ask(sql, period=SUMMER) == [("1001", 400)]
    for item, given in (("grader_web_search", 1440), ("grader_input", Decimal("1.44"))):
        lines = f"(SELECT * REPLACE ('{item}' AS item, NULL AS hours) FROM charge_lines)"
        assert ask(sql.replace("charge_lines", lines), period=SUMMER) == [("1001", given)]


def test_rftbill_sql_reads_what_grafana_can(billed, ask):
    panels = " ".join(sql for name in DASHBOARDS for sql in queries(name).values())
    views = set(re.findall(r"FROM (\w+)", panels))
    assert not any(view.startswith("store_") for view in views)
    sql = "SELECT " + " + ".join(f"(SELECT count() FROM {view})" for view in views)
    assert billed.run("sql", sql).stdout == f"{ask(sql)[0][0]}\n"


@pytest.mark.slow
def test_each_alert_fires_on_its_own_trouble(billed, ask):
    """Last, since it stops the worker and spoils the data."""

    def found():
        answers = {alert["title"]: ask(alert["data"][0]["model"]["rawSql"]) for alert in ALERTS}
        return {title: rows[0][0] if rows else "no data" for title, rows in answers.items()}

    def rewrite(table, changes, where):
        source = f"{billed.settings.database}.{table}"
        billed.command(f"INSERT INTO {source} SELECT * REPLACE ({changes}) FROM {source} FINAL WHERE {where}")

    quiet = {"Stalled partition": 0, "Overdue charge": 0, "Old hold": 0, "Dead letters": 1, "Silent job": 1}
    quiet["Coming hold"] = 0
    assert found() == quiet | {"Audit difference": "no data"}
    billed.run("audit")
    assert found() == quiet | {"Audit difference": 0}

    rewrite("store_charges", "total + 1 AS total", "job_id = 'crashed'")
    assert billed.run("audit", check=False).returncode == 1
    billed.processes[0].stop()
    long_ago = "now() - INTERVAL 2 HOUR"
    rewrite("store_partitions", f"{long_ago} AS settled_at", "partition = 2")
    rewrite("store_jobs", f"{long_ago} AS held_since", "job_id = 'held'")
    rewrite("store_jobs", f"true AS due, {long_ago} AS updated_at", "job_id = 'midnight'")
    rewrite("store_jobs", "now() AS last_seen_at, ['unpriced'] AS flags", "job_id = 'running'")
    firing = found()
    assert firing.pop("Audit difference") > 0
    assert firing == dict.fromkeys(quiet, 1) | {"Silent job": 0}
    assert billed.run("status", check=False).stdout.startswith(
        "Billing is NOT up to date: Workers, Partitions, Charges, Holds, Dead letters, Audit.\n"
    )
