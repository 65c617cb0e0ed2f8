"""The policy's JSON Schema stays in step with the loader."""

import json
import re
import subprocess
import tomllib

import pytest
from jsonschema import Draft7Validator

from support.docs import policies
from support.harness import BINARY, ROOT, toml

SCHEMA = json.loads((ROOT / "crates/leastwise/policy.schema.json").read_text())
DEFINITIONS = SCHEMA["definitions"] | {"policy": SCHEMA}
VALIDATOR = Draft7Validator(SCHEMA)
# Like no key, so that the loader lists them all.
STRANGER = "zzzzzz"

APP = 'servers.app.tools.t.effect = "read"\n'
# For each table of the schema, a policy that has it at `@`.
PLACES = {
    "server": "servers.s = @",
    "secret": 'servers.s = { command = ["s"], env.A = @ }',
    "passed": 'servers.s = { command = ["s"], env.A = @ }',
    "oauth": 'servers.s = { url = "https://a.test", oauth = @ }',
    "serverSandbox": 'servers.s = { command = ["s"], sandbox = @ }',
    "tool": "servers.s.tools.t = @",
    "field": 'servers.s.tools.t = { effect = "read", vouches.a = @ }',
    "kind": APP + "servers.app.kinds.k = @",
    "role": "roles.r = @",
    "service": "roles.r.service = @",
    "check": "check = @",
    "rule": APP + "roles.r.allow = [@]",
    "constraint": APP + 'roles.r.allow = [{ tool = "app.t", args.a = @ }]',
    "sparing": APP + 'roles.r.allow = [{ tool = "app.t", args.a = { under = "/", except = [@] } }]',
    "roleSandbox": "roles.r.sandbox = @",
    "mount": "roles.r.sandbox.read = [@]",
    "host": "roles.r.sandbox.egress = [@]",
    "review": "roles.r.sandbox.review = @",
    "task": "tasks.t = @",
    "credential": "credentials.c = @",
    "approvals": "approvals = @",
    "messages": "messages = @",
    "alerts": "alerts = @",
    "revoke": "alerts.revoke = @",
    "webhook": "alerts.webhook = @",
}
# What the loader wants before it looks at a table's choices.
NEEDED = {
    "tool": {"effect": "read"},
    "passed": {"pass": "A"},
    "rule": {"tool": "app.t"},
    "credential": {"url": "https://a.test", "secret": {"env": "A"}, "allow": []},
}
TABLES = {name: each["properties"] for name, each in DEFINITIONS.items() if "properties" in each}


def policy_with(table, keys):
    if table == "policy":
        return "version = 1\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
    return "version = 1\n" + PLACES[table].replace("@", toml(NEEDED.get(table, {}) | keys))


def choices(leastwise, policy):
    """What the loader offers in place of the stranger. The schema must refuse it too."""
    assert not VALIDATOR.is_valid(tomllib.loads(policy))
    leastwise.write_policy(policy)
    errors = leastwise.cli("mcp", "--role", "absent").stderr
    found = re.search(rf"unknown \w+ `{STRANGER}`\n  help: choose from (.*`)\n", errors)
    assert found, errors
    return set(re.findall(r"`(\w+)`", found[1]))


def test_the_command_prints_a_valid_schema():
    Draft7Validator.check_schema(SCHEMA)
    assert json.loads(subprocess.check_output([BINARY, "schema"])) == SCHEMA


def test_every_key_has_a_description():
    keys = [(table, key, each) for table in TABLES for key, each in TABLES[table].items()]
    assert keys and [(table, key) for table, key, each in keys if not each.get("description")] == []


@pytest.mark.parametrize("table", TABLES)
def test_the_keys_and_the_choices_of_each_table_are_the_loaders(install, table):
    leastwise = install("")
    assert choices(leastwise, policy_with(table, {STRANGER: 1})) == set(TABLES[table])
    for key, each in TABLES[table].items():
        if values := DEFINITIONS.get(each.get("$ref", "").split("/")[-1], each).get("enum"):
            assert choices(leastwise, policy_with(table, {key: STRANGER})) == set(values), key


def test_every_policy_in_the_repository_validates(tmp_path):
    found = dict(policies())
    for file in [*ROOT.glob("examples/**/*.toml"), *ROOT.glob("benches/**/*.toml")]:
        if "roles" in tomllib.loads(text := file.read_text()):
            found[str(file)] = text
    env = {"HOME": str(tmp_path)}
    for preset in ("coding", "code-review", "research"):
        words = [BINARY, "init", "--preset", preset, "--policy", preset]
        subprocess.run(words, cwd=tmp_path, env=env, check=True, capture_output=True)
        found[preset] = (tmp_path / preset).read_text()
    documents = {place: tomllib.loads(text) for place, text in found.items()}
    for file in ROOT.glob("profiles/*.toml"):
        profile = tomllib.loads(file.read_text())
        # Only a file has this key.
        profile.pop("protected", None)
        documents[str(file)] = {"version": profile.pop("version"), "servers": {"s": profile}}
    assert len(documents) > 20
    for place, document in documents.items():
        assert [error.message for error in VALIDATOR.iter_errors(document)] == [], place
