"""Starts Leastwise and speaks its HTTP API, for the examples."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx


class Refused(Exception):
    """Something didn't go through. `decision` is `ask` if a person could still approve it."""

    def __init__(self, code: str, reason: str, decision: str = "deny") -> None:
        super().__init__(reason)
        self.code = code
        self.decision = decision


class Runtime:
    """One `leastwise serve`, seen from its host."""

    def __init__(self, policy: Path, state: Path) -> None:
        self.state = state
        self.command = [os.environ["LEASTWISE_BIN"], "--policy", str(policy), "--state", str(state)]

    def __enter__(self) -> Self:
        serve = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        log = self.state.with_name("leastwise.log")
        with log.open("a") as errors:
            self.process = subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=errors)
        if not (ready := self.process.stdout and self.process.stdout.readline()):
            raise SystemExit(f"leastwise serve didn't start:\n{log.read_text()}")
        self.http = httpx.Client(base_url=json.loads(ready)["url"], timeout=60, trust_env=False)
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        self.process.terminate()
        self.process.communicate()

    def kill_and_restart(self) -> None:
        self.process.kill()
        self.__exit__()
        self.__enter__()

    def open_run(self, role: str, request: str) -> "Agent":
        key = (self.state / "host.key").read_text().strip()
        agent = self.request(key, "POST", "/v1/runs", {"role": role, "request": request})
        return Agent(self, agent["id"], agent["credential"])

    def cli(self, *args: str) -> str:
        return subprocess.check_output([*self.command, *args], text=True)

    def request(self, credential: str, method: str, route: str, body: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {credential}"}
        response = self.http.request(method, route, json=body, headers=headers)
        answer = response.json()
        if response.is_error:
            raise Refused(answer["code"], answer["detail"])
        return answer


@dataclass
class Agent:
    runtime: Runtime
    id: str
    credential: str

    def spawn(self, role: str, **options: Any) -> "Agent":
        child = self.post("/v1/agents", role=role, **options)
        return Agent(self.runtime, child["id"], child["credential"])

    def call(self, tool: str, args: dict[str, Any], run: Callable[..., Any] | None = None) -> Any:
        """`run` is the tool, if the host runs it. It gets the arguments as they were checked."""
        answer = self.post("/v1/calls", tool=tool, args=args)
        if "code" in answer:
            raise Refused(answer["code"], answer["reason"], answer["decision"])
        if run is None:
            return answer["result"]
        return self.post(f"/v1/calls/{answer['id']}/result", result=run(**answer["args"]))["result"]

    def send(self, to: "Agent", kind: str, body: Any, **options: Any) -> str:
        """Returns the envelope, which also waits in the recipient's inbox."""
        return str(self.post("/v1/messages", to=to.id, kind=kind, body=body, **options)["envelope"])

    def open(self, envelope: str) -> Any:
        return self.post("/v1/messages/open", envelope=envelope)["body"]

    def inbox(self) -> list[str]:
        letters = self.runtime.request(self.credential, "GET", "/v1/inbox")["messages"]
        return [letter["envelope"] for letter in letters]

    def post(self, route: str, **body: Any) -> Any:
        return self.runtime.request(self.credential, "POST", route, body)
