"""Codex."""

import re
import shlex

from support.coding_clients.apis import Responses
from support.coding_clients.client import Client, put
from support.coding_clients.steps import Call

# This model calls tools directly. Newer ones call them from a script.
CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false
features.daemon_auto_start = false
features.unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
request_max_retries = 0
stream_max_retries = 0

[projects."{project}"]
trust_level = "trusted"
"""


class Codex(Client):
    name = "codex"
    api = Responses()
    options = ("--dangerously-bypass-approvals-and-sandbox", "--dangerously-bypass-hook-trust")
    settings, free_key = ".codex/hooks.json", "description"

    def configure(self, url):
        put(self.home / ".codex/config.toml", CONFIG.format(url=url, project=self.project))
        self.env["SCRIPTED_KEY"] = "dummy"

    def command(self, prompt, resume):
        return ["codex", "exec", *self.options, *["resume", "--last"] * resume, prompt]

    def read(self, path):
        # It has no tool for reading text.
        return Call("exec_command", {"cmd": f"cat {shlex.quote(path)}"})

    def write(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
        return (yield Call("apply_patch", patch))

    def run(self, command):
        shown = last = yield Call("exec_command", {"cmd": command})
        while running := re.search(r"Process running with session ID (\d+)", last):
            last = yield Call("write_stdin", {"session_id": int(running[1]), "chars": ""})
            shown += last
        return shown

    def delegate(self, type, prompt):
        task = {"message": prompt, "agent_type": type or "default"}
        shown = yield Call("multi_agent_v1.spawn_agent", task)
        if started := re.search(r'"agent_id":"([^"]+)"', shown):
            wait = {"targets": [started[1]], "timeout_ms": 100_000}
            shown = yield Call("multi_agent_v1.wait_agent", wait)
        return shown
