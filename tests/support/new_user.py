"""Someone who has a home folder, a project and an MCP client, and no policy yet."""

import json
import os
import re
import subprocess
import tomllib

from support.harness import BINARY, PATH, PEERS
from support.raw_mcp import PATIENCE, StdioClient
from support.real_servers import command, repository


def entry(words, **keys):
    return {"command": str(words[0]), "args": [str(word) for word in words[1:]], **keys}


def real(profile, *words):
    return entry(command(profile, *words))


def lenient(text):
    """JSON with a byte order mark, comments and trailing commas."""
    bare = re.sub(r"(^|\s)//.*$|/\*.*?\*/", "", text.lstrip("\ufeff"), flags=re.MULTILINE)
    return json.loads(re.sub(r",(\s*[}\]])", r"\1", bare))


class Newcomer:
    def __init__(self, folder, cleanup):
        self.home, self.cleanup = folder / "home", cleanup
        self.project = repository(self.home / "my project")
        self.config, self.policy = self.project / ".mcp.json", self.project / "leastwise.toml"
        (self.home / ".gitconfig").write_text("[user]\nname = Ann\nemail = ann@good.test\n")
        self.env = {"PATH": PATH, "HOME": str(self.home)}

    def with_clients(self):
        """The coding clients are installed, and the state folder is `state`, beside the home."""
        self.env["PATH"] = f"{PEERS / 'clients/bin'}{os.pathsep}{PATH}"
        self.env["XDG_STATE_HOME"] = str(self.home.parent / "state")
        return self

    def has(self, servers, file=None, place=("mcpServers",)):
        self.config = file or self.config
        for key in reversed(place):
            servers = {key: servers}
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(json.dumps(servers, indent=2) + "\n")
        return self.config.read_bytes()

    def run(self, *words, status=0, cwd=None):
        """All that the command printed."""
        options = {"env": self.env, "cwd": cwd or self.project, "timeout": 2 * PATIENCE}
        done = subprocess.run([BINARY, *words], capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def servers(self, place=("mcpServers",)):
        found = lenient(self.config.read_text())
        for key in place:
            found = found[key]
        return found

    def gateway(self, place=("mcpServers",)):
        entries = self.servers(place).values()
        [found] = [each for each in entries if each.get("command") == os.path.realpath(BINARY)]
        return found

    def client(self, place=("mcpServers",), inputs=None):
        """Starts the gateway's entry as a client does: anywhere, with its variables filled in."""

        def fill(found):
            name, _, default = found[1].removeprefix("env:").partition(":-")
            return (self.env | (inputs or {})).get(name, default)

        gateway = self.gateway(place)
        env = {k: re.sub(r"\$\{(.*?)\}", fill, v) for k, v in gateway.get("env", {}).items()}
        client = StdioClient([gateway["command"], *gateway["args"]], env=self.env | env, cwd="/")
        return self.cleanup.enter_context(client).greet()

    def approve(self):
        [question] = json.loads(self.run("approve", "--json"))["approvals"]
        self.run("approve", question["id"])

    def written(self):
        return tomllib.loads(self.policy.read_text())
