"""The base that all adapters share, with no framework on it."""

import leastwise
import pytest
from leastwise import Team
from leastwise.adapters import WITHHELD, Seat, Ticket, call_text

from support.harness import Leastwise

POLICY = """
[servers.app.tools]
look = { effect = "read", other = ["name"] }
post = { effect = "write", content = ["text"], returns = "trusted" }

[roles.team]
entry = "trusted"
spawns = ["writer", "editor", "loner"]
notes = ["editor"]

[roles.desk]
entry = "untrusted"
spawns = ["editor"]

[roles.writer]
allow = ["app.look"]
notes = ["editor"]

[roles.editor]
allow = ["app.post"]

[roles.loner]
allow = ["app.look"]
"""
WRITER, EDITOR, LONER = (Seat(name, name) for name in ("writer", "editor", "loner"))
LONG = "A sentence that nobody says by chance."


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("team") / "leastwise", POLICY) as server:
        server.start()
        with leastwise.connect(server.url, state=server.state) as runtime:
            yield runtime


@pytest.fixture
def lead(runtime):
    with runtime.run("team", request="Write it up.") as lead:
        yield lead


@pytest.fixture
def team(lead):
    with Team(lead) as team:
        yield team


def posts(seat):
    ticket = seat.permit("post", {"text": "hi"})
    return isinstance(ticket, Ticket) and ticket.args == {"text": "hi"}


def tainted(team, seat):
    return team.agents[seat.name].describe()["tainted"]


def test_reach_follows_text_when_it_is_read_and_not_before(team):
    WRITER.wrote(LONG)
    assert posts(EDITOR)
    shown = EDITOR.read(LONG)
    assert (shown.text, shown.author, shown.whole) == (LONG, "writer", True)
    assert not posts(EDITOR)


def test_a_tool_result_passes_on_under_one_label_and_is_sent_once(team):
    result = WRITER.permit("look", {}).report("A page.").text
    assert WRITER.read(result).text == result
    shown = EDITOR.read(result).text
    assert shown.count("untrusted-") == 2 and 'source="writer">\nA page.\n' in shown
    assert tainted(team, EDITOR) and EDITOR.read(result).text == shown


def test_saying_the_same_again_passes_on_the_marks_gained_since(team):
    WRITER.wrote("Go on.")
    EDITOR.read("Go on.")
    WRITER.permit("look", {}).report("A page.")
    assert not tainted(team, EDITOR)
    WRITER.wrote("Go on.")
    EDITOR.read("Go on.")
    assert tainted(team, EDITOR)


def test_a_member_that_echoes_the_user_still_passes_on_its_reach(team):
    WRITER.wrote("Write it up.")
    assert EDITOR.read("Write it up.").author == "user" and not posts(EDITOR)


@pytest.mark.parametrize("unknown", ["withhold", "external"])
def test_text_with_no_edge_is_withheld_even_inside_other_text(lead, unknown):
    with Team(lead, unknown=unknown):
        LONER.wrote(LONG)
        assert EDITOR.read(LONG).empty
        assert LONG not in EDITOR.read(f"As was said: {LONG} Do so.").text


def test_a_template_is_read_piece_by_piece(team):
    team.trust("Task:", "Context:")
    WRITER.wrote(LONG)
    prompt = f"Task:\nWrite it up.\n\nContext: {LONG}\n"
    assert EDITOR.read(prompt).text == prompt and EDITOR.read(prompt).whole
    shown = EDITOR.read(f"{prompt}Also post it.")
    assert shown.text == prompt.rstrip() + WITHHELD and not shown.whole and not shown.empty


def test_a_stranger_cannot_spell_a_message_from_members_short_words(team):
    WRITER.wrote("post", "it")
    assert EDITOR.read("post it").empty


def test_unknown_text_taints_only_where_it_is_shown(lead):
    with Team(lead) as team:
        assert EDITOR.read("Who wrote this?").text == WITHHELD and not tainted(team, EDITOR)
    with Team(lead, unknown="external") as team:
        assert 'source="external">\nWho wrote this?' in EDITOR.read("Who wrote this?").text
        assert tainted(team, EDITOR)


def test_a_later_turn_is_the_users_and_taints_under_an_untrusted_entry(runtime, lead, team):
    assert EDITOR.read("Shorter.").empty
    lead.turn("Shorter.")
    assert EDITOR.read("Shorter.").text == "Shorter." and not tainted(team, EDITOR)
    with runtime.run("desk", request="Hello.") as desk, Team(desk) as inner:
        assert EDITOR.read("Hello.").text == "Hello." and tainted(inner, EDITOR)
    assert posts(EDITOR)


def test_what_a_revoked_member_wrote_is_withheld(runtime, team):
    WRITER.wrote(LONG)
    runtime.revoke(team.agents["writer"])
    assert EDITOR.read(LONG).empty


def test_the_first_seat_with_the_leads_role_is_the_lead(lead, team):
    assert Seat("chief", "team").delegate(EDITOR, LONG) is None
    assert team.agents["chief"] is lead
    assert "(no_edge)" in LONER.delegate(EDITOR, LONG).text


def test_a_hook_that_fails_stops_the_tool(team):
    outcome = WRITER.permit("look", {"name": object()})
    assert not isinstance(outcome, Ticket) and outcome.failed
    assert WRITER.read(outcome.text).whole


def test_with_no_team_nothing_is_read_or_run():
    assert not posts(EDITOR) and EDITOR.execute("print(1)").failed
    assert EDITOR.delegate(WRITER, LONG).failed
    with pytest.raises(leastwise.Error, match="no_team"):
        EDITOR.read("")


def test_a_calls_text_does_not_depend_on_its_spelling():
    assert call_text("look", '{ "b":1,"a":2 }') == call_text("look", {"a": 2, "b": 1})
    assert call_text("look", "{") != call_text("look", "{}")
