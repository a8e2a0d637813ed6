"""`rftbill invoice` and `rftbill explain`, on what a real worker stored."""

import json
import subprocess
import sys

import pytest

from finance.documents.reading import Page, pdf_text
from finance.office import HOSTILE, Office, job, simple_job
from rftbill.errors import Unknown
from rftbill.finance.documents.formats import FORMATS
from rftbill.finance.explain import as_json, explain_job

INTERNAL = "xid79-on-node-17"
CRASHED = (
    "start 1 @0; commit 1.1 10 @10; save 1.1 @10; beat 1.2 20 @30; use 1.2 a 9/2/5 @20; crash 1 @30;"
    "start 2 <1.1 @40; commit 2.2 25 @65; use 2.2 a 3/0/1 @50; save 2.2 @65; fail 2 @70"
)
PARTIES = """
[customers.org-a]
name = "株式会社サンプル"
country = "JP"
external_id = "C-17"
payment_days = 30
"""
ROLLED_BACK = (
    "start 1 @0; commit 1.1 10 @10; save 1.1 @10; commit 1.2 20 @30; pause 1 @30; start 2 <1.1 @200000"
)


@pytest.fixture(scope="module")
def office(module_deployment):
    """January is closed. Its job `crashed` has had a credit since, and February's job `held` has no rate."""
    office = Office(module_deployment)
    internal = {"reason": INTERNAL, "worker_id": INTERNAL, "grader": INTERNAL}
    office.send(
        *(event | internal for event in job("crashed", "org-a", "2025-01-10", CRASHED)),
        *job("refunded", "org-c", "2025-01-30", f"{ROLLED_BACK}; commit 2.2 5 @200005; succeed 2 @200005"),
        *job("resumed", "org-c", "2025-01-30", ROLLED_BACK),
        *simple_job("moved", "org-d", "2025-01-10", 9),
        *simple_job("open", "org-a", "2025-02-10", 7),
        *simple_job("held", "org-b", "2025-02-10", 7, model="unpriced"),
    )
    parties = office.file("parties.toml", PARTIES)
    granted = "--kind", "prepaid", "--from", "2025-01-01", "--id", "PO-17", "--reason", INTERNAL
    office.run("grant", "org-a", "15", *granted, "--approver", INTERNAL)
    office.run("close", "2025-01", "--parties", parties)
    private = "--reason", INTERNAL, "--approver", INTERNAL, "--id", INTERNAL
    office.run("credit", "crashed", "2.50", *private, "--customer-note", f"{HOSTILE}\x1b[2J")
    return office


def test_explain_tells_the_story_in_each_form(office, tmp_path):
    office.run("explain", "crashed", "--html", "-o", tmp_path / "job.html")
    page, text = Page((tmp_path / "job.html").read_bytes()), office.run("explain", "crashed").stdout_bytes
    assert b"\x1b" not in text
    assert "script" not in page.tags
    for told in (" ".join(text.decode().split()), page.text):
        assert "Crashed 2025-01-10 00:00:30" in told
        assert "from attempt 1's checkpoint at step 1" in told
        assert "35 s x $3,600.00 per hour / 3,600 = $35.00" in told
        assert f"Reason: {HOSTILE}" in told

    data = json.loads(office.run("explain", "crashed", "--json").stdout)
    assert [charge["total"] for charge in data["charges"]] == ["40.00", "-2.50"]
    assert (data["total"], data["lost_amount"]) == ("37.50", "38.00")
    [row] = office.warehouse.query("SELECT * FROM jobs WHERE job_id = 'crashed'")
    assert data["seconds"] == {fate: f"{row[f'{fate}_seconds']:.3f}" for fate in data["seconds"]}


def test_only_an_operator_sees_a_holds_cause(office):
    cause, done = "no training rate for unpriced", office.run("explain", "held")
    assert "on hold: the job is under review" in done.stdout
    assert (cause in done.stdout, cause in done.stderr) == (False, True)
    assert json.loads(office.run("explain", "held", "--json").stdout)["hold"] == "the job is under review"
    assert explain_job(office.warehouse, "held", org_id="org-b").hold == "the job is under review"


def test_billed_work_that_was_lost_is_called_free_only_beside_its_refund(office):
    """Both jobs lose work that January billed. Only one has been refunded when January closes."""
    january = Page(office.run("invoice", "org-c", "2025-01").stdout).text
    assert "Total (USD) $60.00" in january
    assert "Lost work" not in january
    february = Page(office.run("invoice", "org-c", "2025-02").stdout).text
    refund = "20 s billed on invoice INV-000002 were lost and are refunded, less 5 s of new work."
    assert refund in february
    assert "Lost work, worth $20.00 0.01 h (20 s) free" in february
    assert refund in " ".join(office.run("explain", "refunded").stdout.split())
    assert [notice.code for notice in explain_job(office.warehouse, "resumed").notices] == ["refund_due"]


@pytest.mark.slow
def test_a_job_moved_after_the_close_tells_neither_organisation_of_the_other(office):
    january = office.run("invoice", "org-d", "2025-01").stdout
    why = "--reason", "Was org-d, is org-e", "--approver", "controller"
    office.run("amend", "moved", "--org", "org-e", "--apply", *why)
    office.wait()
    old, new = (
        "".join(office.run("invoice", org, "2025-02", "--format", form).stdout for form in ("html", "json"))
        for org in ("org-d", "org-e")
    )
    explained = as_json(explain_job(office.warehouse, "moved", org_id="org-e")).decode()
    assert "All that was billed on invoice INV-000003 is refunded" in old
    assert "org-e" not in old
    assert json.loads(explained)["total"] == "9.00"
    assert not any(word in new + explained for word in ("org-d", "INV-000003", "-9.00"))
    with pytest.raises(Unknown):
        explain_job(office.warehouse, "moved", org_id="org-d")
    assert office.run("invoice", "org-d", "2025-01").stdout == january


def test_an_issued_invoice_has_what_its_close_drew_and_when_the_rest_is_due(office):
    [due_on] = office.rows("SELECT issued_on + 30 FROM invoices WHERE org_id = 'org-a'")
    text = Page(office.run("invoice", "org-a", "2025-01").stdout).text
    assert "Total (USD) $40.00 Paid from your prepaid credit PO-17 -$15.00 Amount due (USD) $25.00" in text
    assert f"Due {due_on}" in text
    assert "Country JP Customer ID C-17" in text


def test_another_organisations_job_is_as_unknown_as_none(office):
    assert explain_job(office.warehouse, "crashed", org_id="org-a").job_id == "crashed"
    for job_id, org_id in (("crashed", "org-b"), ("crashed", ""), ("absent", "org-b"), (HOSTILE, None)):
        with pytest.raises(Unknown, match=r"^no job .* is known$"):
            explain_job(office.warehouse, job_id, org_id=org_id)


def test_the_fleets_text_and_an_approver_reach_no_document(office):
    assert office.rows(f"SELECT count() > 0 FROM events WHERE payload LIKE '%{INTERNAL}%'") == ["1"]
    [credited] = office.rows(f"SELECT formatDateTime(at, '%Y-%m') FROM charges WHERE approver = '{INTERNAL}'")
    commands = [("explain", "crashed", *form) for form in ((), ("--json",), ("--html",))]
    commands += [
        ("invoice", "org-a", month, "--format", form) for month in ("2025-01", credited) for form in FORMATS
    ]
    for command in commands:
        made = office.run(*command).stdout_bytes
        text = pdf_text(made) if "pdf" in command else made.decode()
        assert "crashed" in text
        assert INTERNAL not in text, command


def test_an_issued_invoice_keeps_its_bytes_whatever_happens_later(office, tmp_path):
    issued = {
        form: office.run("invoice", "org-a", "2025-01", "--format", form).stdout_bytes for form in FORMATS
    }
    assert "株式会社サンプル" in pdf_text(issued["pdf"])
    assert "Lost work, worth $38.00 0.01 h (20 s) not charged" in Page(issued["html"]).text

    office.send(*simple_job("later", "org-a", "2025-01-20", 5))
    renamed = office.file("renamed.toml", '[customers.org-a]\nname = "Renamed"')
    for form, document in issued.items():
        # In another process and time zone. The file's name gives the format.
        path = tmp_path / f"invoice.{form.upper()}"
        office.deployment.run(
            "invoice", "org-a", "2025-01", "--parties", renamed, "-o", path, TZ="Asia/Tokyo"
        )
        assert path.read_bytes() == document, form

    draft = Page(office.run("invoice", "org-a", "2025-02", "--parties", renamed).stdout).text
    for expected in ("Draft invoice", "Renamed", "prior-period item", "Total so far (USD) $12.00"):
        assert expected in draft


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("explain absent", 1, "no job 'absent' is known"),
        ("explain open --json --html", 2, "not both"),
        ("explain open -o /no/such/folder/x", 1, "cannot write /no/such/folder/x"),
        ("invoice org-z 2025-01", 1, "org-z has no invoice"),
        ("invoice org-z 2025-01 --format pdf", 1, "org-z has no invoice"),
        ("invoice org-a January", 1, "write it as YYYY-MM"),
    ],
)
def test_a_mistake_gets_its_cause(office, command, status, message):
    assert message in office.run(*command.split(), status=status).output


def test_an_invoice_loads_nothing_slow_that_it_has_no_use_for():
    script = "import sys, rftbill.cli.invoice; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jinja2", "pypdf", "rftbill.finance.explain", "rftbill.kafka.clients"} & set(modules)
