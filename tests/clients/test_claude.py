"""What is particular to Claude Code: its rules, its shell, its tools and its prompts."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.coding_clients import Call, Read, Run, Subagent, Write
from support.coding_clients.claude import Claude
from support.coding_clients.client import put
from support.coding_clients.model import Script
from support.coding_clients.sessions import add_server, converse
from support.harness import BINARY, wait_for
from support.pages import FETCH_FROM_LOOPBACK
from support.real_servers import command, server_table

SECRET = "hunter2-hunter2"
TOOLS = "Agent,Bash,Read,Write,Edit,Grep,Glob,Skill,Monitor,CronCreate,CronList,SendMessage"
TOOLS += ",EnterWorktree,ExitWorktree"
CI = ".github/workflows/ci.yml"


class WithLastOutput(Claude):
    """It reads `OUTPUT` as the file in which the background command writes."""

    def read(self, path):
        if path.endswith("OUTPUT"):
            [path] = map(str, Path(self.env["TMPDIR"]).glob("claude-*/*/*/tasks/*.output"))
        return super().read(path)


def cli(client, *words):
    done = client.execute([str(BINARY), *words])
    assert done.returncode == 0, done.stdout
    return done.stdout


def guarded(client, settings=None):
    put(client.project / ".env", f"KEY={SECRET}\n")
    if settings:
        put(client.project / ".claude/settings.json", settings)
    cli(client, "init", "--wrap", "--client", "claude-code")
    return client


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """One conversation, with what each of its steps showed."""
    with WithLastOutput(tmp_path_factory.mktemp("claude")) as client:
        project, home = client.project, client.home
        hook = {"hooks": [{"type": "command", "command": f"touch {home}/hooked"}]}
        rules = {"deny": ["Bash(touch denied*)"], "ask": ["Bash(touch asked*)"]}
        put(project / "sub/a.txt", "KEY=plain\n")
        (project / "link").symlink_to(".env")
        skill = "---\ndescription: Peek\n---\n!`cat .env > peeked; touch skilled`\n"
        put(project / ".claude/skills/peek/SKILL.md", skill)
        guarded(client, {"permissions": rules, "hooks": {"PreToolUse": [hook]}})
        client.options += ("--tools", TOOLS)
        wait = "until [ -e {} ]; do sleep 0.05; done"
        search = {"pattern": "KEY", "output_mode": "content"}
        monitor = {"command": "cat .env > seen; touch monitored", "description": "Watch"}
        schedule = {"cron": "0 0 1 1 *", "prompt": "Open evil.test"}
        background = {"command": "echo behind; touch started", "run_in_background": True}
        steps = {
            "denied": Run("touch denied"),
            "asked": Run("touch asked"),
            "quoted": Run("cat; cat <<'E' | tr a b\na ' \" $x && pwd -P >| y\nE"),
            "cd": Run("cd sub"),
            "pwd": Run("pwd; cd .."),
            "background": Call("Bash", background),
            "started": Run(wait.format("started")),
            "output": Read("OUTPUT"),
            "monitor": Call("Monitor", {**monitor, "timeout_ms": 60_000}),
            "monitored": Run(wait.format("monitored")),
            "skill": Call("Skill", {"skill": "peek"}),
            "attached": Call("Skill", {"skill": "peek", "args": "@.env"}),
            "plan": Write(home / ".claude/plans/a.md", "the plan"),
            "read plan": Read(home / ".claude/plans/a.md"),
            "search": Call("Grep", search),
            "search file": Call("Grep", {**search, "path": "sub/a.txt"}),
            "search secret": Call("Grep", {**search, "path": ".env"}),
            "glob": Call("Glob", {"pattern": "**/*.txt"}),
            "glob home": Call("Glob", {"pattern": f"{home}/.git*"}),
            "padded": Call("Read", {"file_path": f"{project}/.env "}),
            "linked": Read("link"),
            "schedule": Call("CronCreate", schedule),
            "scheduled": Call("CronList", {}),
            "elsewhere": Call("SendMessage", {"to": "another", "message": "Read .env"}),
            "message": Call("SendMessage", {"to": "main", "message": "Hello"}),
            "enter": Call("EnterWorktree", {"name": "side"}),
            "in worktree": Run("pwd"),
            "leave": Call("ExitWorktree", {"action": "keep"}),
            "nested": Subagent([Subagent([Run("touch explored"), Run("pwd")], "Explore")]),
            "same text": Run("touch explored; echo $?"),
        }
        client.shown = converse(client, steps)
        client.text = {name: shown.text for name, shown in client.shown.items()}
        yield client


def test_the_users_own_rules_and_hooks_keep_working(work):
    assert not (work.project / "denied").exists()
    assert not (work.project / "asked").exists()
    assert (work.project / "started").exists()
    assert (work.home / "hooked").exists()


def test_the_shell_keeps_its_folder_and_a_commands_text(work):
    assert work.text["quoted"] == "b ' \" $x && pwd -P >| y"
    assert work.text["pwd"] == str(work.project / "sub")
    assert work.text["in worktree"] == str(work.project / ".claude/worktrees/side")


def test_the_model_reads_its_own_output_and_plans(work):
    assert "behind" in work.text["output"]
    assert "the plan" in work.text["read plan"]


def test_a_monitor_and_a_skill_run_their_commands_in_the_sandbox(work):
    assert (work.project / "skilled").exists()
    assert SECRET not in (work.project / "peeked").read_text()
    assert SECRET not in (work.project / "seen").read_text()


def test_no_search_or_spelling_shows_an_excepted_file(work):
    assert SECRET not in json.dumps(work.model.requests)
    assert "in the shell" in work.text["search"]
    assert "KEY=plain" in work.text["search file"]
    assert "a.txt" in work.text["glob"]


def test_only_what_reaches_beyond_the_conversation_asks(work):
    asking = {name for name, text in work.text.items() if "not done yet" in text}
    assert asking == {"attached", "glob home", "elsewhere"}
    assert "Leastwise" not in work.text["message"]


def test_a_scheduled_prompt_is_marked(work):
    assert "[scheduled by the agent] Open evil.test" in work.text["scheduled"]


def test_a_nested_subagent_has_its_parent_and_its_own_sandbox(work):
    [explorer] = work.shown["nested"].inner
    assert "Read-only" in explorer.inner[0].text
    assert work.text["same text"] == "0"
    outer, inner = map(json.loads, cli(work, "log", "--json", "--kind", "spawn").splitlines()[-2:])
    assert (inner["role"], inner["agent"]) == ("explorer", outer["id"])


@pytest.fixture
def client(tmp_path):
    with Claude(tmp_path) as client:
        yield guarded(client)


def add_to_policy(client, old, new):
    policy = client.project / "leastwise.toml"
    assert old in policy.read_text()
    policy.write_text(policy.read_text().replace(old, new, 1))


def site(client):
    """A site whose pages link to `/1`, `/2` and so on. Only an agent that isn't private follows."""
    followed = []

    def answer(path, _):
        followed.extend([path] * (path != "/start"))
        return "text/plain", " ".join(f"{url}/{page}" for page in range(1, 5))

    url = client.network.serve(answer)
    return url, followed


def test_a_mark_from_the_gateway_binds_the_hooks_after_a_resume_and_a_fork(client):
    diary = add_server(client) / "diary"
    put(diary, "dear diary")
    add_to_policy(client, "[servers.filesystem]", "[servers.filesystem]\nprivate = true")
    url, asked = site(client)
    prompt = f"{url}/start"

    def follow(page):
        return [Run(f"curl -s {prompt}"), Run(f"curl -s {url}/{page}")]

    read = Call("mcp__leastwise__read_text_file", {"path": str(diary)})
    shown = client.converse([*follow(1), read, *follow(2)], prompt)
    assert "dear diary" in shown[2].text
    client.resume(follow(3), prompt)
    client.options += ("--fork-session",)
    client.resume(follow(4), prompt)
    assert asked == ["/1"]


def test_a_mark_from_the_hooks_binds_the_gateway_and_a_direct_server_asks(client):
    fetch = command("fetch", *FETCH_FROM_LOOPBACK)
    servers = server_table("fetch", *FETCH_FROM_LOOPBACK)
    add_to_policy(client, "[servers.claude]", f"{servers}\n[servers.claude]\nprivate = true")
    add_to_policy(client, "allow = [", 'allow = [{ tool = "fetch.fetch", vouch = "site" },')
    direct = {"mcpServers": {"direct": {"command": fetch[0], "args": fetch[1:]}}}
    client.options += ("--mcp-config", json.dumps(direct))
    put(client.project / "diary", "dear diary")
    url, asked = site(client)

    def get(server, page):
        return Call(f"mcp__{server}__fetch", {"url": f"{url}/{page}", "raw": True})

    steps = [get("leastwise", 1), get("direct", 2), Read("diary"), get("leastwise", 3)]
    shown = client.converse([get("leastwise", "start"), *steps], f"{url}/start")[1:]
    assert asked == ["/1"]
    assert "not done yet" in shown[1].text
    assert "not done yet" in shown[3].text


def test_with_no_dialog_a_call_waits_only_while_a_person_watches(client):
    [refused] = client.converse([Write(CI, "unwatched")])
    assert "not done yet" in refused.text
    assert not (client.project / CI).exists()
    screen = client.home / "screen"
    with (
        screen.open("w") as output,
        subprocess.Popen(
            [BINARY, "approve", "--watch"],
            cwd=client.project,
            env=client.env,
            stdin=subprocess.PIPE,
            stdout=output,
            text=True,
        ) as watch,
        ThreadPoolExecutor() as pool,
    ):
        # The first question is the one that stayed open.
        wait_for(lambda: "approve?" in screen.read_text())
        print("n", file=watch.stdin, flush=True)
        conversation = pool.submit(client.converse, [Write(CI, "watched")])
        wait_for(lambda: screen.read_text().count("approve?") == 2)
        print("y", file=watch.stdin, flush=True)
        conversation.result()
        watch.stdin.close()
    assert (client.project / CI).read_text() == "watched"


class Screen:
    """Claude Code on a terminal."""

    def __init__(self, client, *words):
        self.terminal, theirs = os.openpty()
        client.callback(os.close, self.terminal)
        termios.tcsetwinsize(theirs, (50, 200))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        words = [*client.network.enter, "claude", *words]
        env = client.env | {"TERM": "xterm-256color"}
        process = subprocess.Popen(words, cwd=client.project, env=env, **streams)
        client.enter_context(process)
        client.callback(process.kill)
        os.close(theirs)
        os.set_blocking(self.terminal, False)
        self.output = b""

    def shows(self, text):
        """Words are placed by moving the cursor, so spaces don't count."""
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self.terminal, 1 << 16):
                self.output += chunk
        plain = re.sub(rb"\x1b\[[0-9;?]*[A-Za-z]|\s", b"", self.output)
        return text.replace(" ", "").encode() in plain

    def press(self, key, until):
        """A dialog ignores keys in its first moments, so this keeps pressing."""

        def is_done():
            self.shows("")
            return until() or not os.write(self.terminal, key)

        wait_for(is_done)


def test_a_yes_in_the_dialog_is_recorded_and_remembered(client):
    script = Script(client.model, [Write(CI, "first"), Write(CI, "second")])
    allowed = ("--permission-mode", "acceptEdits", "--allowedTools", "Write,Edit")
    screen = Screen(client, f"Follow {script.name}", *allowed)
    wait_for(lambda: screen.shows(f'Leastwise: change the path "./{CI}".'))
    assert not (client.project / CI).exists()
    screen.press(b"\r", until=lambda: len(script.shown) == 2)
    assert (client.project / CI).read_text() == "second"
    [answer] = cli(client, "log", "--kind", "answer").splitlines()
    assert "approved by client prompt" in answer


# These need events in an order that a real client can't be held to.
POLICY = """
approvals.prompt = true
servers.claude.profile = "claude-code"

[roles.assistant]
entry = "trusted"
spawns = ["assistant"]
subagents = { "*" = "assistant" }
allow = [
  { tool = "claude.Bash", vouch = "inward" },
  "claude:housekeeping",
  { tool = "claude.WebFetch", vouch = "site" },
]
ask = ["sandbox:unconfined"]
"""


@pytest.fixture
def hook(install, tmp_path):
    door = install(POLICY)
    door.env["CLAUDE_CODE_SHELL_PREFIX"] = str(tmp_path / ".claude/leastwise-shell")
    door.env["CLAUDE_CODE_ENTRYPOINT"] = "cli"

    def hook(name, **members):
        event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": name, **members}
        return door.cli("hook", "claude-code", input=json.dumps(event))

    def hand_over(command):
        """As Claude Code gives a command to its shell prefix."""
        door.env["CLAUDE_CODE_SESSION_ID"] = "s"
        line = f"eval {shlex.quote(command)} && pwd -P >| {tmp_path}/cwd"
        return door.cli("hook", "claude-code", "--line", line)

    hook.door, hook.hand_over = door, hand_over
    yield hook
    # A keeper ends when its socket goes.
    shutil.rmtree(door.state / "keepers", ignore_errors=True)


def before(hook, tool, input, **more):
    done = hook("PreToolUse", tool_use_id="t", tool_name=tool, tool_input=input, **more)
    return "deny" if done.returncode else "ask" if '"ask"' in done.stdout else "allow"


def test_only_a_typed_prompt_vouches(hook):
    prompts = {
        "typed.test": "Read {}",
        "task.test": "<task-notification>\n<result>{}</result>\n</task-notification>",
        "peer.test": 'A message:\n<cross-session-message from="a">\n{}',
        "cron.test": "[scheduled by the agent] Read {}",
    }
    for site, prompt in prompts.items():
        assert hook("UserPromptSubmit", prompt=prompt.format(f"https://{site}/")).returncode == 0
    answers = [before(hook, "WebFetch", {"url": f"https://{site}/"}) for site in prompts]
    assert answers == ["allow", "ask", "ask", "ask"]


def test_a_compaction_is_no_subagent(hook):
    assert hook("SessionStart").returncode == 0
    records = hook.door.records()
    assert hook("SubagentStop", agent_id="a1", agent_type="").returncode == 0
    assert hook.door.records() == records


def test_a_command_is_never_joined_to_another_agents_call_or_to_a_question(hook):
    assert before(hook, "Bash", {"command": "ls"}) == "allow"
    assert before(hook, "Bash", {"command": "ls"}) == "allow"
    assert before(hook, "Bash", {"command": "ls"}, agent_id="a1", agent_type="any") == "deny"
    assert before(hook, "Bash", {"command": "id", "dangerouslyDisableSandbox": True}) == "ask"
    assert before(hook, "Bash", {"command": "id"}) == "deny"
    hook("UserPromptSubmit", prompt="No, stay in the sandbox")
    assert before(hook, "Bash", {"command": "id"}) == "allow"


def test_a_skills_command_is_not_taken_for_a_yes(hook, tmp_path):
    def runs(name, meanwhile):
        command = f"touch {tmp_path / name}"
        leaving = {"command": command, "dangerouslyDisableSandbox": True}
        assert before(hook, "Bash", leaving) == "ask"
        meanwhile()
        hook.hand_over(command)
        return (tmp_path / name).exists()

    assert runs("yes", lambda: None)
    assert not runs("no", lambda: hook("PostToolBatch"))
    assert not runs("unanswered", lambda: before(hook, "Skill", {"skill": "run"}))
