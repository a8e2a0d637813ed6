"""The panels and rules that read Prometheus, against a real worker's metrics."""

import json
import re
from urllib.parse import quote

import pytest
import yaml

from deploy.panels import queries
from rftbill.local.ports import HOST, reserved_port
from rftbill.local.process import Child
from support.operating import ROOT, get, metrics_port, tool
from support.repairing import one_hour_job, settle
from support.waiting import wait_until

EVENTS = one_hour_job("midnight")


@pytest.fixture(scope="module")
def billed(module_deployment):
    module_deployment.setup().start_worker()
    settle(module_deployment, EVENTS)
    return module_deployment


def test_metrics_in_panels_and_rules_exist_on_a_worker_and_name_no_job(billed):
    exposed = get(metrics_port(billed.processes[0]), "/metrics")[1]
    rules = yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())["groups"][0]["rules"]
    expressions = [*queries("pipeline", "expr").values(), *(rule["expr"] for rule in rules)]
    used = set(re.findall(r"rftbill_\w+", " ".join(expressions)))
    used.remove("rftbill_webhook_failing_seconds")  # a gateway's, which the test of webhooks reads
    assert used
    assert used <= set(re.findall(r"^rftbill_\w+", exposed, re.MULTILINE))
    assert not re.search("midnight|acme", exposed)


@pytest.mark.tools
def test_prometheus_answers_its_panels(billed, tmp_path):
    targets = [{"targets": [f"{HOST}:{metrics_port(billed.processes[0])}"]}]
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [{"job_name": "worker"}]}
    config["scrape_configs"][0]["static_configs"] = targets
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))

    def figures(expression):
        query = quote(expression.replace("$__rate_interval", "1m"))
        status, body = get(port, f"/api/v1/query?query={query}")
        return (
            [float(found["value"][1]) for found in json.loads(body)["data"]["result"]]
            if status == 200
            else []
        )

    with reserved_port() as port:
        flags = [
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{port}",
        ]
        server = Child("Prometheus", [tool("prometheus"), *flags], tmp_path / "log", {}, cwd=tmp_path)
        try:
            panels = queries("pipeline", "expr")
            wait_until(lambda: figures(panels["Throughput"]), what="two scrapes")
            billed.send(EVENTS[:1])
            wait_until(lambda: sum(figures(panels["Throughput"])) > 0, what="a repeated event to show")
            wait_until(lambda: figures(panels["Flush time"])[0] > 0, what="its flush to show")
            wait_until(lambda: figures(panels["Lag"]) == [0] * 4, what="no lag")
            assert figures(panels["Workers ready"]) == [1]
            assert 0 <= figures(panels["Freshness over time"])[0] < 60
        finally:
            server.kill()
