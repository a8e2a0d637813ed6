"""The dashboard in a real browser."""

import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from api.served import Served
from api.stories import ODD_IDS, Story
from rftbill.api import keys
from rftbill.warehouse.client import Warehouse

_PATIENCE_MS = 60_000
_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the dashboard's tests need chromium on PATH")


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as launched:
        yield launched


@pytest.fixture
def page(api: Served, browser: Browser) -> Iterator[Page]:
    """It fails the test on a script error, a breach of the content security policy, or an outside request."""
    faults: list[object] = []
    with browser.new_context(base_url=api.url) as context:
        context.set_default_timeout(_PATIENCE_MS)
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        opened.on("request", lambda request: request.url.startswith(api.url) or faults.append(request.url))
        yield opened
    assert faults == []


def sign_in(page: Page, key: str) -> None:
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def test_a_customer_signs_in_reads_a_job_and_an_invoice_and_signs_out(page: Page, acme: str) -> None:
    page.goto("/")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong or has been revoked")
    sign_in(page, f" {acme} ")
    expect(page.get_by_role("row").filter(has_text="ftjob-running")).to_contain_text("$57.50")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert acme not in page.url + page.content()

    page.get_by_role("link", name="Older jobs").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    page.get_by_role("link", name="Newest jobs").click()
    for job_id in ODD_IDS:
        page.get_by_role("link", name=job_id, exact=True).click()
        expect(page.locator("h1")).to_have_text(f"{job_id} succeeded")
        page.go_back()

    page.get_by_role("link", name="ftjob-done").click()
    expect(page.locator("#used")).to_have_text("$113.00")
    expect(page.get_by_role("img", name="Timeline of ftjob-done")).to_contain_text("crashed")
    expect(page.locator("#drivers")).to_contain_text("compute_multiplier from 2 to 1")
    expect(page.locator("#charges tbody")).to_contain_text(["$45.20", "$67.80"])
    page.get_by_role("link", name="Every step's fate").click()
    expect(page.locator("main")).to_contain_text("Thrown away after the crash")
    page.go_back()

    page.get_by_role("link", name="Invoices").click()
    with page.expect_download() as download:
        page.get_by_role("row").filter(has_text="issued").get_by_role("link", name="PDF").click()
    assert download.value.path().read_bytes().startswith(b"%PDF")
    page.get_by_role("link", name="2025-03", exact=True).click()
    expect(page.locator("main")).to_contain_text("$133.00")
    page.go_back()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []


def test_the_cost_is_live_until_the_key_is_revoked(api: Served, page: Page) -> None:
    key, story = api.key("org-watching"), Story("ftjob-watched", "org-watching", "2025-04-20", budget_usd=25)
    api.tell(story.start().train(1).save())
    page.goto("/dashboard/jobs/ftjob-watched")
    sign_in(page, key)
    expect(page.locator("#used")).to_have_text("$10.00")

    page.context.set_offline(True)
    api.tell(story.train(2).save().tell("job_paused"))
    expect(page.locator("#stale")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#charged")).to_have_text("$30.00")
    expect(page.locator("#summary")).to_contain_text("a pause was requested")
    # Sooner than the timeline's own minute, since the job's status changed.
    expect(page.locator("#timeline")).to_contain_text("paused", timeout=30_000)
    expect(page.locator("#stale")).to_be_hidden()

    keys.revoke(Warehouse(api.deployment.settings, "operator"), key)
    expect(page.get_by_role("alert")).to_contain_text("revoked")


@pytest.mark.parametrize("width", [320, 1280])
def test_no_page_scrolls_sideways(page: Page, acme: str, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    page.set_extra_http_headers({"Authorization": f"Bearer {acme}"})
    for path in ("", "/jobs/ftjob-done", "/jobs/ftjob-running", "/invoices"):
        answer = page.goto(f"/dashboard{path}")
        assert answer.ok
        assert "unsafe" not in answer.headers["content-security-policy"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
