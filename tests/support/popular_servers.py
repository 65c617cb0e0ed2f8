"""Twenty servers that people use, each with dummy credentials and no way out but loopback."""

import contextlib
import json
import os
import shutil

from support.harness import PEERS, ROOT, table
from support.raw_mcp import StdioClient
from support.real_servers import NODE

PRELOAD = ROOT / "tests/support/servers/loopback_only.cjs"
# The discard port, where nothing listens.
CLOSED = "http://127.0.0.1:9"
DUMMY = "dummy-credential-for-tests"


def node(program, group="popular"):
    return [NODE, "--require", PRELOAD, PEERS / group / "node_modules/.bin" / program]


def python(program, group="popular/python"):
    return [PEERS / group / "bin" / program]


COMMANDS = {
    "aws-documentation": python("awslabs.aws-documentation-mcp-server"),
    "brave-search": node("brave-search-mcp-server"),
    "chrome-devtools": [
        *node("chrome-devtools-mcp"),
        *("--no-usage-statistics", "--no-performance-crux", "--browser-url", CLOSED),
    ],
    "context7": node("context7-mcp"),
    "duckduckgo": python("duckduckgo-mcp-server"),
    "eslint": node("mcp"),
    "everything": node("mcp-server-everything", "node"),
    "excel": [*python("excel-mcp-server"), "stdio"],
    "fetch": python("mcp-server-fetch", "servers"),
    "filesystem": [*node("mcp-server-filesystem", "node"), "."],
    "git": python("mcp-server-git", "servers"),
    "github": node("mcp-server-github"),
    "memory": node("mcp-server-memory"),
    "notion": node("notion-mcp-server"),
    "playwright": [*node("playwright-mcp"), "--config", "browser.json"],
    "postgres": node("mcp-server-postgres"),
    "sequential-thinking": node("mcp-server-sequential-thinking"),
    "slack": node("mcp-server-slack"),
    "tavily": node("tavily-mcp"),
    "time": python("mcp-server-time"),
}


class Popular:
    """One of them, which works in `folder`. `api` is the URL of a stand-in for its service."""

    def __init__(self, name, folder, *words, api=CLOSED):
        folder.mkdir(exist_ok=True)
        self.name, self.folder = name, folder
        self.command = [str(word) for word in (*COMMANDS[name], *words)]
        self.env = {
            "HOME": str(folder),
            "MEMORY_FILE_PATH": str(folder / "memory.jsonl"),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), CLOSED),
            "NO_PROXY": "localhost,127.0.0.1",
            **dict.fromkeys(("STAND_IN", "BASE_URL", "CONTEXT7_API_URL"), api),
            **dict.fromkeys(("BRAVE_API_KEY", "TAVILY_API_KEY", "NOTION_TOKEN"), DUMMY),
            **dict.fromkeys(("SLACK_BOT_TOKEN", "SLACK_TEAM_ID"), DUMMY),
            "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1",
            "DO_NOT_TRACK": "1",
        }
        if name == "context7":
            # It would send even a request for loopback through the proxy.
            del self.env["HTTP_PROXY"], self.env["HTTPS_PROXY"]
        if name == "playwright":
            (folder / "browser.json").write_text(json.dumps(browser_settings()))

    def table(self, **keys):
        """Its part of a policy."""
        endpoint = {"command": self.command, "env": self.env, "cwd": self.folder}
        return table(f"servers.{self.name}", **endpoint | keys)

    @contextlib.contextmanager
    def direct(self):
        """An unprotected client."""
        env = {"PATH": os.environ["PATH"], **self.env}
        with StdioClient(self.command, env=env, cwd=self.folder) as client:
            yield client.greet()
            if self.name == "postgres":
                # Its idle connection would keep it alive for ten seconds.
                client.process.terminate()


def browser_settings():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, found), None)
    assert path, "there is no Chromium on PATH; run scripts/install-peers browser"
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    launch = {"executablePath": path, "headless": True, "chromiumSandbox": False, "args": offline}
    return {"browser": {"browserName": "chromium", "isolated": True, "launchOptions": launch}}
