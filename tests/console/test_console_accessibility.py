"""axe-core finds nothing on any page: busy or empty, wide or narrow, light or dark."""

import itertools
import re

import pytest
from busy import fill, open_busy
from tour import tour

from support.browser import ask_to_mail, chromium, expect, launder, tab
from support.harness import PEERS

AXE = PEERS / "axe/node_modules/axe-core/axe.min.js"
WIDTHS, SCHEMES = (1600, 390), ("light", "dark")
# What is folded away can't be checked, so it is opened first.
CHECK = """async (rules) => {
    document.querySelectorAll("details").forEach((each) => (each.open = true));
    const options = { resultTypes: ["violations"], ...(rules && { runOnly: rules }) };
    const { violations } = await axe.run(options);
    const found = violations.map(({ id, nodes: [first] }) =>
        `${id}: ${first.html.slice(0, 200)} ${first.failureSummary}`);
    const { scrollWidth, clientWidth } = document.documentElement;
    return scrollWidth > clientWidth ? [...found, "the page scrolls sideways"] : found;
}"""
# The scheme changes only colours, so the dark one is held only to the rules that read them.
RULES = {"light": None, "dark": ["color-contrast", "link-in-text-block"]}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def office(tmp_path):
    with open_busy(tmp_path) as office:
        yield office


@pytest.fixture
def page(browser, office):
    with tab(browser, office.leastwise) as page:
        yield page


def faults(page, name):
    page.evaluate(AXE.read_text())
    # This rule of WCAG 2.2 is off by default.
    page.evaluate("axe.configure({ rules: [{ id: 'target-size', enabled: true }] })")
    found = []
    for width, scheme in itertools.product(WIDTHS, SCHEMES):
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        found += [f"{name}, {width}, {scheme}: {it}" for it in page.evaluate(CHECK, RULES[scheme])]
    return found


@pytest.mark.timeout(600)
@pytest.mark.parametrize("is_busy", [False, True], ids=["empty", "busy"])
def test_every_page_is_accessible(office, page, is_busy):
    found = {name: faults(page, name) for name in tour(page, fill(office) if is_busy else None)}
    assert {"start", "alerts", "approvals", "answers"} <= set(found)
    assert not any(found.values()), "\n".join(itertools.chain(*found.values()))


def test_what_an_action_leaves_on_the_page_is_accessible(browser, office):
    leastwise, team = office.leastwise, launder(office)
    (agent, _, first), (_, _, second) = ask_to_mail(office), ask_to_mail(office)
    assert leastwise.cli("operators", "add", "ada", "--as", "approver").returncode == 0
    steps = [
        ("approvals", f"#{second}", "Refuse", "Refused by ada"),
        ("approvals", f"#{first}", "Approve always", "Approved by ada"),
        ("answers", f"#{first}", "Forget", re.compile("forgot|No answer", re.I)),
        (f"alerts?run={agent.run}", "article", "Acknowledge", "No alerts"),
        (f"revoke/{team.lead.run}", "main", "Yes, revoke", "agents revoked"),
    ]
    with tab(browser, leastwise, login=("--as", "ada")) as page:
        for path, place, button, outcome in steps:
            page.goto(f"/console/{path}")
            page.locator(place).get_by_role("button", name=button).click()
            expect(page.locator("body")).to_contain_text(outcome)
            assert faults(page, button) == []


def test_the_pages_that_refuse_are_accessible(page):
    assert page.goto("/console/runs/absent").status == 404
    assert faults(page, "missing") == []
    page.goto("/console")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading")).to_have_text("Logged out")
    assert faults(page, "logged out") == []
    assert page.goto("/console").status == 401
    assert faults(page, "not logged in") == []
    page.errors[:] = [error for error in page.errors if "status of 40" not in error]


def test_the_colours_follow_the_system(page):
    def brightness(name):
        colour = page.evaluate(f"getComputedStyle(document.body).{name}")
        return sum(map(int, re.findall(r"\d+", colour)))

    assert brightness("backgroundColor") > brightness("color")
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < brightness("color")


def test_the_checker_finds_a_fault(page):
    page.goto("/console/answers")
    page.evaluate("""() => {
        const faint = Object.assign(document.createElement("p"), { textContent: "Faint" });
        Object.assign(faint.style, { color: "#333", background: "#222", width: "500px" });
        document.querySelector("header").after(faint, document.createElement("button"));
    }""")
    found = "\n".join(faults(page, "spoilt"))
    for fault in ("light: button-name", "dark: color-contrast", "390, light: the page scrolls"):
        assert fault in found
