"""No reason reaches a customer. Every act here has the same marker in its reason."""

import io
from itertools import product

import pytest
from pypdf import PdfReader

from api.served import Served
from api.stories import Story
from support.repairing import invoke

MARKER = "PRIVATEMARKER"
SIGNED = "--reason", MARKER, "--approver", MARKER
ORG, MONTH = "org-told", "2025-03"
PRICES = '[[training]]\nmodel = "o4-mini-2025-04-16"\nper_hour = "{}"\n'


def all_that_the_customer_gets(api, key):
    jobs = [f"/jobs/{job}" for job in ("told", "amended")]
    paths = [
        *(f"/v1/{path}" for path in ("fine_tuning/jobs", "spend", "balance", "limit", "invoices")),
        *(f"/v1/fine_tuning{job}{part}" for job, part in product(jobs, ("", "/charges", "/explanation"))),
        *(f"/v1/invoices/{MONTH}?format={kind}" for kind in ("json", "csv", "html", "pdf")),
        *(f"/dashboard{job}{part}" for job, part in product(jobs, ("", "/explanation"))),
        *(f"/dashboard{path}" for path in ("", "/jobs", "/invoices")),
        *(f"/dashboard/invoices/{MONTH}{part}" for part in ("", "/charges")),
    ]
    found = {}
    for path in paths:
        answer = api.client.get(
            path, headers={"Authorization": f"Bearer {key}", "Cookie": f"rftbill_key={key}"}
        )
        assert answer.status_code == 200, path
        pages = PdfReader(io.BytesIO(answer.content)).pages if path.endswith("pdf") else None
        found[path] = "".join(page.extract_text() for page in pages) if pages else answer.text
    for command in ("explain", "told"), ("explain", "amended", "--json"), ("export", "focus", MONTH):
        found[command] = invoke(api.deployment, *command).stdout
    return found


@pytest.mark.slow
def test_only_customer_notes_reach_the_customer(empty_deployment, tmp_path):
    def run(*args, told=""):
        invoke(empty_deployment, *args, *SIGNED, *(("--customer-note", told) if told else ()))

    (prices := tmp_path / "prices.toml").write_text(PRICES.format(100))
    invoke(empty_deployment, "setup", "--prices", prices)
    empty_deployment.start_worker()
    api = Served.start(empty_deployment)
    api.tell(Story("told", ORG).start().train(10).end(), Story("amended", ORG).start().train(2).save())
    run("amend", "amended", "--end", "cancelled", "--at", "last-report", "--apply", told="NOTEamended")
    run("credit", "told", 5, "--id", "untold", "--month", MONTH)
    run("credit", "told", 6, "--id", "mistake", "--month", MONTH, told="NOTEcredited")
    run("credits", "reverse", "told", "--id", "mistake", told="NOTEreversed")
    rows = f"job_id,amount,id,reason,Customer note\ntold,1.00,a,{MARKER},NOTErow\ntold,2.00,b,{MARKER},\n"
    (credits := tmp_path / "credits.csv").write_text(rows)
    run("credits", "import", credits, "--apply", "--month", MONTH, told="NOTEfile")
    prices.write_text(PRICES.format(90))
    invoke(empty_deployment, "prices", "publish", prices, "--correction", "--reason", MARKER)
    run("rerate", "told", "--apply", told="NOTErerated")
    for grant in "kept", "voided":
        run("grant", ORG, 10, "--kind", "prepaid", "--from", "2025-01-01", "--id", grant)
    run("grants", "void", ORG, "--id", "voided")
    run("limit", ORG, "--monthly", 1000)
    notes = ["NOTEcredited", "NOTEreversed", "NOTErow", "NOTEfile", "NOTErerated"]

    with api.client:
        key = api.key(ORG)
        drafted = all_that_the_customer_gets(api, key)
        invoke(empty_deployment, "close", MONTH, "--reason", MARKER, "--override", MARKER)
        for found in drafted, all_that_the_customer_gets(api, key):
            assert [source for source, text in found.items() if MARKER in text] == []
            for source in "/v1/fine_tuning/jobs/told/charges", "/dashboard/jobs/told", ("explain", "told"):
                assert [note for note in notes if note not in found[source]] == []
            for kind in "json", "csv", "html", "pdf":
                invoice = found[f"/v1/invoices/{MONTH}?format={kind}"]
                assert [note for note in notes if note not in invoice] == []
            assert "NOTEamended" in found["/v1/fine_tuning/jobs/amended/explanation"]
    actions = empty_deployment.query("SELECT reason FROM actions WHERE approver != ''")
    assert {action["reason"] for action in actions} == {MARKER}
