"""Authority comes from the role, only shrinks, and no later edit raises it."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, rule, table
from support.host_tools import APP, outcome, problem, try_call, try_spawn
from support.processes import sql

SMALL = rule("app.pay", args={"amount": {"max": 10}})
TEAM = (
    APP
    + role("lead", "app.mail", level="orchestrator", spawns=["worker"], delegates=["role:clerk"])
    + table("roles.worker", allow=[rule("app.look"), SMALL], spawns=["clerk"])
    + table("roles.clerk", allow=[rule("app.open")])
    + role("admin", "app.*")
)


@pytest.fixture
def lead(serve):
    return serve(TEAM).open_run("lead")


def test_an_agent_uses_its_own_rules_and_neither_its_parents_nor_its_childs(lead):
    worker = lead.spawn("worker")
    for agent, own in [
        (lead, "app.mail"),
        (worker, "app.look"),
        (worker.spawn("clerk"), "app.open"),
    ]:
        tools = ["app.mail", "app.look", "app.open", "app.wipe"]
        assert [tool for tool in tools if outcome(agent, tool) == "allow"] == [own]


def test_a_grandparents_constraint_binds_and_is_named(serve):
    lead = serve(
        APP
        + role("lead", spawns=["middle"], delegates=[SMALL])
        + table("roles.middle", spawns=["payer"])
        + table("roles.payer", allow=[rule("app.pay")])
    ).open_run("lead")
    payer = lead.spawn("middle").spawn("payer")
    assert outcome(payer, "app.pay", amount=10) == "allow"
    answer = payer.call("app.pay", amount=11)
    assert answer["decision"] == "deny"
    assert lead.id in answer["reason"]
    assert "`delegates` of roles.lead" in answer["reason"]


def test_a_narrowing_binds_the_whole_subtree(lead):
    worker = lead.spawn("worker", narrow=["app.look"])
    assert worker.info["tools"] == ["app.look"]
    assert outcome(worker, "app.look") == "allow"
    assert outcome(worker, "app.pay", amount=1) == "outside_reach"
    assert outcome(worker.spawn("clerk"), "app.open") == "outside_reach"
    assert problem(try_spawn(worker, "clerk", narrow=["app.open"])) == (403, "escalation")
    assert outcome(lead.spawn("worker"), "app.pay", amount=1) == "allow"


def test_an_empty_narrowing_allows_nothing(lead):
    assert outcome(lead.spawn("worker", narrow=[]), "app.look") == "outside_reach"


@pytest.mark.parametrize(("asked", "limit"), [(5, 5), (1000, 10)])
def test_the_tighter_of_a_narrowing_and_the_role_wins(lead, asked, limit):
    worker = lead.spawn("worker", narrow=[rule("app.pay", args={"amount": {"max": asked}})])
    assert outcome(worker, "app.pay", amount=limit) == "allow"
    assert outcome(worker, "app.pay", amount=limit + 1) == "constraint"


def test_a_narrowing_cannot_turn_ask_into_allow(serve):
    lead = serve(APP + role("lead", ask=["app.wipe"], spawns=["lead"])).open_run("lead")
    assert outcome(lead.spawn("lead", narrow=[rule("app.wipe")]), "app.wipe") == "ask"


def test_a_narrowing_with_costly_patterns_is_refused(lead):
    narrow = [rule("app.look", args={"value": {"pattern": rf"\w{{{n}}}"}}) for n in range(150, 160)]
    assert try_spawn(lead, "worker", narrow=narrow).is_client_error


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"role": "worker", "capabilities": ["app.wipe"]}, "malformed"),
        ({"role": "worker", "tools": ["app.wipe"]}, "malformed"),
        ({"role": "worker", "allow": ["app.wipe"]}, "malformed"),
        ({"role": "worker", "level": "system"}, "malformed"),
        ({"role": "worker", "params": {"checkout": "/"}}, "malformed"),
        ({"role": "worker", "narrow": "app.*"}, "malformed"),
        ({"role": "admin"}, "escalation"),
        ({"role": "lead"}, "escalation"),
        ({"role": "clerk"}, "escalation"),
        ({"role": "Worker"}, "unknown_role"),
        ({"role": "worker", "narrow": ["app.look", "app.wipe"]}, "escalation"),
        ({"role": "worker", "narrow": ["app.mail"]}, "escalation"),
        ({"role": "worker", "narrow": [{"tool": "app:critical"}]}, "escalation"),
        ({"role": "worker", "narrow": ["app.*"]}, "escalation"),
        ({"role": "worker", "narrow": ["sandbox.exec"]}, "escalation"),
    ],
)
def test_a_spawn_that_asks_for_more_is_refused_and_recorded(lead, body, code):
    assert problem(lead.post("/v1/agents", body)) == (403 if code == "escalation" else 400, code)
    spawns = [
        r for r in lead.leastwise.records() if (r["kind"], r.get("agent")) == ("spawn", lead.id)
    ]
    assert [(record["decision"], record["code"]) for record in spawns] == [("deny", code)]


def test_no_child_can_lengthen_the_chain_that_its_ancestor_allows(serve):
    agent = serve(
        APP
        + role("lead", spawns=["worker"], max_depth=2)
        + table("roles.worker", spawns=["worker"], max_depth=30)
    ).open_run("lead")
    assert problem(try_spawn(agent.spawn("worker").spawn("worker"), "worker")) == (403, "too_deep")


def test_racing_spawns_keep_to_max_children_until_one_ends(serve):
    lead = serve(APP + role("lead", spawns=["lead"], max_children=3)).open_run("lead")
    with ThreadPoolExecutor(12) as pool:
        answers = [r.json() for r in pool.map(lambda _: try_spawn(lead, "lead"), range(12))]
    assert [answer.get("code") for answer in answers].count("too_many_children") == 9
    lead.delete(f"/v1/agents/{next(answer['id'] for answer in answers if 'token' in answer)}")
    lead.spawn("lead")
    assert problem(try_spawn(lead, "lead")) == (403, "too_many_children")


def edit_policy(leastwise, text):
    leastwise.write_policy(text)
    leastwise.restart()


def test_a_policy_edit_takes_rights_from_live_agents_and_gives_none(serve):
    leastwise = serve(APP + role("lead", "app.look", "app.mail", SMALL, spawns=["lead"]))
    old = leastwise.open_run("lead")
    child = old.spawn("lead")
    edit_policy(leastwise, APP + role("lead", "app.look", "app.wipe", "app.pay", spawns=["lead"]))
    for agent in (old, child, old.spawn("lead")):
        assert outcome(agent, "app.look") == outcome(agent, "app.pay", amount=10) == "allow"
        for tool, args in [("app.mail", {}), ("app.wipe", {}), ("app.pay", {"amount": 11})]:
            assert agent.call(tool, **args)["decision"] == "deny"
    assert outcome(leastwise.open_run("lead"), "app.wipe") == "allow"


def test_a_policy_edit_refills_no_live_budget(serve):
    leastwise = serve(APP + role("lead", rule("app.pay", max_calls=1), spawns=["lead"]))
    agent = leastwise.open_run("lead")
    agent.call("app.pay")
    edit_policy(leastwise, APP + role("lead", rule("app.pay", max_calls=9), spawns=["lead"]))
    assert outcome(agent, "app.pay") == outcome(agent.spawn("lead"), "app.pay") == "budget_spent"


@pytest.mark.parametrize("new_lead", ["", role("lead", spawns=["worker"], deny=["app.look"])])
def test_removing_or_barring_an_ancestors_role_reaches_its_live_children(serve, new_lead):
    rest = APP + table("roles.worker", allow=[rule("app.look")])
    leastwise = serve(rest + role("lead", spawns=["worker"]))
    worker = leastwise.open_run("lead").spawn("worker")
    edit_policy(leastwise, rest + new_lead)
    assert worker.call("app.look")["decision"] == "deny"


ADMINS_LINK = "UPDATE links SET jws = (SELECT jws FROM links WHERE agent = ?2) WHERE agent = ?1"
STORE_EDITS = {
    "another agent's link": [ADMINS_LINK],
    "another parent": ["UPDATE agents SET parent = ?2 WHERE id = ?1"],
    "no parent": ["UPDATE agents SET parent = NULL WHERE id = ?1 AND id != ?2"],
    "another agent's link and no parent": [
        ADMINS_LINK,
        "UPDATE agents SET parent = NULL WHERE id = ?1 AND id != ?2",
    ],
    "another agent's row": [
        "UPDATE agents SET credential = '-' || credential WHERE id IN (?1, ?2)",
        "UPDATE agents SET credential = (SELECT substr(credential, 2) FROM agents WHERE id = ?1)"
        " WHERE id = ?2",
    ],
}


@pytest.mark.parametrize("edit", STORE_EDITS)
def test_an_edit_of_the_store_cannot_raise_an_agent(lead, edit):
    leastwise = lead.leastwise
    worker, admin = lead.spawn("worker"), leastwise.open_run("admin")
    leastwise.stop()
    for statement in STORE_EDITS[edit]:
        sql(leastwise, statement, worker.id, admin.id)
    leastwise.start()
    assert problem(try_call(worker, "app.wipe"))[0] == 401
    assert outcome(lead, "app.mail") == "allow"


def test_a_link_with_rewritten_rules_does_not_verify(lead):
    header, payload, signature = lead.info["token"][0].split(".")
    claims = urlsafe_b64decode(payload + "==").replace(b"app.mail", b"app.wipe")
    forged = ".".join([header, urlsafe_b64encode(claims).decode().rstrip("="), signature])
    sql(lead.leastwise, "UPDATE links SET jws = ? WHERE agent = ?", forged, lead.id)
    lead.leastwise.restart()
    assert problem(try_call(lead, "app.wipe")) == (401, "bad_token")
