"""The staff's pages. A step of a story costs $10, and the support cap is $100.

Only March 2025 is closed, so the tests of other things keep to May.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from html import unescape

import pytest
from playwright.sync_api import expect, sync_playwright

from api.browser import CHROMIUM, LEAN, PATIENCE_MS
from api.stories import GRADER, Story
from gateway.served import Gateway
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import keys
from support.deployment import Deployment

MAY = "2025-05-02"
ODD = "team/a:v1.2"
PHONE = {"width": 340, "height": 700}
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"
MARKUP = "<script>alert(1)</script>"


def held(job_id, org_id, steps, day=MAY):
    """It failed after one step, and then a second attempt succeeded."""
    story = Story(job_id, org_id, day).start().train(1).save().end("failed")
    return story.start(1, 1).train(steps).end()


def billed(job_id, org_id):
    return Story(job_id, org_id, MAY).start().train(50).end()


def tell(staff, *stories):
    staff.deployment.send(event for story in stories for event in story.news())
    staff.deployment.wait()


@pytest.fixture(scope="module")
def staff(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("staff")
    (parties := folder / "parties.toml").write_text('[customers.org-acme]\nname = "Acme Robotics"\n')
    env = {**servers.env, "RFTBILL_REQUESTS_PER_SECOND": "10000", "RFTBILL_PARTIES": str(parties)}
    with Deployment(env, folder) as deployment:
        deployment.setup().start_worker()
        served = Gateway.start(deployment)
        refused = [("ftjob-march", "2025-03-02T01:00:00Z"), (ODD, f"{MAY}T01:00:00Z")]
        events = [{"type": MARKUP, "job_id": job_id, "at": at} for job_id, at in refused]
        deployment.run("send", "-", input="\n".join(map(json.dumps, events)), check=False)
        tell(
            served,
            held("ftjob-march", "org-acme", 30, "2025-03-02"),
            billed("ftjob-slow", "org-acme"),
            held("ftjob-large", "org-list", 90),
            held("ftjob-small", "org-list", 2),
            Story("ftjob-silent", "org-list", MAY).start().train(40).save(),
            Story("ftjob-unpriced", "org-list", MAY).start().train(5, grader="unpriced-model").end(),
            billed("ftjob-fine", "org-list"),
            *(held(f"ftjob-{name}", f"org-{name}", 3) for name in ("twice", "changed", "own")),
            billed(ODD, "org/odd"),
            billed("ftjob-refused", "org-refused"),
            *(Story(f"ftjob-many-{n}", "org-many", MAY).start().train(1).save() for n in range(53)),
        )
        with served.client:
            yield served


def get(staff, path, key="support"):
    answer = staff.client.get(f"/staff{path}", headers={"Cookie": f"rftbill_key={staff.keys[key]}"})
    assert answer.status_code == 200, answer.text
    return answer.text


def post(staff, path, key="finance", headers=None, **form):
    headers = {"Cookie": f"rftbill_key={staff.keys.get(key, key)}", **(headers or {})}
    return staff.client.post(f"/staff{path}", data=form, headers=headers)


def value(page, name, starts=""):
    return unescape(re.search(f'name="{name}" value="({starts}[^"]*)"', page)[1])


def text(page, element_id, tag):
    inside = re.search(f'id="{element_id}".*?>(.*?)</{tag}>', page, re.DOTALL)[1]
    return " ".join(unescape(re.sub("<[^>]+>", " ", inside)).split())


def acts(staff, subject):
    sql = "SELECT action, amount, actor, approver FROM actions WHERE subject = {id:String} ORDER BY at"
    return [tuple(row.values()) for row in staff.deployment.query(sql, {"id": subject})]


def test_only_support_and_finance_keys_sign_in(staff):
    customer, _ = keys.create(Warehouse(staff.deployment.settings, "operator"), "org-acme")
    for key in (staff.keys["service"], customer, "wrong"):
        assert staff.client.post("/staff/sign-in", data={"key": key}).status_code == 401
        for header in ({"Cookie": f"rftbill_key={key}"}, {"Authorization": f"Bearer {key}"}):
            for path in ("", "/jobs/ftjob-fine", "/jobs/ftjob-fine/explanation", "/search?q=f", "/close"):
                assert staff.client.get(f"/staff{path}", headers=header).status_code == 401
    assert "That is a service key" in post(staff, "/jobs/ftjob-fine", "service").text
    for path in ("/close?month=2025-03", "/dead-letters", "/proposals/any", "/organizations/org-acme"):
        assert post(staff, path, "support", reason="Because", sure="yes").status_code == 403


def test_what_needs_a_person_comes_by_the_money_at_stake(staff):
    tasks = text(get(staff, "/organizations/org-list"), "tasks", "table")
    assert re.findall(r"(\w+) (ftjob-\w+) .*? (\$\S+)", tasks) == [
        ("held", "ftjob-large", "$910.00"),
        ("silent", "ftjob-silent", "$400.00"),
        ("unpriced", "ftjob-unpriced", "$50.00"),
        ("held", "ftjob-small", "$30.00"),
    ]
    assert "No grader rate for unpriced-model" in text(get(staff, "/jobs/ftjob-unpriced"), "hold", "section")
    assert "$400.00" in text(get(staff, "/jobs/ftjob-silent"), "reading-succeeded", "div")


def test_work_with_no_price_is_not_shown_as_free(staff):
    assert text(get(staff, "/search?q=unpriced"), "jobs", "table").endswith("$50.00 or more")
    assert "Without the work that has no price" in get(staff, "/jobs/ftjob-unpriced")
    assert text(get(staff, "/search?q=fine"), "jobs", "table").endswith("$500.00")


def test_lists_are_bounded_and_their_counts_are_whole(staff):
    silent = get(staff, "?kind=silent")
    assert text(silent, "kind-silent", "a") == "Silent jobs 54 $930.00"
    assert text(silent, "tasks", "table").count("ftjob-") == 50
    assert text(get(staff, "/search?q=MANY"), "jobs", "table").count("ftjob-") == 50
    assert text(get(staff, "/search?q=+robotics"), "organizations", "table").endswith(
        "org-acme Acme Robotics"
    )
    assert "No organisation" in get(staff, "/search?q=%25'%5C")


def test_another_sites_form_is_refused(staff):
    form = {"form": "credit", "id": "a", "amount": "5", "shown": "5|", "reason": "Because"}
    others = [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://wiki.test"}, {"Origin": "null"}]
    for path in ("/jobs/ftjob-fine", "/close", "/dead-letters", "/proposals/any", "/organizations/org-list"):
        assert {post(staff, path, headers=one, **form).status_code for one in others} == {403}
    assert acts(staff, "ftjob-fine") == []
    assert post(staff, "/jobs/ftjob-fine", headers={"Origin": staff.url}, **form).status_code == 303
    assert post(staff, "/jobs/ftjob-fine", reason="x" * 70_000).status_code == 413


def test_a_form_that_is_sent_twice_acts_once(staff):
    path = "/jobs/ftjob-twice"
    page = get(staff, path)
    amend = {"form": "amend", "reading": value(page, "reading", "suggested")}
    credit = {"form": "credit", "id": "page-1", "amount": "7.50", "shown": "7.50|"}
    for form, done in (amend, "amended"), (credit, "credited"):
        with ThreadPoolExecutor() as threads:
            twice = [threads.submit(post, staff, path, "support", reason="Because", **form) for _ in "12"]
        said = {one.result().headers["location"] for one in twice}
        assert said == {f"/staff{path}?done={done}", f"/staff{path}?done=unchanged"}
    assert [one[:2] for one in acts(staff, "ftjob-twice")] == [("amend", None), ("credit", -7.5)]


def test_a_reading_is_not_taken_if_its_charges_have_changed_since_it_was_shown(staff):
    shown = value(get(staff, "/jobs/ftjob-changed"), "reading", "suggested")
    late = Story("ftjob-changed", None, MAY)
    late.at += 900
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
    tell(staff, late.tell("grader_usage", attempt=2, step=2, usage_id="u", model=GRADER, usage=usage))
    answer = post(staff, "/jobs/ftjob-changed", form="amend", reading=shown, reason="A stale end")
    assert (answer.status_code, value(answer.text, "reason")) == (409, "A stale end")
    assert "$42.00" in text(answer.text, "reading-suggested", "div")
    assert acts(staff, "ftjob-changed") == []


def test_a_reading_of_ones_own_is_shown_and_then_taken(staff):
    for wrong, cause in ("of=7&restores=none", "names an attempt 7"), ("at=soon", "At: Input should be"):
        assert cause in text(get(staff, f"/jobs/ftjob-own?own=1&{wrong}"), "own", "details")
    path = f"/jobs/ftjob-own?own=1&end=succeeded&at=&of=2&restores=1:1&started={MAY}T00:09"
    page = get(staff, path)
    assert "$40.00 Attempt 2 started at 2025-05-02T00:09:00Z; succeeded" in text(page, "reading-own", "div")
    assert post(staff, path, form="amend", reading=value(page, "reading", "own"), reason="Logs").is_redirect
    assert text(get(staff, "/jobs/ftjob-own"), "net", "td") == "$40.00"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"amount": "1,5"}, "is not an amount"),
        ({"amount": "500.01"}, "cannot be credited"),
        ({"month": "May"}, "is not a month"),
        ({"reason": ""}, "Give a reason"),
    ],
)
def test_a_mistake_comes_back_beside_what_was_typed(staff, typed, cause):
    form = {"id": "kept", "amount": "5", "reason": f'"{MARKUP}', "customer_note": "Sorry"} | typed
    shown = f"{form['amount']}|{form.get('month', '')}"
    answer = post(staff, "/jobs/team%2Fa:v1.2", form="credit", shown=shown, **form)
    assert (answer.is_client_error, MARKUP in answer.text) == (True, False)
    credit = answer.text.partition('<form id="credit"')[2]
    assert cause in credit
    assert {name: value(credit, name) for name in form} == form
    assert acts(staff, ODD) == []


def test_a_proposal_is_rejected_with_a_reason_and_never_by_its_author(staff):
    form = {"form": "credit", "id": "a", "amount": "200", "shown": "200|", "reason": "Slow"}
    location = post(staff, "/jobs/ftjob-refused", "support", **form).headers["location"]
    path = location.removeprefix("/staff").partition("?")[0]
    assert post(staff, path, staff.new_key("the-support", "finance"), decision="approve").status_code == 409
    assert post(staff, path, form="decide", decision="reject").status_code == 400
    for _ in range(2):
        assert post(staff, path, decision="reject", reason="Too much").is_redirect
    assert text(get(staff, path), "decision", "dd").endswith("Too much")
    assert post(staff, path, decision="approve").status_code == 409
    assert acts(staff, "ftjob-refused") == []


def test_a_close_or_a_dismissal_goes_no_further_than_its_page_showed(staff):
    answer = post(staff, "/close?month=2025-04", sure="yes", override="Now", gist="of another preview")
    assert (answer.status_code, "has changed since its preview" in answer.text) == (409, True)
    assert acts(staff, "2025-04") == []
    path = "/dead-letters?job=team%2Fa:v1.2"
    answer = post(staff, path, count="0", reason="A test's")
    assert (answer.status_code, MARKUP in answer.text, value(answer.text, "count")) == (409, False, "1")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("it needs chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver, driver.chromium.launch(args=LEAN, executable_path=CHROMIUM) as launched:
        yield launched


@pytest.fixture
def sign_in(staff, browser):
    """Opens a phone's window for a role. A page that is too wide for it, or breaks the policy, is a fault."""
    faults = []

    def window(role, path="/"):
        context = windows.enter_context(browser.new_context(base_url=staff.url, viewport=PHONE))
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.add_init_script(f"onload = () => {TOO_WIDE} && console.log('Too wide:', location.href)")
        page.on("console", lambda line: re.search("Too wide|Policy", line.text) and faults.append(line.text))
        page.goto(path)
        page.get_by_label("Your support or finance key").fill(staff.keys[role])
        press(page, "Sign in")
        return page

    with ExitStack() as windows:
        yield window
    assert faults == []


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


@pytest.mark.slow
def test_a_held_job_is_found_mended_invoiced_and_paid_for(staff, sign_in):
    page = sign_in("finance", "/staff/close?month=2025-03")
    expect(page.locator(".checks .status")).to_have_text(["done", "not yet", "not yet", "done", "done"])
    press(page, "ftjob-march", "link")
    expect(page.locator("#hold")).to_contain_text("names attempt 1, but attempt 2 committed step 31")
    expect(page.locator("#hold")).not_to_contain_text("rftbill amend")
    expect(page.get_by_role("img", name="Timeline of ftjob-march")).to_be_visible()
    expect(page.locator(".reading .value")).to_have_text(["$310.00", "$10.00"])
    page.get_by_label("The suggested reading").check()
    page.get_by_label("Reason").fill("The scheduler retried it")
    press(page, "Amend the job")
    expect(page.locator("#net")).to_have_text("$310.00")

    press(page, "its dead letters", "link")
    page.get_by_label("Why no correction is needed").fill("A probe's report")
    press(page, "Dismiss 1 letter")
    press(page, "Close", "link")
    page.get_by_label("Month").fill("2025-03")
    press(page, "Start with this month")
    expect(page.locator(".checks .status")).to_have_text(["done"] * 5)
    expect(page.locator("#summary")).to_contain_text("1 invoice, $310.00 in all")
    page.get_by_label("Issue these invoices").check()
    press(page, "Close March 2025")
    [close] = staff.deployment.query("SELECT digest, actor FROM closes")
    assert close == {"digest": page.locator("#digest").inner_text(), "actor": "the-finance"}

    press(page, "INV-000001", "link")
    expect(page.locator("body")).to_contain_text("ftjob-march")

    # No invoice can be issued overdue, so this stands in for the weeks that pass.
    invoices = f"{staff.deployment.settings.database}.store_invoices"
    staff.deployment.command(
        f"ALTER TABLE {invoices} UPDATE due_on = '2025-04-30' WHERE 1 SETTINGS mutations_sync = 1"
    )
    page.goto("/staff?kind=overdue")
    press(page, "INV-000001", "link")
    page.get_by_label("Amount").fill("$310")
    press(page, "Record the payment")
    expect(page.locator("#invoices tr", has_text="INV-000001")).to_contain_text("paid")
    expect(page.locator("#owed")).to_have_text("$0.00")


@pytest.mark.slow
def test_a_large_credit_is_approved_by_a_second_key(staff, sign_in):
    page = sign_in("support")
    page.get_by_role("searchbox").fill("slow")
    press(page, "Search")
    press(page, "ftjob-slow", "link")
    page.get_by_label("Amount").fill("25")
    page.get_by_label("Reason").fill("Our node was slow")
    press(page, "Preview the credit")
    page.get_by_label("Amount").fill("250")
    press(page, "Give the credit")  # it is not what was shown, so it is shown first
    expect(page.locator("#credit-preview")).to_contain_text("credits $250.00 to org-acme")
    press(page, "Propose the credit")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    assert acts(staff, "ftjob-slow") == []

    second = sign_in("finance")
    press(second, "Credit ftjob-slow", "link")
    expect(second.locator("#effect .value")).to_have_text("-$250.00")
    press(second, "Approve")
    press(second, "ftjob-slow", "link")
    expect(second.locator("#net")).to_have_text("$250.00")
    assert acts(staff, "ftjob-slow") == [("credit", -250, "the-support", "the-finance")]
