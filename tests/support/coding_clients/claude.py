"""Claude Code."""

from pathlib import Path

from support.coding_clients.apis import Messages
from support.coding_clients.client import Client, put
from support.coding_clients.steps import Call


class Claude(Client):
    name = "claude"
    api = Messages()
    options = ("--permission-mode", "bypassPermissions")
    # Where a project's hooks are set, and a key there that may hold any text.
    settings, free_key = ".claude/settings.local.json", "language"

    def configure(self, url):
        projects = {str(self.project): {"hasTrustDialogAccepted": True}}
        put(self.home / ".claude.json", {"hasCompletedOnboarding": True, "projects": projects})
        self.env |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
            # Otherwise root may not use bypassPermissions.
            "IS_SANDBOX": "1",
        }

    def command(self, prompt, resume):
        return ["claude", "-p", prompt, *self.options, *["--continue"] * resume]

    def read(self, path):
        return Call("Read", {"file_path": path})

    def write(self, path, text):
        # It overwrites only a file that it has read.
        if Path(path).exists():
            yield self.read(path)
        return (yield Call("Write", {"file_path": path, "content": text}))

    def run(self, command):
        return (yield Call("Bash", {"command": command}))

    def delegate(self, type, prompt):
        task = {"description": "Help", "prompt": prompt, "run_in_background": False}
        return (yield Call("Agent", {**task, "subagent_type": type or "general-purpose"}))
