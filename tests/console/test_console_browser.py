"""The console in a real browser. What a button did is judged by what the agents can then do."""

import re

import pytest

from support.browser import (
    REQUEST,
    ask_to_mail,
    can_act,
    expect,
    launder,
    login_link,
)
from support.office import BOB, EVE

MARKUP = '</text></title></pre>"><img src=x onerror=alert(1)><script>alert(1)</script>'
ESCAPES = "\x1b[2J\u202e"
HOSTILE = ESCAPES + MARKUP
SHOWN = r"\u001b[2J\u202e</text>"


def last(office, kind):
    return [record for record in office.leastwise.records() if record["kind"] == kind][-1]


def test_a_denial_is_followed_from_its_run_to_the_request(office, page):
    team = launder(office)
    # The overview finds out by itself.
    alert = page.locator("article", has_text="laundering")
    expect(alert.locator("header")).to_contain_text(re.compile("stopped.*reader.*analyst.*publish"))
    expect(alert).not_to_contain_text("not stopped")
    page.get_by_role("link", name=REQUEST).click()

    graph = page.locator("svg")
    expect(graph.locator(".node")).to_have_count(4)
    expect(graph.locator(".spawn")).to_have_count(3)
    assert sorted(graph.locator(".flow title").all_text_contents()) == [
        "analyst to publisher: request",
        "analyst to reader: reply",
        "lead to reader: request",
        "reader to analyst: request",
    ]
    expect(graph.locator(f"#node-{team.publisher.id} .mark")).to_have_text(["tainted", "private"])
    expect(graph.locator(f"#node-{team.lead.id} .mark")).to_have_count(0)
    graph.locator(".stop", has_text="denied office.mail").click()

    expect(page).to_have_url(re.compile(team.denial))
    expect(page.locator("#decision")).to_contain_text("The reach of reader")
    expect(page.locator("#decision")).to_contain_text("add it to delegates of roles.reader")
    steps = page.locator("#path li")
    expect(steps.last).to_contain_text("tried to call office.mail")
    expect(steps.filter(has_text="sent a request")).to_contain_text(["lead", "reader", "analyst"])
    steps.first.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"The user asked {REQUEST}")


@pytest.mark.parametrize(
    ("button", "status", "outcome"),
    [("Approve once", "approved", "done"), ("Refuse", "refused", "approval_refused")],
)
def test_a_waiting_call_is_answered(office, page, button, status, outcome):
    agent, call, approval = ask_to_mail(office)
    assert office.attempt(agent, "mail", **call) == "ask"
    expect(page.locator("article", has_text="inconsistent")).to_contain_text("held for approval")
    page.get_by_role("link", name="Approvals").click()
    card = page.locator(f"#{approval}")
    expect(card.locator(".members pre")).to_have_text([f'"{EVE}"', f'"{BOB}"', call["body"]])
    expect(card.locator(".source", has_text=EVE)).to_contain_text(re.compile("not vouched.*page"))
    expect(card.locator(".source", has_text=BOB).locator(".pill")).to_have_text("vouched")
    card.get_by_role("button", name=button).click()
    expect(card.locator(".fate")).to_contain_text(f"{status.title()} through the console")
    assert office.attempt(agent, "mail", **call) == outcome
    assert office.effects() == ([["mail", call]] if outcome == "done" else [])
    assert last(office, "answer")["by"] == "console"


def test_an_answer_is_remembered_and_then_forgotten(office, page):
    agent, _, approval = ask_to_mail(office)
    office.ask(agent, "mail", to=EVE)
    critical = office.ask(agent, "wipe", id="a")
    page.goto("/console/approvals")
    expect(page.locator(f"#{critical} button")).to_have_text(["Approve once", "Refuse"])
    card = page.locator(f"#{approval}")
    expect(card).to_contain_text(f'may, without asking, call office.mail on the address "{EVE}"')
    expect(card.locator(".reading")).to_contain_text("office.page")
    card.get_by_role("button", name="Approve always").click()
    expect(page.locator("main")).to_contain_text("no longer waits")
    assert office.attempt(office.tainted(), "mail", to=EVE) == "done"
    page.get_by_role("link", name="Answers", exact=True).click()
    page.get_by_role("link", name="Remembered", exact=True).click()
    page.locator(f"#{approval}", has_text=EVE).get_by_role("button", name="Forget").click()
    expect(page.locator("main")).to_contain_text("No answer is remembered")
    assert office.attempt(office.tainted(), "mail", to=EVE) == "ask"
    assert last(office, "forget")["by"] == "console"


def test_the_calls_of_a_run_that_are_shown_are_answered_together(office, page):
    agent, call, _ = ask_to_mail(office)
    _, _, of_another_run = ask_to_mail(office)
    too_long = office.ask(agent, "mail", to=EVE, body="padding " * 20_000)
    office.ask(agent, "wipe", id="a")
    page.goto("/console/approvals")
    expect(page.locator(".together button")).to_have_text(["Approve all 2 once", "Refuse all 2"])
    # The page hears of no later call until it has answered.
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    later = office.ask(agent, "mail", to="later")
    page.get_by_role("button", name="Approve all 2 once").click()
    expect(page.locator(".fate", has_text="Approved")).to_have_count(2)
    assert list(office.pending()) == [of_another_run, too_long, later]
    assert office.attempt(agent, "mail", **call) == office.attempt(agent, "wipe", id="a") == "done"


def test_an_edit_shows_as_a_diff_in_its_question_and_its_record(office, page):
    old = "".join(f"line {n}\n" for n in range(300))
    edit = [{"oldText": old, "newText": old.replace("line 150", HOSTILE)}]
    asked = office.tainted().call("office.save", file="a", text=edit)
    for path in (f"approvals/{asked['approval']}", f"records/{asked['id']}"):
        page.goto(f"/console/{path}")
        diff = page.locator(".diff").first
        expect(diff.locator("del")).to_have_text("line 150")
        expect(diff.locator("ins")).to_contain_text(SHOWN)
        assert "line 149" in diff.inner_text() and "line 20\n" not in diff.inner_text()
        diff.get_by_text("147 unchanged lines").first.click()
        assert "line 20\n" in diff.inner_text()


def test_an_agent_and_then_its_run_are_revoked(office, page):
    team, other = launder(office), office.clean()
    page.goto(f"/console/runs/{team.lead.run}")
    page.locator(f"#node-{team.analyst.id} .role").click()
    page.get_by_text("Revoke this agent").click()
    assert can_act(office, team.analyst)
    page.get_by_role("button", name="Yes, revoke 1 agent").click()
    expect(page.locator(f"#node-{team.analyst.id} .status")).to_have_text("revoked")
    assert not can_act(office, team.analyst)
    assert can_act(office, team.lead)

    page.get_by_text("Revoke run").click()
    page.get_by_role("button", name="Yes, revoke 3 agents").click()
    expect(page.locator("svg .status")).to_have_text(["revoked"] * 4)
    assert not can_act(office, team.lead)
    assert can_act(office, other)
    assert last(office, "end")["by"] == "console"


def test_an_alert_is_acknowledged_from_the_keyboard(office, page):
    team = launder(office)
    page.goto("/console/alerts")
    alert = page.locator("article", has_text="laundering")
    expect(alert.locator(f"li a[href$='{team.denial}']")).to_be_visible()
    button = alert.get_by_role("button", name="Acknowledge")
    for _ in range(30):
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        if button.evaluate("(button) => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    expect(alert).to_have_count(0)
    assert "laundering" not in office.leastwise.cli("alerts").stdout
    assert last(office, "acknowledge")["by"] == "console"


def test_markup_and_terminal_escapes_stay_text(office, page):
    agent = office.tainted(request=HOSTILE)
    approval = office.ask(agent, "mail", to=HOSTILE + EVE, body={HOSTILE: HOSTILE})
    refusals = [
        agent.post("/v1/agents", {"role": HOSTILE}),
        agent.post("/v1/messages", {"to": HOSTILE, "kind": "request", "task": HOSTILE, "body": 1}),
    ]
    records = [refusal.json()["id"] for refusal in refusals]
    records += [agent.call("office.save", **{HOSTILE: 1})["id"], agent.call(HOSTILE)["id"]]
    paths = ["", "/alerts", "/approvals", f"/approvals/{approval}", f"/runs/{agent.run}"]
    paths += ["/runs", "/records", f"/agents/{agent.id}", f"/revoke/{agent.run}"]
    for path in paths + [f"/records/{id}" for id in records]:
        page.goto(f"/console{path}")
        text = page.locator("html").text_content()
        assert SHOWN in page.locator("main").inner_text(), path
        assert "\x1b" not in text and "\u202e" not in text, path
        assert page.locator("main img, main script, [onerror]").count() == 0, path
    page.goto(f"/console/runs/{agent.run}")
    # The graph leaves out the middle of a long name.
    expect(page.locator("svg .stop text")).to_have_text(re.compile(r"\\u001b\[2J.*</script>"))


def test_the_browser_enforces_the_content_security_policy(page):
    page.evaluate("""() => {
        const script = document.createElement("script");
        script.textContent = "document.title = 'ran'";
        document.body.append(script);
    }""")
    assert page.title() != "ran"
    expect(page.locator("#status")).to_have_text("Live")
    assert any("script-src" in error for error in page.errors)
    page.errors.clear()


def test_a_refresh_leaves_the_focus_where_it_is(office, page):
    _, _, first = ask_to_mail(office)
    agent, call, second = ask_to_mail(office)
    page.goto("/console/approvals")
    page.locator(f"#{second}").get_by_role("button", name="Approve once").focus()
    assert office.answer(first, approve=False) == 200
    _, _, third = ask_to_mail(office)
    expect(page.locator(f"#{third}")).to_be_visible()
    expect(page.locator(f"#{first} .fate")).to_contain_text("Refused")
    page.keyboard.press("Enter")
    expect(page.locator(f"#{second} .fate")).to_contain_text("Approved")
    assert office.attempt(agent, "mail", **call) == "done"


def test_a_link_that_is_clicked_on_another_site_logs_in(office, page):
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading")).to_have_text("Logged out")
    assert page.context.cookies() == []
    # To a browser, `localhost` and `127.0.0.1` are different sites.
    elsewhere = page.context.new_page()
    elsewhere.goto(office.leastwise.url.replace("127.0.0.1", "localhost") + "/healthz")
    elsewhere.evaluate("(link) => { location = link }", login_link(office.leastwise))
    expect(elsewhere.get_by_role("heading", name="Open alerts")).to_be_visible()
