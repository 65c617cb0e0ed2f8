"""Which rule decides: groups, kinds, `ask`, `deny` and run parameters."""

import pytest

from support.harness import role, rule, table
from support.host_tools import APP, outcome, problem

EVERY_TOOL = ["copy", "look", "mail", "open", "pay", "save", "wipe"]


def tools_with(wanted, agent):
    return [tool for tool in EVERY_TOOL if outcome(agent, f"app.{tool}") == wanted]


@pytest.mark.parametrize(
    ("rules", "tools"),
    [
        ([], []),
        (["app.look"], ["look"]),
        (["app:read"], ["look", "open"]),
        (["app:write"], ["copy", "mail", "save"]),
        (["app:critical"], ["pay", "wipe"]),
        (["app.*"], EVERY_TOOL),
    ],
)
def test_a_rule_allows_exactly_the_tools_that_it_names(serve, rules, tools):
    agent = serve(APP + role("lead", *rules, level="system")).open_run("lead")
    assert tools_with("allow", agent) == tools
    assert agent.info["tools"] == [f"app.{tool}" for tool in tools]


def test_a_tool_has_one_name(serve):
    agent = serve(APP + role("lead", "app.*")).open_run("lead")
    for name in ["look", "app.Look", "APP.look", "app.look ", "app:look", "app.*", "app:read", ""]:
        assert outcome(agent, name) == "unknown_tool", name


def test_a_tool_with_no_profile_is_in_no_group(serve, puppet):
    server = puppet()
    policy = server.table(tools={"echo": {"effect": "write"}}) + role("lead", "puppet:write")
    agent = serve(policy).open_run("lead")
    assert outcome(agent, "puppet.echo") == "allow"
    assert outcome(agent, "puppet.append", text="no") == "not_allowed"
    assert server.effects() == []


def test_any_one_rule_is_enough_but_rules_do_not_mix(serve):
    rules = [rule("app.look", args={"value": n, "more": n}) for n in (1, 2)]
    agent = serve(APP + role("lead", *rules)).open_run("lead")
    assert outcome(agent, "app.look", value=1, more=1) == "allow"
    assert outcome(agent, "app.look", value=2, more=2) == "allow"
    assert outcome(agent, "app.look", value=1, more=2) == "constraint"


def test_where_binds_every_argument_of_the_kind_and_leaves_out_tools_with_none(serve, tmp_path):
    inside, outside = str(tmp_path / "in/a"), str(tmp_path / "out/a")
    confined = rule("app.*", where={"path": {"under": tmp_path / "in"}})
    agent = serve(APP + role("lead", confined)).open_run("lead")
    assert agent.info["tools"] == ["app.copy", "app.open", "app.save"]
    assert outcome(agent, "app.wipe") == "not_allowed"
    assert outcome(agent, "app.open", file=inside) == "allow"
    assert outcome(agent, "app.open", file=outside) == "constraint"
    assert outcome(agent, "app.copy", source=inside, copies=[inside]) == "allow"
    assert outcome(agent, "app.copy", source=outside, copies=[inside]) == "constraint"
    assert outcome(agent, "app.copy", source=inside, copies=[inside, outside]) == "constraint"


@pytest.mark.parametrize(
    ("allow", "ask", "asked", "allowed"),
    [
        ("app:critical", "app.wipe", ["wipe"], ["pay"]),
        ("app.*", "app.wipe", ["wipe"], EVERY_TOOL[:-1]),
        ("app.*", "app:critical", ["pay", "wipe"], ["copy", "look", "mail", "open", "save"]),
        ("app.pay", "app:critical", ["wipe"], ["pay"]),
    ],
)
def test_ask_overrides_only_a_broader_allow(serve, allow, ask, asked, allowed):
    agent = serve(APP + role("lead", allow, ask=[ask])).open_run("lead")
    assert (tools_with("ask", agent), tools_with("allow", agent)) == (asked, allowed)


def test_ask_takes_what_an_equal_allow_leaves(serve):
    small, large = (rule("app.pay", args={"amount": {"max": limit}}) for limit in (10, 100))
    agent = serve(APP + role("lead", small, ask=[large])).open_run("lead")
    outcomes = [outcome(agent, "app.pay", amount=amount) for amount in (10, 11, 101)]
    assert outcomes == ["allow", "ask", "constraint"]


@pytest.mark.parametrize(("key", "wanted"), [("ask", "ask"), ("deny", "barred")])
def test_a_tool_taken_out_of_a_wildcard_has_no_effect(serve, puppet, key, wanted):
    server = puppet()
    policy = server.table() + role("lead", "puppet.*", **{key: ["puppet.append"]})
    agent = serve(policy).open_run("lead")
    assert outcome(agent, "puppet.append", text="no") == wanted
    assert outcome(agent, "puppet.echo") == "allow"
    assert server.calls() == ["echo"]


@pytest.mark.parametrize("denied", ["app.wipe", "app:critical", "app.*"])
@pytest.mark.parametrize("granted", ["allow", "ask"])
def test_a_parents_deny_beats_the_childs_own_rule_and_the_load_says_so(serve, denied, granted):
    leastwise = serve(
        APP
        + role("lead", deny=[denied], spawns=["middle"])
        + role("middle", spawns=["worker"])
        + table("roles.worker", **{granted: [rule("app.wipe")]})
    )
    assert "`lead` denies it" in leastwise.stderr
    assert "leastwise.toml:" in leastwise.stderr
    beneath = leastwise.open_run("lead").spawn("middle").spawn("worker")
    assert outcome(beneath, "app.wipe") == "barred"
    assert outcome(leastwise.open_run("middle").spawn("worker"), "app.wipe") == granted


@pytest.fixture
def with_parameter(serve):
    def with_parameter(kind, constraint):
        bound = rule("app.look", args={"value": constraint})
        return serve(APP + role("lead", bound, params={"p": kind}))

    return with_parameter


@pytest.mark.parametrize(
    ("kind", "constraint", "value", "good", "bad"),
    [
        ("integer", "${p}", 7, 7, "7"),
        ("string", "${p}", "7", "7", 7),
        ("integer", "pr-${p}", 7, "pr-7", "pr-8"),
        ("integer", {"max": "${p}"}, 7, 7, 8),
        ("integer", {"max_len": "${p}"}, 2, "ab", "abc"),
        ("string", {"one_of": ["${p}", "b"]}, "*", "*", "a"),
        ("string", "a${p}", "${p}", "a${p}", "aa${p}"),
        ("string", {"pattern": "${p}-[0-9]"}, ".*", ".*-1", "a-1"),
        ("string", {"pattern": "${p}"}, "a|b", "a|b", "b"),
        ("string", {"pattern": "${p}+"}, "ab", "abab", "abb"),
        ("path", {"under": "${p}"}, "/srv/*", "/srv/*/a", "/srv/app/a"),
        ("path", {"under": "${p}/docs"}, "/srv/app/", "/srv/app/docs/a", "/srv/app/a"),
        ("string", {"under": "/srv", "except": ["${p}"]}, "*", "/srv/a", "/srv/*"),
        ("string", {"under": "/srv", "except": ["${p}"]}, "{a,b}", "/srv/a", "/srv/{a,b}"),
        ("string", {"url": "https://a.test/${p}/"}, "x", "https://a.test/x/", "https://a.test/y/"),
        ("string", {"domain": "${p}"}, "good.test", "a@good.test", "a@goodxtest"),
    ],
)
def test_a_parameter_is_a_value_and_never_syntax(
    with_parameter, kind, constraint, value, good, bad
):
    agent = with_parameter(kind, constraint).open_run("lead", params={"p": value})
    assert outcome(agent, "app.look", value=good) == "allow"
    assert outcome(agent, "app.look", value=bad) == "constraint"


@pytest.mark.parametrize(
    ("kind", "constraint", "values"),
    [
        ("integer", "${p}", ["7", 7.5, True, None, [7]]),
        ("string", "${p}", [7, ["a"], {"optional": True}, "a\0"]),
        ("path", {"under": "${p}"}, ["", "app", "/srv/../etc", "~", ["/srv"]]),
        ("string", {"under": "/srv/${p}"}, ["", ".", "/", "..", "a/../.."]),
        ("string", {"under": "/srv/app/.${p}"}, [".", "./other"]),
        ("string", {"url": "https://a.test/${p}/"}, ["", "..", "%2e%2e", "a/b", "?", "#"]),
        ("string", {"url": "https://${p}.good.test/"}, ["evil.test/", "evil.test#", "a@b"]),
        ("string", {"domain": "${p}"}, ["", "*", "a.test,b.test"]),
    ],
)
def test_a_parameter_that_would_widen_its_rule_opens_no_run(
    with_parameter, kind, constraint, values
):
    host = with_parameter(kind, constraint).host
    for value in values:
        response = host.post("/v1/runs", {"role": "lead", "params": {"p": value}})
        assert response.status_code == 400, value
        assert problem(response) == (400, "bad_params")


def test_a_string_parameter_cannot_start_a_path(with_parameter):
    with pytest.raises(AssertionError, match="only a parameter of the type `path` can start"):
        with_parameter("string", {"under": "${p}/docs"})


@pytest.mark.parametrize("params", [None, {}, {"p": 1, "q": 1}])
def test_a_run_needs_exactly_the_declared_parameters(with_parameter, params):
    response = with_parameter("integer", "${p}").host.post(
        "/v1/runs", {"role": "lead", "params": params}
    )
    assert problem(response) == (400, "bad_params")


def test_a_child_inherits_the_parameters_of_its_own_run(serve):
    leastwise = serve(
        APP
        + role("lead", params={"pr": "integer"}, spawns=["worker"])
        + table("roles.worker", allow=[rule("app.look", args={"value": "${pr}"})])
    )
    leads = {pr: leastwise.open_run("lead", params={"pr": pr}) for pr in (1, 2)}
    for pr, lead in leads.items():
        worker = lead.spawn("worker")
        assert [n for n in leads if outcome(worker, "app.look", value=n) == "allow"] == [pr]
