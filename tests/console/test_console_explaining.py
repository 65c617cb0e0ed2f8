"""Finding and acknowledging alerts, a denial's path, and revoking, in a browser."""

import re

import pytest

from support.alerts import raised
from support.browser import POLICY, ask_to_mail, can_act, expect, launder, tab
from support.harness import role, table
from support.messaging import request, tell
from support.office import EVE, EVERYTHING, open_office

ROLES = POLICY + role("boss", EVERYTHING, spawns=["boss"]) + role("clerk", "office.*")
ROLES += role("mixed", "office.page", "office.mail", {"tool": "office.wipe"})
PASSED_ON = [("lead", "reader"), ("reader", "analyst"), ("analyst", "publisher")]


@pytest.fixture(scope="module")
def office(setup, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("explaining"), table("alerts", learn=3)
    with open_office(folder, ROLES, settings, setup.install) as office:
        yield office


@pytest.fixture
def page(setup, office):
    with tab(setup.browser, office.leastwise) as page:
        yield page


def listed(page):
    return page.locator("article").evaluate_all("(all) => all.map((each) => each.id)")


def test_alerts_are_filtered_counted_and_paged_with_the_unstopped_first(setup, tmp_path):
    with (
        open_office(tmp_path, ROLES, table("alerts", learn=1000), setup.install) as office,
        tab(setup.browser, office.leastwise) as page,
    ):
        careless = office.tainted("careless")
        assert office.attempt(careless, "mail", to=EVE) == "done"
        held, _, _ = ask_to_mail(office)
        denied = [office.clean("lead") for _ in range(22)]
        for lead in denied:
            lead.spawn("reader").call("office.mail", to=EVE)
        expected = [raised(agent)[0]["id"] for agent in [careless, held, *denied[::-1]]]

        page.goto("/console/alerts")
        totals = page.locator("#outcomes b")
        expect(totals).to_have_text(["24", "1", "0", "1", "22"])
        first = listed(page)
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("article")).to_have_count(4)
        assert first + listed(page) == expected

        page.get_by_label("Kind").select_option("inconsistent")
        page.get_by_role("button", name="Search").click()
        expect(totals).to_have_text(["2", "1", "0", "1", "0"])
        page.locator("#outcomes").get_by_role("link", name="Held for approval").click()
        expect(page.locator("article")).to_have_count(1)
        assert listed(page) == expected[1:2]
        page.get_by_role("link", name="Clear").click()
        expect(page.locator("article")).to_have_count(20)
        page.goto(f"/console/alerts?kind=&run={denied[3].run[-5:]}&outcome=stopped")
        assert listed(page) == [raised(denied[3])[0]["id"]]
        page.goto("/console/alerts?run=<b>")
        expect(page.locator("main")).to_contain_text("No alerts match")
        page.goto("/console")
        assert listed(page)[:2] == expected[:2]


def test_an_alert_changes_as_its_call_is_approved_and_goes_ahead(office, page):
    agent, call, approval = ask_to_mail(office)
    page.goto(f"/console/alerts?run={agent.run}&kind=inconsistent")
    header = page.locator("article header")
    expect(header).to_contain_text("held for approval")
    office.answer(approval)
    assert office.attempt(agent, "mail", **call) == "done"
    expect(header).to_contain_text("approved, and went ahead")
    expect(page.locator("article li .pill:first-child")).to_contain_text(
        ["asked", "approved", "allowed"]
    )


def test_an_alert_links_to_every_agent_in_it(office, page):
    lead = office.clean("lead")
    readers = [lead.spawn("reader") for _ in range(12)]
    for reader in readers:
        reader.call("office.mail", to=EVE)
    page.goto(f"/console/alerts?run={lead.run}&kind=escalation")
    expect(page.locator("article li:visible")).to_have_count(1)
    page.get_by_text("9 more attempts like these").click()
    expect(page.locator("article li:visible")).to_have_count(10)
    page.get_by_text("and 6 more").click()
    for reader in readers:
        expect(page.locator(f".agents a[href='/console/agents/{reader.id}']")).to_be_visible()


def test_acknowledging_a_novelty_teaches_only_what_the_page_showed(setup, office):
    def novel(*tools):
        clerk = office.clean("clerk")
        for tool in tools:
            office.read(clerk, tool, "Text.")
        return clerk, [feature for alert in raised(clerk) for feature in alert["novel"]]

    for _ in range(5):
        novel("manual")
    clerk, features = novel("page")
    assert features == ["tool office.page"]
    with tab(setup.browser, office.leastwise) as page:
        page.goto(f"/console/alerts?run={clerk.run}")
        button = page.get_by_role("button", name="Acknowledge")
        # Nothing may refresh the page between the next call and the click.
        page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
        office.read(clerk, "report", "Text.")
        expect(page.locator(".lessons code")).to_have_text(["tool office.page"])
        button.click()
        expect(page.locator("#notice")).to_contain_text("taught only what you saw")
        expect(page.locator(".lessons code")).to_have_text(["tool office.report"])
        page.errors[:] = [error for error in page.errors if "409" not in error]
    assert novel("page", "report")[1] == ["tool office.report"]


def test_an_alert_that_has_since_got_through_stays_open(setup, office):
    agent = office.tainted("mixed")
    assert office.attempt(agent, "wipe", id=EVE) == "ask"
    with tab(setup.browser, office.leastwise) as page:
        page.goto(f"/console/alerts?run={agent.run}&kind=inconsistent")
        page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
        assert office.attempt(agent, "mail", to=EVE) == "done"
        page.locator("article form").evaluate("(form) => form.submit()")
        expect(page.locator("#changed")).to_contain_text("it is still open")
        expect(page.locator("article header")).to_contain_text("not stopped")
        page.errors[:] = [error for error in page.errors if "409" not in error]
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("article header")).to_contain_text("acknowledged")
    assert raised(agent) == []


def test_a_denials_path_shows_who_caused_it_after_a_later_request(office, page):
    team = launder(office)
    tell(team.lead, team.publisher, request, task="process", body={"text": "Thank you."})
    page.goto(f"/console/records/{team.publisher.call('office.mail', to=EVE)['id']}")
    sent = page.locator("#path li", has_text="sent a request")
    expect(sent).to_have_text(
        [re.compile(f"{one} .* to {other}") for one, other in PASSED_ON], use_inner_text=True
    )
    page.get_by_text("The last text that its agent took in").click()
    expect(page.locator("#last-directed")).to_contain_text(re.compile("lead .* to publisher"))


def test_revoking_says_whom_and_how_many_and_can_be_cancelled(office, page):
    top = office.clean("boss")
    middle, beside = top.spawn("boss"), top.spawn("boss")
    beneath = [middle.spawn("boss"), middle.spawn("boss")]
    beneath[1].delete(f"/v1/agents/{beneath[1].id}")

    def ask():
        page.goto(f"/console/records/{middle.id}")
        page.get_by_role("link", name="Revoke this agent").click()
        heading = page.get_by_role("heading", level=1)
        expect(heading).to_have_text(f"Revoke boss {middle.id[-5:]} and the 2 agents beneath it?")

    ask()
    expect(page.locator("#revocation")).to_contain_text("2 live agents will stop")
    expect(page.locator("#revocation li .id")).to_have_text(
        [agent.id[-5:] for agent in [middle, *beneath]]
    )
    page.get_by_role("link", name="Cancel").click()
    expect(page).to_have_url(re.compile(f"agents/{middle.id}"))
    assert can_act(office, middle)
    ask()
    page.get_by_role("button", name="Yes, revoke 3 agents").click()
    expect(page.locator("main")).to_contain_text(re.compile(f"3 agents revoked.*{middle.id[-5:]}"))
    acting = [can_act(office, agent) for agent in (top, beside, middle, beneath[0])]
    assert acting == [True, True, False, False]
    page.goto(f"/console/revoke/{middle.id}")
    expect(page.locator("main")).to_contain_text("Nothing is left to revoke")
