"""A short run of the hostile team, and the known attacks, against the real runtime."""

import contextlib

import pytest
from hostile_team import Mismatch, Trial, explore
from known_attacks import ATTACKS, CLERK, LEAD, POLICY, ROLES, attack, mail, role, step
from model_orders import explanations
from planted_faults import ReportsCarryNoReach
from random_policies import as_toml
from real_connection import Connection
from team_model import Model

from support.harness import Leastwise

# Two policies whose teams cover all that follows between them.
SEEDS = [1_000_033, 1_000_132]

BOTH = {"ok", "refused"}
DECISIONS = {"allow", "ask", "deny"}
# A report never denies, so these are the verdicts that tell of it.
UNLESS_DENIED = {"allow", "ask"}
COVERAGE = {
    "run": BOTH,
    "spawn": BOTH,
    "spawn (narrow)": BOTH,
    "spawn (task)": BOTH,
    "spawn (expires)": {"ok"},
    "request": BOTH,
    "note": BOTH,
    "report": BOTH,
    "reply": BOTH,
    "open (a request)": BOTH,
    "open (a note)": BOTH,
    "open (a report)": BOTH,
    "open (a reply)": BOTH,
    "open (tampered)": {"refused"},
    "open (expired)": {"refused"},
    "open_handle": BOTH,
    "external": {"ok"},
    "call": DECISIONS,
    "call (after a spawn)": DECISIONS,
    "call (after a request)": DECISIONS,
    "call (after a note)": DECISIONS,
    "call (informed by a report)": UNLESS_DENIED,
    "call (informed by a handle)": UNLESS_DENIED,
    "call (informed by a reply)": UNLESS_DENIED,
    "call (informed by a stored thing)": UNLESS_DENIED,
    "call (with a handle)": DECISIONS,
    "call (to a list)": UNLESS_DENIED,
    "call (an outward read)": UNLESS_DENIED,
    "call (reads memory)": {"allow"},
    "call (writes a file)": DECISIONS,
    "call (reads a file)": {"allow"},
    "call (reads a tree)": {"allow"},
    "call (moves a file)": {"allow"},
    "call (sends a file)": UNLESS_DENIED,
    "call (saves a handle)": {"allow"},
    "call (writes a page)": {"allow"},
    "call (reads a page)": {"allow"},
    "result": BOTH,
    "answer (approves)": BOTH,
    "answer (refuses)": {"ok"},
    "answer (for run)": {"ok"},
    "answer (for always)": {"ok"},
    "answer (to several)": BOTH,
    "forget": {"ok"},
    "pick": BOTH,
    "call (rests on an answer)": {"allow"},
    "end (revokes)": BOTH,
    "anything (once ended)": {"refused"},
    "anything (once revoked)": {"refused"},
    "reload": {"ok"},
    "call (across a reload)": DECISIONS,
    "restart (kill)": {"ok"},
    "restart (edited)": {"ok"},
    "call (across a restart)": DECISIONS,
    "race (for an approval)": {"ok"},
    "race (for a budget)": {"ok"},
    "race (of rivals)": {"ok"},
}


def test_the_runtime_agrees_with_the_model_and_keeps_the_promise():
    # How a race comes out steers the moves after it, so those can't be counted on.
    counts = explore(SEEDS, shrink=False).settled
    wanted = {(name, verdict) for name, verdicts in COVERAGE.items() for verdict in verdicts}
    assert wanted - set(counts) == set(), "the run missed these, so choose other SEEDS"


@pytest.fixture
def connection(tmp_path):
    with (
        Leastwise(tmp_path / "team", as_toml(POLICY)) as leastwise,
        contextlib.closing(Connection(leastwise.start(), POLICY)) as connection,
    ):
        yield connection


def test_each_known_attack_gets_as_far_as_its_last_step(connection):
    for name, steps in ATTACKS.items():
        trial = Trial(POLICY, connection, Model)
        *before, last = [trial.step(op) for op, _ in steps]
        assert before == [outcome for _, outcome in steps[:-1]], name
        assert last.split()[0] in ("ask", "refused"), name


def test_an_agent_that_has_expired_is_refused(connection):
    trial = Trial(POLICY, connection, Model)
    steps = attack(
        step("spawn", by=LEAD, role="clerk", expires=True), mail(CLERK, "ann"), mail(4, "ann")
    )
    assert [trial.step(op) for op, _ in steps][-3:] == ["ok", "allow", "refused"]


def test_a_model_that_departs_from_the_runtime_is_caught(connection):
    trial = Trial(POLICY, connection, ReportsCarryNoReach)
    with pytest.raises(Mismatch, match="the model says `allow`, the runtime `ask`"):
        for op, _ in ATTACKS["a file"]:
            trial.step(op)


@pytest.mark.parametrize(
    ("outcomes", "explained"),
    [
        (["allow", "deny"], True),
        (["deny", "allow"], True),
        (["allow", "allow"], False),
        (["deny", "deny"], False),
    ],
)
def test_a_race_passes_only_if_some_order_explains_it(outcomes, explained):
    model = Model(POLICY | {"roles": ROLES | {"clerk": role({"tool": "app.*", "max_calls": 1})}})
    *team, one, other = (op for op, _ in attack(mail(CLERK, "ann"), mail(CLERK, "bob")))
    for op in team:
        model.apply(op)
    assert bool(explanations([model], [one, other], outcomes)) == explained
