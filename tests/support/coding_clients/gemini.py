"""Gemini CLI."""

from support.coding_clients.apis import DONE, GenerateContent
from support.coding_clients.client import Client, put
from support.coding_clients.steps import Call

SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "model": {"name": "gemini-2.5-pro", "disableLoopDetection": True},
    "tools": {"useRipgrep": False},
}


class Gemini(Client):
    name = "gemini"
    api = GenerateContent()
    options = ("--approval-mode", "yolo")
    settings, free_key = ".gemini/settings.json", "$schema"

    def configure(self, url):
        put(self.home / ".gemini/settings.json", SETTINGS)
        # Otherwise its file tools keep to the project.
        self.options += ("--include-directories", str(self.project.parent))
        self.env |= {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def command(self, prompt, resume):
        return ["gemini", "-p", prompt, *self.options, *["--resume", "latest"] * resume]

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def write(self, path, text):
        return (yield Call("write_file", {"file_path": path, "content": text}))

    def run(self, command):
        return (yield Call("run_shell_command", {"command": command}))

    def delegate(self, type, prompt):
        return (yield Call("invoke_agent", {"agent_name": type or "generalist", "prompt": prompt}))

    def finish(self, request):
        if any(tool["name"] == "complete_task" for tool in self.api.tools(request)):
            return Call("complete_task", {"result": {"response": DONE}})
        return None
