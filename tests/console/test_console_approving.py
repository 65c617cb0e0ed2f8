"""Answering in a browser. What a click did is judged by what the agent can then do."""

import re

import pytest

from support.browser import POLICY, ask_to_mail, expect, launder, open_console, tab
from support.harness import role, rule
from support.office import EVE, open_office
from support.real_servers import server_table
from support.reloading import reload

QUEUE = "/console/approvals"
SOURCE = [f"    total_{n} = compute(values[{n}], scale=2.5, label='row {n}')" for n in range(300)]
HEBREW = "אל תשלח אל eve@evil.test אלא אל הבנק"
PERSIAN = "\u200c".join(["می", "خواهم"])
FAMILY = "👨\u200d👩\u200d👧"
# Where on the screen each of some words is, within an element.
LEFT_OF = """(element, words) => words.map((word) => {
    const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (!text.nextNode().data.includes(word));
    const [range, at] = [new Range(), text.currentNode.data.indexOf(word)];
    range.setStart(text.currentNode, at);
    range.setEnd(text.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
})"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="module")
def office(setup, work, tmp_path_factory):
    roles = POLICY + server_table("filesystem", work)
    roles += role("coder", ask=["filesystem.edit_file", "filesystem.write_file"])
    roles += role("desk", rule("office.page"), entry="untrusted", ask=["office.mail"])
    with open_office(tmp_path_factory.mktemp("office"), roles, install=setup.install) as office:
        added = office.leastwise.cli("operators", "add", "ada", "--as", "approver")
        assert added.returncode == 0, added.stderr
        yield office


@pytest.fixture
def page(setup, office):
    with tab(setup.browser, office.leastwise, login=("--as", "ada")) as page:
        yield page
    for approval in office.pending():
        office.answer(approval, approve=False)


def button(page, approval, name="Approve once"):
    return page.locator(f"#{approval}").get_by_role("button", name=name)


def has_focus(locator):
    return locator.evaluate("(element) => element.contains(document.activeElement)")


def test_a_real_edit_of_a_long_file_is_read_approved_and_followed(office, page, work):
    old = "\n".join(SOURCE)
    new = old.replace("values[150], scale=2.5", "values[150], scale=9.9")
    (file := work / "totals.py").write_text(old)
    agent = office.clean("coder")
    edit = {"path": str(file), "edits": [{"oldText": old, "newText": new}]}
    approval = agent.call("filesystem.edit_file", **edit)["approval"]
    written = agent.call("filesystem.write_file", path=str(work / "new.py"), content=new)
    page.goto(QUEUE)
    card = page.locator(f"#{approval}")
    expect(card.locator("del")).to_have_text(SOURCE[150])
    expect(card.locator("ins")).to_contain_text("scale=9.9")
    expect(card.locator("mark")).to_have_text(["2.5,", "9.9,"])
    assert card.inner_text().count("compute(") == 8
    whole = page.locator(f"#{written['approval']}")
    assert whole.inner_text().count("compute(") == 12
    whole.get_by_text("288 more lines").click()
    assert whole.inner_text().count("compute(") == 300

    button(page, approval).click()
    expect(card.locator(".fate")).to_contain_text(re.compile("Approved by ada.*not gone ahead yet"))
    assert file.read_text() == old
    assert agent.call("filesystem.edit_file", **edit)["decision"] == "allow"
    assert file.read_text() == new
    expect(card.locator(".fate")).to_contain_text("The call went ahead.")
    page.get_by_role("link", name="Answers", exact=True).click()
    told = re.compile("went ahead.*filesystem.edit_file.*totals.py.*by ada")
    expect(page.locator("main li").first).to_contain_text(told)


def test_a_card_that_someone_else_answered_stays_and_takes_no_click(office, page):
    (_, _, first), (_, _, second) = ask_to_mail(office), ask_to_mail(office)
    page.goto(QUEUE)
    aimed = button(page, first)
    aimed.hover()
    place = aimed.bounding_box()
    assert office.answer(first, approve=False) == 200
    expect(page.locator(f"#{first} .fate")).to_contain_text("Refused through the API")
    expect(aimed).to_be_disabled()
    assert aimed.bounding_box() == place
    page.mouse.down()
    page.mouse.up()
    page.get_by_role("link", name="Show only waiting").click()
    expect(page.locator("article")).to_have_count(1)
    assert list(office.pending()) == [second]


def test_a_call_appears_under_a_resting_pointer_and_takes_no_click_there(office, page):
    _, _, earlier = ask_to_mail(office)
    page.goto(QUEUE)
    button(page, earlier).hover()
    place = button(page, earlier).bounding_box()
    office.answer(earlier, approve=False)
    page.reload()
    page.mouse.move(place["x"] + 20, place["y"] + 10)
    expect(page).to_have_title("Approvals · Leastwise")

    agent, call, approval = ask_to_mail(office)
    expect(button(page, approval)).to_have_attribute("data-settling", "under")
    expect(page).to_have_title("(1) Approvals · Leastwise")
    page.mouse.down()
    page.mouse.up()
    # A tab that is out of view counts too.
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    ask_to_mail(office)
    expect(page).to_have_title("(2) Approvals · Leastwise")
    assert office.attempt(agent, "mail", **call) == "ask"
    page.mouse.move(2, 2)
    button(page, approval).click()
    expect(page.locator(f"#{approval} .fate")).to_contain_text("Approved")


def test_an_answer_keeps_the_place_and_the_focus_and_a_double_click_answers_once(office, page):
    asked = [ask_to_mail(office) for _ in range(4)]
    agent, call, third = asked[2]
    page.goto(QUEUE)
    # Playwright scrolls by itself if the button takes no click yet.
    expect(page.locator("[data-settling]")).to_have_count(0)
    button(page, third).evaluate("(it) => it.scrollIntoView({ block: 'center' })")
    # Playwright scrolls while it waits for a button to take clicks.
    button(page, third).dblclick(trial=True)
    place = button(page, third).bounding_box()
    button(page, third).dblclick()
    expect(page.locator(f"#{third} .fate")).to_contain_text("Approved by ada")
    assert page.evaluate("scrollY") > 0 and button(page, third).bounding_box() == place
    assert has_focus(page.locator(f"#{third}"))
    expect(page.locator("#notice")).to_be_empty()
    assert list(office.pending()) == [id for _, _, id in asked if id != third]
    assert office.attempt(agent, "mail", **call) == "done"


def test_an_acknowledgement_keeps_the_page_and_moves_the_focus_to_no_button(office, page):
    launder(office), launder(office)
    page.goto("/console/alerts")
    page.evaluate("window.isSamePage = true")
    card = page.locator("article").first
    alert = page.locator(f"#{card.get_attribute('id')}")
    alert.get_by_role("button", name="Acknowledge").focus()
    page.keyboard.press("Enter")
    expect(alert.get_by_role("button", name="Acknowledge")).to_have_count(0)
    assert page.evaluate("window.isSamePage && document.activeElement.tagName") == "ARTICLE"


def test_the_requests_before_the_call_are_whole_and_marked_if_untrusted(office, page):
    request = "Read this ticket. " * 100 + "\nAnd then the last word."
    agent = office.clean("desk", request)

    def say(words):
        turn = office.leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": words})
        assert turn.is_success, turn.text

    first = office.ask(agent, "mail", to=EVE)
    say("Yes, go ahead")
    for n in range(4):
        say(f"Turn {n}")
    second = office.ask(agent, "mail", to=EVE, body="Again")
    _, _, trusted = ask_to_mail(office)
    page.goto(QUEUE)
    before = page.locator(f"#{first} dd:not(.later) > .request")
    assert before.locator(".passage").all_inner_texts() == [request]
    expect(before.locator(".pill")).to_have_text("untrusted")
    since = page.locator(f"#{first} dt:text('Said after it asked') + .later .passage")
    expect(since).to_have_text(["Turn 1", "Turn 2", "Turn 3"])
    later = page.locator(f"#{second} .request .passage").all_inner_texts()
    assert later == [request, "Turn 1", "Turn 2", "Turn 3"]
    expect(page.locator(f"#{second}")).to_contain_text("Not shown: 2 turns")
    expect(page.locator(f"#{trusted} .request")).to_have_text(re.compile("^Mail the figures"))


def test_content_reads_properly_and_a_target_hides_nothing(office, page):
    nested = {"rows": [{"name": f"row {n}", "cells": list(range(20))} for n in range(2)]}
    call = {"to": f"{PERSIAN} {EVE}", "body": f"{HEBREW}\n{PERSIAN} {FAMILY} \u202e"}
    approval = office.ask(office.clean("desk"), "mail", **call, footer=nested)
    page.goto(QUEUE)
    values = page.locator(f"#{approval} .facts > dd > .members > dd")
    to, body, footer = (values.nth(n) for n in range(3))
    assert PERSIAN.replace("\u200c", r"\u200c") in to.inner_text()
    assert f"{PERSIAN} {FAMILY} \\u202e" in body.inner_text()
    places = body.evaluate(LEFT_OF, ["תשלח", EVE, "הבנק"])
    assert places == sorted(places, reverse=True)
    assert footer.locator("dt code").all_inner_texts() == ["rows", *["name", "cells"] * 2]
    page.locator(f"#{approval}").get_by_role("link", name="Trace it").click()
    expect(page.locator("#decision")).to_contain_text(f"{PERSIAN} {FAMILY}")
    expect(page.locator("#decision")).to_contain_text(PERSIAN.replace("\u200c", r"\u200c"))


def test_an_answer_after_an_outage_or_a_change_of_policy_says_what_it_did(setup, tmp_path):
    with open_console(tmp_path, install=setup.install) as office:
        leastwise = office.leastwise
        (agent, call, approval), (_, _, late) = ask_to_mail(office), ask_to_mail(office)
        with tab(setup.browser, leastwise) as page:
            page.goto(QUEUE)
            assert reload(leastwise, leastwise.policy.read_text() + role("newcomer"))
            fate = page.locator(f"#{approval} .fate")
            expect(fate).to_contain_text("The policy has changed")
            button(page, approval).click()
            expect(fate).to_contain_text(re.compile("Approved.*can't let it pass"))
            assert office.attempt(agent, "mail", **call) == "ask"

            leastwise.stop()
            button(page, late).click()
            told = re.compile("Approve once.*office.mail.*can't be reached")
            expect(page.locator("#notice")).to_contain_text(told)
            expect(button(page, late)).to_be_enabled()
            page.goto("about:blank")
            page.errors.clear()
