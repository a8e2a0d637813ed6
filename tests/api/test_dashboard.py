"""The dashboard in a real browser."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright.sync_api import Browser, Page, expect

from api.browser import CHROMIUM, come_back_to, https_proxy, sign_in
from api.served import Served
from api.stories import ODD_IDS, Story
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import keys
from rftbill.warehouse.customers.sign_ins import new_link

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="it needs chromium on PATH")]


def test_a_customer_goes_from_the_month_to_a_job_to_its_invoice_and_back(page: Page, acme: str) -> None:
    sign_in(page, "wrong", "/")
    expect(page.get_by_role("alert")).to_contain_text("wrong or has been revoked")
    sign_in(page, f" {acme} ")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["secure"]) == (True, "Lax", False)
    assert acme not in page.url + page.content()

    page.get_by_role("link", name="‹ March 2025").click()  # noqa: RUF001
    expect(page.locator("#tiles .value")).to_have_text(["$133.00", "$41.30", "$133.00", re.compile(r"^\D$")])
    expect(page.locator("#costliest th")).to_have_text(["ftjob-done", "ftjob-failed"])
    bars = [page.locator(f"#day-2025-03-0{day} rect").bounding_box()["height"] for day in (2, 3)]
    assert bars[0] / bars[1] == pytest.approx(113 / 20, rel=0.02)
    page.get_by_role("link", name="2025-03-02: $113.00").hover()
    expect(page.locator(".tip:visible")).to_contain_text("proj-search$113.00")
    page.get_by_role("link", name="2025-03-02: $113.00").click()
    expect(page.locator("#count")).to_contain_text("of 1 job, which used $113.00 on 2025-03-02")

    page.get_by_role("link", name="ftjob-done").click()
    expect(page.get_by_role("img", name="Timeline of ftjob-done")).to_contain_text("crashed")
    expect(page.locator("#drivers")).to_contain_text("compute_multiplier from 2 to 1")
    expect(page.locator("#charges tbody")).to_contain_text(["$45.20", "$67.80"])
    page.locator("#charge-2").get_by_role("link").click()
    expect(page.locator("#due")).to_have_text("$133.00")
    expect(page.locator(":target")).to_contain_text("$67.80")
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF").click()
    assert download.value.path().read_bytes().startswith(b"%PDF")
    assert download.value.suggested_filename.endswith("-org-acme-2025-03.pdf")
    page.locator(":target").get_by_role("link").click()
    expect(page.locator("#charges :target")).to_contain_text("Job succeeded")
    page.get_by_role("link", name="Every step's fate").click()
    expect(page.locator("main")).to_contain_text("Thrown away after the crash")


def test_many_jobs_are_searched_filtered_sorted_and_paged(api: Served, page: Page) -> None:
    stories = [Story(f"many-{n:03}", "org-many", "2025-04-05", project_id=f"p{n % 3}") for n in range(300)]
    stories[7].start().train(2).end()
    api.tell(*stories)
    sign_in(page, api.key("org-many"), "/dashboard/jobs?project_id=p1")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#count")).to_contain_text("51 to 100 of 100 jobs")
    page.get_by_role("link", name="Used").click()
    expect(page.locator("tbody th a").first).to_have_text("many-007")
    page.get_by_label("Search").fill("MANY-00")
    page.get_by_label("Status").select_option("queued")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("tbody th a")).to_have_text(["many-004", "many-001"])


def test_odd_ids_have_working_links(page: Page, acme: str) -> None:
    page.set_extra_http_headers({"Authorization": f"Bearer {acme}"})
    for job_id in ODD_IDS:
        page.goto("/dashboard/jobs?after=ftjob-held")
        page.get_by_role("link", name=job_id, exact=True).click()
        expect(page.locator("h1")).to_have_text(f"{job_id} succeeded")


def test_the_cost_and_the_budget_are_live_until_the_key_is_revoked(api: Served, page: Page) -> None:
    key, story = api.key("org-watching"), Story("ftjob-watched", "org-watching", "2025-04-20", budget_usd=25)
    api.tell(story.start().train(1).save())
    page.set_viewport_size({"width": 800, "height": 300})
    sign_in(page, key, "/dashboard/jobs/ftjob-watched")
    expect(page.locator("#used")).to_have_text("$10.00")
    link = page.get_by_role("link", name="Every step's fate")
    link.focus()

    page.context.set_offline(True)
    api.tell(story.train(2).save().tell("job_paused"))
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.locator("#stale")).to_be_in_viewport()  # by the page's own timer
    page.context.set_offline(False)
    come_back_to(page)
    expect(page.locator("#charged")).to_have_text("$30.00")
    expect(page.locator(".history li").last).to_contain_text("a pause was requested")
    # Sooner than the timeline's own minute, since the job's status changed.
    expect(page.locator("#timeline")).to_contain_text("paused", timeout=30_000)
    expect(page.locator("#stale")).to_be_hidden()
    expect(link).to_be_focused()

    api.tell(story.tell("budget_raised", budget_usd=100))
    come_back_to(page)
    expect(page.locator(".history li").last).to_contain_text("The budget was raised to $100.00")
    page.goto("/dashboard/jobs")
    expect(page.locator("td.budget")).to_have_text(re.compile(r"\$100.00\s*30% used, raised"))

    keys.revoke(Warehouse(api.deployment.settings, "operator"), key)
    come_back_to(page)
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_refresh_keeps_the_focus_and_what_was_typed(api: Served, page: Page) -> None:
    first, second = (
        Story(name, "org-focus", "2025-04-20").start().train(1) for name in ("focus-a", "focus-b")
    )
    api.tell(first, second)
    sign_in(page, api.key("org-focus"), "/dashboard/jobs?sort=used")
    page.get_by_label("Search").fill("half a wor")
    page.get_by_role("link", name="focus-a").focus()
    api.tell(first.train(1))
    come_back_to(page)
    expect(page.locator("tbody th a")).to_have_text(["focus-a", "focus-b"])
    expect(page.get_by_role("link", name="focus-a")).to_be_focused()
    expect(page.get_by_label("Search")).to_have_value("half a wor")


def test_a_frozen_worker_is_announced(api: Served, page: Page, acme: str) -> None:
    [worker] = [process for process in api.deployment.processes if process.log.name.startswith("worker")]
    sign_in(page, acme, "/dashboard/jobs/ftjob-running")
    expect(page.locator("#delayed")).to_have_count(0)
    table = f"{api.deployment.settings.database}.store_partitions"
    worker.send_signal(signal.SIGSTOP)
    try:
        # In place of waiting for them to age.
        aged = "settled_at - INTERVAL 2 MINUTE AS settled_at, version + 1 AS version"
        api.deployment.command(f"INSERT INTO {table} SELECT * REPLACE ({aged}) FROM {table} FINAL")
        come_back_to(page)
        expect(page.locator("#delayed")).to_contain_text("may be out of date")
        assert api.json("/v1/freshness", acme)["delayed"]
    finally:
        worker.send_signal(signal.SIGCONT)
    api.tell(Story("ftjob-thawed", "org-thawed"))


@contextmanager
def outage(api: Served, table: str = "store_api_keys") -> Iterator[None]:
    view = f"{api.deployment.settings.database}.{table}"
    api.deployment.command(f"RENAME TABLE {view} TO {view}_away")
    try:
        yield
    finally:
        api.deployment.command(f"RENAME TABLE {view}_away TO {view}")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("jobs/ftjob-done", "$113.00"),
        ("jobs/ftjob-done/explanation", "113.00"),
        ("invoices/2025-03", "133.00"),
    ],
)
def test_a_page_opened_in_an_outage_recovers(
    api: Served, page: Page, acme: str, path: str, shown: str
) -> None:
    sign_in(page, acme, "/dashboard/invoices")
    with outage(api):
        assert page.goto(f"/dashboard/{path}").status == 503
        come_back_to(page)
        expect(page.locator("#stale")).to_be_visible()
        expect(page.locator("body")).not_to_contain_text("figures")
    come_back_to(page)
    expect(page.locator("body")).to_contain_text(shown)


def test_a_sign_in_during_an_outage_ends_at_the_page_that_was_asked_for(
    api: Served, page: Page, acme: str
) -> None:
    page.goto("/dashboard/jobs/ftjob-done")
    for key, shown in ("\N{SNOWMAN}", "wrong or has been revoked"), (acme, "$113.00"):
        with outage(api):
            # Only what looks like a key is looked up.
            sign_in(page, key)
            if key == acme:
                expect(page.locator("main")).to_contain_text("comes back by itself")
        come_back_to(page)
        expect(page.locator("main")).to_contain_text(shown)


def test_a_sign_in_link_opened_in_an_outage_still_signs_in(api: Served, page: Page) -> None:
    link = new_link(Warehouse(api.deployment.settings, "operator"), "org-acme", "")
    with outage(api, "store_sign_ins"):
        assert page.goto(f"/dashboard/link?key={link}").status == 503
    come_back_to(page)
    expect(page.locator("#who")).to_have_text("org-acme")
    assert link not in page.url


def test_a_page_that_is_leaving_does_not_try_its_used_link_again(api: Served, page: Page) -> None:
    link = new_link(Warehouse(api.deployment.settings, "operator"), "org-acme", "")
    with outage(api, "store_sign_ins"):
        page.goto(f"/dashboard/link?key={link}")
        # The browser then stays on the old page, as it does while the next is slow to come.
        page.route("**/dashboard", lambda route: route.fulfill(status=204))
    with page.expect_request(lambda request: request.is_navigation_request()):
        come_back_to(page)
    page.evaluate("() => { window.fetches = 0; window.fetch = async () => window.fetches++ }")
    come_back_to(page)
    assert page.evaluate("window.fetches") == 0


def test_the_outage_page_lets_its_reader_sign_out(api: Served, page: Page, acme: str) -> None:
    sign_in(page, acme, "/dashboard/invoices")
    with outage(api):
        assert page.reload().status == 503
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []


def test_signing_in_from_a_pdfs_link_says_so_and_gives_the_file(page: Page, acme: str) -> None:
    with page.expect_download() as download:
        sign_in(page, acme, "/dashboard/invoices/2025-03?format=pdf")
    assert download.value.path().read_bytes().startswith(b"%PDF")
    expect(page.locator("h1")).to_have_text("You are signed in")
    expect(page.locator("#who")).to_have_text("org-acme")


def test_the_full_invoice_links_to_its_files_its_jobs_and_back(page: Page, acme: str) -> None:
    sign_in(page, acme, "/dashboard/invoices/2025-03/charges")
    page.get_by_role("link", name="Full invoice").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_bytes().startswith(b"invoice_id,")
    page.get_by_role("link", name="ftjob-done").click()
    page.get_by_role("link", name="Every step's fate").click()
    page.get_by_role("link", name="Back to the job").click()
    expect(page.locator("#used")).to_have_text("$113.00")
    page.goto("/dashboard/invoices/2025-03/full")
    page.get_by_role("link", name="Back to the dashboard").click()
    with page.expect_response("**format=json") as answer:
        page.get_by_role("link", name="JSON").click()
    assert answer.value.json()["total"] == "133.00"


def test_a_download_in_an_outage_promises_no_recovery(api: Served, acme: str) -> None:
    with outage(api):
        for form in ("pdf", "csv"):
            answer = api.get(f"/dashboard/invoices/2025-03?format={form}", acme)
            assert answer.status_code == 503
            assert "try the download again" in answer.text
            assert "data-refresh" not in answer.text


def test_an_invoices_address_gives_the_document(api: Served, acme: str) -> None:
    document = api.get("/v1/invoices/2025-03?format=html", acme).text
    assert "133.00" in document
    assert api.get("/dashboard/invoices/2025-03", acme).text == document


def test_a_long_organisation_id_leaves_the_button_whole(api: Served, page: Page) -> None:
    page.set_viewport_size({"width": 320, "height": 800})
    sign_in(page, api.key("org-" + "x" * 60), "/dashboard")
    button = page.get_by_role("button", name="Sign out")
    assert button.evaluate("button => button.scrollWidth <= button.clientWidth")
    expect(button).to_be_in_viewport(ratio=1)


def test_another_tabs_organisation_never_shows_under_this_ones_name(
    api: Served, page: Page, acme: str
) -> None:
    sign_in(page, acme, "/dashboard/jobs")
    page.goto("/dashboard/jobs")
    other = page.context.new_page()
    other.goto("/dashboard/invoices")
    other.get_by_role("button", name="Sign out").click()
    sign_in(other, api.key("org-rival"))
    come_back_to(page)
    # If its timer fell between the sign-out and the sign-in, it shows the form.
    expect(page.locator("body")).to_contain_text(re.compile("org-rival.*ftjob-rival|API key", re.DOTALL))
    expect(page.locator("body")).not_to_contain_text("org-acme")


def test_back_after_signing_out_shows_no_figures(page: Page, acme: str) -> None:
    sign_in(page, acme, "/dashboard/jobs/ftjob-done")
    page.get_by_role("link", name="Invoices").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []
    for path in ("/dashboard/invoices", "/dashboard/jobs/ftjob-done"):
        page.go_back(wait_until="commit")
        expect(page.locator("[name=then]")).to_have_value(path)
        assert "$" not in page.locator("body").inner_text()


def test_behind_an_https_proxy_the_cookie_is_secure(api: Served, browser: Browser, acme: str) -> None:
    with https_proxy(api.url) as url, browser.new_context(base_url=url, ignore_https_errors=True) as context:
        page = context.new_page()
        sign_in(page, acme, "/dashboard/jobs/ftjob-done")
        expect(page.locator("#used")).to_have_text("$113.00")
        assert page.url == f"{url}/dashboard/jobs/ftjob-done"
        assert [(cookie["secure"], cookie["httpOnly"]) for cookie in context.cookies()] == [(True, True)]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
        assert context.cookies() == []


def test_a_job_explains_its_credit_its_rounding_and_its_steps(api: Served, page: Page) -> None:
    # A step of 2 s costs $0.06, and two cost $0.11. The long third one is lost.
    story = Story("ftjob-small", "org-small", "2025-04-21").start().train(1, 2).save().tell("job_paused")
    api.tell(story.start(1, 1).train(1, 2).save().train(1, 3600).end("failed"))
    credit = (
        "--reason",
        "A slow grader",
        "--customer-note",
        "<b>Slow</b> grader \N{EGYPTIAN HIEROGLYPH A001}",
        "--approver",
        "support",
        "--id",
        "T-1",
    )
    api.deployment.run("credit", "ftjob-small", "0.04", *credit)
    api.deployment.wait()
    sign_in(page, api.key("org-small"), "/dashboard/jobs/ftjob-small")
    expect(page.locator("#step")).to_have_text("step 2")
    expect(page.locator("#tiles .value")).to_contain_text(["$0.11", "$0.07", "$0.06"])
    expect(page.locator("#charge-2")).to_contain_text("Includes -$0.01 of rounding")
    expect(page.locator("#charge-3")).to_contain_text("<b>Slow</b> grader")
    expect(page.locator("#net")).to_have_text("$0.07")
    # No font can set the note's last letter.
    page.locator("#charge-3").get_by_role("link").click()
    expect(page.get_by_label("Documents").get_by_role("link")).to_have_text(["Full invoice", "CSV", "JSON"])

    api.deployment.run("credits", "reverse", "ftjob-small", *credit)
    api.deployment.wait()
    page.goto("/dashboard/jobs/ftjob-small")
    expect(page.locator("#charge-4")).to_contain_text("Credit reversed")
    expect(page.locator("#charged")).to_have_text("$0.11")


def test_a_held_job_is_only_under_review(page: Page, acme: str) -> None:
    sign_in(page, acme, "/dashboard/jobs/ftjob-held")
    expect(page.locator("#review")).to_contain_text("under review")
    expect(page.locator("main")).not_to_contain_text("rate for")


def test_the_reference_is_linked_and_needs_no_other_host(page: Page) -> None:
    page.goto("/dashboard")
    page.get_by_role("link", name="API", exact=True).click()
    page.locator("#get_job").get_by_role("link", name="FineTuningJob").click()
    expect(page.locator(":target")).to_contain_text("In Unix seconds")
    links = "[...document.querySelectorAll('a[href^=\"#\"]')].map(link => link.hash.slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []


def test_the_references_sample_request_runs(api: Served, page: Page, acme: str) -> None:
    page.goto("/docs")
    assert page.locator("section pre").count() == len(api.get("/openapi.json").json()["paths"])
    env = {"PATH": os.environ["PATH"], "URL": api.url, "KEY": acme, "JOB_ID": "ftjob-done"}
    command = ["sh", "-c", page.locator("#get_job pre").inner_text()]
    answer = subprocess.run(command, env=env, capture_output=True, check=True)
    assert json.loads(answer.stdout)["billing"]["used"] == "113.00"


@pytest.mark.parametrize("width", [320, 1280])
def test_no_page_scrolls_sideways(page: Page, acme: str, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    page.set_extra_http_headers({"Authorization": f"Bearer {acme}"})
    pages = "", "/jobs", "/jobs/ftjob-done", "/jobs/ftjob-running", "/invoices", "/invoices/2025-03/charges"
    for path in ("/docs", *(f"/dashboard{one}" for one in pages)):
        answer = page.goto(path)
        assert answer.ok
        assert "unsafe" not in answer.headers["content-security-policy"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
