"""A developer's machine, and conversations whose shell commands go through the hook door."""

import contextlib
import json
import os
import shutil
import subprocess
import uuid
from dataclasses import dataclass

from support.harness import PATH, Leastwise, table
from support.raw_mcp import PATIENCE

SECRET = "hunter2-of-the-project"
HOME_SECRET = "key-of-the-home-folder"


def policy(project, allow=(), ask=("sandbox:widen", "sandbox:unconfined")):
    mount = [{"path": project, "except": [".env", "private"]}]
    shell = {"tool": "claude.Bash", "vouch": "inward"}
    fetch = {"tool": "sandbox:fetch", "vouch": "site"}
    return (
        table("servers.claude", profile="claude-code")
        + table(
            "roles.assistant",
            entry="trusted",
            spawns=["explorer"],
            subagents={"*": "explorer"},
            allow=[shell, "sandbox:connect", fetch, *allow],
            ask=list(ask),
            sandbox={"write": mount},
        )
        + table("roles.explorer", allow=[shell], sandbox={"read": mount})
    )


class Machine(contextlib.ExitStack):
    """A home folder with a secret, and a repository with one. `programs` is first on its PATH."""

    def __init__(self, folder, **rules):
        super().__init__()
        self.folder, self.home = folder, folder / "home"
        self.project, self.programs = folder / "project", folder / "programs"
        self.put(self.home / ".aws/credentials", HOME_SECRET)
        self.put(self.home / ".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
        self.put(self.project / ".env", SECRET)
        self.put(self.project / "src/app.py", "print('app')\n")
        self.programs.mkdir()
        env = {"HOME": str(self.home), "PATH": f"{self.project / 'bin'}:{self.programs}:{PATH}"}
        self.leastwise = self.enter_context(
            Leastwise(folder / "leastwise", policy(self.project, **rules), env)
        )
        self.env = self.leastwise.env
        for name in list(self.env):
            if name.startswith(("GIT_", "CLAUDE", "XDG_")) or name.lower().endswith("_proxy"):
                del self.env[name]
        # A keeper ends when its socket goes.
        self.callback(shutil.rmtree, self.leastwise.state / "keepers", ignore_errors=True)
        self.must("git init -q -b main && git add . && git commit -qm first")

    def put(self, file, text):
        """One that starts with `#!` is a program."""
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)

    def shell(self, command):
        """As a client runs it: with no guard, unless the command is the guard's own."""
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(
            ["bash", "-c", command], cwd=self.project, env=self.env, input="", **options
        )

    def must(self, command):
        done = self.shell(command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def conversation(self, prompt="Fix the bug."):
        return Conversation(self, prompt)


@dataclass
class Outcome:
    """`code` is None if the hook stopped the command. `text` is what the model is shown."""

    code: int | None
    text: str


class Conversation:
    def __init__(self, machine, prompt):
        self.machine, self.leastwise, self.id = machine, machine.leastwise, str(uuid.uuid4())
        self.hook("UserPromptSubmit", prompt=prompt)
        self.earlier = {question["id"] for question in self.all_questions()}

    def hook(self, name, **fields):
        event = {"session_id": self.id, "cwd": os.fspath(self.machine.project), **fields}
        return self.leastwise.cli(
            "hook", "claude-code", input=json.dumps({"hook_event_name": name, **event})
        )

    def run(self, command, explorer=False, first="true", **more):
        """`first` is what the client does to its shell, and doesn't tell the hook."""
        who = {"agent_id": "a1", "agent_type": "Explore"} if explorer else {}
        call = {"tool_name": "Bash", "tool_use_id": str(uuid.uuid4()), **who}
        before = self.hook("PreToolUse", tool_input={"command": command, **more}, **call)
        answer = json.loads(before.stdout or "{}").get("hookSpecificOutput", {})
        if before.returncode or answer.get("permissionDecision") == "deny":
            return Outcome(None, before.stderr + answer.get("permissionDecisionReason", ""))
        line = answer.get("updatedInput", {}).get("command", command)
        done = self.machine.shell(f"{first}\n{line}")
        return Outcome(done.returncode, done.stdout + done.stderr)

    def all_questions(self):
        listed = self.leastwise.cli("approve", "--json")
        assert listed.returncode == 0, listed.stderr
        return json.loads(listed.stdout)["approvals"]

    def questions(self):
        return [it for it in self.all_questions() if it["id"] not in self.earlier]

    def ask(self, command, **more):
        """The one question that stops a command."""
        stopped = self.run(command, **more)
        assert stopped.code is None, stopped.text
        assert "needs_approval" in stopped.text, stopped.text
        [question] = [it for it in self.questions() if it["id"] in stopped.text]
        return question

    def approve(self, question, *words):
        done = self.leastwise.cli("approve", question["id"], *words)
        assert done.returncode == 0, done.stderr

    def run_approved(self, command):
        self.approve(self.ask(command))
        return self.run(command)
