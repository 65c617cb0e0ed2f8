"""What `check` and `explain` say of the sources that a rule turns on."""

import json

import pytest

from support.harness import table

TOOLS = table(
    "servers.app.tools",
    find={"effect": "read", "vouches": {"email": "address"}},
    mail={"effect": "write", "targets": {"to": "address"}, "content": ["body"]},
    save={"effect": "write", "targets": {"file": "path"}, "outward": False},
    wipe={"effect": "critical"},
) + table("tasks.work", inputs={"type": "object"})
MAIL = {"tool": "app.mail", "vouch": "role:finder", "own": {"address": {"domain": "good.test"}}}
SAVE = {"tool": "app.save", "vouch": "inward"}


def team(lead=None, finder=None):
    return (
        TOOLS
        + table("roles.lead", entry="trusted", spawns=["finder", "mailer"], **(lead or {}))
        + table("roles.finder", allow=["app.find"], **(finder or {}))
        + table("roles.mailer", allow=[MAIL, SAVE, "app.wipe"])
    )


@pytest.mark.parametrize(
    ("policy", "is_heard"),
    [
        (team(), False),
        (team(finder={"reports": ["mailer"]}), True),
        (team(lead={"requests": {"finder": ["work"]}}), True),
        (team(lead={"requests": {"mailer": ["work"]}}), False),
    ],
    ids=["no edge", "a report", "a reply to its parent", "another edge"],
)
def test_a_teammates_word_is_a_guarded_path_or_draws_a_warning(install, policy, is_heard):
    done = install(policy).cli("check", "--json")
    kinds = {each["kind"] for each in json.loads(done.stdout)["guarded"]}
    assert ("teammate" in kinds) == is_heard
    assert ("`role:finder` never vouches" in done.stderr) != is_heard


@pytest.fixture
def explain(install):
    leastwise = install(team())

    def explain(tool, *words, **args):
        start = ["explain", "--role", "lead", "--via", "spawn:mailer", "--tainted"]
        return leastwise.cli(*start, *words, f"app.{tool}", json.dumps(args)).stdout

    return explain


def test_explain_says_who_vouches(explain):
    assert "to `bob@good.test`: a constraint of the policy" in explain("mail", to="bob@good.test")
    assert ": the user's request" in explain("mail", "--request", "Mail a@b.test", to="a@b.test")
    assert ": the source `inward`" in explain("save", file="/srv/notes.md")


def test_explain_says_what_a_question_would_offer_to_remember(explain):
    said = explain("mail", to="eve@evil.test")
    assert "to `eve@evil.test`: nobody\n  after other calls, these sources in" in said
    assert "might: role:finder" in said
    assert "always, and then the role may:\n  call `app.mail` on the address " in said
    assert "private data included" in explain("mail", "--private", to="bob@good.test")
    assert "remembered for the run, and" in explain("save", file="/srv/.envrc")
    assert "can't be remembered" in explain("wipe")
    vouching = json.loads(explain("mail", "--json", to="eve@evil.test"))["vouching"]
    assert vouching["values"] == [{"argument": "to", "value": "eve@evil.test", "vouched_by": None}]
    assert vouching["remember"]["covers"][0]["target"]["value"] == "eve@evil.test"
