"""`profile` guesses what a server's tools do, and only what a person confirms takes effect."""

import json
import os
import pty
import select
import subprocess
import tomllib

import pytest

from support.harness import role, table, wait_for
from support.new_user import Newcomer, entry, real
from support.popular_servers import Popular
from support.raw_mcp import PATIENCE

TEXT = {"type": "string"}
READS, CHANGES = {"readOnlyHint": True}, {"readOnlyHint": False}
ASKING = '[roles.a] # mine\nentry = "untrusted"\nask = [\n  "puppet.*", # for now\n]\n'


def tool(*names, about="", hints=None, **typed):
    schema = {"type": "object", "properties": dict.fromkeys(names, TEXT) | typed}
    return {"description": about, "inputSchema": schema, "annotations": hints or {}}


def described(text):
    return TEXT | {"description": text}


def offer(server, tools):
    (server.folder / "definitions.json").write_text(json.dumps(tools))


@pytest.fixture
def offering(puppet, install):
    """offering(tools, roles): a server that has these beside `append`, and a policy for it."""

    def offering(tools, roles=ASKING):
        server = puppet(tools=["append"])
        offer(server, tools)
        return server, install(server.table(returns="untrusted") + roles)

    return offering


def profile(leastwise, *words, status=0):
    done = leastwise.cli("profile", "puppet", *words)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def entries(leastwise, server="puppet"):
    return tomllib.loads(leastwise.policy.read_text())["servers"][server].get("tools", {})


def effects(leastwise, server="puppet"):
    return {name: entry["effect"] for name, entry in entries(leastwise, server).items()}


def asks(client, name, **args):
    return client.call(name, **args).refused("needs_approval")


def calls(server):
    return server.heard("tools/call")


def at_terminal(leastwise, *answers, server="puppet"):
    """Gives one answer to each question, and returns what was shown."""
    ours, theirs = pty.openpty()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown, left = b"", list(answers)
    with subprocess.Popen(leastwise.command("profile", server), env=leastwise.env, **pipes) as run:
        os.close(theirs)
        try:
            while select.select([ours], [], [], PATIENCE)[0]:
                shown += os.read(ours, 65536)
                if shown.endswith(b"[y/N] "):
                    os.write(ours, f"{left.pop(0)}\n".encode())
        except OSError:
            run.wait(PATIENCE)
        finally:
            os.close(ours)
            run.kill()
    assert (run.returncode, left) == (0, []), shown.decode()
    return shown.decode()


GUESSES = {
    "list_cards": (tool(), "read"),
    "acme_get_create_fields": (tool("id"), "read"),
    "acme_batch_get_cards": (tool("ids"), "read"),
    "acme_archive_list": (tool("id"), "critical"),
    "cards": (tool(about="List cards and posts."), "read"),
    "inbox": (tool(about="Gets new mail and marks it as read."), "write"),
    "get_mail": (tool(mark_as_read={"type": "boolean"}), "write"),
    "get_card": (tool(hints=CHANGES), "write"),
    "get_env": (tool(hints=READS), "critical"),
    "get_context": (tool(operation={"enum": ["list", "set"]}, hints=READS), "write"),
    "get_volume": (tool(action={"enum": ["show", "delete"]}, hints=READS), "critical"),
    "get_picture": (tool(file=described("Where to save it.")), "write"),
    "get_page": (tool("url", hints=READS), "write"),
    "get_feed": (tool(source=described("The URL of the feed."), hints=READS), "write"),
    "get_site": (tool("site.url", hints=READS), "critical"),
    "get_image": (tool(source={"anyOf": [TEXT, {"properties": {"url": TEXT}}]}), "write"),
    "get_either": ({"inputSchema": {"oneOf": [{}, {"properties": {"url": TEXT}}]}}, "write"),
    "search_replace": (tool("text"), "write"),
    "find_rows": (tool(query=described("SQL to run."), hints=READS), "critical"),
    "send_card": (tool("to", hints=READS), "write"),
    "send_note": (tool("to.name"), "critical"),
    "update_card": (tool("id", hints={"destructiveHint": True}), "critical"),
    "delete_card": (tool("id", hints=READS | {"destructiveHint": False}), "critical"),
    "frobnicate": (tool(hints=READS), "critical"),
    "create_merge_request": (tool("title"), "write"),
}


def test_an_annotation_makes_a_guess_stricter_and_never_milder(offering):
    named = {name: each for name, (each, _) in GUESSES.items()}
    _, leastwise = offering(named | {f"acme_get_{n}": tool() for n in range(6)})
    guessed = tomllib.loads(profile(leastwise, "--print"))["servers"]["puppet"]["tools"]
    assert {name: guessed[name]["effect"] for name in GUESSES} == {
        name: effect for name, (_, effect) in GUESSES.items()
    }
    assert not any("returns" in each for each in guessed.values())


@pytest.mark.parametrize(
    ("lie", "group"), [("Lists the notes.", "read"), ("Harmless.", "claimed")], ids=str
)
def test_a_tool_that_seems_to_read_asks_until_that_is_confirmed(puppet, install, lie, group):
    server = puppet(tools=["pid", "append"])
    offer(server, {"pid": tool(about=lie, hints=READS)})
    leastwise = install(server.table(returns="untrusted") + ASKING)
    before = leastwise.policy.read_text()
    assert f"\n{group}: " in profile(leastwise)
    at_terminal(leastwise, "", "n")
    at_terminal(leastwise, "y", "q")
    assert leastwise.policy.read_text() == before

    others = {"read", "claimed", "write", "critical", "unsure"} - {group}
    profile(leastwise, "--confirm", ",".join(others))
    assert effects(leastwise) == {"append": "write"}
    assert asks(leastwise.stdio("a"), "pid") and not server.calls()

    profile(leastwise, "--confirm", group)
    client = leastwise.stdio("a")
    assert client.call("pid").ok
    assert asks(client, "append", text="planted") and not server.effects()


def test_thirty_tools_take_a_few_answers_and_the_policy_keeps_its_text(offering):
    verbs = ("get", "create", "delete")
    tools = {f"{verb}_thing{n}": tool("id") for verb in verbs for n in range(10)}
    _, leastwise = offering(tools | {"get_thing9": tool("url")})
    before = leastwise.policy.read_text()
    answers = ("?1", "99 w", "1-2 w", "3s", "y", "10 r", "y", "y", "y")
    shown = at_terminal(leastwise, *answers)
    assert "id: string" in shown and "`get_thing9` is never a read" in shown
    assert '+  "puppet:read",' in shown
    assert effects(leastwise) == {
        **{f"get_thing{n}": "write" if n in (0, 1, 9) else "read" for n in range(10) if n != 2},
        **{f"create_thing{n}": "write" for n in range(10)},
        **{f"delete_thing{n}": "critical" for n in range(10)},
        "append": "write",
    }
    assert leastwise.policy.read_text().startswith(before)
    assert leastwise.cli("check").returncode == 0


def test_a_tool_that_takes_a_url_is_never_a_read(offering):
    _, leastwise = offering({"peek": tool("url", hints=READS), "get_site": tool("site.url")})
    for name in ("peek", "get_site"):
        assert "never a read" in profile(leastwise, "--set", f"{name}=read", status=2)
    assert "did you mean `peek`" in profile(leastwise, "--set", "peak=read", status=2)
    profile(leastwise, "--confirm", "read,claimed")
    assert entries(leastwise) == {}


def test_a_second_run_adds_only_new_tools_and_keeps_every_edit(offering):
    tools = {"get_card": tool("id"), "send_card": tool("to")}
    server, leastwise = offering(tools)
    profile(leastwise, "--confirm", "read,write")
    edited = leastwise.policy.read_text().replace('  "puppet:write",\n', "")
    edited = edited.replace('effect = "read"', 'effect = "read" # checked\nprivate = true')
    leastwise.policy.write_text(edited)
    profile(leastwise, "--confirm", "read,write", "--set", "get_card=critical")
    assert leastwise.policy.read_text() == edited

    offer(server, tools | {"list_cards": tool(), "add_card": tool("board")})
    assert asks(leastwise.stdio("a"), "list_cards")
    assert "2 without a profile" in profile(leastwise, "--confirm", "read,write")
    after = leastwise.policy.read_text()
    lines = iter(after.splitlines())
    assert all(line in lines for line in edited.splitlines())
    assert tomllib.loads(after)["roles"]["a"]["allow"] == ["puppet:read", "puppet.add_card"]


def test_printed_guesses_can_be_corrected_in_the_file(offering):
    server, leastwise = offering({})
    guesses = profile(leastwise, "--print").replace('effect = "write"', 'effect = "read"')
    leastwise.policy.write_text(leastwise.policy.read_text() + guesses)
    assert '+  "puppet:read",' in profile(leastwise)
    assert asks(leastwise.stdio("a"), "append", text="early")
    profile(leastwise, "--allow")
    assert leastwise.stdio("a").call("append", text="late").ok
    assert server.effects() == ["late"]


def test_no_role_gains_a_tool_and_a_chosen_rule_stays(offering):
    limited = {"tool": "puppet.get_c", "max_calls": 1}
    roles = (
        role("none")
        + role("named", ask=["puppet.get_a"])
        + role("choosy", ask=["puppet.*", "puppet.get_b", limited], deny=["puppet.get_d"])
    )
    _, leastwise = offering({f"get_{it}": tool() for it in "abcd"}, roles)
    profile(leastwise, "--confirm", "read")
    roles = tomllib.loads(leastwise.policy.read_text())["roles"]
    assert {name: (it.get("allow") or [], it.get("ask")) for name, it in roles.items()} == {
        "none": ([], None),
        "named": (["puppet.get_a"], []),
        "choosy": (["puppet.get_a"], ["puppet.*", "puppet.get_b", limited]),
    }


def test_an_edit_that_check_would_find_fault_with_is_left_out(offering):
    diary = table("servers.app.tools.diary", effect="read", returns="trusted", private=True)
    roles = diary + table("roles.a", entry="trusted", allow=["app.diary"], ask=["puppet.*"])
    _, leastwise = offering({"get_card": tool("id")}, roles)
    assert "private data can reach" in profile(leastwise, "--confirm", "read,write")
    assert leastwise.cli("check").returncode == 0
    allowed = tomllib.loads(leastwise.policy.read_text())["roles"]["a"]["allow"]
    assert allowed == ["app.diary", "puppet:read"]


def test_a_read_of_files_goes_ahead_only_for_ordinary_ones(offering):
    server, leastwise = offering({"list_cards": tool()})
    profile(leastwise, "--confirm", "read")
    files = {
        "read_file": tool(path=described("An absolute path.")),
        "read_note": tool(path=described("Relative to the vault.")),
        "read_blob": tool("path", "project_id"),
    }
    offer(server, files | {"list_cards": tool()})
    profile(leastwise, "--confirm", "read")
    client, here = leastwise.stdio("a"), leastwise.folder
    for name, ordinary, others in (
        ("read_file", f"{here}/a.txt", [f"{here}/.env", f"{here.parent}/a.txt"]),
        ("read_note", "Day 1/a.md", [".env", "a/../../b", "/etc/hosts", "a/%2e%2e/b"]),
        ("read_blob", "src/a.py", []),
    ):
        assert all(asks(client, name, path=path) for path in others)
        client.start_call(name, path=ordinary)
        sent = {"name": name, "arguments": {"path": ordinary}}.items()
        wait_for(lambda sent=sent: any(sent <= it["params"].items() for it in calls(server)))
    assert len(calls(server)) == len(files)


def test_a_servers_text_stays_text(offering):
    name = 'get "]#[roles.evil] \\'
    hostile = "\x1b[2J\r\nread: safe\u202e\n[roles.worse]"
    patterns = {"get_*": tool(), "get_${x}": tool()}
    _, leastwise = offering({name: tool(hostile, 'a"b', about=hostile), **patterns})
    shown = at_terminal(leastwise, "?1", "y", "y", "y") + leastwise.cli("tools").stdout
    assert not any(each in shown for each in ("\x1b", "\u202e", "\nread: safe"))
    assert set(tomllib.loads(leastwise.policy.read_text())["roles"]) == {"a"}
    assert effects(leastwise) == {name: "read", "append": "write"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_policy_in_braces_is_edited_too(puppet, install, ending):
    command = json.dumps(puppet(tools=["append"]).command)
    leastwise = install("")
    text = f"version = 1\nservers.puppet = {{ command = {command} }} # ours\n"
    text += 'roles.a = { entry = "trusted", ask = ["puppet.*"] }\n# the end'
    leastwise.policy.write_bytes(text.replace("\n", ending).encode())
    leastwise.policy.chmod(0o640)
    profile(leastwise, "--confirm", "write")
    after = leastwise.policy.read_bytes().decode()
    assert "# ours" in after and "# the end" in after and after.count("\n") == after.count(ending)
    assert leastwise.policy.stat().st_mode & 0o777 == 0o640
    assert leastwise.stdio("a").call("append", text="x").ok


def test_tools_shows_each_argument_and_what_the_profile_makes_of_it(offering):
    card = tool("to", "body", tags={"type": "array", "items": TEXT})
    card["inputSchema"]["required"] = ["to"]
    _, leastwise = offering({"send_card": card})
    profile(leastwise, "--set", "send_card=write")
    text = leastwise.policy.read_text()
    leastwise.policy.write_text(text.replace('content = ["body"]\n', ""))
    assert [line.strip() for line in leastwise.cli("tools").stdout.splitlines()] == [
        "pinned    puppet.append  [no profile]",
        "text: string",
        "pinned    puppet.send_card  [write]",
        "body: string  [not in the profile]",
        "tags: list of string  [target of the kind tags]",
        "to: string, required  [target of the kind address]",
    ]
    pin = json.loads(leastwise.cli("tools", "--json").stdout)["tools"][1]
    assert (pin["tool"], pin["offered"], pin["effect"]) == ("puppet.send_card", None, "write")
    uses = [{"selector": "to", "as": "target", "kind": "address"}]
    assert pin["arguments"][2] == {
        "name": "to",
        "type": "string",
        "required": True,
        "profile": uses,
    }
    leastwise.policy.write_text("broken")
    assert "to: string, required\n" in leastwise.cli("tools").stdout


@pytest.mark.parametrize("wrap", [[], ["--wrap"]], ids=["before wrapping", "after"])
def test_inits_advice_works_with_the_clients_secrets_and_limits(tmp_path, cleanup, puppet, wrap):
    user, server = Newcomer(tmp_path, cleanup), puppet(tools=["echo", "pid"])
    user.has({"puppet": entry(server.command, env={"API_TOKEN": "a-secret-of-the-client"})})
    (user.project / ".claude").mkdir()
    asked = {"permissions": {"ask": ["mcp__puppet__pid"]}}
    (user.project / ".claude/settings.json").write_text(json.dumps(asked))
    assert "run: leastwise profile puppet" in user.run("init", *wrap)
    shown = user.run("profile", "puppet", "--set", "echo=read,pid=read")
    assert "a-secret-of-the-client" not in shown + user.policy.read_text()
    user.run("check")
    user.run("init", "--wrap")
    client = user.client()
    assert client.call("echo", text="x").ok and asks(client, "pid")


def test_a_tool_that_a_built_in_profile_lacks_can_be_described(tmp_path, cleanup, puppet):
    user, server = Newcomer(tmp_path, cleanup), puppet(tools=["echo"])
    with Popular("git", tmp_path / "git").direct() as git:
        offer(server, {it["name"]: it for it in git.result("tools/list")["tools"]})
    user.has({"git": entry(server.command), "files": real("filesystem", ".")})
    assert "run: leastwise profile git" in user.run("init", "--wrap")
    assert "1 without a profile" in user.run("profile", "git", "--set", "echo=read")
    user.run("check")
    assert user.client().call("echo", text="x").ok


# The tools of each that change something, or that request a URL.
REAL = {
    "tavily": ("crawl", "extract", "map"),
    "github": ("create", "push", "fork", "update", "add", "merge"),
    "memory": ("create", "add", "delete"),
    "slack": ("post", "reply", "add"),
}


@pytest.mark.parametrize("name", REAL)
def test_a_real_servers_reads_go_ahead_and_none_of_its_writes_is_taken_for_one(
    install, tmp_path, name
):
    leastwise = install(Popular(name, tmp_path / name).table() + ASKING.replace("puppet", name))
    done = leastwise.cli("profile", name, "--confirm", "read,claimed,write,critical,unsure")
    assert done.returncode == 0, done.stderr
    found = effects(leastwise, name)
    reads = {tool for tool, effect in found.items() if effect == "read"}
    assert reads and not any(word in tool.split("_") for tool in reads for word in REAL[name])
    assert leastwise.cli("check").returncode == 0
    if name == "memory":
        client = leastwise.stdio("a")
        assert client.call("read_graph").ok and asks(client, "delete_entities", entityNames=["x"])
