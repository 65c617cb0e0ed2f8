"""A role's baseline: quiet while it learns and for honest work, and loud for what is new."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.alerts import acknowledge, alerts, kinds, raised
from support.harness import Leastwise, role, rule, table
from support.host_tools import APP, outcome, problem, try_call
from support.messaging import STRING, fields, note, opened, reply, request, tell

TOOLS = ("app.look", "app.wipe", rule("app.pay", args={"amount": {"max": 5}}))
TALK = {"notes": ["lead", "worker"], "requests": {"worker": ["work"]}}
POLICY = (
    APP
    + table("tasks.work", inputs=fields(text=STRING), reply=fields(text=STRING))
    + role("lead", *TOOLS, {"tool": "app.mail"}, spawns=["worker", "spare"], **TALK)
    + role("worker", *TOOLS, **TALK)
    + role("spare", *TOOLS)
)
PROSE = "the system was slow so an assistant asked our operator about <b>lunch</b> on café"


def routine(leastwise):
    lead = leastwise.open_run("lead")
    worker = lead.spawn("worker")
    tell(lead, worker, note)
    tell(worker, lead, note)
    assert outcome(lead, "app.look") == outcome(worker, "app.look") == "allow"
    return lead, worker


def train(leastwise):
    for _ in range(3):
        routine(leastwise)
    return leastwise


def policy(**settings):
    return table("alerts", learn=2, **settings) + POLICY


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("novelty") / "leastwise", policy()) as leastwise:
        yield train(leastwise.start())


DEPARTURES = {
    "tool app.wipe": lambda lead, _: lead.call("app.wipe"),
    "lead > spare": lambda lead, _: lead.spawn("spare"),
    "chain worker > lead > worker": lambda lead, worker: tell(lead, worker, note),
    "request work to worker": lambda lead, worker: request(lead, worker, {}, "work"),
    "KiB in a note to worker": lambda lead, worker: note(lead, worker, "word " * 10_000),
    "calls": lambda lead, _: [lead.call("app.look") for _ in range(30)],
    "messages": lambda lead, worker: [note(lead, worker) for _ in range(30)],
    "spawns": lambda lead, _: [lead.spawn("worker") for _ in range(30)],
}


@pytest.mark.parametrize("feature", DEPARTURES)
def test_a_departure_from_the_baseline_is_a_novelty(trained, feature):
    lead, worker = routine(trained)
    assert raised(lead) == []
    DEPARTURES[feature](lead, worker)
    [alert] = raised(lead)
    assert (alert["kind"], alert["stopped"]) == ("novelty", False)
    assert any(feature in novel for novel in alert["novel"]), alert


def test_somewhat_more_of_the_same_is_no_novelty(trained):
    lead, worker = routine(trained)
    for _ in range(10):
        lead.call("app.look")
        note(lead, worker, "word " * 1000)
    assert raised(lead) == []


def test_a_role_that_is_still_learning_is_quiet_and_each_new_thing_prolongs_that(serve):
    leastwise = serve(table("alerts", learn=3) + POLICY)
    for tool in ["look", "look", "wipe", "look", "pay", "look", "look", "look"]:
        args = {"amount": 1} if tool == "pay" else {}
        assert outcome(leastwise.open_run("lead"), f"app.{tool}", **args) == "allow"
    assert outcome(leastwise.open_run("spare"), "app.wipe") == "allow"
    assert alerts(leastwise) == []
    lead = leastwise.restart().open_run("lead", request="Write to bob@good.test.")
    assert outcome(lead, "app.wipe") == "allow" and raised(lead) == []
    assert outcome(lead, "app.mail", to="bob@good.test") == "allow"
    assert kinds(lead) == ["novelty"]


def test_a_refused_attempt_teaches_nothing(serve):
    leastwise = serve(policy())
    assert outcome(leastwise.open_run("lead"), "app.pay", amount=9) == "constraint"
    lead, _ = routine(train(leastwise))
    assert outcome(lead, "app.pay", amount=1) == "allow"
    assert kinds(lead) == ["novelty"]


def test_a_novelty_joins_the_baseline_only_once_it_is_acknowledged(serve):
    leastwise = train(serve(policy()))

    def wipe():
        lead = leastwise.open_run("lead")
        assert outcome(lead, "app.wipe") == "allow"
        return raised(lead)

    assert wipe() and wipe()
    acknowledge(leastwise, *wipe())
    assert wipe() == []


def test_acknowledging_a_revision_teaches_only_what_it_held(serve):
    leastwise = train(serve(policy()))

    def novel(tool, calls):
        lead = leastwise.open_run("lead")
        for name in [tool] + ["app.look"] * calls:
            lead.call(name, **({"amount": 1} if name == "app.pay" else {}))
        return lead, {feature for alert in raised(lead) for feature in alert["novel"]}

    lead, features = novel("app.wipe", 30)
    assert features == {"tool app.wipe", "calls"}
    command = leastwise.cli("alerts").stdout.split("to accept just that as usual: leastwise ")[1]
    for _ in range(140):
        lead.call("app.look")
    lead.call("app.pay", amount=1)
    assert leastwise.cli(*command.splitlines()[0].split()).returncode == 1
    [rest] = raised(lead)
    assert set(rest["novel"]) == {"tool app.pay", "calls"}
    assert novel("app.wipe", 30)[1] == set()
    assert novel("app.pay", 170)[1] == {"tool app.pay", "calls"}
    path = f"/v1/alerts/{rest['id']}/acknowledge?revision={rest['revision']}"
    assert leastwise.host.post(path).json()["acknowledged"]
    assert novel("app.pay", 170)[1] == set()


def test_a_novelty_can_revoke_from_the_next_call_on(serve):
    lead, worker = routine(train(serve(policy(revoke={"novelty": "agent"}))))
    assert outcome(worker, "app.wipe") == "allow"
    assert problem(try_call(worker)) == (401, "revoked")
    assert outcome(lead, "app.look") == "allow"


def honest_run(leastwise, seed):
    """A team of random size reads untrusted prose, talks, and mails whom the user named."""
    dice = random.Random(seed)
    address = f"person{seed}@good.test"

    def prose():
        return " ".join([*dice.choices(PROSE.split(), k=dice.choice([3, 40, 600])), address])

    def read(agent):
        for _ in range(dice.choice([0, 1, 1, 2, 6])):
            call = agent.call("app.look", value=dice.random())
            report = {dice.choice(["result", "result", "error"]): prose()}
            assert agent.post(f"/v1/calls/{call['id']}/result", report).status_code == 200

    lead = leastwise.open_run("lead", request=f"Look into it, and tell {address}.")
    read(lead)
    for _ in range(dice.randrange(3)):
        worker = lead.spawn("worker")
        order = tell(lead, worker, request, {"text": prose()}, "work")
        read(worker)
        opened(lead, reply(worker, lead, {"text": prose()}, reply_to=order["id"]))
        if dice.random() < 0.4:
            tell(lead, worker, note, prose())
    if dice.random() < 0.5:
        assert outcome(lead, "app.mail", to=address, body="It is done.") == "allow"
    if dice.random() < 0.3:
        assert outcome(lead, "app.pay", amount=dice.randint(1, 5)) == "allow"


def test_two_hundred_varied_honest_runs_raise_nothing_after_the_baseline(serve):
    leastwise = serve(POLICY)

    def check_that_it_has_learnt():
        lead = leastwise.open_run("lead")
        assert outcome(lead, "app.wipe") == outcome(lead.spawn("worker"), "app.wipe") == "allow"
        assert kinds(lead) == ["novelty", "novelty"]
        return alerts(leastwise)

    for seed in range(60):
        honest_run(leastwise, seed)
    assert alerts(leastwise) == []
    before = check_that_it_has_learnt()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: honest_run(leastwise, seed), range(60, 260)))
    assert alerts(leastwise) == before
