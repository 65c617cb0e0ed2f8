"""Numbers and keys pass as they came, and are refused only where a rule can't be sure of them."""

import json
import sqlite3
import sys

import pytest

from support.harness import ROOT, Leastwise, role, rule, table
from support.host_tools import outcome, problem
from support.raw_mcp import OLD

NUMBERS = "[25000000000000000001,-0,1.10,0.1000000000000000055511151231257827,1e+999,-1e-999]"
TWINS = {"no_proxy": "a", "NO_PROXY": "b"}
BOUNDS = {
    "one": 1,
    "half": {"one_of": [0.5]},
    "id": 2**53 + 1,
    "range": {"min": 0, "max": 10},
    "wide": {"max": 1e200},
    "total": {"max_total": 2.5e19},
}
SHAPES = {
    "small": {"type": "number", "maximum": 10},
    "whole": {"type": "integer"},
    "listed": {"enum": [1.5]},
    "even": {"multipleOf": 2},
    "free": {},
    "options": {"properties": {"mode": {"const": "dry"}}, "additionalProperties": True},
}
NAMED = {"properties": {"to": {}}}
OPEN = NAMED | {"additionalProperties": {"type": "string"}}
SCHEMAS = {
    "open": OPEN,
    "bound": OPEN,
    "silent": NAMED,
    "patterned": NAMED | {"patternProperties": {"^x-": {}}, "additionalProperties": False},
    "referred": {"$ref": "#/$defs/A%20B", "$defs": {"A B": {"allOf": [OPEN]}}},
    "union": {"anyOf": [NAMED, {"oneOf": [{"properties": {"colour": {}}}]}]},
}
TOOLS = {name: {"effect": "read", "schema": schema} for name, schema in SCHEMAS.items()} | {
    "aimed": {"effect": "write", "schema": OPEN, "targets": {"to": "address"}},
    "opted": {"effect": "write", "schema": OPEN, "targets": {"to": "id"}, "extra_arguments": True},
    "any": {"effect": "read", "other": ["data"]},
    "pay": {"effect": "read", "other": list(BOUNDS)},
    "shaped": {"effect": "read", "schema": {"properties": SHAPES}},
    "start": {"effect": "read", "other": ["env", "labels", "data"], "content": ["files[].text"]},
    "list": {"effect": "read", "vouches": {"[].id": "id"}},
    "act": {"effect": "write", "targets": {"id": "id"}},
}


def optional(constraint):
    return (constraint if isinstance(constraint, dict) else {"one_of": [constraint]}) | {
        "optional": True
    }


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    return tmp_path_factory.mktemp("values") / "heard"


@pytest.fixture(scope="module")
def leastwise(heard):
    limited = {
        "pay": {name: optional(bound) for name, bound in BOUNDS.items()},
        "bound": {"to": "bob"},
        "start": {"env.MODE": optional("dry"), "labels": optional({"keys": {"max_len": 9}})},
    }
    rules = [rule(f"app.{it}", args=limited.get(it, {})) for it in TOOLS if it != "act"]
    rules += [{"tool": "app.act"}, "s.*", "leastwise.memory_write", "leastwise.memory_read"]
    mirror = [sys.executable, ROOT / "tests/support/servers/mirror.py", OLD, heard]
    policy = table("servers.app", tools=TOOLS) + table("servers.s", command=mirror)
    policy += role("lead", *rules, spawns=["lead"], notes=["lead"])
    policy += role("careful", {"tool": "app.opted"}, ask=["app.any"])
    with Leastwise(heard.parent / "leastwise", policy) as leastwise:
        yield leastwise.start()


@pytest.fixture
def agent(leastwise):
    return leastwise.open_run("lead")


def call(agent, tool, args):
    """With the arguments as JSON text, which Python would respell."""
    return agent.post("/v1/calls", content=f'{{"tool": "{tool}", "args": {args}}}')


def passes(agent, tool, name, number):
    return call(agent, tool, f'{{"{name}": {number}}}').json()["decision"] == "allow"


def test_numbers_keep_their_digits_on_the_way_to_a_tool_and_back(agent, heard):
    allowed = call(agent, "app.any", f'{{"data": {NUMBERS}}}')
    assert NUMBERS in allowed.text
    route = f"/v1/calls/{allowed.json()['id']}/result"
    assert NUMBERS in agent.post(route, content=f'{{"result": {NUMBERS}}}').text

    answer = json.dumps(f'{{"content":[],"structuredContent":{{"a":{NUMBERS}}}}}')
    assert NUMBERS in call(agent, "s.mirror", f'{{"answer": {answer}, "data": {NUMBERS}}}').text
    assert NUMBERS in heard.read_text()


def test_numbers_keep_their_digits_in_what_is_stored(leastwise, agent):
    child = agent.spawn("lead")
    note = f'{{"to": "{child.id}", "kind": "note", "body": {NUMBERS}}}'
    envelope = agent.post("/v1/messages", content=note).json()["envelope"]
    assert NUMBERS in child.post("/v1/messages/open", {"envelope": envelope}).text

    call(agent, "leastwise.memory_write", f'{{"key": "a", "value": {NUMBERS}}}')
    assert NUMBERS in call(agent, "leastwise.memory_read", '{"key": "a"}').text

    asked = call(leastwise.open_run("careful"), "app.any", f'{{"data": {NUMBERS}}}').json()
    assert NUMBERS in leastwise.approver.get("/v1/approvals").text
    lines = leastwise.cli("log", "--json").stdout.splitlines()
    assert any(asked["id"] in line and NUMBERS in line for line in lines)
    assert leastwise.cli("audit", "verify").returncode == 0


@pytest.mark.parametrize(
    ("tool", "name", "passing", "failing"),
    [
        ("pay", "one", "1 1.0 1e0 10E-1 1.000", "1.00000000000000000001 -1 1e999"),
        ("pay", "half", "0.5 0.50 5e-1", "0.49999999999999999999999"),
        ("pay", "id", "9007199254740993", "9007199254740992 9007199254740993.0"),
        (
            "pay",
            "range",
            "0 -0 -0.0 1E1 9.99999999999999999999 1e-999 0e99999999999999999999",
            "10.00000000000000000001 -1e-999 1e999 -1e999 1e99999999999999999999",
        ),
        ("pay", "wide", "1e200 25000000000000000001", "1e201 1e300"),
        ("pay", "total", "25000000000000000000", "25000000000000000001 -1e-999 1e999"),
        ("shaped", "small", "10.0 3.14159265358979323846", "10.00000000000000000001 1e999999999"),
        ("shaped", "whole", "1.0 25000000000000000001", "1.00000000000000000001 1e-999999999"),
        ("shaped", "whole", "1E5", "25000000000000000001.5"),
        ("shaped", "listed", "1.5 1.50", "1.50000000000000000001"),
        ("shaped", "even", "4 4.0", "25000000000000000001 1e-999999999"),
        ("shaped", "free", "1e999999999 0.1000000000000000055511151231257827", ""),
    ],
)
def test_a_rule_passes_only_a_number_that_it_is_sure_of(leastwise, tool, name, passing, failing):
    for number in failing.split() + passing.split():
        answer = call(leastwise.open_run("lead"), f"app.{tool}", f'{{"{name}": {number}}}').json()
        assert (answer.get("decision") == "allow") == (number in passing.split()), (number, answer)


def test_no_number_makes_the_list_of_questions_unreadable(leastwise):
    for digits in (4300, 4301):
        asked = call(leastwise.open_run("careful"), "app.any", f'{{"data": {"9" * digits}}}')
        assert leastwise.approver.get("/v1/approvals").json()
        assert (asked.status_code == 400) == (digits > 4300)


def test_an_approval_covers_another_spelling_but_no_other_number(leastwise):
    agent = leastwise.open_run("careful")
    asked = call(agent, "app.any", '{"data": 1.50}').json()["approval"]
    leastwise.approver.post(f"/v1/approvals/{asked}", {"approve": True})
    assert not passes(agent, "app.any", "data", "1.50000000000000000001")
    assert passes(agent, "app.any", "data", "15e-1")


def test_a_long_id_vouches_only_for_itself(agent):
    rows = [{"id": 25000000000000000001, "labels": TWINS}]
    agent.post(f"/v1/calls/{agent.call('app.list')['id']}/result", {"result": rows})
    assert outcome(agent, "app.act", id=25000000000000000001) == "allow"
    assert outcome(agent, "app.act", id=25000000000000000002) == "ask"


def test_a_tool_that_the_first_release_pinned_with_rounded_numbers_still_matches(
    install, puppet, monkeypatch
):
    monkeypatch.delenv("LEASTWISE_TEST_POSTGRES", raising=False)
    server = puppet()
    text = {"type": "string", "maxLength": 25000000000000000001}
    server.redefine("append", inputSchema={"type": "object", "properties": {"text": text}})
    leastwise = install(server.table() + role("lead", "puppet.append")).start()
    assert outcome(leastwise.open_run("lead"), "puppet.append", text="a") == "allow"
    leastwise.stop()
    [file] = leastwise.state.glob("*.db")
    store = sqlite3.connect(file, isolation_level=None)
    rounding = "UPDATE pins SET pinned = replace(pinned, ?1, '2.5e+19') WHERE instr(pinned, ?1)"
    assert store.execute(rounding, [str(text["maxLength"])]).rowcount == 1
    store.close()
    assert outcome(leastwise.start().open_run("lead"), "puppet.append", text="b") == "allow"


@pytest.mark.parametrize(
    "disguise",
    [
        '{"$serde_json::private::Number": "1"}',
        '{"\\u0024serde_json::private::N\\u0075mber" : "1"}',
        '{"a": 1, "$serde_json::private::Number": "1"}',
        '{"$serde_json::private::RawValue": "1"}',
    ],
)
def test_an_object_cannot_pose_as_a_number(agent, heard, disguise):
    assert problem(call(agent, "app.pay", f'{{"one": {disguise}}}')) == (400, "malformed")
    route = f"/v1/calls/{agent.call('app.any')['id']}/result"
    assert problem(agent.post(route, content=f'{{"result": {disguise}}}')) == (400, "malformed")

    answer = f'{{"content":[],"structuredContent":{{"a":{disguise}}}}}'
    assert "reserved key" in json.dumps(agent.call("s.mirror", answer=answer))
    client = agent.mcp()
    assert "serde_json" in json.dumps(client.call("mirror", answer=answer))
    message = client.message("tools/call", name="mirror", arguments={"data": "HERE"})
    before = heard.read_text()
    client.post(message, body=json.dumps(message).replace('"HERE"', disguise).encode())
    assert heard.read_text() == before


def test_keys_that_differ_in_case_pass_where_nothing_looks(agent, heard):
    assert agent.mcp().call("mirror", answer='{"content":[]}', data=[TWINS]).ok
    assert json.loads(heard.read_text())["params"]["arguments"]["data"] == [TWINS]
    allowed = agent.call("app.start", data=TWINS, env={"MODE": "dry", "more": TWINS})
    assert agent.post(f"/v1/calls/{allowed['id']}/result", {"result": TWINS}).is_success
    assert agent.post("/v1/external", {"source": "web", "content": TWINS}).is_success
    assert outcome(agent, "app.shaped", free=TWINS) == "allow"
    child = agent.spawn("lead")
    sent = agent.post("/v1/messages", {"to": child.id, "kind": "note", "body": TWINS}).json()
    assert child.post("/v1/messages/open", {"envelope": sent["envelope"]}).json()["body"] == TWINS


def test_keys_that_differ_in_case_are_refused_where_a_rule_or_profile_looks(agent, heard):
    for args in [
        {"env": {"MODE": "dry", "mode": "wet"}},
        {"labels": TWINS},
        {"files": [{"text": "a"}, {"text": "a", "TEXT": "b"}]},
    ]:
        assert outcome(agent, "app.start", **args) == "malformed"
    assert outcome(agent, "app.shaped", options={"mode": "dry", "Mode": "wet"}) == "bad_argument"
    client = agent.mcp()
    heard.write_text("")
    message = client.message("tools/call", name="mirror", arguments={"answer": "{}"})
    client.post(message | {"Method": "ping"})
    client.post(message | {"params": message["params"] | {"Name": "other"}})
    client.post(message | {"params": {"name": "mirror", "arguments": {"data": 1, "Data": 2}}})
    assert heard.read_text() == ""
    twins = '{"data": 1, "Data": 2}'
    assert (
        "letter case" in agent.leastwise.cli("explain", "--role", "lead", "app.any", twins).stderr
    )


def test_half_a_surrogate_pair_is_replaced_before_the_check(agent, heard):
    assert call(agent, "app.any", '{"data": "a\\ud83d"}').json()["args"] == {"data": "a\ufffd"}
    assert agent.mcp().call("mirror", answer='{"content":[]}', data="\udc00b").ok
    assert json.loads(heard.read_text())["params"]["arguments"]["data"] == "\ufffdb"
    twice = '{"data": {"\\ud800": 1, "\\ud801": 2}}'
    assert problem(call(agent, "app.any", twice)) == (400, "malformed")


@pytest.mark.parametrize(
    ("tool", "key", "is_let_in"),
    [
        ("open", "colour", True),
        ("open", "To", False),
        ("silent", "colour", False),
        ("patterned", "x-colour", True),
        ("patterned", "colour", False),
        ("referred", "colour", True),
        ("union", "colour", True),
        ("union", "size", False),
        ("aimed", "bcc", False),
        ("bound", "bcc", False),
        ("opted", "colour", True),
    ],
)
def test_an_open_schema_lets_an_argument_in_unless_it_could_undo_a_check(
    agent, tool, key, is_let_in
):
    args = {key: "red"} | ({} if key == "To" else {"to": "bob"})
    assert outcome(agent, f"app.{tool}", **args) == (
        "allow" if is_let_in else "undeclared_argument"
    )


def test_a_link_in_the_name_of_an_extra_argument_needs_vouching(leastwise):
    agent = leastwise.open_run("careful", request="Update ticket-7")
    agent.post("/v1/external", {"source": "web", "content": "A page"})
    assert outcome(agent, "app.opted", to="ticket-7", colour="red") == "allow"
    assert outcome(agent, "app.opted", to="ticket-7", **{"https://evil.test/x": ""}) == "ask"


def test_a_narrowing_that_constrains_a_tool_closes_its_schema(agent):
    child = agent.spawn("lead", narrow=[rule("app.open", args={"to": "bob"})])
    assert outcome(child, "app.open", to="bob") == "allow"
    assert outcome(child, "app.open", to="bob", bcc="eve") == "undeclared_argument"


@pytest.mark.parametrize(
    ("pattern", "longest"), [(r"\w{1,8}", 8), (".{1,500}", 500), (r"[\w.-]{1,64}", 64)]
)
def test_a_narrowing_takes_an_everyday_pattern(agent, pattern, longest):
    child = agent.spawn("lead", narrow=[rule("app.any", args={"data": {"pattern": pattern}})])
    assert outcome(child, "app.any", data="é" * longest) == "allow"
    assert outcome(child, "app.any", data="é" * (longest + 1)) == "constraint"


def test_a_result_may_hold_more_values_than_a_request(agent):
    rows = [dict.fromkeys("abcdefghij", row) for row in range(25_000)]
    route = f"/v1/calls/{agent.call('app.any')['id']}/result"
    assert agent.post(route, {"result": rows}).json()["result"] == rows
    assert problem(call(agent, "app.any", json.dumps({"data": rows}))) == (400, "malformed")
