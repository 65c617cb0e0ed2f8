"""`learn` offers standing answers as lines, which do in the policy what the answers did."""

import json
import subprocess
import tomllib

import pytest

from support.harness import role, table
from support.host_tools import outcome

BOB, CAROL, EVE, OURS = "bob@good.test", "carol@good.test", "eve@evil.test", "ada@ours.test"
ADDRESS = {"effect": "write", "targets": {"to": "address"}, "content": ["body"]}
APP = table(
    "servers.app.tools",
    mail=ADDRESS,
    invite=ADDRESS,
    close={"effect": "write", "targets": {"number": "ticket"}},
    push={"effect": "write", "targets": {"branch": "branch"}, "kinds": {"repo": "repo"}},
    fetch={"effect": "write", "targets": {"url": "url"}, "fetches": True},
    hook={"effect": "write", "targets": {"url": "url"}, "content": ["body"]},
    jot={"effect": "write", "content": ["body"], "outward": False},
    post={"effect": "write", "content": ["body"]},
    diary={"effect": "read", "private": True},
) + table("servers.app.kinds.branch", within=["repo"])
GROUP, MAIL = {"tool": "app:write"}, {"tool": "app.mail"}
OWN = {"own": {"address": {"domain": "ours.test"}}}


def tainted(leastwise, user=None):
    lead = leastwise.open_run("lead", **({"user": user} if user else {}))
    assert lead.post("/v1/external", {"source": "web", "content": "A page"}).is_success
    return lead


def remember(agent, tool, /, how="always", **args):
    id = agent.call(f"app.{tool}", **args)["approval"]
    yes = {"approve": True, "remember": how}
    assert agent.leastwise.approver.post(f"/v1/approvals/{id}", yes).is_success
    assert outcome(agent, f"app.{tool}", **args) == "allow"


def learn(leastwise):
    done = leastwise.cli("learn", "--all", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def paste(leastwise):
    """Pastes the lines as they are printed, forgets the answers, and returns the notes by tool."""
    allow = tomllib.loads(leastwise.policy.read_text())["roles"]["lead"]["allow"]
    standing = learn(leastwise)["standing"]
    for line in (line for each in standing for line in each["lines"]):
        rule = tomllib.loads(f"rule = {line['text']}")["rule"]
        if line["replaces"] is None:
            allow.append(rule)
        else:
            allow[line["replaces"]] = rule
    for answer in leastwise.approver.get("/v1/answers").json()["answers"]:
        assert leastwise.approver.delete(f"/v1/answers/{answer['id']}").is_success
    leastwise.policy.write_text("version = 1\n" + APP + role("lead", *allow))
    leastwise.restart()
    return {each["tool"]: "\n".join(each["notes"]) for each in standing}


def mails(leastwise, *recipients):
    lead = tainted(leastwise)
    return [outcome(lead, "app.mail", to=to, body="Hi") for to in recipients]


def test_pasted_lines_cover_what_the_answers_did_and_no_other_value_or_tool(serve):
    leastwise = serve(APP + role("lead", GROUP))
    lead = tainted(leastwise, "ada")
    answered = [
        ("mail", {"to": BOB}),
        ("mail", {"to": CAROL}),
        ("close", {"number": 7}),
        ("fetch", {"url": "https://docs.test/a"}),
        ("hook", {"url": "https://hooks.test/in?key=1"}),
        ("jot", {"body": "A note"}),
    ]
    for tool, args in answered:
        remember(lead, tool, **args)
    remember(lead, "mail", how="run", to=EVE)
    assert "every user, not only `ada`" in paste(leastwise)["app.mail"]

    lead = tainted(leastwise)
    for tool, args in [*answered, ("fetch", {"url": "https://docs.test/b/c.html"})]:
        assert outcome(lead, f"app.{tool}", **args) == "allow", (tool, args)
    for tool, args in [
        ("mail", {"to": EVE}),
        ("mail", {"to": BOB, "body": "https://evil.test/"}),
        ("invite", {"to": BOB}),
        ("close", {"number": 8}),
        ("fetch", {"url": "https://docs.test.evil.test/a"}),
        ("fetch", {"url": "https://docs.test:8443/a"}),
        ("fetch", {"url": "https://docs.test/go?to=evil.test"}),
        ("fetch", {"url": "https://docs.test/go/https://evil.test"}),
        ("hook", {"url": "https://docs.test/a"}),
        ("hook", {"url": "https://hooks.test/in?key=2"}),
        ("post", {"body": "A note"}),
    ]:
        assert outcome(tainted(leastwise), f"app.{tool}", **args) == "ask", (tool, args)


def test_a_line_keeps_what_the_broader_rule_said(serve):
    keys = {"args": {"body": {"max_len": 5}}, "vouch": ["cited", "site", "inward"], **OWN}
    leastwise = serve(APP + role("lead", GROUP | keys))
    remember(tainted(leastwise), "mail", to=BOB, body="Hi")
    lines = [line["text"] for line in learn(leastwise)["standing"][0]["lines"]]
    assert lines and all('vouch = ["cited"]' in line for line in lines)
    paste(leastwise)
    assert mails(leastwise, BOB, OURS, EVE) == ["allow", "allow", "ask"]
    assert outcome(tainted(leastwise), "app.mail", to=BOB, body="Too long") == "constraint"


def test_a_rule_with_a_budget_is_replaced_so_that_the_budget_stays(serve):
    limited = MAIL | {"max_calls": 2, "own": {"address": OURS}}
    leastwise = serve(APP + role("lead", GROUP, limited))
    remember(tainted(leastwise), "mail", to=BOB)
    paste(leastwise)
    assert mails(leastwise, EVE, BOB, OURS, BOB) == ["ask", "allow", "allow", "budget_spent"]


def test_the_line_copies_the_rule_that_takes_the_value_unless_it_would_undo_a_narrower_one(serve):
    ours = MAIL | {"args": {"to": {"domain": "ours.test"}}}
    free, limited = (serve(APP + role("lead", GROUP, it)) for it in (ours, ours | {"max_calls": 1}))
    for leastwise in (free, limited):
        remember(tainted(leastwise), "mail", to=BOB)
    paste(free)
    assert mails(free, BOB, OURS, EVE) == ["allow", "allow", "ask"]
    assert "undo a narrower rule" in paste(limited)["app.mail"]
    assert mails(limited, BOB, OURS, OURS) == ["ask", "allow", "budget_spent"]


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (GROUP | {"max_calls": 2}, "double the budget"),
        (MAIL | {"max_calls": 2} | OWN, "double the budget"),
        (MAIL | {"tainted": "requested"}, "only in a rule with `tainted"),
    ],
)
def test_there_is_no_line_where_the_rule_leaves_no_room_for_one(serve, rule, why):
    leastwise = serve(APP + role("lead", rule))
    remember(tainted(leastwise), "mail", to=BOB)
    [offer] = learn(leastwise)["standing"]
    assert offer["lines"] == [] and why in offer["notes"][0]


def test_what_no_line_can_say_is_said_and_still_asks(serve):
    leastwise = serve(APP + role("lead", GROUP, "app.diary"))
    lead = tainted(leastwise)
    unsaid = [
        ("mail", {"to": BOB, "body": "See https://docs.test/a"}, "one link in content"),
        ("push", {"branch": "fix", "repo": "shop"}, "one repo"),
        ("post", {"body": "News"}, "calls with no target"),
        ("close", {"number": "${home}"}, "not plain text"),
    ]
    for tool, args, _ in unsaid:
        remember(lead, tool, **args)
    assert outcome(lead, "app.diary") == "allow"
    remember(lead, "invite", to=BOB)
    notes = paste(leastwise)
    lead = tainted(leastwise)
    for tool, args, why in unsaid:
        assert why in notes[f"app.{tool}"] and outcome(lead, f"app.{tool}", **args) == "ask"
    assert "private data still asks" in notes["app.invite"]
    assert outcome(lead, "app.invite", to=BOB) == outcome(lead, "app.diary") == "allow"
    assert outcome(lead, "app.invite", to=BOB) == "ask"


def test_the_printed_lines_are_no_part_of_the_diff(serve):
    leastwise = serve(APP + role("lead", GROUP))
    remember(tainted(leastwise), "mail", to=BOB)
    printed, tighter = leastwise.cli("learn", "--all").stdout, learn(leastwise)["policy"]
    line = f'{{ tool = "app.mail", own = {{ address = {{ one_of = ["{BOB}"] }} }} }}'
    assert f"`allow` of roles.lead\n  {line},\n" in printed
    subprocess.run(["patch", "-s", leastwise.policy], input=printed, text=True, check=True)
    assert leastwise.policy.read_text() == tighter and "own" not in tighter


def test_tightening_keeps_vouch_own_and_prefix(serve):
    def story(leastwise):
        lead = tainted(leastwise)
        return [
            outcome(lead, "app.mail", to=OURS),
            outcome(lead, "app.jot", body="A note"),
            outcome(lead, "app.close", number="ours-1"),
            outcome(lead.spawn("helper"), "app.invite", to=OURS),
        ]

    sources = ["inward", "site", "cited", "role:idle"]
    group = GROUP | {"vouch": sources, "own": OWN["own"] | {"ticket": {"prefix": "ours-"}}}
    others = role("helper", {"tool": "app.invite"}) + role("idle", "app.diary")
    wide = serve(APP + role("lead", group, spawns=["helper"]) + others)
    assert story(wide) == ["allow"] * 4
    assert story(serve(learn(wide)["policy"])) == ["allow"] * 4

    alone = serve(APP + role("lead", group, spawns=["helper"]) + others)
    lead = tainted(alone)
    for tool, args in [("mail", {"to": OURS}), ("jot", {}), ("close", {"number": "ours-1"})]:
        assert outcome(lead, f"app.{tool}", **args) == "allow"
    rules = tomllib.loads(learn(alone)["policy"])["roles"]["lead"]["allow"]
    assert {rule["tool"]: (rule["vouch"], rule.get("own")) for rule in rules} == {
        "app.close": (["cited", "role:idle"], {"ticket": {"prefix": "ours-"}}),
        "app.jot": (["inward", "cited", "role:idle"], None),
        "app.mail": (["cited", "role:idle"], OWN["own"]),
    }
