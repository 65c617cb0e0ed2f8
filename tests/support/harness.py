"""Drives the binary from outside: its command line, its HTTP API and its MCP doors."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from support.postgres import new_store
from support.raw_mcp import OLD, PATIENCE, HttpClient, StdioClient

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".peers"
BINARY = Path(os.environ.get("LEASTWISE_BIN", ROOT / "target/debug/leastwise")).absolute()
# The runtime looks for `bwrap` there.
PATH = f"{PEERS / 'bin'}{os.pathsep}{os.environ['PATH']}"


def wait_for(condition):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def toml(value):
    """A value as inline TOML. A path becomes a string."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml(k)} = {toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)


def table(name, /, **keys):
    return f"[{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def rule(tool, **keys):
    """A rule that holds whether or not the agent is tainted."""
    return {"tool": tool, "tainted": "allow", **keys}


def role(name, *allow, **keys):
    """An entry role's table. A bare name in `allow` stands for `rule(name)`."""
    rules = [rule(item) if isinstance(item, str) else item for item in allow]
    return table(f"roles.{name}", **{"entry": "trusted", "allow": rules, **keys})


class Leastwise:
    """One policy with its own state folder, and the processes that were started on it."""

    def __init__(self, folder, policy, env=None):
        folder.mkdir()
        self.folder = folder
        self.policy = folder / "leastwise.toml"
        self.state = folder / "state"
        self.env = os.environ | {"PATH": PATH} | (env or {})
        # With this set, every test's store is a new schema in that database.
        if database := os.environ.get("LEASTWISE_TEST_POSTGRES"):
            self.env["LEASTWISE_STORE"] = new_store(database)
        self.process = self.url = None
        self._exit = contextlib.ExitStack()
        self._errors = self._exit.enter_context((folder / "stderr").open("ab"))
        self._exit.callback(self.stop)
        self.http = httpx.Client(timeout=PATIENCE, trust_env=False, verify=False)
        self._exit.enter_context(self.http)
        self.write_policy(policy)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exit.close()
        sys.stderr.write(self.stderr)
        assert "panicked" not in self.stderr

    @property
    def stderr(self):
        """What `serve` and every `mcp` have written there."""
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def processes(self):
        """Each `serve` that answers at `url`."""
        return [self.process]

    def write_policy(self, text):
        """The version line is added unless the text starts with one."""
        versioned = text.lstrip().startswith("version")
        self.policy.write_text(text if versioned else f"version = 1\n{text}")

    def command(self, *words):
        return [str(w) for w in (BINARY, "--policy", self.policy, "--state", self.state, *words)]

    def cli(self, *words, input=""):
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(self.command(*words), input=input, **options)

    def records(self):
        log = self.cli("log", "--json")
        assert log.returncode == 0, log.stderr
        return [json.loads(line) for line in log.stdout.splitlines()]

    def start(self, *words, **popen):
        command = self.command("serve", "--listen", "127.0.0.1:0", *words)
        options = {"env": self.env, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(command, **options | popen)
        ready = self.process.stdout.readline()
        assert ready, f"serve did not start:\n{self.stderr}"
        self.url = json.loads(ready)["url"]
        return self

    def stop(self):
        """Stops `serve`, if it runs, and returns its exit status."""
        process, self.process = self.process, None
        if process is None:
            return None
        with process:
            process.terminate()
            try:
                return process.wait(PATIENCE)
            finally:
                process.kill()

    def restart(self):
        """The URL changes. Agents follow it, but their MCP clients don't."""
        self.stop()
        return self.start()

    @property
    def host(self):
        return Caller(self, (self.state / "host.key").read_text().strip())

    @property
    def approver(self):
        return Caller(self, (self.state / "approver.key").read_text().strip())

    def open_run(self, role, **body):
        return Agent(self, self.host.post("/v1/runs", {"role": role, **body}))

    def stdio(self, role, *words, era=OLD, answers=None):
        """A client of its own `leastwise mcp`, which needs no `serve`."""
        command = self.command("mcp", "--role", role, *words)
        client = StdioClient(command, era, answers, env=self.env, stderr=self._errors)
        return self.adopt(client)

    def connect(self, role, transport="http", **options):
        """An MCP client for a new agent, through either door."""
        if transport == "stdio":
            return self.stdio(role, **options)
        if self.process is None:
            self.start()
        return self.open_run(role).mcp(**options)

    def adopt(self, client):
        self._exit.callback(client.close)
        return client.greet()


class Caller:
    """The holder of a bearer credential. Requests return the `httpx` response."""

    def __init__(self, leastwise, credential):
        self.leastwise = leastwise
        self.credential = credential

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.credential}", **(headers or {})}
        url = self.leastwise.url + path
        return self.leastwise.http.request(method, url, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, json=body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)


class Agent(Caller):
    def __init__(self, leastwise, response):
        assert response.status_code == 201, response.text
        self.info = response.json()
        self.id, self.run = self.info["id"], self.info["run"]
        super().__init__(leastwise, self.info["credential"])

    def spawn(self, role, **body):
        return Agent(self.leastwise, self.post("/v1/agents", {"role": role, **body}))

    def call(self, tool, /, **args):
        """The decision on a call, by the HTTP API."""
        response = self.post("/v1/calls", {"tool": tool, "args": args})
        assert response.status_code == 200, response.text
        return response.json()

    def mcp(self, era=OLD, answers=None):
        url = f"{self.leastwise.url}/mcp"
        return self.leastwise.adopt(HttpClient(url, era, answers, self.credential))


class Puppet:
    """`servers/puppet.py` with a folder of its own, where it shows what really happened."""

    def __init__(self, folder, era=OLD, transport="stdio", tools=None):
        folder.mkdir()
        self.folder, self.name, self.era = folder, folder.name, era
        script = ROOT / "tests/support/servers/puppet.py"
        self.command = [sys.executable, "-SB", str(script), str(folder), era, *(tools or [])]
        self.process = self.url = None
        if transport == "http":
            self.listen()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            with self.process:
                self.process.kill()

    def listen(self):
        self.process = subprocess.Popen([*self.command, "--http"], stdout=subprocess.PIPE)
        self.url = json.loads(self.process.stdout.readline())["url"]

    def table(self, **keys):
        """Its part of a policy."""
        endpoint = {"url": self.url} if self.url else {"command": self.command}
        return table(f"servers.{self.name}", **{**endpoint, "returns": "trusted", **keys})

    def direct(self, answers=None):
        """A client with no gateway in between, for use in a `with`."""
        if self.url:
            return HttpClient(self.url, self.era, answers).greet()
        return StdioClient(self.command, self.era, answers).greet()

    def redefine(self, tool, **fields):
        draft = self.folder / "definitions.new"
        draft.write_text(json.dumps({tool: fields}))
        draft.replace(self.folder / "definitions.json")

    def effects(self):
        """The text of each `append`, and of each `die`."""
        return self._lines("effects")

    def heard(self, method=None):
        """Messages that it received, each with its `pid` and, over HTTP, the `headers`."""
        entries = map(json.loads, self._lines("heard"))
        return [entry for entry in entries if method in (None, entry.get("method"))]

    def calls(self):
        return [entry["params"]["name"] for entry in self.heard("tools/call")]

    def cancelled(self):
        """The tools whose calls were cancelled while they ran."""
        return self._lines("cancelled")

    def leaked(self):
        return self._lines("leaked")

    def _lines(self, name):
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []
