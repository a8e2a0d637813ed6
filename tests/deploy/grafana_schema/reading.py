"""What a person would find wrong with a panel, in the text that Grafana's library makes of its rows."""

import json
import os
import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from support.operating import succeed, tool

HERE = Path(__file__).parent
# In pixels: a laptop's dashboard, a panel's and a cell's padding, and a digit or an average letter.
SCREEN, PANEL_PADDING, CELL_PADDING, LETTER = 1200, 26, 13, 7.8
LARGE = {"money": Decimal("1234567.80"), "number": 12345}


def field(name, clickhouse_type, values):
    """A column as Grafana's ClickHouse plugin hands it over. Two decimals mean money, except in `hours`."""
    kind = re.sub(r"(Nullable|LowCardinality)\(", "", clickhouse_type)
    kinds = {
        "String|Enum": "string",
        "Date": "time",
        r"Decimal\(\d+, 2\)": "money",
        "U?Int|Float|Decimal": "number",
    }
    [kind, *_] = [found for pattern, found in kinds.items() if re.match(pattern, kind)]
    kind = "number" if name == "hours" else kind
    return {"name": name, "kind": kind, "nullable": "Nullable" in clickhouse_type, "values": list(values)}


def with_extremes(fields):
    """All rows, then the first alone: as it is, with large figures and ids of digits, and with nulls."""

    def alone(value):
        return [one | {"values": [value(one, one["values"][0])]} for one in fields]

    return [
        fields,
        alone(lambda _, first: first),
        alone(lambda one, first: (LARGE | {"string": "0012345"}).get(one["kind"], first)),
        alone(lambda one, first: None if one["nullable"] and one["kind"] != "string" else first),
    ]


def _frame(panel, fields):
    def plain(value):
        if isinstance(value, datetime):
            return value.timestamp() * 1000
        return float(value) if isinstance(value, Decimal) else value

    frame = [
        {
            "name": one["name"],
            "type": one["kind"].replace("money", "number"),
            "values": list(map(plain, one["values"])),
        }
        for one in fields
    ]
    if panel["type"] != "timeseries":
        return frame
    # The plugin makes the text column a label of the figures. One series stands for all.
    time, series, figure = frame
    return [time, figure | {"labels": {series["name"]: series["values"][0]}}]


def displayed(cases):
    """What Grafana would draw for each (panel, fields)."""
    if not (HERE / "node_modules/@grafana/data").exists():
        pytest.skip(f"run `npm install` in {HERE}, as `make test-tools` does")
    asked = json.dumps([{"panel": panel, "fields": _frame(panel, fields)} for panel, fields in cases])
    english = os.environ | {"LC_ALL": "en_US.UTF-8"}
    return json.loads(succeed(tool("node"), HERE / "display.cjs", input=asked, env=english))


def _cell_fault(kind, value, text):
    if value is None:
        return None if re.fullmatch("[a-z ]+", text) else "a null is not put in words"
    if kind == "string":
        return None if text == (value.strip() or text) else "text is changed"
    if kind == "money":
        return None if text == f"{value:,.2f}" else "money is not in full, with separators and no symbol"
    if kind == "number" and re.search(r"(?<![.\d])\d{4}", text) and not text.endswith("%"):
        return "a number has no separators"
    return None


def _table_faults(panel, fields, columns):
    """A table scrolls once its columns without a width have shrunk to their least."""
    room = SCREEN * panel["gridPos"]["w"] / 24 - PANEL_PADDING
    if sum(column["width"] or column["min_width"] for column in columns) > room:
        yield "a column is off the screen"
    for one, column in zip(fields, columns, strict=True):
        longest = max(map(len, [column["heading"], *column["cells"]]))
        if column["width"] and longest * LETTER + CELL_PADDING > column["width"]:
            yield f"{one['name']} is cut short"


def faults(panel, fields, shown):
    columns, figures = shown["columns"], shown["figures"]
    if panel["type"] == "timeseries":
        if columns[1]["heading"] != fields[1]["values"][0]:
            yield "a series has no name"
        fields = [fields[0], fields[2]]
    if any(one["kind"] == "money" for one in fields) and "${currency}" not in panel["title"]:
        yield "the currency is not named"
    for one, column in zip(fields, columns, strict=True):
        for value, text in zip(one["values"], column["cells"], strict=True):
            if fault := _cell_fault(one["kind"], value, text):
                yield fault
    if panel["type"] == "table":
        yield from _table_faults(panel, fields, columns)
    if panel["type"] == "bargauge" and [name for name, _ in figures] != fields[0]["values"]:
        yield "a bar has not its row's name"
    if panel["type"] in ("stat", "bargauge") and [text for _, text in figures] != columns[-1]["cells"]:
        yield "a figure is not its row's"
