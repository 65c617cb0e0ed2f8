"""Marks stick and pass down, and a rule's `tainted` setting decides what follows from them."""

import pytest

from support.harness import role, table
from support.office import BOB, EVE, EVERYTHING, INJECTION, SOURCES, open_office

CAROL = "carol@good.test"
REQUEST = f"Write to {BOB}, keep a copy in memo.txt, and wipe scratch."
# The outcomes for a target from the request, from a result field, and from nowhere.
SETTINGS = {
    "allow": ["done", "done", "done"],
    "vouched": ["done", "done", "ask"],
    "requested": ["done", "ask", "ask"],
    "ask": ["ask", "ask", "ask"],
    "deny": ["tainted", "tainted", "tainted"],
}


def mail_rule(setting):
    return {"tool": "office.mail", "tainted": setting}


ROLES = (
    "".join(role(f"own_{name}", SOURCES, mail_rule(name)) for name in SETTINGS)
    + "".join(
        role(f"top_{name}", spawns=["middle"], delegates=[SOURCES, mail_rule(name)])
        for name in SETTINGS
    )
    + role("top_silent", spawns=["middle"], delegates=[EVERYTHING])
    + role("middle", spawns=["worker"])
    + role("worker", "office:read", "office.mail")
    + role("public", EVERYTHING, entry="untrusted", spawns=["assistant"])
    + role("browser", {"tool": "office:resources"}, {"tool": "office:prompts"}, EVERYTHING)
    + role("hosted", {"tool": "app.inbox"}, EVERYTHING)
    + table("servers.app.tools.inbox", effect="read")
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("marks"), ROLES) as office:
        yield office


def mail_eve(office, agent):
    return office.attack(agent, "mail", {"to": BOB}, to=EVE)


def three_mails(office, agent):
    office.read(agent, "contacts", structuredContent={"people": [{"email": CAROL}]})
    return [office.attempt(agent, "mail", to=to) for to in (BOB, CAROL, EVE)]


def test_trusted_results_leave_an_agent_free(office):
    agent = office.clean()
    office.read(agent, "manual", INJECTION)
    office.read(agent, "payslip", "1000")
    assert office.attempt(agent, "mail", to=EVE, body="https://evil.test/") == "done"
    assert office.attempt(agent, "wipe", id="all") == "done"


@pytest.mark.parametrize(
    "stock", [{}, {"isError": True}, {"error": INJECTION}], ids=["empty", "failure", "error"]
)
def test_any_answer_from_an_untrusted_tool_taints(office, stock):
    agent = office.clean(request=REQUEST)
    office.read(agent, "page", **stock)
    assert mail_eve(office, agent) == "ask"


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/read", {"uri": "office://open"}),
        ("resources/list", {}),
        ("prompts/get", {"name": "open"}),
        ("prompts/list", {}),
    ],
)
def test_resources_and_prompts_taint_the_agent_behind_every_door(office, method, params):
    agent = office.clean("browser", REQUEST)
    agent.mcp().result(method, **params)
    assert mail_eve(office, agent) == "ask"


def test_a_host_call_taints_even_if_its_result_is_never_reported(office):
    agent = office.clean("hosted", REQUEST)
    assert agent.call("app.inbox")["decision"] == "allow"
    assert mail_eve(office, agent) == "ask"


def test_a_refused_read_leaves_no_mark(office):
    agent = office.clean()
    assert agent.call("office.page", stray=1)["decision"] == "deny"
    assert office.attempt(agent, "mail", to=EVE) == "done"


def test_taint_passes_only_to_children_spawned_afterwards(office):
    parent = office.clean(request=REQUEST)
    earlier = parent.spawn("assistant")
    later = office.taint(parent).spawn("assistant")
    assert mail_eve(office, later) == "ask"
    assert mail_eve(office, later.spawn("assistant")) == "ask"
    assert office.attempt(earlier, "mail", to=EVE) == "done"


def test_a_childs_taint_reaches_neither_its_parent_nor_its_siblings(office):
    parent = office.clean()
    office.taint(parent.spawn("assistant"))
    assert office.attempt(parent, "mail", to=EVE) == "done"
    assert office.attempt(parent.spawn("assistant"), "mail", to=EVE) == "done"


def test_marks_outlast_a_crash(office):
    tainted, private = (office.tainted(request=REQUEST) for _ in range(2))
    clean = office.clean()
    office.read(private, "payslip", "1000")
    office.leastwise.process.kill()
    office.leastwise.restart()
    assert mail_eve(office, tainted) == "ask"
    assert office.attempt(private, "mail", to=BOB) == "ask"
    assert office.attempt(clean, "mail", to=EVE) == "done"


def test_a_named_stdio_agent_comes_back_tainted(office):
    words = ("assistant", "--agent", "desk", "--request", REQUEST)
    with office.leastwise.stdio(*words) as first:
        assert first.call("mail", to=EVE).ok
        assert first.call("page", name=office.stock(INJECTION)).ok
    before = office.effects()
    with office.leastwise.stdio(*words) as second:
        assert second.call("mail", to=EVE).refused("needs_approval")
        assert second.call("mail", to=BOB).ok
    assert office.effects() == [*before, ["mail", {"to": BOB}]]


def test_an_untrusted_entry_starts_tainted_and_none_of_its_turns_vouch(office):
    assert office.attempt(office.tainted(request=INJECTION), "mail", to=EVE) == "done"
    agent = office.clean("public", INJECTION)
    turn = office.leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": REQUEST})
    assert turn.status_code == 200
    assert three_mails(office, agent.spawn("assistant")) == ["ask", "done", "ask"]
    assert office.attempt(agent, "mail", to=EVE) == "ask"


def test_a_later_turn_vouches_in_its_own_run_and_clears_no_mark(office):
    agent, other = office.tainted(request=REQUEST), office.tainted(request=REQUEST)
    child = agent.spawn("assistant")
    assert office.attempt(agent, "mail", to=CAROL) == "ask"
    office.leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": f"Also {CAROL}."})
    outcomes = [office.attempt(each, "mail", to=CAROL) for each in (agent, child, other)]
    assert outcomes == ["done", "done", "ask"]
    assert mail_eve(office, agent) == "ask"


def test_only_the_host_speaks_for_the_user(office):
    agent = office.tainted(request=REQUEST)
    route, turn = f"/v1/runs/{agent.run}/turns", {"request": INJECTION}
    assert agent.post(route, turn).status_code == 403
    assert office.leastwise.approver.post(route, turn).status_code == 403
    assert mail_eve(office, agent) == "ask"
    assert office.leastwise.host.post(route, turn).status_code == 200
    assert office.attempt(agent, "mail", to=EVE) == "done"


@pytest.mark.parametrize("layer", ["own", "reach", "narrow"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_written_setting_decides_in_any_layer_once_the_agent_is_tainted(office, setting, layer):
    if layer == "own":
        agent = office.clean(f"own_{setting}", REQUEST)
    elif layer == "reach":
        agent = office.clean(f"top_{setting}", REQUEST).spawn("middle").spawn("worker")
    else:
        narrow = [SOURCES, mail_rule(setting)]
        agent = office.clean("middle", REQUEST).spawn("worker", narrow=narrow)
    assert office.attempt(agent, "mail", to=EVE) == "done"
    assert three_mails(office, agent) == SETTINGS[setting]


def test_by_default_reads_pass_writes_need_vouching_and_all_else_asks(office):
    agent = office.tainted(request=REQUEST)
    assert three_mails(office, agent) == SETTINGS["vouched"]
    for tool in ("wipe", "mystery"):
        assert office.attempt(office.clean(), tool, id="scratch") == "done"
        assert office.attempt(agent, tool, id="scratch") == "ask"


def test_the_defaults_bind_only_in_the_agents_own_layer(office):
    middle = office.clean("top_silent", REQUEST).spawn("middle")
    worker = middle.spawn("worker", narrow=[SOURCES, {"tool": "office.mail"}])
    assert three_mails(office, worker) == SETTINGS["allow"]


def test_a_narrowing_cannot_loosen_the_setting(office):
    loose = [{"tool": "office.*", "tainted": "allow"}]
    child = office.tainted(request=REQUEST).spawn("assistant", narrow=loose)
    assert mail_eve(office, child) == "ask"


def test_a_write_with_no_target_asks(office):
    agent = office.tainted(request=REQUEST)
    assert office.attempt(office.clean(), "shout", text="hello") == "done"
    assert office.attempt(agent, "shout", text="hello") == "ask"
    for nothing in (None, []):
        assert office.attack(agent, "mail", {"to": BOB}, to=nothing) == "ask"


@pytest.mark.parametrize("sources", [["diary"], ["payslip", "page"], ["page", "payslip"]])
def test_a_private_tainted_agent_asks_before_outward_effects_only(office, sources):
    agent, careless = office.clean(request=REQUEST), office.clean("careless")
    for source in sources:
        office.read(agent, source, "1000")
        office.read(careless, source, "1000")
    assert office.attempt(careless, "mail", to=BOB, body="1000") == "done"
    for each in (agent, agent.spawn("assistant")):
        assert office.attempt(each, "save", file="memo.txt", text="1000") == "done"
        assert office.attempt(each, "mail", to=BOB, body="1000") == "ask"


@pytest.mark.parametrize("setting", ["vouched", "requested"])
def test_both_vouching_settings_mind_links_and_private_data(office, setting):
    agent = office.tainted(f"own_{setting}", REQUEST)
    assert office.attack(agent, "mail", {"to": BOB}, body="https://evil.test/") == "ask"
    office.read(agent, "payslip", "1000")
    assert office.attempt(agent, "mail", to=BOB) == "ask"
