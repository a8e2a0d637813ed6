"""In a real browser, each figure says what it is."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import Page, expect

from api.browser import CHROMIUM
from api.served import Served
from api.stories import SIGNED, Story
from support.operating import ROOT
from support.repairing import invoke

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="it needs chromium on PATH")]

_GPU_RATE = '\n[[training]]\nmodel = "open-8b"\nper_gpu_hour = "10"\n'
_BROKEN_AMOUNTS = r"""() => {
  const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, box = text.parentElement.closest(".card, main")?.getBoundingClientRect();
    for (const found of text.data.matchAll(/-?\$[\d,]+(\.\d+)?/g)) {
      const range = new Range();
      range.setStart(text, found.index);
      range.setEnd(text, found.index + found[0].length);
      const lines = [...range.getClientRects()];
      const wraps = new Set(lines.map((line) => line.top)).size > 1;
      if (wraps || lines[0]?.right > box.right) broken.push(found[0]);
    }
  }
  return broken;
}"""


def _stories() -> list[Story]:
    def recent(job_id: str, **created: object) -> Story:
        story = Story(job_id, None)
        story.at = (datetime.now(UTC) - timedelta(seconds=480)).timestamp()
        return story.tell("job_created", org_id="org-states", total_steps=10, **created).start().train(1)

    def on_gpus(story: Story, *restores: int) -> Story:
        story.start(*restores)._events[-1]["gpus"] = 8
        return story

    model = "o4-mini-2025-04-16"
    gpu = Story("on-gpus", None, "2025-04-03").tell("job_created", org_id="org-states", model="open-8b")
    on_gpus(on_gpus(gpu).train(1, 3600).save().train(8, 3600).crash(), 1, 1).train(1, 3600).end()
    unphased = Story("unphased", "org-states", "2025-04-04").start()
    unphased.at += 360
    raised = Story("raised", "org-states", "2025-04-05", budget_usd=25).start().train(3).save()
    two_steps = Story("two-steps", "org-states", "2025-04-06", hyperparameters={"eval_interval": 100})
    return [
        # $2,400 on the last day of April and $100 on the first of May.
        Story("long", "org-months", "2025-04-29T23:58", project_id="a").start().train(25, 3600).end(),
        Story("short", "org-months", "2025-05-01", project_id="b").start().train(2, 3600).end(),
        Story("in-april", "org-refunded", "2025-04-10").start().train(5).end(),
        Story("overdrawn", "org-overdrawn", "2025-04-10").start().train(6, 3600).end(),
        recent("at-work", model=model),
        recent("crashed", model=model).save().crash(),
        recent("unpriced", model="no-such-model", budget_usd=50),
        Story("silent", "org-states", "2025-04-01", total_steps=10).start().train(2).save(),
        Story("nearly", "org-states", "2025-04-02", budget_usd=100).start().train(1, 3586).end(),
        gpu,
        unphased.tell("step_committed", step=1, seconds=360).end(),
        raised,
        two_steps.start().train(2).end(),
        Story("large", "org-large", "2025-04-01", budget_usd=12_345_678).start().train(18, 2_000_000).end(),
    ]


@pytest.fixture(scope="module", autouse=True)
def _told(api: Served, tmp_path_factory: pytest.TempPathFactory) -> None:
    """It comes before the browser, whose event loop would keep commands from running in this process."""

    def grant(org_id: str, amount: str, grant_id: str, *terms: str) -> None:
        invoke(api.deployment, "grant", org_id, amount, "--id", grant_id, "--kind", *terms, *SIGNED)

    book = tmp_path_factory.mktemp("labels") / "prices.toml"
    book.write_text((ROOT / "pipeline/rftbill/ledger/default-prices.toml").read_text() + _GPU_RATE)
    invoke(api.deployment, "prices", "publish", book, "--correction")
    api.tell(*_stories())
    api.tell(Story("raised", None, "2025-04-07").tell("budget_raised", budget_usd=35))
    grant("org-refunded", "200", "trial", "promotional", "--from", "2025-04-01", "--expires", "2025-05-01")
    grant("org-refunded", "70", "next", "prepaid", "--from", "2099-01-01")
    grant("org-overdrawn", "100", "PO-2", "prepaid", "--from", "2025-04-01")
    grant("org-large", "12345678.90", "PO-3", "prepaid", "--from", "2025-04-01")
    invoke(api.deployment, "limit", "org-months", "--monthly", "1000", *SIGNED)
    for invoice in api.json("/v1/invoices", api.key("org-payer"))["data"]:
        invoke(api.deployment, "payments", "record", invoice["invoice_id"], "40", "--id", "wire")


@pytest.fixture
def visit(api: Served, page: Page):
    def opened(org_id: str, path: str, project_id: str = "") -> Page:
        page.set_extra_http_headers({"Authorization": f"Bearer {api.key(org_id, project_id)}"})
        assert page.goto(f"/dashboard{path}").ok
        return page

    return opened


def test_a_months_or_a_days_jobs_are_ranked_and_totalled_by_its_spend(visit):
    page = visit("org-months", "?period=2025-05")
    expect(page.locator("#spend")).to_have_text("$300.00")
    for link, when in ("2 jobs", "in 2025-05"), ("2025-05-01: $300.00", "on 2025-05-01"):
        page.goto("/dashboard?period=2025-05")
        page.get_by_role("link", name=link).click()
        page.get_by_role("link", name=f"Used {when}").click()
        expect(page.locator(".used b")).to_have_text(["$200.00", "$100.00"])
        expect(page.locator("#job-long .used")).to_contain_text("$2,500.00 in all")
        expect(page.locator("#count")).to_contain_text(f"which used $300.00 {when}")
    visit("org-months", "/jobs?active_in=2025-05", project_id="a")
    expect(page.locator("#count")).to_contain_text("of 1 job, which used $100.00")


def test_the_api_sorts_by_a_periods_spend_only_when_asked(api):
    key, path = api.key("org-months"), "/v1/fine_tuning/jobs?active_in=2025-05&sort="
    for sort, spends in ("used", ["100.00", "200.00"]), ("spend", ["200.00", "100.00"]):
        assert [job["billing"]["spend"] for job in api.json(path + sort, key)["data"]] == spends


def test_the_limit_names_its_month_and_stands_under_no_other(visit):
    page, now = visit("org-months", "?period=2025-05"), datetime.now(UTC)
    expect(page.locator("#limit")).to_be_empty()
    for path in f"?period={now:%Y-%m}", "/invoices":
        page.goto(f"/dashboard{path}")
        expect(page.locator("#limit")).to_contain_text(
            f"{now:%B %Y}, your organisation has used $0.00 of its"
        )


def test_the_grants_rows_lead_to_the_balance(visit):
    page = visit("org-refunded", "/invoices")
    for grant_id, status, cells in (
        ("PO-1", "active", ["$1,000.00", "$160.00", "$0.00", "$0.00", "$840.00"]),
        ("trial", "expired", ["$200.00", "$0.00", "$50.00", "$150.00", "$0.00"]),
        ("next", "not started", ["$70.00", "$0.00", "$0.00", "$0.00", "\N{EN DASH}"]),
    ):
        expect(page.locator(f"#grant-{grant_id} .status")).to_have_text(status)
        expect(page.locator(f"#grant-{grant_id} td")).to_have_text(cells)
    expect(page.locator("#balance")).to_have_text("$840.00")


def test_used_up_credit_is_no_negative_balance(visit):
    page = visit("org-overdrawn", "")
    expect(page.locator("#tile-balance")).to_contain_text(
        re.compile(r"\$0.00.*\$500.00 of use beyond", re.DOTALL)
    )
    page.get_by_role("link", name="1 grant").click()
    expect(page.locator("#grants .status")).to_have_text("used up")
    expect(page.locator("#owed")).to_have_text("$500.00")
    expect(page.locator("main")).not_to_contain_text("-$")


def test_a_refund_a_prior_period_and_a_return_to_a_grant_are_named(visit):
    page = visit("org-refunded", "/invoices/2025-03/charges")
    refund, late = (page.locator("tbody tr", has_text=name) for name in ("rolled-back", "reported-late"))
    expect(refund).to_contain_text(
        re.compile(r"Refund, when.*2.00 h billed on invoice.*-\$150.00", re.DOTALL)
    )
    expect(late).to_contain_text("prior period")
    expect(refund).not_to_contain_text("prior period")
    expect(page.locator("#tile-drawn")).to_contain_text("Returned to your grants$140.00")
    refund.get_by_role("link").click()
    expect(page.locator("#charge-2")).to_contain_text("Refund, when the job succeeded")


def test_a_paid_invoice_asks_for_no_payment(visit):
    page = visit("org-payer", "/invoices")
    expect(page.locator("#invoices .status")).to_have_text(["open", "paid"])
    expect(page.locator("#invoices b")).to_have_text(["$60.00", "$0.00"])
    page.get_by_role("link", name="February 2025").click()
    expect(page.locator("#tile-due")).to_have_text(re.compile(r"Paid\$40.00\s*Nothing to pay"))
    page.get_by_role("link", name="Full invoice").click()
    expect(page.get_by_role("status")).to_contain_text("nothing is left to pay.")
    page.goto("/dashboard/invoices/2025-03/charges")
    expect(page.locator("#tile-due")).to_have_text(
        re.compile(r"Left to pay\$60.00\s*\$40.00 of \$100.00 is paid")
    )


def test_only_a_priced_job_at_work_has_a_projection(api, visit):
    page = visit("org-states", "/jobs")
    for job_id, status, used in (
        ("at-work", ["running"], "$10.00 $100.00 projected"),
        ("crashed", ["crashed"], "$10.00"),
        ("silent", ["silent"], "$20.00"),
        ("unpriced", ["running", "under review"], "Not priced yet"),
    ):
        expect(page.locator(f"#job-{job_id} .status")).to_have_text(status)
        expect(page.locator(f"#job-{job_id} .used")).to_have_text(used)
    for job_id, notice in (
        ("crashed", "not restarted"),
        ("silent", "since 2025-04-01"),
        ("unpriced", "no price"),
    ):
        page.goto(f"/dashboard/jobs/{job_id}")
        expect(page.locator(".notice")).to_contain_text(notice)
        expect(page.locator("#projected")).to_have_text("\N{EN DASH}")
    billing = api.json("/v1/fine_tuning/jobs/unpriced", api.key("org-states"))["billing"]
    assert billing["projected"] is billing["cost_per_step"] is None
    expect(page.locator("#used")).to_have_text("Not priced yet")
    expect(page.locator("#tile-budget")).to_contain_text("Use not known yet")


def test_a_months_spend_says_that_it_leaves_out_unpriced_work(visit):
    page = visit("org-states", "?model=no-such-model")
    expect(page.locator("#review")).to_contain_text("no price yet: 1 job under review")
    expect(page.locator("#by-day")).not_to_contain_text("No spend")
    page.get_by_role("link", name="under review").click()
    expect(page.locator("tbody th a")).to_have_text(["unpriced"])
    expect(visit("org-states", "?period=2025-04").locator("#review")).to_be_empty()


def test_a_draft_says_what_is_still_to_come(visit):
    page = visit("org-states", "/invoices/2025-04/charges")
    expect(page.locator("#to-come a")).to_have_text(["5 jobs still running", "1 job under review"])
    page.get_by_role("link", name="under review").click()
    expect(page.locator("tbody th a")).to_have_text(["unpriced"])


def test_a_budget_is_not_all_used_before_it_is(visit):
    expect(visit("org-states", "/jobs").locator("#job-nearly .budget")).to_contain_text("99% used")
    expect(visit("org-states", "/jobs/nearly").locator("#tile-budget")).to_contain_text("99% used")


def test_a_budgets_history_is_in_order_after_a_raise(visit):
    page = visit("org-states", "/jobs/raised")
    expect(page.locator(".history li")).to_contain_text(["$25.00", "a pause", "raised", "of the $35.00"])
    expect(page.locator(".history time")).to_contain_text(["04-05", "04-05", "04-07", "04-07"])


def test_advice_fits_the_job_or_says_why_there_is_none(visit):
    advice = visit("org-states", "/jobs/two-steps").locator("#advice code")
    expect(advice).to_have_text(["compute_multiplier", "validation_file"])
    expect(visit("org-states", "/jobs/unphased").locator("#advice")).to_contain_text("without its phases")


def test_lost_time_on_gpus_is_given_both_ways(visit):
    page = visit("org-states", "/jobs/on-gpus")
    expect(page.locator("#tile-used")).to_contain_text("2.00 h of training on 8 GPUs")
    expect(page.locator("#lost")).to_contain_text("8.00 h of work was lost, on 8 GPUs: 64.00 GPU-h.")


def test_no_amount_breaks_or_leaves_its_card(visit):
    large = "?period=2025-04", "/jobs", "/jobs/large", "/invoices", "/invoices/2026-05/charges"
    refunds = "/invoices/2025-03/charges", "/invoices/2025-03/full", "/jobs/ftjob-rolled-back/explanation"
    for org_id, paths in ("org-large", large), ("org-refunded", refunds):
        for path in paths:
            page = visit(org_id, path)
            for width in 320, 375, 800:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate(_BROKEN_AMOUNTS) == [], (path, width)
                assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)
