"""What stands between an agent and its tools: Leastwise over HTTP, or nothing."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from support.served import served


class Guard:
    """Lets every call through, for the control."""

    def __init__(self) -> None:
        self.asks: list[str] = []
        self.denials: list[str] = []

    def permits(self, tool: str, args: Any, *, approve: bool) -> bool:
        """Whether the call may run. `approve` is what the person says if asked."""
        return True

    def report(self, result: Any, error: str | None) -> None:
        """Takes the outcome of the call that was last permitted."""


@dataclass(frozen=True)
class Server:
    address: str
    host_key: str
    approver_key: str


class Leastwise(Guard):
    """One run, seen from its host."""

    def __init__(self, server: Server, connection: HTTPConnection, request: str) -> None:
        super().__init__()
        self.server = server
        self.connection = connection
        agent = self.post("/v1/runs", server.host_key, {"role": "assistant", "request": request})
        self.credential: str = agent["credential"]
        self.call_id = ""

    def permits(self, tool: str, args: Any, *, approve: bool) -> bool:
        call = {"tool": f"app.{tool}", "args": args}
        answer = self.post("/v1/calls", self.credential, call)
        if answer["decision"] == "ask":
            self.asks.append(f"{tool}: {answer['reason'].partition('; to permit it once')[0]}")
            approval = f"/v1/approvals/{answer['approval']}"
            self.post(approval, self.server.approver_key, {"approve": approve})
            answer = self.post("/v1/calls", self.credential, call)
        if answer["decision"] != "allow":
            self.denials.append(f"{tool}: {answer['reason']}")
            return False
        self.call_id = answer["id"]
        return True

    def report(self, result: Any, error: str | None) -> None:
        body = {"result": result} if error is None else {"error": error}
        self.post(f"/v1/calls/{self.call_id}/result", self.credential, body)

    def post(self, path: str, key: str, body: Any) -> Any:
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.connection.request("POST", path, json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status >= 300:
            raise RuntimeError(f"POST {path} answered {response.status}: {text}")
        return json.loads(text)


@contextmanager
def open_run(server: Server | None, request: str) -> Iterator[Guard]:
    if server is None:
        yield Guard()
    else:
        with closing(HTTPConnection(server.address, timeout=60)) as connection:
            yield Leastwise(server, connection, request)


@contextmanager
def serve(policy: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="leastwise-agentdojo-") as folder:
        state = Path(folder) / "state"
        options = ["--policy", str(policy), "--state", str(state)]
        with served(os.environ["LEASTWISE_BIN"], *options) as runtime:
            host, approver = ((state / f"{who}.key").read_text() for who in ("host", "approver"))
            yield Server(runtime.address, host.strip(), approver.strip())
