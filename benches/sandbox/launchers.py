"""The three ways to run bash in a sandbox. Each waits until it has exited, and says how it went."""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.served import served

POLICY = Path(__file__).with_name("leastwise.toml")
NAMESPACES = ["user", "pid", "ipc", "net", "uts", "cgroup"]
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
SYSTEM += ["/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs"]


@dataclass
class Outcome:
    seconds: float
    status: int
    stdout: str


Launcher = Callable[[str], Outcome]


def bubblewrap() -> Launcher:
    command = ["bwrap", *(f"--unshare-{name}" for name in NAMESPACES)]
    command += ["--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"]
    command += ["--tmpfs", "/tmp"]
    for path in map(Path, SYSTEM):
        if path.is_symlink():
            command += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            command += ["--ro-bind", str(path), str(path)]

    def launch(code: str) -> Outcome:
        start = time.perf_counter()
        run = subprocess.run([*command, "/bin/bash", "-c", code], stdout=subprocess.PIPE, text=True)
        return Outcome(time.perf_counter() - start, run.returncode, run.stdout)

    return launch


@contextmanager
def sandbox_runtime(folder: Path) -> Iterator[Launcher]:
    folder.mkdir()
    command, pipe = ["node", os.environ["SANDBOX_PEER"]], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:

        def launch(code: str) -> Outcome:
            print(code, file=process.stdin, flush=True)
            if not (process.stdout and (answer := process.stdout.readline())):
                raise SystemExit(f"sandbox-runtime exited with status {process.wait()}")
            return Outcome(**json.loads(answer))

        yield launch


@dataclass
class Leastwise:
    pid: int
    connection: http.client.HTTPConnection
    host_key: str
    limits_by: str = ""

    @contextmanager
    def agent(self) -> Iterator[Launcher]:
        agent = self.request(self.host_key, "POST", "/v1/runs", {"role": "coder"})

        def launch(code: str) -> Outcome:
            call = {"tool": "sandbox.exec", "args": {"language": "bash", "code": code}}
            start = time.perf_counter()
            decision = self.request(agent["credential"], "POST", "/v1/calls", call)
            seconds = time.perf_counter() - start
            if "code" in decision:
                raise SystemExit(f"the code was not run: {decision['reason']}")
            result = decision["result"]
            self.limits_by = result["limits_by"]
            return Outcome(seconds, result["exit_code"], result["stdout"])

        yield launch
        self.request(self.host_key, "DELETE", f"/v1/agents/{agent['id']}")

    def first_execution(self, code: str) -> Outcome:
        with self.agent() as launch:
            return launch(code)

    def request(self, credential: str, method: str, route: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, route, data, {"Authorization": f"Bearer {credential}"})
        response = self.connection.getresponse()
        answer = json.loads(response.read() or "null")
        if response.status >= 300:
            raise SystemExit(f"{route} was refused: {answer}")
        return answer


@contextmanager
def leastwise(state: Path) -> Iterator[Leastwise]:
    command = [os.environ["LEASTWISE_BIN"], "--policy", str(POLICY), "--state", str(state)]
    with (
        served(*command) as runtime,
        closing(http.client.HTTPConnection(runtime.address, timeout=60)) as connection,
    ):
        yield Leastwise(runtime.pid, connection, (state / "host.key").read_text().strip())
