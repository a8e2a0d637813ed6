"""The deployment's files, checked by the tools that will read them."""

import json
import re
import shutil
import sys
from dataclasses import fields
from xml.etree import ElementTree

import pytest
import yaml

from rftbill.cli import main
from rftbill.settings import Settings, variable
from support.operating import ROOT, succeed, tool

GRAFANA = ROOT / "deploy/grafana"
RULES = yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())["groups"][0]["rules"]
ALERTS = json.loads((GRAFANA / "provisioning/alerting/rftbill.json").read_text())["groups"][0]["rules"]
SETTINGS = {variable(setting.name): setting.default for setting in fields(Settings)}


@pytest.mark.tools
def test_compose_is_valid_pinned_and_on_loopback():
    config = succeed(tool("docker-compose"), "--profile", "*", "config", "--format", "json", cwd=ROOT)
    services = json.loads(config)["services"]
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"]), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or (ROOT / mount["source"]).exists(), name
        assert "build" not in service or service["pull_policy"] == "build", name
    assert services["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ENABLED"] == "false"
    kafka = services["kafka"]["environment"]
    assert kafka["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == "1"
    assert int(kafka["KAFKA_OFFSETS_RETENTION_MINUTES"]) >= Settings().retention_days * 24 * 60
    [logs] = [one for one in services["clickhouse"]["volumes"] if "config.d" in one["target"]]
    expiring = {log.tag for log in ElementTree.parse(logs["source"]).getroot() if log.findtext("ttl")}
    assert {"query_log", "text_log", "trace_log", "part_log", "metric_log"} <= expiring
    watched = {name for name, service in services.items() if "healthcheck" in service}
    assert watched == {"kafka", "clickhouse", "worker", "api", "gateway", "prometheus", "grafana"}


@pytest.mark.tools
def test_the_kustomize_base_builds_pods_that_are_confined_and_use_real_commands_and_settings():
    resources = list(yaml.safe_load_all(succeed(tool("kubectl"), "kustomize", ROOT / "deploy/kubernetes")))
    [shared] = [resource["data"] for resource in resources if resource["kind"] == "ConfigMap"]
    pods = [found["spec"]["template"]["spec"] for found in resources if "template" in found.get("spec", {})]
    assert sorted(pod["containers"][0]["args"][0] for pod in pods) == ["api", "gateway", "setup", "worker"]
    Settings.load(shared)
    for pod in pods:
        [container] = pod["containers"]
        command, *arguments = container["args"]
        main.get_command(None, command).make_context(command, arguments)
        names = {*shared, *(setting["name"] for setting in container["env"])}
        assert {name.removesuffix("_FILE") for name in names} <= SETTINGS.keys()
        role = "operator" if command == "gateway" else command
        assert variable(f"clickhouse_{role}_login_file") in names
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.tools
def test_the_kustomize_base_follows_the_kubernetes_schema(tmp_path):
    (tmp_path / "all.yaml").write_text(succeed(tool("kubectl"), "kustomize", ROOT / "deploy/kubernetes"))
    assert "passed" in succeed(tool("kubernetes-validate"), "--strict", tmp_path / "all.yaml")


@pytest.mark.tools
def test_the_example_cron_job_is_valid_and_uses_a_real_command_and_settings():
    path = ROOT / "deploy/kubernetes/prune.yaml"
    pod = yaml.safe_load(path.read_text())["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    command, *arguments = container["args"]
    main.get_command(None, command).make_context(command, arguments)
    assert {setting["name"].removesuffix("_FILE") for setting in container["env"]} <= SETTINGS.keys()
    assert "passed" in succeed(tool("kubernetes-validate"), "--strict", path)


@pytest.mark.tools
def test_prometheus_accepts_its_files_and_fires_the_right_alerts():
    succeed(tool("promtool"), "check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    succeed(tool("promtool"), "test", "rules", ROOT / "tests/deploy/rules_test.yml")


def test_grafanas_json_is_what_its_source_builds(tmp_path):
    succeed(sys.executable, GRAFANA / "source/build.py", tmp_path)
    built = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*.json")}
    committed = {path.relative_to(GRAFANA): path.read_text() for path in GRAFANA.rglob("*.json")}
    assert built == committed, "run python deploy/grafana/source/build.py"


@pytest.mark.tools
def test_dashboards_follow_grafanas_schema(tmp_path):
    schema, node = ROOT / "tests/deploy/grafana_schema", tool("node")
    if not (schema / "node_modules").exists():
        pytest.skip(f"run `npm install` in {schema}, as `make test-tools` does")
    (tmp_path / "node_modules").symlink_to(schema / "node_modules")
    shutil.copy(schema / "types.ts", tmp_path)
    source = "import type { Dashboard } from './types';\n"
    for path in (GRAFANA / "dashboards").glob("*.json"):
        text = path.read_text()
        source += f"const {path.stem}: Dashboard = {text};\n"
    # The check can fail: the compiler reports each of these lines unless it finds an error in the next.
    for number, (right, wrong) in enumerate((("graphMode", "graphMood"), ('"value"}', '"loud"}'))):
        spoiled = json.dumps(json.loads(text)).replace(right, wrong, 1)
        source += f"// @ts-expect-error\nconst spoiled{number}: Dashboard = {spoiled};\n"
    (tmp_path / "all.ts").write_text(source)
    options = "--noEmit --strict --skipLibCheck --module preserve --target es2022"
    succeed(node, "node_modules/typescript/bin/tsc", *options.split(), "all.ts", cwd=tmp_path)


def test_panels_and_alerts_name_data_sources_that_are_provisioned():
    sources = yaml.safe_load((GRAFANA / "provisioning/datasources/rftbill.yml").read_text())["datasources"]
    text = "".join(path.read_text() for path in GRAFANA.rglob("*.json"))
    named = set(re.findall(r'"type": "([\w-]+)",\s+"uid": "([\w-]+)"', text))
    assert named == {(source["type"], source["uid"]) for source in sources}


def test_every_alert_has_a_runbook_and_none_takes_no_data_for_good_news():
    headings = re.findall(r"^## (.+)", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE)
    sections = {f"docs/runbooks.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    assert {rule["annotations"]["runbook"] for rule in RULES + ALERTS} <= sections
    assert {(alert["noDataState"], alert["execErrState"]) for alert in ALERTS} == {("NoData", "Error")}
