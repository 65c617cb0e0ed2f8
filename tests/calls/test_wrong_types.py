"""A value of the wrong type is refused in JSON's words, and no message names a type of Rust's."""

import json
import re

import pytest

from support.harness import Leastwise, role, table
from support.host_tools import APP

RUST = re.compile(
    r"\b(struct|enum|variant|tuple|sequence|unit|[ui](8|16|32|64|128|size)|f32|f64|Some|None"
    r"|invalid (type|length|digit|number)|deserialize|target type|expected a map)\b|\w::\w|Error\("
)
WRONG = (None, True, -1, 1.5, 10**30, "text", [], [[]], [1], [{}], {}, {"a": 1}, {"a": {}, "b": 1})
TEAM = {"spawns": ["lead"], "notes": ["lead"], "requests": {"lead": ["work"]}}
POLICY = APP + table("tasks.work", inputs={"type": "object"})
MEMORY = ("leastwise.memory_read", "leastwise.memory_write")
POLICY += role("lead", "app.look", "sandbox.exec", *MEMORY, **TEAM) + table("roles.lead.sandbox")


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("types") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


def members(schema, schemas):
    if "$ref" in schema:
        return members(schemas[schema["$ref"].rsplit("/", 1)[1]], schemas)
    branches = [name for each in schema.get("oneOf", []) for name in members(each, schemas)]
    return [*schema.get("properties", {}), *branches]


def test_no_route_names_a_rust_type(leastwise):
    document = leastwise.http.get(f"{leastwise.url}/openapi.json").json()
    callers = [leastwise.host, leastwise.open_run("lead"), leastwise.approver]
    said = set()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            names = [it["name"] for it in operation.get("parameters", []) if it["in"] == "query"]
            requests = [{"params": {name: it}} for name in names for it in ("x", "", "9" * 30)]
            if body := operation.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]
                names = members(schema, document["components"]["schemas"])
                bodies = [*WRONG, *({name: it} for name in names if name != "wait" for it in WRONG)]
                requests += [{"content": json.dumps(it)} for it in bodies]
            for request in requests:
                answers = (
                    it.request(method, path.replace("{id}", "x"), **request) for it in callers
                )
                answer = next((it for it in answers if it.status_code != 403), None)
                if answer is not None and answer.is_error:
                    assert answer.is_client_error, (path, request)
                    said.add(answer.json()["detail"])
    assert [text for text in said if RUST.search(text)] == []
    assert any("`role`: expected a string, not a list" in text for text in said)


def test_no_tool_of_the_gateway_names_a_rust_type(leastwise):
    client = leastwise.connect("lead")
    tools = [it for it in client.result("tools/list")["tools"] if "leastwise_" in it["name"]]
    assert len(tools) >= 6
    for tool in tools:
        for name in set(tool["inputSchema"]["properties"]) - {"wait"}:
            for value in WRONG:
                assert not RUST.search(json.dumps(client.call(tool["name"], **{name: value})))
    reasons = {record.get("reason", "") for record in leastwise.records()}
    assert any("expected a string" in reason for reason in reasons)
    assert [reason for reason in reasons if RUST.search(reason)] == []


@pytest.mark.parametrize("text", ["7", '"a"', "[[]]", '{"keys": 1, "tools": 1}', '{"keys": [7]}'])
def test_no_command_names_a_rust_type(leastwise, tmp_path, text):
    (file := tmp_path / "given.json").write_text(text)
    for words in [
        ("draft",),
        ("token", "verify", "--keys", file, file),
        ("audit", "verify", "--checkpoint", file),
        ("explain", "--role", "lead", "--via", f"spawn:lead:{text}", "app.look"),
    ]:
        ran = leastwise.cli(*words, input=text)
        assert "Usage:" not in ran.stderr, words
        assert ran.returncode != 0, words
        assert not RUST.search(ran.stdout + ran.stderr), words
