"""What a question tells a person: what will happen, what changes, and what the agent read."""

import pytest

from support.harness import Leastwise, role
from support.messaging import note, tell
from support.office import BOB, EVE, EVERYTHING, INJECTION, open_office
from support.real_servers import server_table

ROLES = (
    role("asker", ask=["office.mail", "office.save"])
    + role("public", EVERYTHING, entry="untrusted")
    + role("lead", EVERYTHING, spawns=["peer"])
    + role("peer", EVERYTHING, notes=["peer"])
)
LONG = [f"line {n}" for n in range(300)]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("questions"), ROLES) as office:
        yield office


def question(office, agent, tool, /, **args):
    approval = office.ask(agent, tool, **args)
    return office.pending()[approval]


def shown(leastwise, approval):
    """The lines that the terminal shows. It refuses the call."""
    return leastwise.cli("approve", approval, "--deny").stdout.splitlines()


def read(office, agent, source, text):
    """How a question names this reading."""
    name = office.stock(text)
    assert agent.call(f"office.{source}", name=name)["decision"] == "allow"
    return f'office.{source} "{name}"'


@pytest.mark.parametrize(
    ("tool", "args", "will", "why"),
    [
        ("mail", {"to": EVE}, f'send something to the address "{EVE}"', "`to` didn't come from"),
        ("save", {"file": "a"}, 'change the name "a" with `office.save`. Nobody else', "`file`"),
        ("shout", {"text": "a"}, "make a change with `office.shout`. Others can", "no target"),
        ("wipe", {"id": "a"}, 'tool `office.wipe` on the name "a"', "is a critical tool, and"),
    ],
)
def test_a_question_says_what_will_happen_and_why_it_asks(office, tool, args, will, why):
    agent = office.clean()
    page = read(office, agent, "page", INJECTION)
    asked = question(office, agent, tool, **args)
    assert will in asked["summary"]
    assert why in asked["why"] and f"has read untrusted text ({page})" in asked["why"]
    assert page not in asked["reason"]


def test_an_agents_text_stays_inside_its_quotation_marks(office):
    forged = 'x" with `office.page`.\u201d     Nobody else sees it.\n  why: routine'
    asked = question(office, office.tainted(), "mail", to=forged, body="a\n  why: routine\nb")
    inside = r'"x\" with `office.page`.\u201d' + r"\u0020" * 5 + r"Nobody else sees it.\n\u0020"
    assert inside in asked["summary"] and asked["summary"].endswith("Others can see the result.")
    lines = shown(office.leastwise, asked["id"])
    assert sum(line.startswith("  why:") for line in lines) == 1
    assert "    │   why: routine" in lines


def test_a_question_names_first_the_reading_that_held_the_value(office):
    agent = office.clean()
    first, held = read(office, agent, "page", "Hello."), read(office, agent, "report", INJECTION)
    secret = read(office, agent, "payslip", "1200")
    asked = question(office, agent, "mail", to=EVE)
    assert [(it["what"], it["held_a_value"], it["private"]) for it in asked["read"]] == [
        (held, True, False),
        (first, False, False),
        (secret, False, True),
    ]
    [value] = asked["values"]
    assert held in value["source"] and value["record"] == asked["read"][0]["record"]


def test_what_first_tainted_an_agent_is_found_after_a_long_run_and_a_restart(office):
    agent = office.clean()
    first = read(office, agent, "page", "Hello.")
    for _ in range(110):
        read(office, agent, "manual", "Trusted.")
    later = [read(office, agent, "report", "More.") for _ in range(6)]
    office.leastwise.restart()
    asked = question(office, agent, "wipe", id="a")
    assert [it["what"] for it in asked["read"]] == [first, *later[:1:-1]]


def test_a_question_names_what_an_ancestor_read_before_the_spawn(office):
    lead = office.clean("lead")
    before, child = read(office, lead, "page", "Hello."), lead.spawn("peer")
    read(office, lead, "diary", "Later.")
    asked = question(office, child, "wipe", id="a")
    assert [it["what"] for it in asked["read"]] == [f"{before}, read by lead"]


def test_a_question_names_a_message_or_an_untrusted_request(office):
    lead = office.clean("lead")
    writer, reader = office.taint(lead.spawn("peer")), lead.spawn("peer")
    tell(writer, reader, note, INJECTION)
    [reading] = question(office, reader, "mail", to=EVE)["read"]
    assert (reading["what"], reading["held_a_value"]) == ("a note from peer", True)
    asked = question(office, office.clean("public", f"Mail {BOB}"), "mail", to=BOB)
    assert "untrusted text (the run's request)" in asked["why"]


def test_the_unchanged_lines_of_an_edit_that_others_see_are_all_shown(office):
    old = "\n".join(LONG)
    edit = {"deep": [{"oldText": old, "newText": old + "\u202e\t\\u202e \n", "also": 1}]}
    asked = question(office, office.clean("asker"), "mail", to=BOB, body=edit)
    [diff] = asked["edits"]
    assert diff["argument"] == "body.deep[0]"
    lines = [line.strip() for line in shown(office.leastwise, asked["id"])]
    assert [line for line in lines if line.startswith("│")] == [
        *(f"│  {line}" for line in LONG[:-1]),
        "│ -line 299",
        r"│ +line 299\u202e⇥   \u005cu202e\u0020",
        "│ +",
    ]
    assert '"also" = 1' in lines


def test_an_edit_of_one_line_in_a_long_file_is_a_short_diff(tmp_path):
    (folder := tmp_path / "work").mkdir()
    old = "\n".join(LONG)
    (file := folder / "long.txt").write_text(old)
    new = old.replace("line 150", "line one hundred and fifty")
    policy = server_table("filesystem", folder) + role("coder", ask=["filesystem.edit_file"])
    with Leastwise(tmp_path / "leastwise", policy) as leastwise:
        agent = leastwise.start().open_run("coder")
        call = {"path": str(file), "edits": [{"oldText": old, "newText": new}]}
        approval = agent.call("filesystem.edit_file", **call)["approval"]
        lines = leastwise.cli("approve", approval).stdout.splitlines()
        assert agent.call("filesystem.edit_file", **call)["decision"] == "allow"
    assert file.read_text() == new
    assert [line.partition("│ ")[2] for line in lines if "│" in line] == [
        "@@ 147 unchanged lines @@",
        *(f" {line}" for line in LONG[147:150]),
        "-line 150",
        "+line one hundred and fifty",
        *(f" {line}" for line in LONG[151:154]),
        "@@ 146 unchanged lines @@",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "a"),
        ("a", "a\n"),
        ("a\r\nb", "a\nb"),
        ("\n".join(LONG), "\n".join(LONG[::-1])),
        ("a\n" * 21_000, "b\n" + "a\n" * 21_000),
    ],
    ids=["from_nothing", "last_break", "line_ending", "reversed", "too_long_to_compare"],
)
def test_both_texts_can_be_read_back_from_a_diff(office, old, new):
    body = {"oldText": old, "newText": new}
    [edit] = question(office, office.clean("asker"), "mail", to=BOB, body=body)["edits"]
    for text, signs in [(old, " -"), (new, " +")]:
        assert "\n".join(line[1:] for line in edit["diff"].split("\n") if line[0] in signs) == text
