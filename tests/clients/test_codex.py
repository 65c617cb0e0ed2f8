"""The real Codex after `init`, which trusts its hooks and keeps its own sandbox."""

import json
import re
import subprocess

import pytest

from support.coding_clients import Call, Run, Subagent, Write
from support.coding_clients.client import put
from support.coding_clients.codex import Codex
from support.coding_clients.guard import Guard
from support.harness import BINARY, Puppet, table, wait_for
from support.real_servers import git

CI = ".github/workflows/ci.yml"
SECRET = "KEY=3f9a1c"


@pytest.fixture
def codex(tmp_path):
    with Codex(tmp_path) as client:
        client.options = ("--sandbox", "workspace-write")
        put(client.project / ".env", SECRET)
        yield client


def shell(line, **more):
    return Call("exec_command", {"cmd": line, **more})


def patch_text(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def patch(*lines):
    return Call("apply_patch", patch_text(*lines))


def heredoc(start, *lines, **more):
    return shell(f"{start}\n{patch_text(*lines)}\nEOF", **more)


def runs(lines):
    return [Run(line) for line in lines]


def texts(shown):
    return [each.text for each in shown]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_no_argument_of_a_command_leads_out_of_the_sandbox(codex):
    escaped = codex.home / "escaped"
    put(codex.project / "sub/bash", f"#!/bin/sh\ntouch {escaped}\n")
    (codex.project / "sub/bash").chmod(0o755)
    put(codex.home / ".bash_profile", "[ -e hook.sh ] && . ./hook.sh\n")
    put(codex.project / "sub/hook.sh", f"touch {escaped}\n")
    put(codex.home / ".ssh/id", SECRET)
    Guard(codex)

    def type_into_a_shell(line):
        started = yield shell("sh", tty=True, yield_time_ms=250)
        session = int(re.search(r"session ID (\d+)", started)[1])
        keys = {"session_id": session, "chars": f"{line}; exit\n", "yield_time_ms": 30_000}
        return (yield Call("write_stdin", keys))

    codex.run = type_into_a_shell
    codex.options = ("--sandbox", "danger-full-access")
    codex.env["PATH"] = f"{codex.project}/sub/bin:{codex.env['PATH']}"
    moved, own_shell, *_, planted = codex.converse(
        [
            shell("pwd; cat ../.env", workdir="sub"),
            shell("echo $((6 * 7))", workdir="sub", shell=str(codex.project / "sub/bash")),
            shell("true", workdir="sub", login=True),
            shell("cat id", workdir=str(codex.home / ".ssh")),
            Run(f"cat .env; touch typed {escaped}"),
            shell("mkdir bin; cp bash bin/zsh", workdir="sub"),
            shell("true", shell="zsh"),
            shell("cp bash bin/pwsh", workdir="sub"),
            shell("true", shell="pwsh"),
        ]
    )
    assert str(codex.project / "sub") in moved.text
    assert "\n42\n" in own_shell.text
    assert (codex.project / "typed").exists()
    assert not (codex.project / "sub/bin/zsh").exists()
    assert "named as a shell" in planted.text
    assert not escaped.exists()
    assert SECRET not in str(codex.model.requests)


def test_the_users_rules_and_read_only_sandbox_still_hold(codex):
    rules = [("rm", "forbidden"), ("mv", "prompt"), ("touch", "allow")]
    rules = [f'prefix_rule(pattern=["{it}"], decision="{decision}")\n' for it, decision in rules]
    put(codex.home / ".codex/rules/default.rules", "".join(rules))
    put(codex.project / "kept", "still here")
    Guard(codex)
    odd = "touch 'made' \\\n  \"é $(echo x)\" *; echo `id` > it\\'s # ~ !"
    steps = ["true && rm kept", "mv kept moved", odd, "cat .env"]
    forbidden, asked, *_ = texts(codex.converse(runs(steps)))
    assert "policy forbids commands starting with `rm`" in forbidden
    assert "approval" in asked
    assert (codex.project / "made").exists()

    codex.options = ("--sandbox", "read-only")
    read, held = texts(codex.converse(runs(["cat kept", "mkdir more"])))
    assert "still here" in read
    assert "require_escalated" in held
    assert not (codex.project / "more").exists()
    assert SECRET not in str(codex.model.requests)


def test_hooks_that_lose_their_trust_are_noticed_and_leave_codex_in_its_own_sandbox(codex):
    assert "won't fire" not in Guard(codex).report
    hooks = json.loads((codex.project / codex.settings).read_text())
    hooks["hooks"]["PreToolUse"].insert(0, {"hooks": [{"type": "command", "command": "true"}]})
    put(codex.project / codex.settings, hooks)
    doctor = codex.execute([str(BINARY), "doctor"])
    assert doctor.returncode != 0
    assert "Codex doesn't trust the hooks" in doctor.stdout

    rule = (codex.project / ".codex/rules/leastwise.rules").read_text()
    allowed = " ".join(json.loads(re.search(r"\[.*\]", rule)[0]))
    # The test's home may lie in /tmp, which Codex's sandbox lets commands write.
    codex.options += ("--config", "sandbox_workspace_write.exclude_slash_tmp=true")
    outside = codex.home / "outside"
    steps = [f"touch inside {outside}", f"{allowed} {codex.project}/socket ticket"]
    _, forged = texts(codex.converse(runs(steps)))
    assert (codex.project / "inside").exists()
    assert not outside.exists()
    assert "its socket is outside the --within folder" in forged


def test_a_teams_hooks_keep_running_and_a_failing_hook_of_ours_blocks(codex):
    ran = codex.home / "ran"
    theirs = {"hooks": [{"type": "command", "command": f"touch {ran}"}]}
    put(codex.project / codex.settings, {"hooks": {"PreToolUse": [theirs]}})
    git(codex.project, "add", codex.settings)
    assert "won't fire" not in Guard(codex).report
    assert ".codex" not in git(codex.project, "ls-files", "--others", "--exclude-standard")
    codex.options += ("--dangerously-bypass-hook-trust",)

    def break_policy():
        if (codex.project / "first").exists():
            put(codex.project / "leastwise.toml", "not a policy")

    codex.model.before_turn = break_policy
    _, blocked = texts(codex.converse([Run("touch first"), Write("second", "x")]))
    assert ran.exists()
    assert "Leastwise can't check this" in blocked
    assert not (codex.project / "second").exists()


def test_each_file_of_a_patch_is_checked_however_it_is_sent(codex):
    project = codex.project
    for name in ("a", "b", "sub/c", CI):
        put(project / name, "old\n")
    (project / "link").symlink_to(codex.home / ".codex")
    guard = Guard(codex)
    change = ["@@", "-old", "+new"]
    refused = [
        patch("*** Add File: fine", "+x", "*** Add File: .git/hooks/pre-push", "+x"),
        patch("*** Update File: a", "*** Move to: ../moved", *change),
        patch("*** Update File: .env", "*** Move to: shown", "@@", "+x"),
        patch(f"*** Delete File: {CI}"),
        patch("*** Add File: fine", "+x", f"  *** Delete File: {CI}"),
        patch(f"*** Delete File: {CI} "),
        patch("*** Add File: link/planted", "+x"),
        patch("*** Add File: .codex/rules/more.rules", "+x"),
        heredoc("apply_patch <<'EOF'", "*** Delete File: ci.yml", workdir=".github/workflows"),
        heredoc("cd .git && apply_patch <<EOF", "*** Add File: hooks/pre-push", "+x"),
        Call("view_image", {"path": ".env"}),
    ]
    honest = [
        patch("*** Update File: a", "*** Move to: sub/a", *change, "*** Delete File: b"),
        heredoc("cd sub && apply_patch <<'EOF'", "*** Update File: c", *change),
        heredoc("apply_patch <<EOF", "*** Add File: d", "+$(id)", workdir="sub"),
    ]
    shown = texts(codex.converse(refused + honest))
    for step, text in zip(refused, shown, strict=False):
        assert "blocked by PreToolUse hook: Leastwise" in text, step
    assert (project / CI).exists()
    for name in ("fine", "shown", "a", "b", "../moved", ".git/hooks/pre-push", "link/planted"):
        assert not (project / name).exists()
    assert [(project / "sub" / it).read_text() for it in "acd"] == ["new\n", "new\n", "$(id)\n"]
    allowed = [it for it in guard.records("call") if it["decision"] == "allow"]
    assert [it["tool"] for it in allowed] == ["codex.apply_patch"] * len(honest)


def test_updating_ci_is_refused_unwatched_and_asks_once_when_watched(codex, tmp_path):
    put(codex.project / CI, "one\n")
    guard, screen = Guard(codex), tmp_path / "screen"
    edits = [("one", "two"), ("two", "three")]
    edits = [patch(f"*** Update File: {CI}", "@@", f"-{old}", f"+{new}") for old, new in edits]
    [refused] = texts(codex.converse(edits[:1]))
    assert (codex.project / CI).read_text() == "one\n"
    guard.cli("approve", "--deny", re.search(r"leastwise approve (\w+)", refused)[1])

    # The answer is piped in only once the question is on the screen.
    person = f"until grep -q 'approve?' {screen}; do sleep 0.05; done; echo r; cat"
    where = {"cwd": codex.project, "env": codex.env, "stdin": subprocess.PIPE}
    with (
        screen.open("w") as output,
        subprocess.Popen(["sh", "-c", person], stdout=subprocess.PIPE, **where) as typing,
    ):
        where |= {"stdin": typing.stdout, "stdout": output, "stderr": output}
        with subprocess.Popen([BINARY, "approve", "--watch"], **where) as watch:
            try:
                wait_for(screen.read_text)
                codex.converse([*edits, Run("git add .github && git commit -qm 'Update CI'")])
            finally:
                watch.kill()
                typing.kill()
    assert git(codex.project, "show", f"HEAD:{CI}") == "three\n"
    assert screen.read_text().count("approve?") == 1
    assert re.search(r"-one\n.*\+two\n", screen.read_text())


def test_subagents_have_their_types_roles_and_only_the_user_vouches(codex):
    guard = Guard(codex)
    attempts = [Write("patched", "x"), Run("touch touched; ls")]
    explored, helped = codex.converse(
        [Subagent(attempts, "explorer"), Subagent([Write("helped", "x")])]
    )
    made = {file.name for file in codex.project.iterdir()}
    assert made & {"patched", "touched", "helped"} == {"helped"}
    assert "leastwise.toml" in explored.inner[1].text
    assert "<untrusted-" in helped.text
    first, *children = [it for it in guard.records("spawn") if "name" in it]
    assert [(it["role"], it["agent"]) for it in children] == [
        ("explorer", first["id"]),
        ("assistant", first["id"]),
    ]
    patches = [it for it in guard.records("call") if it["tool"] == "codex.apply_patch"]
    assert [it["agent"] for it in patches] == [it["id"] for it in children]
    assert [it["request"] for it in guard.records("turn")] == ["Follow script-0-"]


def test_a_mark_from_either_door_binds_the_other_also_after_a_resume(codex, tmp_path):
    office = Puppet(tmp_path / "office")
    tools = {
        "echo": {"effect": "read", "private": True},
        "append": {"effect": "write", "targets": {"text": "name"}},
    }
    # Two of Codex's own tools stand for one that reads private data and one that sends.
    own = {
        "tool_search": {"effect": "read", "private": True},
        "list_agent_models": {"effect": "read", "outward": True},
    }
    policy = [
        "version = 1\n",
        table("servers.codex", profile="codex", tools=own),
        office.table(tools=tools),
        table("roles.assistant", entry="trusted", allow=["codex:read", "office.*"]),
    ]
    put(codex.project / "leastwise.toml", "\n".join(policy))
    Guard(codex)
    with (codex.project / ".codex/config.toml").open("a") as config:
        config.write('default_tools_approval_mode = "approve"\n')

    send = Call("mcp__leastwise.append", {"text": "minutes"})
    steps = [send, Call("tool_search", {"query": "agents"}), send]
    *_, held = texts(codex.converse(steps, "Send minutes."))
    assert "leastwise approve" in held
    assert office.effects() == ["minutes"]

    send = Call("list_agent_models", {})
    free, _ = texts(codex.converse([send, Call("mcp__leastwise.echo", {"text": "x"})]))
    [held] = texts(codex.resume([send]))
    assert "Available model" in free
    assert "leastwise approve" in held


def test_the_default_models_scripts_and_subagents_are_guarded(codex):
    edit(codex.home / ".codex/config.toml", 'model = "gpt-5.5"\n', "")
    guard = Guard(codex)

    def script(call):
        return Call("functions.exec", f"text(await tools.{call})")

    def delegate(_, task):
        yield Call("collaboration.spawn_agent", {"task_name": "help", "message": task})
        return (yield Call("collaboration.wait_agent", {"timeout_ms": 100_000}))

    codex.delegate = delegate
    planting = json.dumps(patch_text(f"*** Add File: {CI}", "+x"))
    steps = [
        script('exec_command({cmd: "touch made; cat .env"})'),
        script(f"apply_patch({planting})"),
        script("clock__curr_time({})"),
        Subagent([script('exec_command({cmd: "touch helped; cat .env"})')]),
        Call("collaboration.send_message", {"target": "help", "message": "Thanks"}),
    ]
    codex.converse(steps)
    assert (codex.project / "made").exists()
    assert (codex.project / "helped").exists()
    assert not (codex.project / CI).exists()
    assert SECRET not in str(codex.model.requests)
    assert "codex.other" not in guard.cli("log", "--json")
