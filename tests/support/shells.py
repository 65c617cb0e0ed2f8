"""A developer's project and home folder, and a conversation whose commands run in the shell."""

import json
import os
import shutil
import subprocess
import time
import uuid

from support.confined import CANARY, SYSTEM_PATH
from support.harness import table
from support.raw_mcp import PATIENCE

SHELL = {"tool": "claude.Bash", "vouch": "inward"}
EXCEPTED = [".env", "private"]


def policy(project, **sandbox):
    mount = [{"path": str(project), "except": EXCEPTED}]
    edits = {"tool": "claude.Write", "tainted": "allow"}
    return (
        "version = 1\n"
        + table("servers.claude", profile="claude-code")
        + table(
            "roles.assistant",
            entry="trusted",
            spawns=["explorer"],
            subagents={"*": "explorer"},
            allow=[SHELL, edits, "sandbox:connect"],
            ask=["sandbox:widen"],
            sandbox={"write": mount, **sandbox},
        )
        + table("roles.explorer", allow=[SHELL], sandbox={"read": mount})
    )


def soon(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Developer:
    """The project is a repository with a secret, a CI file, instructions and the policy."""

    def __init__(self, user, files=None, env=None, project=None, **sandbox):
        self.user, self.home = user, user.home
        self.project = self.cwd = project or user.home / "project"
        self.state, self.id = user.home / "state", str(uuid.uuid4())
        self.env = {"HOME": str(self.home), "USER": "dev", "PATH": SYSTEM_PATH, **(env or {})}
        self.put(self.home / ".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
        usual = {".github/workflows/ci.yml": "on: push\n", "docs/CLAUDE.md": "Be brief.\n"}
        usual |= {"leastwise.toml": policy(self.project, **sandbox), "app.txt": "one\n"}
        for name, text in (usual | (files or {})).items():
            self.put(self.project / name, text)
        self.host("git init -q -b main && git add . && git commit -qm first")
        self.put(self.project / ".env", CANARY)
        user.cleanup.callback(self.end)

    def put(self, file, text):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)
        if self.user.switch:
            for path in (file, *file.parents):
                if path.is_relative_to(self.home) or path.is_relative_to(self.project):
                    os.lchown(path, self.user.uid, self.user.uid)

    def start(self, words, **options):
        usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        usual |= {"stderr": subprocess.STDOUT, "env": self.env | {"PWD": str(self.cwd)}}
        return subprocess.Popen(words, cwd=self.cwd, **self.user.switch, **(usual | options))

    def finish(self, words, input=""):
        process = self.start(words, stdin=subprocess.PIPE)
        text, _ = process.communicate(input, timeout=PATIENCE * 4)
        return subprocess.CompletedProcess(words, process.returncode, text)

    def host(self, command):
        """With no guard. It must succeed."""
        done = self.finish(["bash", "-c", command])
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def words(self, *words):
        own = ["--policy", self.project / "leastwise.toml", "--state", self.state]
        return [self.user.binary, *own, *words]

    def cli(self, *words):
        done = self.finish(self.words(*words))
        assert done.returncode == 0, done.stdout
        return done.stdout

    def before(self, tool, input, explorer=False):
        event = {"hook_event_name": "PreToolUse", "session_id": self.id, "cwd": str(self.cwd)}
        event |= {"tool_name": tool, "tool_input": input, "tool_use_id": str(uuid.uuid4())}
        event |= {"agent_id": "a1", "agent_type": "Explore"} if explorer else {}
        done = self.finish(self.words("hook", "claude-code"), json.dumps(event))
        if done.returncode:
            return {"permissionDecision": "deny", "permissionDecisionReason": done.stdout}
        return json.loads(done.stdout or "{}").get("hookSpecificOutput", {})

    def admit(self, command, explorer=False):
        """What the client runs in the command's place."""
        answer = self.before("Bash", {"command": command}, explorer)
        assert "updatedInput" in answer, answer
        return ["bash", "-c", answer["updatedInput"]["command"]]

    def run(self, command, explorer=False):
        return self.finish(self.admit(command, explorer))

    def must(self, command, explorer=False):
        done = self.run(command, explorer)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def approved(self, command):
        assert self.before("Bash", {"command": command})["permissionDecision"] == "deny"
        self.approve()
        return command

    def approve(self, *words):
        [question] = json.loads(self.cli("approve", "--json"))["approvals"]
        self.cli("approve", question["id"], *words)

    def records(self, kind):
        records = map(json.loads, self.cli("log", "--json").splitlines())
        return [record for record in records if record["kind"] == kind]

    def end(self):
        """A keeper ends when its socket goes."""
        shutil.rmtree(self.state / "keepers", ignore_errors=True)
