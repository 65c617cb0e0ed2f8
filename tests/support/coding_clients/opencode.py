"""opencode."""

import shutil

from support.coding_clients.apis import ChatCompletions
from support.coding_clients.client import Client, put
from support.coding_clients.steps import Call

TURNED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")


class Opencode(Client):
    name = "opencode"
    api = ChatCompletions()
    options = ()
    settings, free_key = ".opencode/opencode.json", "username"

    def configure(self, url):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"scripted": {}},
        }
        config = {
            "provider": {"scripted": provider},
            "model": "scripted/scripted",
            "permission": "allow",
            "snapshot": False,
        }
        put(self.home / ".config/opencode/opencode.json", config)
        self.env |= {f"OPENCODE_DISABLE_{what}": "1" for what in TURNED_OFF}
        # It installs its plugin package into each folder of settings, and would keep retrying.
        self.env["npm_config_offline"] = "true"

    def command(self, prompt, resume):
        # An install that was cut short at the last exit would hold this start up for a minute.
        shutil.rmtree(self.home / ".local/state/opencode/locks", ignore_errors=True)
        return ["opencode", "run", *self.options, *["--continue"] * resume, prompt]

    def read(self, path):
        return Call("read", {"filePath": path})

    def write(self, path, text):
        return (yield Call("write", {"filePath": path, "content": text}))

    def run(self, command):
        return (yield Call("bash", {"command": command, "description": "Run"}))

    def delegate(self, type, prompt):
        task = {"description": "Help", "prompt": prompt, "subagent_type": type or "general"}
        return (yield Call("task", task))
