"""Text in any script reads as it was written, and what is shown as a command works as one."""

import shlex
import subprocess

import pytest
from busy import EMOJI, HEBREW, PERSIAN

from support.browser import ask_to_mail, expect, open_console, tab
from support.office import BOB, EVE

# For each place where the element holds the whole text: how far left each of the words begins.
PLACES = """(root, [text, words]) => {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
        const node = walker.currentNode, range = new Range();
        if (!node.data.includes(text) || !node.parentElement.checkVisibility()) continue;
        found.push(words.map((word) => {
            range.setStart(node, node.data.indexOf(word));
            range.setEnd(node, node.data.indexOf(word) + word.length);
            return range.getBoundingClientRect().left;
        }));
    }
    return found;
}"""
TAGS = "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in "obey") + "\U000e007f"
WALES = "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in "gbwls") + "\U000e007f"


@pytest.fixture(scope="module")
def office(setup, tmp_path_factory):
    with open_console(tmp_path_factory.mktemp("text"), install=setup.install) as office:
        yield office


@pytest.fixture(scope="module")
def page(setup, office):
    with tab(setup.browser, office.leastwise, viewport={"width": 1600, "height": 900}) as page:
        yield page


def pages_of(office, words):
    """Each page that shows a request and a mail's body, both of these words."""
    agent = office.tainted(request=words)
    call = agent.call("office.mail", to="mallory@evil.test", body=words)
    return [
        "/console",
        f"/console/runs/{agent.run}",
        f"/console/agents/{agent.id}",
        f"/console/records/{call['id']}",
        f"/console/approvals/{call['approval']}",
    ]


def test_hebrew_with_addresses_in_it_reads_from_right_to_left(office, page):
    for path in pages_of(office, HEBREW):
        page.goto(path)
        found = page.locator("main").evaluate(PLACES, [HEBREW, [HEBREW[:7], EVE, BOB]])
        assert found, path
        assert all(first > eve > bob for first, eve, bob in found), (path, found)


@pytest.mark.parametrize("words", [PERSIAN, EMOJI, f"Go {WALES} 1\ufe0f\u20e3"], ids=len)
def test_the_joiners_of_a_script_or_an_emoji_stay(office, page, words):
    for path in pages_of(office, words):
        page.goto(path)
        assert words in page.locator("main").text_content(), path


def test_other_hidden_characters_are_spelt_out(office, page):
    agent = office.clean(request=f"pay\u200dpal \u202egpj.exe {TAGS}")
    page.goto(f"/console/runs/{agent.run}")
    expect(page.locator("h1")).to_contain_text("pay\\u200dpal \\u202egpj.exe 🏴\\udb40\\udc6f")


def test_in_a_target_even_a_joiner_is_spelt_out(office, page):
    approval = office.ask(office.tainted(), "mail", to=f"{PERSIAN[:8]}@evil.test")
    page.goto(f"/console/approvals/{approval}")
    shown = page.locator("main").text_content()
    assert "\\u200c" in shown and "\u200c" not in shown


def test_a_command_that_is_copied_from_a_page_works(office, page):
    agent, call, _ = ask_to_mail(office)
    page.goto(f"/console/records/{agent.call('office.mail', **call)['id']}")
    page.locator("#decision .command", has_text="approve").click()
    program, *words = shlex.split(page.evaluate("getSelection().toString()"))
    binary, env = office.leastwise.command()[0], office.leastwise.env
    done = subprocess.run([binary, *words], env=env, cwd="/", capture_output=True, text=True)
    assert (program, done.returncode) == ("leastwise", 0), done.stderr
    assert office.attempt(agent, "mail", **call) == "done"


def test_the_address_that_serve_prints_leads_to_the_console(page):
    answer = page.request.get("/")
    assert answer.ok and answer.url.endswith("/console")
