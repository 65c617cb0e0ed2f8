"""Starts and stops the proxies under test, each in front of its own echo server."""

import json
import os
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from client import Client

from support.served import served

POLICY = Path(__file__).with_name("leastwise.toml")
# At their default levels they would log every call.
PEERS = {
    "mcp-proxy": ["--log-level", "ERROR", "gateway-bench", "echo"],
    "stdio2http": ["--log-level", "error", "--command", "gateway-bench", "--arg", "echo"],
}


@dataclass
class Proxy:
    pid: int
    port: int
    credentials: list[str]


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def read_line(process: subprocess.Popen[str]) -> str:
    if process.stdout and (line := process.stdout.readline()):
        return str(line)
    raise SystemExit(f"a process that the benchmark needs exited with status {process.wait()}")


@contextmanager
def peer(name: str, callers: int) -> Iterator[Proxy]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with running(name, "--host", "127.0.0.1", "--port", str(port), *PEERS[name]) as process:
        while not is_listening(port):
            if process.poll() is not None:
                raise SystemExit(f"{name} exited with status {process.returncode}")
            time.sleep(0.05)
        yield Proxy(process.pid, port, ["ignored"] * callers)


def memory_mib(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Leastwise:
    def __init__(self, state: Path) -> None:
        self.state = state
        binary = os.environ["LEASTWISE_BIN"]
        self.command = [binary, "--policy", str(POLICY), "--state", str(state)]

    @contextmanager
    def serve(self, callers: int, folder: Path) -> Iterator[Proxy]:
        with served(*self.command) as runtime:
            credentials = [self.open_run(runtime.port, folder) for _ in range(callers)]
            yield Proxy(runtime.pid, runtime.port, credentials)

    def host_key(self) -> str:
        return (self.state / "host.key").read_text().strip()

    def open_run(self, port: int, folder: Path, role: str = "caller") -> str:
        with closing(Client(port, self.host_key())) as host:
            run = host.post("/v1/runs", role=role, params={"folder": str(folder)}, request="Hi")
        return str(run["credential"])

    def check_record(self, calls: int, callers: int) -> None:
        """The record is intact, and has a decision and a result for every call that was made."""
        audit = subprocess.run([*self.command, "audit", "verify"], capture_output=True, text=True)
        if audit.returncode:
            raise SystemExit(f"audit verify failed: {audit.stdout}{audit.stderr}")
        log = subprocess.check_output([*self.command, "log", "--json"])
        allowed: Counter[str] = Counter()
        results = 0
        for record in map(json.loads, log.splitlines()):
            if record["kind"] == "call" and record["decision"] == "allow":
                allowed[record["agent"]] += 1
            results += record["kind"] == "result"
        if (allowed.total(), results, len(allowed)) != (calls, calls, callers):
            raise SystemExit(
                f"{callers} agents made {calls} calls, but the record has {allowed.total()} "
                f"allowed calls by {len(allowed)} agents, and {results} results"
            )
