"""A policy loads as people write it, and a mistake is named with its file, line and remedy."""

import pytest

from support.harness import PEERS, role, rule, table
from support.host_tools import APP, outcome

TEAM = """\
version = 1

[servers.git]
command = ["GIT_SERVER"]
profile = "git"

[servers.forge]
url = "FORGE_URL"
bearer = { env = "FORGE_TOKEN" }
profile = "github"

[servers.office.tools.post_letter]
effect = "write"
targets = { recipient = "address" }
content = ["heading", "text"]
other = ["urgent"]

[servers.office.tools.staff]
effect = "read"
kinds = { roster = "path" }
returns = "trusted"
private = true
vouches = { "[].mail" = "address" }

[tasks.inspect]
inputs = { type = "object", properties = { rev = { type = "string" } }, required = ["rev"] }
reply = { type = "object", properties = { grade = { enum = ["good", "bad"] } } }

[tasks.build]
inputs = { type = "object" }
reply = { type = "object", properties = { built = { type = "boolean" } } }

[roles.editor]
level = "orchestrator"
entry = "trusted"
params = { tree = "path", ticket = "integer" }
spawns = ["inspector", "builder"]
requests = { inspector = ["inspect"], builder = ["build"] }
ttl = "20m"
allow = [
  { tool = "forge.add_issue_comment", args = { issue_number = "${ticket}" }, max_calls = 2 },
]
ask = ["forge.merge_pull_request"]

[roles.inspector]
level = "unverified_worker"
min_sender = "orchestrator"
allow = [{ tool = "git:read", where = { path = { under = "${tree}" } } }]

[roles.builder]
level = "unverified_worker"
allow = [{ tool = "sandbox.exec", tainted = "allow" }]
sandbox = { read = ["${tree}"], egress = [], memory = "256MiB", timeout = "30s" }
"""

HEAD = """\
version = 1
[servers.git]
command = ["unused"]
profile = "git"
[servers.app.tools.look]
effect = "read"
other = ["value"]
[tasks.scan]
inputs = { type = "object" }
[roles.worker]
[roles.lead]
entry = "trusted"
params = { checkout = "path" }
"""


def allowing(constraint):
    return f'allow = [{{ tool = "app.look", args = {{ value = {constraint} }} }}]'


# Each continues HEAD. The mistake is on the last line, and the suggestion holds the second text.
MISTAKES = {
    "syntax": ("ttl = 5m", "syntax"),
    "a key twice": ('entry = "trusted"', "syntax"),
    "unknown table": ("[rols.other]", "`roles`"),
    "unknown role key": ("alow = []", "`allow`"),
    "unknown rule key": ('allow = [{ tool = "app.look", max_call = 1 }]', "`max_calls`"),
    "unknown constraint": (allowing('{ undr = "/srv" }'), "`under`"),
    "unknown server key": ('[servers.x]\ncomand = ["x"]', "`command`"),
    "unknown tool key": ('[servers.x.tools.t]\neffect = "read"\ntarget = {}', "`targets`"),
    "unknown level": ('level = "orchestator"', "`orchestrator`"),
    "unknown effect": ('[servers.x.tools.t]\neffect = "reed"', "`read`"),
    "unknown taint setting": ('allow = [{ tool = "app.look", tainted = "alow" }]', "`allow`"),
    "unknown parameter type": ('[roles.x]\nparams = { n = "integr" }', "`integer`"),
    "unknown server": ('allow = ["gitt.git_log"]', "`git`"),
    "unknown tool": ('allow = ["git.git_logs"]', "`git_log`"),
    "unknown host tool": ('allow = ["app.lok"]', "`look`"),
    "unknown denied tool": ('deny = ["git.git_comit"]', "`git_commit`"),
    "unknown group": ('allow = ["git:reads"]', "`read`"),
    "unknown child": ('spawns = ["workr"]', "`worker`"),
    "unknown delegate": ('delegates = ["role:workr"]', "`worker`"),
    "unknown task": ('requests = { worker = ["scann"] }', "`scan`"),
    "unknown parameter": (allowing('"${chekout}"'), "`checkout`"),
    "unknown profile": ('[servers.x]\ncommand = ["x"]\nprofile = "githb"', "`github`"),
    "unknown argument": ('allow = [{ tool = "git.git_log", args = { repo = "x" } }]', "repo_path"),
    "unknown kind": ('allow = [{ tool = "git:read", where = { paths = "x" } }]', "`path`"),
    "missing profile": ('[servers.x]\ncommand = ["x"]\nprofile = "no.toml"', "policy's folder"),
    "missing effect": ("[servers.x.tools.t]", "effect ="),
    "missing tool": ("allow = [{ max_calls = 1 }]", "tool ="),
    "empty server": ("[servers.x]", "command ="),
    "empty group": ('allow = ["app:critical"]', "app.look"),
    "empty constraint": (allowing("{}"), "optional"),
    "text for a list": ('allow = "app.look"', "["),
    "text for a command": ('[servers.x]\ncommand = "x -v"', "["),
    "list for a literal": (allowing('["a", "b"]'), "one_of"),
    "negative budget": ('allow = [{ tool = "app.look", max_calls = -1 }]', "example"),
    "bad duration": ('ttl = "soon"', "30m"),
    "bad pattern": (allowing('{ pattern = "(" }'), "regular expression"),
    "pattern that slips its anchors": (allowing('{ pattern = "a)|(b" }'), "regular expression"),
    "bad glob": (allowing('{ under = "/srv", except = ["[a"] }'), "glob"),
    "bad selector": ('allow = [{ tool = "app.look", args = { "value[0]" = 1 } }]', "files[].path"),
    "bad schema": ('[tasks.x]\ninputs = { type = "thing" }', "object"),
    "bad name": ('[roles."two words"]', "letters"),
    "wildcard in a path": (allowing('{ under = "/srv/*" }'), "/srv/app"),
    "wildcard in a url": (allowing('{ url = "https://*.good.test/" }'), "https://"),
    "wildcard in a domain": (allowing('{ domain = "*.good.test" }'), "example"),
    "unclosed parameter": (allowing('"${checkout"'), "${name}"),
    "min above max": (allowing("{ min = 2, max = 1 }"), "swap"),
    "number and string": (
        allowing("{ min = 2, max_len = 1 }"),
        "keep either the limits on a number",
    ),
    "except alone": (allowing('{ except = ["a"] }'), "under"),
    "allowed and denied": ('deny = ["app.*"]\nallow = ["app.look"]', "remove"),
    "allowed and asked": ('allow = ["app.look"]\nask = ["app.look"]', "`allow`"),
    "grant above the level": ('max_grant = "system"', "unverified_worker"),
    "child above the parent": ('[roles.x]\nlevel = "system"\n[roles.y]\nspawns = ["x"]', "level"),
    "request upward": (
        '[roles.x]\nlevel = "system"\n[roles.y]\nrequests = { x = ["scan"] }',
        "the same or a lower `level`",
    ),
    "sender too low": ('[roles.x]\nmin_sender = "system"\n[roles.y]\nnotes = ["x"]', "min_sender"),
    "grandchild outside the reach": (
        'spawns = ["x"]\n[roles.x]\nspawns = ["y"]\n[roles.y]\nallow = ["app.look"]',
        "`delegates` of roles.lead",
    ),
    "parameter that an entry lacks": (
        '[roles.x]\nentry = "trusted"\n' + allowing('"${checkout}"'),
        "`params` of roles.x",
    ),
    "command and url": ('[servers.x]\ncommand = ["x"]\nurl = "http://localhost/"', "remove"),
    "secret in the clear": ('[servers.x]\nurl = "http://localhost/"\nbearer = "abc"', "env ="),
    "reserved server": ('[servers]\nsandbox = { command = ["x"] }', "another"),
    "tools that clash": ('[servers]\nx = { command = ["x"], profile = "git" }', "prefix"),
    "url target that reads": (
        '[servers.x.tools]\nt = { effect = "read", targets = { u = "url" } }',
        'effect = "write"',
    ),
}


def load_error(leastwise):
    done = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr


def test_a_policy_with_every_kind_of_table_loads(serve, puppet, tmp_path):
    forge = puppet("forge", transport="http", tools=["echo"])
    policy = TEAM.replace("GIT_SERVER", str(PEERS / "bin/mcp-server-git"))
    leastwise = serve(policy.replace("FORGE_URL", forge.url), {"FORGE_TOKEN": "forge-token"})
    editor = leastwise.open_run("editor", params={"tree": str(tmp_path), "ticket": 4})
    assert editor.info["tools"] == ["forge.add_issue_comment", "forge.merge_pull_request"]
    assert "git.git_log" in editor.spawn("inspector").info["tools"]
    assert editor.spawn("builder").info["tools"] == ["sandbox.exec"]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_file_its_line_and_a_suggestion(install, mistake):
    text, suggestion = MISTAKES[mistake]
    policy = HEAD + text
    message, _, advice = load_error(install(policy)).partition("help:")
    assert f"leastwise.toml:{len(policy.splitlines())}:" in message
    assert suggestion in advice


def test_a_mistake_in_a_long_list_is_placed_on_its_own_line(install):
    policy = HEAD + 'allow = [\n  "app.look",\n  "app.lok",\n  "git:read",\n]'
    assert f"leastwise.toml:{HEAD.count(chr(10)) + 3}:" in load_error(install(policy))


@pytest.mark.parametrize("content", [b"", b"version = 2", b'version = "1"', b"[roles.lead]"])
def test_a_policy_must_state_version_one(install, content):
    leastwise = install("")
    leastwise.policy.write_bytes(content)
    error = load_error(leastwise)
    assert "leastwise.toml:1:" in error
    assert "version = 1" in error


def test_a_policy_that_is_missing_or_not_utf8_is_named(install):
    leastwise = install("")
    leastwise.policy.write_text("version = 1", encoding="utf-16")
    assert "UTF-8" in load_error(leastwise)
    leastwise.policy.unlink()
    assert "--policy" in load_error(leastwise)


def test_a_load_error_cannot_steer_the_terminal(install):
    assert "\x1b" not in load_error(install(HEAD + '"\\u001b[2J" = 1'))


@pytest.mark.parametrize(("bom", "end"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_files_saved_on_windows_load_and_keep_their_line_numbers(install, bom, end):
    def save(file, text):
        file.write_text(bom + text, newline=end)

    leastwise = install("")
    policy = "version = 1\n" + table("servers.app", profile="app.toml") + role("lead", "app.look")
    save(leastwise.folder / "app.toml", '[tools.look]\neffect = "read"\n')
    save(leastwise.policy, policy)
    assert outcome(leastwise.start().open_run("lead"), "app.look") == "allow"
    save(leastwise.policy, policy + "alow = []\n")
    assert "leastwise.toml:7:" in load_error(leastwise)


def test_a_profile_is_found_from_the_policys_folder_and_can_be_added_to(install):
    leastwise = install(
        table("servers.app", profile="profiles/app.toml")
        + table("servers.app.tools.count", effect="read")
        + role("lead", "app:read")
    )
    (leastwise.folder / "profiles").mkdir()
    profile = table("tools.look", effect="read") + table("tools.wipe", effect="critical")
    (leastwise.folder / "profiles/app.toml").write_text(profile)
    assert leastwise.start().open_run("lead").info["tools"] == ["app.count", "app.look"]


def test_a_mistake_in_a_profile_is_placed_in_that_file(install):
    leastwise = install(table("servers.app", profile="app.toml"))
    (leastwise.folder / "app.toml").write_text('[tools.look]\neffect = "read"\nprivat = true\n')
    error = load_error(leastwise)
    assert "app.toml:3:" in error
    assert "`private`" in error


def test_a_sound_policy_loads_without_a_word(serve):
    assert serve(APP + role("lead", "app.look")).stderr == ""


def test_two_entry_roles_may_give_one_parameter_name_different_types(serve):
    capped = rule("app.look", args={"value": {"max": "${limit}"}})
    leastwise = serve(
        APP
        + role("counter", capped, params={"limit": "integer"})
        + role("writer", params={"limit": "string"})
    )
    counter = leastwise.open_run("counter", params={"limit": 2})
    assert outcome(counter, "app.look", value=2) == "allow"
