"""Grafana's dashboards, and their panels' queries."""

import json

from support.operating import ROOT

GRAFANA = ROOT / "deploy/grafana"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (GRAFANA / "dashboards").glob("*.json")}


def title(panel):
    return panel["title"].removesuffix(", in ${currency}")


def queries(dashboard, language="rawSql"):
    panels = DASHBOARDS[dashboard]["panels"]
    return {title(panel): t[language] for panel in panels for t in panel["targets"] if language in t}
