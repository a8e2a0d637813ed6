"""`rftbill bill`: the scenarios, and files as people save them."""

import codecs
import json
from decimal import Decimal
from pathlib import Path

import pytest

from support.commands import run

SCENARIOS = Path(__file__).parents[1] / "scenarios"
NAMES = sorted(path.name.split(".")[0] for path in SCENARIOS.glob("*.charges.jsonl"))
SUCCESS = (SCENARIOS / "success.jsonl").read_bytes()


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def totals(done):
    return [charge["total"] for charge in parsed(done.stdout)]


@pytest.fixture(scope="module")
def charges():
    files = [SCENARIOS / f"{name}.jsonl" for name in NAMES]
    assert len(files) == 17
    return parsed(run("bill", *files, "--prices", SCENARIOS / "prices.toml", "--json").stdout)


@pytest.mark.parametrize("name", NAMES)
def test_scenario(name, charges):
    expected = parsed((SCENARIOS / f"{name}.charges.jsonl").read_text())
    found = [charge for charge in charges if charge["job_id"] == expected[0]["job_id"]]
    for charge in expected + found:
        charge["lines"].sort(key=lambda line: (line["item"], line["model"], line["unit_price"]))
    assert [{field: charge[field] for field in expected[0]} for charge in found] == expected


def test_a_charge_has_the_published_fields(charges):
    (charge,) = (charge for charge in charges if charge["job_id"] == "ftjob-success")
    fields = charge["charge_id"], charge["org_id"], charge["at"], charge["currency"]
    assert fields == ("ftjob-success/1", "org-acme", "2026-03-02T06:00:01Z", "USD")


def test_the_table_for_the_documented_examples():
    table = run("bill", SCENARIOS.parents[1] / "schemas/examples.jsonl").stdout
    assert "3,600 s" in table
    assert table.endswith("Total: 150.29 USD in 4 charges\n")


def test_byte_order_marks_crlf_blank_lines_and_no_last_newline():
    saved = codecs.BOM_UTF8 + SUCCESS.replace(b"\n", b" \r\n\r\n")
    assert totals(run("bill", "-", "--json", input=(saved + saved).rstrip())) == ["400.00"]


def test_utf_16_is_named():
    done = run("bill", "-", input=SUCCESS.decode().encode("utf-16"), check=False)
    assert done.returncode == 1
    assert "UTF-16; save it as UTF-8" in done.stderr


def test_refusals_and_holds_are_placed_and_the_rest_is_billed(tmp_path):
    good, bad = SCENARIOS / "success.jsonl", tmp_path / "bad.jsonl"
    rival = SUCCESS.splitlines()[6].replace(b"1440", b"1")
    orphan = b'{"type": "job_failed", "job_id": "orphan", "at": 1772409600, "attempt": 0}'
    bad.write_bytes(b"\n".join([b"{oops", b"", rival, b"x" * 200_000, orphan]))
    done = run("bill", good, bad, "--json", check=False)
    assert (done.returncode, totals(done)) == (1, ["400.00"])
    starts = [
        f"{bad}:1: refused: record: broken JSON",
        f"{bad}:3: refused: seconds: conflicts with an earlier step_committed",
        f"{bad}:4: refused: record: above the limit",
        f"{bad}:5: held: job orphan: job_created is missing",
    ]
    assert [
        line[: len(start)] for line, start in zip(done.stderr.splitlines(), starts, strict=True)
    ] == starts


def test_simulate_piped_into_bill_gives_the_truth_file(tmp_path):
    simulated = run("simulate", "--jobs", 12, "--seed", 4, "--truth", tmp_path / "truth.json")
    truth = {job: Decimal(total) for job, total in json.loads((tmp_path / "truth.json").read_text()).items()}
    billed = dict.fromkeys(truth, 0)
    for charge in parsed(run("bill", "-", "--json", input=simulated.stdout).stdout):
        billed[charge["job_id"]] += Decimal(charge["total"])
    assert (len(truth), billed) == (12, truth)
    assert f"${sum(truth.values()):,}" in simulated.stderr
