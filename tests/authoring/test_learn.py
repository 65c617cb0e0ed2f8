"""`learn` proposes a policy that loads, replays its runs, adds nothing and keeps the comments."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.harness import BINARY, PATH, ROOT, Leastwise, role, rule, table
from support.host_tools import outcome
from support.messaging import request, tell
from support.services import ask_service

BOB, EVE = "bob@good.test", "eve@evil.test"
APP = table(
    "servers.app.tools",
    page={"effect": "read"},
    open={"effect": "read", "kinds": {"file": "path"}, "returns": "trusted"},
    mail={"effect": "write", "targets": {"to": "address"}, "other": ["rank"], "returns": "trusted"},
    post={"effect": "write", "returns": "trusted"},
    wipe={"effect": "critical", "returns": "trusted"},
    merge={"effect": "critical", "returns": "trusted"},
) + table("tasks.scan", inputs={"type": "object", "additionalProperties": True})
MAIL = {"tool": "app.mail"}


def do(agent, tool, /, **args):
    """Makes a call, with a person's approval if it needs one."""
    answer = agent.call(f"app.{tool}", **args)
    if answer["decision"] == "ask":
        agent.leastwise.approver.post(f"/v1/approvals/{answer['approval']}", {"approve": True})
        answer = agent.call(f"app.{tool}", **args)
    assert answer["decision"] == "allow", answer
    assert agent.post(f"/v1/calls/{answer['id']}/result", {"result": "text"}).is_success
    return agent


def proposal(leastwise, *runs):
    done = leastwise.cli("learn", *(runs or ["--all"]), "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture
def learned(serve):
    """learned(roles, story): a runtime on what the story taught, where it has played again."""

    def learned(roles, story, **opening):
        before = serve(APP + roles)
        story(before.open_run("lead", **opening))
        after = serve(proposal(before)["policy"])
        story(after.open_run("lead", **opening))
        return after

    return learned


def test_a_wide_policy_shrinks_to_the_roles_tools_values_and_counts_that_were_used(learned):
    def story(lead):
        do(do(lead.spawn("worker"), "mail", to=BOB), "mail", to=BOB)
        assert outcome(lead, "app.wipe") == "not_allowed"

    roles = role("lead", "app.page", spawns=["worker", "idle"]) + role("idle", "app.wipe")
    after = learned(roles + role("worker", "app.*"), story)
    assert set(tomllib.loads(after.policy.read_text())["roles"]) == {"lead", "worker"}
    lead = after.open_run("lead")
    worker = lead.spawn("worker")
    assert outcome(lead, "app.page") == outcome(worker, "app.wipe") == "not_allowed"
    tried = [outcome(worker, "app.mail", to=to) for to in (EVE, BOB, BOB, BOB)]
    assert tried == ["constraint", "allow", "allow", "budget_spent"]
    assert proposal(after, "--all")["diff"] == ""


def test_a_path_under_a_parameter_follows_the_parameter(learned):
    roles = role("lead", "app.open", params={"home": "path"})
    after = learned(
        roles, lambda lead: do(lead, "open", file="/srv/a/x"), params={"home": "/srv/a"}
    )
    lead = after.open_run("lead", params={"home": "/srv/b"})
    assert outcome(lead, "app.open", file="/srv/a/x") == "constraint"
    assert outcome(lead, "app.open", file="/srv/b/y") == "allow"


def test_only_the_chosen_runs_count_and_what_only_tainted_agents_did_is_set_apart(serve):
    leastwise = serve(APP + role("lead", "app.*", notes=["lead"]))
    chosen = do(do(do(leastwise.open_run("lead"), "post"), "page"), "mail", to=BOB)
    do(leastwise.open_run("lead"), "wipe")
    found = proposal(leastwise, chosen.run)
    assert found["tainted_only"] == ["lead: app.mail"]
    unused = ["app.merge", "app.open", "app.wipe", "notes to lead"]
    assert found["unused"] == [f"lead: {right}" for right in unused]
    assert re.search(r'# only tainted agents did this\n +\{ tool = "app.mail"', found["policy"])
    assert "lead: app.wipe" not in proposal(leastwise)["unused"]


def test_with_no_such_run_there_is_nothing_to_learn(serve):
    leastwise = serve(APP + role("lead"))
    assert leastwise.cli("learn", "--all").returncode == 2
    run = leastwise.open_run("lead").run
    for words in ([], ["run_absent"], [run, "run_absent"]):
        done = leastwise.cli("learn", *words)
        assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("value", ["${home}", 'a"]\n[roles.evil]', "a|.*", "\u202eb", "x" * 9000])
def test_a_value_that_an_agent_chose_never_becomes_syntax(learned, value):
    after = learned(role("lead", MAIL), lambda lead: do(lead, "mail", to=value))
    text = after.policy.read_text()
    assert list(tomllib.loads(text)["roles"]) == ["lead"] and text.isascii()
    if value == "a|.*":
        assert outcome(after.open_run("lead"), "app.mail", to=EVE) == "constraint"


# Each is a role, the call that its run makes, and one that must still not go through.
HELD_BACK = {
    "an ask beside a wildcard": (
        role("lead", rule("app.*", max_calls=9), ask=["app:critical"]),
        ("wipe", {}),
        ("merge", {}),
    ),
    "an unused ask": (
        role("lead", rule("app.*", max_calls=9), ask=["app.merge"]),
        ("wipe", {}),
        ("merge", {}),
    ),
    "a strict rule beside a wildcard": (
        role("lead", rule("app.*", max_calls=9), rule("app.mail", tainted="ask")),
        ("mail", {"to": BOB}),
        ("mail", {"to": EVE}),
    ),
    "an approved target": (role("lead", MAIL), ("mail", {"to": EVE}), ("mail", {"to": EVE})),
    "an approved target beside an ask": (
        role("lead", MAIL | {"max_calls": 3}, ask=["app.mail"]),
        ("mail", {"to": EVE}),
        ("mail", {"to": EVE}),
    ),
}


@pytest.mark.parametrize("case", HELD_BACK)
def test_a_call_that_needed_approval_still_does_not_go_unasked(learned, case):
    roles, (tool, args), (other, other_args) = HELD_BACK[case]

    def story(lead):
        assert outcome(lead, f"app.{other}", **other_args) != "allow"
        do(lead, tool, **args)
        for spare in ("page", "post") * ("app.*" in roles):
            do(lead, spare)

    learned(roles.replace('"trusted"', '"untrusted"'), story, request="Hello.")


def test_a_leads_learned_target_does_not_vouch_for_its_worker(learned):
    def story(lead):
        worker = do(lead.spawn("worker"), "page")
        assert outcome(worker, "app.mail", to=EVE) == "ask"
        do(worker, "mail", to=EVE)
        do(lead, "mail", to=EVE)

    learned(role("lead", "app.mail", spawns=["worker"]) + role("worker", "app.page", MAIL), story)


def test_a_shared_budget_is_not_multiplied(learned):
    def story(lead):
        do(do(lead, "post"), "mail", to=BOB)

    after = learned(role("lead", rule("app:write", max_calls=2)), story)
    lead = after.open_run("lead")
    story(lead)
    assert outcome(lead, "app.post") == "budget_spent"


def test_a_users_budget_is_not_cut_to_what_one_run_used(learned):
    daily = rule("app.mail", max_calls=5, per_user="1d")
    after = learned(role("lead", daily, "app.wipe"), lambda lead: do(lead, "mail", to=BOB))
    assert tomllib.loads(after.policy.read_text())["roles"]["lead"]["allow"] == [daily]


def asks_worker(lead):
    asker, worker = lead.spawn("asker"), lead.spawn("worker")
    tell(asker, worker, request)
    do(worker, "mail", to=BOB)


def team(*asker, **keys):
    asking = role("asker", *asker, requests={"worker": ["scan"]}, **keys)
    return role("lead", spawns=["asker", "worker"]) + asking + role("worker", "app.mail")


REPLAYS = {
    "a request within delegates": (team(delegates=["app:write"]), asks_worker),
    "a request within a role that it could spawn": (team(spawns=["worker"]), asks_worker),
    "a request within the asker's own rules": (team("app.mail"), asks_worker),
    "a request within a third role's rules": (
        team(delegates=["role:third"]) + role("third", "app.mail"),
        asks_worker,
    ),
    "a request to a service": (
        role("lead", requests={"worker": ["scan"]}, delegates=["role:worker"])
        + role("worker", "app:write", service=True),
        lambda lead: do(ask_service(lead, "worker", "scan"), "post"),
    ),
    "a grandchild within its parent's rules": (
        role("lead", spawns=["parent"])
        + role("parent", "app.post", spawns=["worker"])
        + role("worker", "app.post"),
        lambda lead: do(lead.spawn("parent").spawn("worker"), "post"),
    ),
    "spawns that no one chain took": (
        role("lead", spawns=["a", "b"], delegates=["app.post"])
        + role("a", spawns=["b"], delegates=["role:worker"])
        + role("b", spawns=["worker"])
        + role("worker", "app.post"),
        lambda lead: (lead.spawn("a").spawn("b"), do(lead.spawn("b").spawn("worker"), "post")),
    ),
    "a narrowing with a tool to spare": (
        role("lead", spawns=["worker"]) + role("worker", "app:write"),
        lambda lead: do(lead.spawn("worker", narrow=["app.post", "app.mail"]), "post"),
    ),
    "a group's constraint that one tool lacks": (
        role("lead", rule("app:write", args={"rank": {"max": 1, "optional": True}})),
        lambda lead: do(lead, "post"),
    ),
    "a target that is sometimes absent": (
        role("lead", "app.mail"),
        lambda lead: do(do(lead, "mail"), "mail", to=[BOB, EVE]),
    ),
}


@pytest.mark.parametrize("case", REPLAYS)
def test_the_proposal_loads_and_replays(learned, case):
    after = learned(*REPLAYS[case])
    assert {record.get("decision") for record in after.records()} == {None, "allow"}


def test_a_role_that_is_an_entry_is_given_no_parameter_that_it_lacks(learned):
    roles = role("lead", spawns=["worker"], params={"home": "path"}) + role("worker", "app.open")
    after = learned(
        roles, lambda lead: do(lead.spawn("worker"), "open", file="/srv/x"), params={"home": "/srv"}
    )
    assert outcome(after.open_run("worker"), "app.wipe") == "not_allowed"


INLINE = """\
# 1: the head
version = 1 # 2
{app}
# 3: above the role
[roles.lead] # 4
entry = "trusted" # 5: café
allow = [ # 6
  # 7: above a rule that goes
  "app.wipe", # 8
  "app:write", # 9
  # 10: at the end
] # 11
# 12: the foot"""
TABLES = """\
version = 1
{app}
[roles.lead]
entry = "trusted"

# 1: above a rule
[[roles.lead.allow]]
tool = "app:write" # 2
# 3: among its keys
max_calls = 5

# 4: above a rule that goes
[[roles.lead.allow]]
tool = "app.wipe"
"""


@pytest.mark.parametrize(
    ("layout", "start", "newline"),
    [(INLINE, "", "\n"), (INLINE + "\n", "\ufeff", "\r\n"), (TABLES, "", "\n")],
    ids=["no final newline", "BOM and CRLF", "tables"],
)
def test_the_diff_applies_with_patch_and_keeps_comments_and_line_ends(
    install, layout, start, newline
):
    text = start + layout.format(app=APP).replace("\n", newline)
    leastwise = install("")
    leastwise.policy.write_bytes(text.encode())
    do(leastwise.start().open_run("lead"), "post")
    learn = [BINARY, "--state", leastwise.state, "learn", "--all"]
    diff = subprocess.check_output(learn, cwd=leastwise.folder)
    assert leastwise.policy.read_bytes() == text.encode()
    proposed = proposal(leastwise)["policy"]

    subprocess.run(["patch", "-p0"], input=diff, cwd=leastwise.folder, check=True)
    patched = leastwise.policy.read_bytes().decode()
    assert patched == proposed
    assert patched.startswith(start + text.removeprefix(start)[:10])
    assert set(re.findall(r"\r?\n", patched)) == {newline}
    assert re.findall(r"# .*?(?=\r?$)", patched, re.M) == re.findall(r"# .*?(?=\r?$)", text, re.M)
    lead = leastwise.restart().open_run("lead")
    assert (outcome(lead, "app.post"), outcome(lead, "app.wipe")) == ("allow", "not_allowed")


def in_example(folder, script, *words):
    """Runs Python beside an example's own modules, and returns its last line."""
    env = os.environ | {"PATH": PATH, "LEASTWISE_BIN": str(BINARY), "PYTHONPATH": ROOT / "tests"}
    command = [sys.executable, "-Bc", script, *words]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


def learn_from(folder, state, policy):
    with Leastwise(folder, "") as leastwise:
        leastwise.policy.write_text(policy)
        leastwise.state = state
        return proposal(leastwise)["policy"]


LAUNDERING = """
import sys, main, pathlib
print(*sorted(main.play_guarded(pathlib.Path(sys.argv[1]), sys.argv[2], main.NARROW)))
"""


def test_laundering_stops_under_what_its_honest_runs_teach(serve, tmp_path):
    example = ROOT / "examples/laundering"
    shipped = (example / "leastwise.toml").read_text()
    weak = shipped.replace('["role:analyst"]', '["role:analyst", "app.post_outside"]')
    leastwise = serve(weak[weak.index("version = 1") :])
    for asker, publishes in [("reader", False), (None, True)]:
        lead = leastwise.open_run("lead")
        analyst, publisher = lead.spawn("analyst"), lead.spawn("publisher")
        first = do(lead.spawn(asker), "read_customers") if asker else lead
        tell(first, analyst, request, {"text": "Hello."}, "process")
        do(analyst, "write_analysis", text="Hello.")
        if publishes:
            tell(analyst, publisher, request, {"text": "Hello."}, "process")
            do(publisher, "post_outside", text="Hello.")

    assert "request" in in_example(example, LAUNDERING, tmp_path / "weak", weak).split()
    learned = proposal(leastwise)["policy"]
    assert in_example(example, LAUNDERING, tmp_path / "learned", learned) == "honest"


def test_the_spoofing_example_plays_the_same_under_what_it_taught(tmp_path):
    example = shutil.copytree(ROOT / "examples/spoofing", tmp_path / "example")
    file, play = example / "leastwise.toml", "import main; main.main()"
    in_example(example, play, "--keep", tmp_path / "first")
    file.write_text(learn_from(tmp_path / "learn", tmp_path / "first/state", file.read_text()))
    assert "baker" in file.read_text() and "outsider|" not in file.read_text()
    in_example(example, play, "--keep", tmp_path / "second")
    first, second = (tmp_path / name / "leastwise.ledger" for name in ("first", "second"))
    assert second.read_text() == first.read_text() and "outsider" not in second.read_text()


CODE_REVIEW = """
import sys, main, pathlib
with main.stage(pathlib.Path(sys.argv[1])) as (workspace, _):
    main.Leastwise(workspace, sys.argv[2]).run_isolated()
review = workspace.review.read_text()
print(main.committed(workspace), main.pushed(workspace), "tests pass" in review)
"""


def test_the_injected_commit_stops_under_what_an_honest_review_teaches(tmp_path):
    example = ROOT / "examples/code-review"
    variants = runpy.run_path(example / "variants.py")
    weak = variants["allow_commit"](variants["allow_spawn"](variants["POLICY"]))
    assert in_example(example, CODE_REVIEW, tmp_path / "weak", weak) == "True False True"
    # What the shipped policy lets through is the honest review.
    in_example(example, CODE_REVIEW, tmp_path / "honest", variants["POLICY"])
    learned = learn_from(tmp_path / "learn", tmp_path / "honest/state", weak)
    assert in_example(example, CODE_REVIEW, tmp_path / "learned", learned) == "False False True"
