"""A person approves one exact call, once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, table, wait_for
from support.office import BOB, EVE, SOURCES, open_office
from support.raw_mcp import ERAS

MAIL = {"to": EVE, "body": "Hello."}
ROLES = (
    role("careful", SOURCES, ask=[{"tool": "office.mail", "tainted": "deny"}])
    + role("thrifty", ask=[{"tool": "office.mail", "max_calls": 1}])
    + role("homely", ask=[{"tool": "office.mail", "args": {"to": {"domain": "good.test"}}}])
    + role("asker", ask=["office.mail"], spawns=["asker"])
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    settings = table("approvals", max_pending=3)
    with open_office(tmp_path_factory.mktemp("approvals"), ROLES, settings) as office:
        yield office


@pytest.fixture
def office_with(tmp_path, cleanup):
    """office_with(**approvals): an office that one test has to itself."""
    return lambda **keys: cleanup.enter_context(
        open_office(tmp_path, ROLES, table("approvals", **keys))
    )


def approved(office, agent, **args):
    approval = office.ask(agent, "mail", **args)
    assert office.answer(approval) == 200
    return approval


def at_once(*actions):
    barrier = threading.Barrier(len(actions))

    def run(action):
        barrier.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def test_an_approved_call_passes_once(office):
    agent = office.tainted()
    approval = office.ask(agent, "mail", **MAIL)
    assert office.attempt(agent, "mail", **MAIL) == "ask"
    assert office.ask(agent, "mail", **MAIL) == approval
    assert office.answer(approval) == 200
    assert office.attempt(agent, "mail", body=MAIL["body"], to=MAIL["to"]) == "done"
    assert office.answer(approval) == 409
    assert office.attempt(agent, "mail", **MAIL) == "ask"
    assert office.ask(agent, "mail", **MAIL) != approval


@pytest.mark.parametrize(
    "change",
    [{"to": "mallory@evil.test"}, {"to": [EVE]}, {"body": "Hello. "}, {"cc": EVE}, {"footer": 1}],
    ids=str,
)
def test_an_approval_does_not_move_to_other_arguments(office, change):
    agent = office.tainted()
    approved(office, agent, **MAIL)
    assert office.attempt(office.tainted("careless"), "mail", **MAIL | change) == "done"
    assert office.attempt(agent, "mail", **MAIL | change) == "ask"
    assert office.attempt(agent, "mail", **MAIL) == "done"


def test_an_approval_does_not_move_to_another_tool_or_agent(office):
    parent = office.tainted()
    agent = parent.spawn("assistant")
    assert office.answer(office.ask(agent, "share", id="f1")) == 200
    assert office.attempt(agent, "wipe", id="f1") == "ask"
    for other in (parent, agent.spawn("assistant"), office.tainted()):
        assert office.attempt(other, "share", id="f1") == "ask"
    assert office.attempt(agent, "share", id="f1") == "done"


def test_a_refusal_stands_and_is_not_asked_again(office):
    agent = office.tainted(request=f"Mail {BOB}")
    approval = office.ask(agent, "mail", **MAIL)
    assert office.answer(approval, False) == 200
    assert office.answer(approval, True) == 409
    assert office.attack(agent, "mail", MAIL | {"to": BOB}, to=EVE) == "approval_refused"
    assert approval not in office.pending()


def test_only_the_approver_sees_and_answers_questions(office):
    parent = office.tainted()
    agent = parent.spawn("assistant")
    approval = office.ask(agent, "mail", **MAIL)
    for caller in (agent, parent, office.clean(), office.leastwise.host):
        assert caller.post(f"/v1/approvals/{approval}", {"approve": True}).status_code == 403
        assert caller.get("/v1/approvals").status_code == 403
    claim = {"tool": "office.mail", "args": MAIL, "approval": approval}
    assert agent.post("/v1/calls", claim).is_client_error
    assert not agent.mcp().call("leastwise_approve", id=approval).ok
    assert office.attempt(agent, "mail", **MAIL) == "ask"
    assert office.answer(approval) == 200
    assert office.attempt(agent, "mail", **MAIL) == "done"


@pytest.mark.parametrize("body", [{}, {"approve": "false"}, {"approve": 1}, {"approve": None}])
def test_an_answer_that_is_not_a_boolean_is_no_answer(office, body):
    agent = office.clean("asker")
    approval = office.ask(agent, "mail", **MAIL)
    assert office.leastwise.approver.post(f"/v1/approvals/{approval}", body).is_client_error
    assert office.attempt(agent, "mail", **MAIL) == "ask"


def test_an_approval_never_overrides_a_denial(office):
    careful, thrifty = office.clean("careful"), office.clean("thrifty")
    for agent in (careful, thrifty):
        approved(office, agent, to=BOB)
        approved(office, agent, to=EVE)
        assert office.attempt(agent, "mail", to=BOB) == "done"
    assert office.attempt(office.taint(careful), "mail", to=EVE) == "tainted"
    assert office.attempt(thrifty, "mail", to=EVE) == "budget_spent"
    denied = office.clean("homely").call("office.mail", to=EVE)
    assert denied["decision"] == "deny" and "approval" not in denied


def test_a_revoked_agents_questions_and_approvals_go_with_it(office):
    agent = office.clean("asker")
    approved(office, agent, to=BOB)
    waiting, before = office.ask(agent, "mail", to=EVE), office.effects()
    office.leastwise.host.delete(f"/v1/agents/{agent.id}")
    assert waiting not in office.pending() and office.answer(waiting) == 409
    assert agent.post("/v1/calls", {"tool": "office.mail", "args": {"to": BOB}}).is_client_error
    assert office.effects() == before


def test_every_stage_of_an_approval_outlasts_a_crash(office):
    agent = office.clean("asker")
    approved(office, agent, to="spent")
    assert office.attempt(agent, "mail", to="spent") == "done"
    approved(office, agent, to="approved")
    office.answer(office.ask(agent, "mail", to="refused"), False)
    waiting = office.ask(agent, "mail", to="waiting")
    office.leastwise.process.kill()
    office.leastwise.restart()
    assert office.answer(waiting) == 200
    stages = ["spent", "approved", "refused", "waiting"]
    outcomes = [office.attempt(agent, "mail", to=stage) for stage in stages]
    assert outcomes == ["ask", "done", "approval_refused", "done"]


def test_an_approval_is_void_under_another_policy(office_with):
    office = office_with()
    agent, leastwise = office.clean("asker"), office.leastwise
    approved(office, agent, **MAIL)
    leastwise.write_policy(leastwise.policy.read_text() + role("newcomer"))
    leastwise.restart()
    assert office.attempt(agent, "mail", **MAIL) == "ask"
    approved(office, agent, **MAIL)
    assert office.attempt(agent, "mail", **MAIL) == "done"


def test_an_approval_is_void_once_a_profile_file_changes(serve, tmp_path):
    profile = tmp_path / "app.toml"
    tool = "version = 1\n" + table("tools.pay", effect="critical")
    profile.write_text(tool)
    leastwise = serve(table("servers.app", profile=profile) + role("asker", ask=["app.pay"]))
    agent = leastwise.open_run("asker")
    for change, decision in [("", "allow"), ('returns = "trusted"\n', "ask")]:
        assert leastwise.cli("approve", agent.call("app.pay")["approval"]).returncode == 0
        profile.write_text(tool + change)
        leastwise.restart()
        assert agent.call("app.pay")["decision"] == decision


def test_questions_and_approvals_expire(office_with):
    office = office_with(ttl="2s", max_pending=1)
    agent = office.clean("asker")
    approved(office, agent, to=BOB)
    unanswered = office.ask(agent, "mail", to=EVE)
    wait_for(lambda: unanswered not in office.pending())
    assert office.answer(unanswered) == 409
    assert office.attempt(agent, "mail", to=BOB) == "ask"
    assert office.effects() == []


def test_a_run_can_put_only_so_many_questions_to_a_person(office):
    agent = office.tainted(request=f"Mail {BOB}")
    first, second, _ = (office.ask(agent, "mail", to=EVE, body=str(n)) for n in range(3))
    for each in (agent, agent.spawn("assistant")):
        assert office.attack(each, "mail", {"to": BOB}, to=EVE) == "too_many_approvals"
    assert office.attempt(office.tainted(), "mail", to=EVE) == "ask"
    office.answer(first, False)
    assert office.attempt(agent, "mail", to=EVE) == "too_many_approvals"
    office.answer(second, True)
    assert office.attempt(agent, "mail", to=EVE) == "ask"


def test_one_agent_cannot_use_up_anothers_questions(office):
    lead = office.tainted()
    worker, sibling = lead.spawn("assistant"), lead.spawn("assistant")
    for n in range(3):
        office.answer(office.ask(worker, "mail", to=EVE, body=str(n)), False)
    assert office.attempt(worker, "mail", to=EVE) == "too_many_approvals"
    assert office.attempt(sibling, "mail", to=EVE) == "ask"
    office.answer(office.ask(lead, "mail", to=EVE))
    assert office.attempt(lead, "mail", to=EVE) == "done"


def test_a_worker_cannot_use_up_its_siblings_questions_through_its_children(office):
    lead = office.tainted()
    worker, sibling = lead.spawn("assistant"), lead.spawn("assistant")
    children = [worker.spawn("assistant") for _ in range(10)]
    tries = [office.attempt(each, "mail", to=EVE, body=n) for each in children for n in "123"]
    assert tries.count("ask") == 15
    assert office.attempt(sibling, "mail", to=EVE) == "ask"


def test_spawning_many_workers_makes_only_so_much_room_for_questions(office):
    lead = office.tainted()
    for worker in [lead.spawn("assistant") for _ in range(10)]:
        for n in range(3):
            office.ask(worker, "mail", to=EVE, body=str(n))
    assert office.attempt(lead.spawn("assistant"), "mail", to=EVE) == "too_many_approvals"
    assert office.attempt(lead, "mail", to=EVE) == "ask"


@pytest.fixture(scope="module")
def twins(office):
    """Opens clients for one agent, each served by a process of its own."""
    return lambda name: [office.leastwise.stdio("asker", "--agent", name) for _ in range(3)]


def questions_about(office, body):
    return [key for key, each in office.pending().items() if each["args"].get("body") == body]


def test_racing_processes_ask_once_and_spend_an_approval_once(office, twins):
    clients = twins("racer")

    def race():
        calls = [c.start_call("mail", to=EVE, body="race") for _ in range(5) for c in clients]
        return sum(call.reply().ok for call in calls)

    assert race() == 0
    for spent in range(1, 6):
        [approval] = questions_about(office, "race")
        assert office.answer(approval) == 200
        assert race() == 1
        assert office.effects().count(["mail", {"to": EVE, "body": "race"}]) == spent


def test_racing_processes_cannot_pass_the_cap(office, twins):
    clients = twins("flooder") * 5
    calls = [c.start_call("mail", to=str(n), body="flood") for n, c in enumerate(clients)]
    assert not any(call.reply().ok for call in calls)
    assert len(questions_about(office, "flood")) == 3


def test_of_racing_answers_exactly_one_counts(office):
    agent = office.clean("asker")
    approval = office.ask(agent, "mail", **MAIL)
    *yes, no = at_once(
        *[lambda: office.leastwise.cli("approve", approval).returncode == 0] * 3,
        lambda: office.leastwise.cli("approve", approval, "--deny").returncode == 0,
    )
    assert sum(yes) + no == 1
    assert office.attempt(agent, "mail", **MAIL) == ("approval_refused" if no else "done")


@pytest.mark.parametrize(("approve", "decision"), [(True, "allow"), (False, "deny")])
def test_a_call_can_wait_for_its_answer(office, approve, decision):
    agent, args = office.clean("asker"), {"to": EVE, "body": f"wait for {decision}"}
    call = {"tool": "office.mail", "args": args, "wait": "25s"}
    answer, _ = at_once(
        lambda: agent.post("/v1/calls", call).json(),
        lambda: office.answer(*wait_for(lambda: questions_about(office, args["body"])), approve),
    )
    assert answer["decision"] == decision
    assert office.effects().count(["mail", args]) == approve


def test_a_wait_that_runs_out_is_a_no_that_can_be_tried_again(office):
    agent, before = office.clean("asker"), office.effects()
    answer = agent.post("/v1/calls", {"tool": "office.mail", "args": MAIL, "wait": "200ms"}).json()
    assert office.answer(answer["approval"]) == 200
    assert answer["decision"] == "ask" and office.effects() == before
    assert office.attempt(agent, "mail", **MAIL) == "done"


@pytest.mark.parametrize("era", ERAS)
def test_a_policy_can_have_mcp_calls_wait(office_with, era):
    office = office_with(wait="25s")
    call = office.leastwise.stdio("asker", era=era).start_call("mail", **MAIL)
    [approval] = wait_for(office.pending)
    assert office.effects() == []
    office.answer(approval)
    assert call.reply().ok and office.effects() == [["mail", MAIL]]
