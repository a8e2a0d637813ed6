"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from typing import Any

Json = dict[str, Any]

CLICKHOUSE = {"type": "grafana-clickhouse-datasource", "uid": "rftbill-clickhouse"}
PROMETHEUS = {"type": "prometheus", "uid": "rftbill-prometheus"}

# Grafana's own currency and time units would shorten 284,163.65 to 284K, and hours to weeks.
MONEY = {"unit": "prefix:$", "decimals": 2}
HOURS = {"unit": "suffix: h", "decimals": 2}
SECONDS = {"unit": "s"}
COUNT = {"unit": "locale"}

_LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
_JOB_LINK = {"title": "Open the job", "url": "/d/rftbill-job?var-job=${__value.raw:percentencode}"}


def sql(text: str, *, over_time: bool = False) -> Json:
    return {
        "refId": "A",
        "datasource": CLICKHOUSE,
        "editorType": "sql",
        "rawSql": " ".join(text.split()),
        "format": 0 if over_time else 1,
        "queryType": "timeseries" if over_time else "table",
    }


def promql(expression: str, legend: str) -> Json:
    return {"refId": "A", "datasource": PROMETHEUS, "expr": expression, "legendFormat": legend}


def _panel(kind: str, title: str, target: Json, size: tuple[int, int], field: Json, options: Json) -> Json:
    return {
        "type": kind,
        "title": title,
        "datasource": target["datasource"],
        "gridPos": {"w": size[0], "h": size[1]},
        "targets": [target],
        "fieldConfig": {"defaults": field, "overrides": []},
        "options": options,
    }


def stat(title: str, query: str, unit: Json, width: int = 6, *, red_from: int | None = None) -> Json:
    field = unit | {"color": {"mode": "fixed", "fixedColor": "text"}}
    if red_from is not None:
        # No data takes the first colour.
        steps = [(None, "red"), (0, "green"), (red_from, "red")]
        thresholds = {"mode": "absolute", "steps": [{"value": at, "color": colour} for at, colour in steps]}
        field = unit | {"color": {"mode": "thresholds"}, "thresholds": thresholds}
    options = {"reduceOptions": {"calcs": ["last"]}, "graphMode": "none", "colorMode": "value"}
    return _panel("stat", title, sql(query), (width, 4), field, options)


def bars(title: str, query: str, unit: Json, width: int = 8) -> Json:
    """One bar for each row of (name, figure)."""
    field = unit | {"color": {"mode": "fixed", "fixedColor": "blue"}, "min": 0}
    options = {
        "reduceOptions": {"values": True, "calcs": []},
        "orientation": "horizontal",
        "displayMode": "basic",
        "valueMode": "text",
    }
    return _panel("bargauge", title, sql(query), (width, 8), field, options)


def graph(title: str, target: Json, unit: Json, width: int = 12, *, stacked: bool = False) -> Json:
    style = {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}} if stacked else {}
    field = unit | {"color": {"mode": "palette-classic"}, "custom": style}
    if target["datasource"] == CLICKHOUSE:
        field["displayName"] = "${__field.labels.series}"
    options = {"legend": _LEGEND, "tooltip": {"mode": "multi", "sort": "desc"}}
    return _panel("timeseries", title, target, (width, 8), field, options)


def table(title: str, query: str, width: int = 24, height: int = 8, **units: Json) -> Json:
    """`units` are by column. A column named `job_id` links to the job's dashboard."""
    panel = _panel("table", title, sql(query), (width, height), {"noValue": "none"}, {"showHeader": True})
    panel["fieldConfig"]["overrides"] = [
        {
            "matcher": {"id": "byName", "options": column},
            "properties": [{"id": name, "value": value} for name, value in properties.items()],
        }
        for column, properties in (units | {"job_id": {"links": [_JOB_LINK]}}).items()
    ]
    return panel


def dashboard(title: str, about: str, since: str, variables: list[Json], panels: list[Json]) -> Json:
    """Panels fill rows of 24 columns from the left."""
    x = y = 0
    for number, panel in enumerate(panels, 1):
        place = panel["gridPos"]
        panel |= {"id": number, "gridPos": place | {"x": x, "y": y}}
        x, y = (x + place["w"], y) if x + place["w"] < 24 else (0, y + place["h"])
    link = {"type": "dashboards", "tags": ["rftbill"], "title": "rftbill", "icon": "dashboard", "tooltip": ""}
    link_options = {"asDropdown": False, "includeVars": True, "keepTime": False, "targetBlank": False}
    return {
        "uid": f"rftbill-{title.lower()}",
        "title": title,
        "description": about,
        "tags": ["rftbill"],
        "schemaVersion": 42,
        "timezone": "utc",
        "time": {"from": since, "to": "now"},
        "refresh": "10s",
        "links": [link | link_options],
        "templating": {"list": variables},
        "panels": panels,
    }
