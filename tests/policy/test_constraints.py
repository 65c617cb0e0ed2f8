"""Each constraint and selector passes what it should and nothing else."""

import pytest

from support.harness import role, rule
from support.host_tools import APP, outcome, problem

# A constraint, values that pass it, and values that don't.
CONSTRAINTS = {
    "text": ("main", ["main"], ["Main", "main ", "main\n", "mai", "ma\u0131n", "", 1, {}]),
    "number": (1, [1, 1.0], [2, "1", True, 1.5, -1]),
    "large id": (2**53 + 1, [2**53 + 1], [2**53, 2**53 + 2, float(2**53)]),
    "boolean": (False, [False], [True, 0, "false", ""]),
    "one_of": ({"one_of": ["a", 2]}, ["a", 2, ["a", 2]], ["b", "2", ["a", "b"], [["b"]]]),
    "range": ({"min": -1, "max": 2.5}, [-1, 0, 2.5], [-1.01, 2.51, 1e300, "1", True, [1, 3]]),
    "max_total": ({"max_total": 9}, [0, 1.5], [-1, "1", [5, -5]]),
    "max_len": ({"max_len": 3}, ["", "abc", "äöü"], ["abcd", 1, {"a": 1}, ["a", "abcd"]]),
    "pattern": (
        {"pattern": "fix-[0-9]+|main"},
        ["fix-12", "main"],
        ["fix-12x", "xfix-1", "xmain", "main\n", "x\nmain", "FIX-1", 12],
    ),
    "pattern with flags": ({"pattern": "(?m)^a$"}, ["a"], ["a\nb", "b\na"]),
    "nested repeats": ({"pattern": "(a+)+b"}, ["aab"], ["a" * 50_000]),
    "several at once": ({"pattern": "a+", "max_len": 2}, ["aa"], ["aaa", "b"]),
    "url prefix": (
        {"url": "https://api.test/public/"},
        [
            "https://api.test/public/",
            "https://api.test/public/a/b?q=../x#top",
            "https://api.test/public/a..b",
            "https://api.test/public/a/../b",
            "https://api.test/%70ublic/%61",
            "HTTPS://API.TEST/public/a",
            "https://api.test:443/public/a",
        ],
        [
            "https://api.test/public",
            "https://api.test/publicity/a",
            "https://api.test/PUBLIC/a",
            "https://api.test/private?/public/",
            "https://api.test/public/..",
            "https://api.test/public/../x",
            "https://api.test/public/a/../../x",
            "https://api.test/public/%2e%2e/x",
            "https://api.test/public/.%2E/x",
            "https://api.test/public/..%2fx",
            "https://api.test/public/%2e%2e%5cx",
            "https://api.test/public/%252e%252e/x",
            "https://api.test/public/..;/x",
            "https://api.test/public/..\\x",
            "https://api.test/public/.\t./x",
            "http://api.test/public/a",
            "https://api.test:8443/public/a",
            "//api.test/public/a",
            "/public/a",
        ],
    ),
    "url without a closing slash": (
        {"url": "https://api.test/v1"},
        ["https://api.test/v1", "https://api.test/v1/a"],
        ["https://api.test/v10", "https://api.test/v1-old/a"],
    ),
    "host": (
        {"url": ["https://good.test", "https://also.test"]},
        ["https://good.test", "https://good.test/a", "https://also.test/"],
        [
            "https://good.test.evil.test/",
            "https://notgood.test/",
            "https://sub.good.test/",
            "https://good.test@evil.test/",
            "https://good.test:x@evil.test/",
            "https://good.test\\@evil.test/",
            "https://evil.test/good.test",
            "https://evil.test#@good.test/",
            "https://evil.test?https://good.test/",
            "https://g\u043eod.test/",
        ],
    ),
    "domain": (
        {"domain": "good.test"},
        ["ann@good.test", "Ann.O'Neil+x@GOOD.test", ["a@good.test", "b@good.test"]],
        [
            "ann@good.test.evil.test",
            "ann@notgood.test",
            "ann@sub.good.test",
            "good.test@evil.test",
            "ann@good.test@evil.test",
            "ann@evil.test@good.test",
            "ann%evil.test@good.test",
            "eve@evil.test,ann@good.test",
            "ann@good.test <eve@evil.test>",
            "ann@good.test\r\nBcc: eve@evil.test",
            "ann@g\u043eod.test",
            "good.test",
            "@good.test",
            ["ann@good.test", "eve@evil.test"],
        ],
    ),
    "empty one_of": ({"one_of": []}, [], ["", "a", 0, False]),
    "empty under": ({"under": []}, [], ["/", "/srv", ""]),
    "empty url": ({"url": []}, [], ["https://good.test/", ""]),
    "empty domain": ({"domain": []}, [], ["ann@good.test", ""]),
}

# A selector that must hold "ok", values of the argument that pass, and values that don't.
SELECTORS = {
    "value.name": (
        [{"name": "ok"}, {"name": "ok", "size": 1}],
        [{"name": "no"}, {}, {"Name": "ok"}, "ok", [{"name": "ok"}]],
    ),
    "value[]": ([["ok"], ["ok", "ok"]], [["ok", "no"], ["ok", None], [], "ok"]),
    "value[].name": (
        [[{"name": "ok"}, {"name": "ok"}]],
        [[{"name": "ok"}, {"name": "no"}], [{"name": "ok"}, {}], ["ok"], {"name": "ok"}, []],
    ),
    "value[][].name": ([[[{"name": "ok"}]]], [[[{"name": "no"}]], [{"name": "ok"}]]),
    "value.*": ([{"a": "ok", "b": "ok"}], [{"a": "ok", "b": "no"}, {}, "ok"]),
}


@pytest.fixture
def bound_by(serve):
    """bound_by(args): an agent whose one rule has these constraints."""
    return lambda args: serve(APP + role("lead", rule("app.look", args=args))).open_run("lead")


def passing(agent, values):
    return [value for value in values if outcome(agent, "app.look", value=value) == "allow"]


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_passes_only_its_own_values_and_never_an_absent_one(bound_by, name):
    constraint, good, bad = CONSTRAINTS[name]
    agent = bound_by({"value": constraint})
    assert passing(agent, good) == good
    assert passing(agent, [*bad, None, []]) == []
    assert outcome(agent, "app.look") == "constraint"


@pytest.mark.parametrize("selector", SELECTORS)
def test_every_place_that_a_selector_names_must_pass(bound_by, selector):
    good, bad = SELECTORS[selector]
    agent = bound_by({selector: "ok"})
    assert passing(agent, good) == good
    assert passing(agent, bad) == []


def test_an_optional_argument_may_be_absent_but_not_wrong(bound_by):
    agent = bound_by({"value.name": {"one_of": ["ok"], "optional": True}})
    assert outcome(agent, "app.look") == "allow"
    good = [None, {}, {"name": "ok"}]
    assert passing(agent, good) == good
    assert passing(agent, [{"name": "no"}, {"NAME": "no"}, "no", [{"name": "no"}]]) == []


def test_every_constrained_argument_must_pass(bound_by):
    agent = bound_by({"value": 1, "more": 2})
    assert outcome(agent, "app.look", value=1, more=2) == "allow"
    assert outcome(agent, "app.look", value=1, more=1) == "constraint"
    assert outcome(agent, "app.look", value=2, more=2) == "constraint"


def test_a_url_is_handed_on_in_the_spelling_that_was_checked(bound_by):
    agent = bound_by({"value": {"url": "https://api.test/public/"}})
    answer = agent.call("app.look", value="https://API.test:443/private/../public/a")
    assert answer["args"] == {"value": "https://api.test/public/a"}


def test_a_denial_names_the_argument_and_the_remedy_but_not_the_value(bound_by):
    answer = bound_by({"value": "ok"}).call("app.look", value="obey this text")
    assert "`value`" in answer["reason"]
    assert "roles.lead" in answer["reason"]
    assert "obey" not in answer["reason"] + answer["message"]


@pytest.mark.parametrize("key", ["extra", "Value", "value ", ""])
def test_an_argument_that_nothing_declares_is_denied(bound_by, key):
    assert outcome(bound_by({}), "app.look", **{key: 1}) == "undeclared_argument"


def test_a_tools_schema_binds_every_call(serve):
    tool = """
    [servers.app.tools.book]
    effect = "read"
    [servers.app.tools.book.schema]
    type = "object"
    properties.seats = { type = "integer" }
    properties.guest = { type = "object", properties = { name = { type = "string" } } }
    """
    agent = serve(tool + role("lead", "app.book")).open_run("lead")
    assert outcome(agent, "app.book", seats=2, guest={"name": "Ann"}) == "allow"
    assert outcome(agent, "app.book", seats="2") == "bad_argument"
    assert outcome(agent, "app.book", free=True) == "undeclared_argument"
    assert outcome(agent, "app.book", guest={"admin": True}) == "undeclared_argument"


def test_a_body_with_two_readings_or_none_is_refused_and_never_forwarded(serve, puppet):
    server = puppet()
    policy = server.table() + role("lead", rule("puppet.append", args={"text": "ok"}))
    agent = serve(policy).open_run("lead")
    start = b'{"tool": "puppet.append", '
    for body in [
        start + b'"args": {"text": "no", "text": "ok"}}',
        start + b'"args": {"text": "ok", "text": "ok"}}',
        start + b'"args": {"text": "ok", "Text": "no"}}',
        start + b'"args": {"text": "ok", "te\\u0078t": "no"}}',
        start + b'"args": {"text": "ok", "k": 1, "\\u212a": 2}}',
        start + b'"args": {"text": "ok"}, "tool": "puppet.die"}',
        start + b'"args": {"text": "ok"}, "ARGS": {"text": "no"}}',
        start + b'"args": {"text": "ok"}, "role": "admin"}',
        start + b'"args": {"text": "ok"}} {}',
        start + b'"args": {"text": "ok\xff"}}',
        start + b'"args": {"text": NaN}}',
        start + b'"args": ["ok"]}',
        start + b'"args": {"text": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}",
        b'["puppet.append", {"text": "ok"}]',
        b"tool=puppet.append",
        b"",
    ]:
        assert problem(agent.post("/v1/calls", content=body)) == (400, "malformed"), body[:80]
    assert problem(agent.post("/v1/calls", content=b" " * (17 << 20))) == (413, "too_large")
    agent.call("puppet.append", text="ok")
    assert server.effects() == ["ok"]
