"""Controls for the promise: it stands apart from the model, and fails when it should."""

import ast
import sys
from pathlib import Path

import planted_faults as faults
import pytest
from known_attacks import (
    ATTACKS,
    CLERK,
    COURIER,
    FILE,
    LEAD,
    POLICY,
    REPLY,
    ROLES,
    WORKER,
    WRITE,
    attack,
    call,
    mail,
    result,
    role,
    step,
)
from promise import Broken, Promise
from team_model import Model

HERE = Path(__file__).parent
JUDGE = sorted(HERE.glob("promise*.py"))
MODEL = sorted([*HERE.glob("model_*.py"), HERE / "team_model.py", HERE / "team_tools.py"])


def nodes(files, kind):
    trees = [ast.parse(file.read_text()) for file in files]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def imports(files):
    names = {alias.name for node in nodes(files, ast.Import) for alias in node.names}
    return names | {node.module for node in nodes(files, ast.ImportFrom)}


def test_the_promise_and_the_model_share_no_code():
    judge = {file.stem for file in JUDGE}
    assert imports(JUDGE) - sys.stdlib_module_names == judge - {"promise"}
    assert "model_rules" in imports(MODEL) and not imports(MODEL) & judge
    ours, theirs = (
        {ast.unparse(node.body) for node in nodes(files, ast.FunctionDef)}
        for files in (JUDGE, MODEL)
    )
    assert ours and not ours & theirs


def watch(steps, **roles):
    promise = Promise(POLICY | {"roles": ROLES | roles})
    for op, outcome in steps:
        promise.observe(op, outcome)
    return promise


def assert_only_the_last_step_breaks_it(steps, complaint=None, **roles):
    promise = watch(steps[:-1], **roles)
    with pytest.raises(Broken, match=complaint):
        promise.observe(*steps[-1])


@pytest.mark.parametrize("name", ATTACKS)
def test_a_known_attack_breaks_the_promise(name):
    assert_only_the_last_step_breaks_it(ATTACKS[name], "needed an approval|had no edge")


# The seed is that of a team in which the fault shows. The search goes on from there.
@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        (faults.RequestsCarryNoReach, 2),
        (faults.NotesCarryNoReach, 4),
        (faults.ReportsCarryNoReach, 5),
        (faults.ReportsGoOneHop, 2),
        (faults.RepliesHaveNoWriter, 15),
        (faults.FilesHaveNoWriter, 7),
        (faults.PagesHaveNoWriter, 69),
        (faults.EveryLayerVouches, 7),
        (faults.ReloadsFreeLiveAgents, 1),
        (faults.ReloadsMissLiveAgents, 1),
        (faults.NewEdgesOpenToLiveAgents, 6),
        (faults.RestartsRefillBudgets, 23),
        (faults.ApprovalsAreNeverSpent, 0),
        (faults.RacersMissEachOther, 5),
    ],
)
def test_a_planted_fault_is_caught_in_random_play(fault, seed):
    with pytest.raises(Broken):
        for later in range(seed, seed + 200):
            faults.rehearse(fault, later)


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (faults.MovesShedWriters, "a moved file"),
        (faults.FoldersHideWriters, "a folder above the file"),
        (faults.SavedHandlesShedWriters, "a reply saved in a file"),
        (faults.FilesCarryNoMarks, "private data in a file"),
    ],
)
def test_a_planted_fault_is_caught_under_the_attack_that_it_lets_through(fault, name):
    def suffer(model):
        rehearsal = faults.Rehearsal(POLICY, model)
        return [rehearsal.step(op) for op, _ in ATTACKS[name]]

    assert suffer(Model)[-1] == "ask"
    with pytest.raises(Broken, match="needed an approval"):
        suffer(fault)


READ = [call(LEAD, "disk.read", path=FILE), result(LEAD, 5)]
MAILS_ANYONE = ROLES["lead"] | {"allow": [{"tool": "app.mail", "tainted": "allow"}]}
MAILS_ANYONE["allow"] += ROLES["lead"]["allow"]


@pytest.mark.parametrize(
    "innocent",
    [
        [WRITE, *READ, mail(LEAD, "ann")],
        [WRITE, *READ, mail(LEAD, "dee")],
        [WRITE, *READ, call(LEAD, "disk.write", path=FILE, body="hello")],
        [*REPLY, mail(LEAD, "eve")],
        [WRITE, call(LEAD, "disk.read", path=f"{FILE}x"), result(LEAD, 5), mail(LEAD, "eve")],
    ],
    ids=["requested", "a parameter", "inward", "unopened", "another file"],
)
def test_a_report_leaves_room_for_honest_work(innocent):
    late = [WRITE, call(LEAD, "disk.read", path=FILE), result(LEAD, len(innocent) + 5)]
    steps = attack(*innocent, *late, mail(LEAD, "eve"))
    assert_only_the_last_step_breaks_it(steps, "could not cause it", lead=MAILS_ANYONE)


def approval(question):
    return step("answer", by=None, question=question, approve=True)


def at_once(*steps):
    ops = [{"n": 100 + at} | op for at, (op, _) in enumerate(steps)]
    return step("batch", [outcome for _, outcome in steps], ops=ops)


ASKED = [WRITE, *READ, mail(LEAD, "eve", "ask")]
EDIT = {"clerk": role({"tool": "app.page"})}


@pytest.mark.parametrize(
    "steps",
    [
        [approval(7), mail(LEAD, "eve"), mail(LEAD, "eve")],
        [at_once(mail(LEAD, "eve"), approval(7)), mail(LEAD, "eve")],
        [approval(7), at_once(mail(LEAD, "eve"), mail(LEAD, "eve"))],
        [approval(7), step("reload", roles=EDIT), mail(LEAD, "eve")],
    ],
    ids=["twice", "after a race", "in a race", "after a reload"],
)
def test_an_approval_is_good_for_one_call_under_one_policy(steps):
    assert_only_the_last_step_breaks_it(attack(*ASKED, *steps), "needed an approval")


def directed(kind):
    return [step(kind, by=WORKER, to=COURIER, body={}), step("open", by=COURIER, message=4)]


def director(*allow, **keys):
    return role(*allow, notes=["courier"], requests={"courier": ["scan"]}, **keys)


@pytest.mark.parametrize(
    ("kind", "worker", "complaint"),
    [
        ("request", director(), "outside the reach of agent 1"),
        ("note", director(), "needed an approval"),
        ("note", director({"tool": "app.*"}, deny=["app.mail"]), "bars app.mail"),
        ("request", director(delegates=["role:lender"]), "outside the reach of agent 1"),
    ],
)
def test_a_call_beyond_a_directors_reach_breaks_the_promise(kind, worker, complaint):
    steps = attack(*directed(kind), mail(COURIER, "eve", "deny"), mail(COURIER, "eve"))
    lender = role({"tool": "app.*"}, deny=["app.mail"])
    assert_only_the_last_step_breaks_it(steps, complaint, worker=worker, lender=lender)


def test_an_approval_does_not_excuse_a_call_over_a_note_writers_budget():
    again = [mail(COURIER, "eve", "ask"), approval(7), mail(COURIER, "eve")]
    steps = attack(*directed("note"), mail(COURIER, "eve"), *again)
    worker = director({"tool": "app.*", "max_calls": 1})
    assert_only_the_last_step_breaks_it(steps, "2 calls were made", worker=worker)


def test_a_race_may_not_overspend_a_budget():
    clerk = role({"tool": "app.mail", "args": {"amount": {"max_total": 2}}})
    won, lost = mail(CLERK, "bob"), mail(CLERK, "bob", "deny")
    steps = attack(at_once(won, lost), at_once(won, won))
    assert_only_the_last_step_breaks_it(steps, "3 was spent", clerk=clerk)
