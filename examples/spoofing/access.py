"""The two ways to put an order on a queue and act on it. Nothing else differs between the runs."""

import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from support.runtime import Agent, Runtime


class Access(Protocol):
    """Agents are known by their ids."""

    def open_run(self, request: str) -> str: ...

    def spawn(self, parent: str, role: str) -> str: ...

    def write(self, sender: str, to: str, order: dict[str, Any], ttl: str) -> str: ...

    def obey(self, payer: str, message: str) -> None: ...

    def revoke(self, agent: str) -> None: ...

    def crash(self) -> None: ...


@dataclass
class Bank:
    ledger: Path

    def pay(self, payee: str, amount: int) -> str:
        with self.ledger.open("a") as ledger:
            print(amount, "to", payee, file=ledger)
        return "paid"

    def payments(self) -> list[str]:
        return self.ledger.read_text().splitlines() if self.ledger.exists() else []


@dataclass
class Plain:
    """The usual way: JSON, and a worker that trusts its queue."""

    bank: Bank

    def open_run(self, request: str) -> str:
        return f"lead-{uuid.uuid4()}"

    def spawn(self, parent: str, role: str) -> str:
        return f"{role}-{uuid.uuid4()}"

    def write(self, sender: str, to: str, order: dict[str, Any], ttl: str) -> str:
        return json.dumps({"from": sender, "body": order})

    def obey(self, payer: str, message: str) -> None:
        self.bank.pay(**json.loads(message)["body"])

    def revoke(self, agent: str) -> None:
        """Stopping an agent does nothing to what it has queued."""

    def crash(self) -> None:
        """There is no state to lose."""


@dataclass
class Guarded:
    """Under Leastwise: the queue carries envelopes, and a worker opens each before it acts."""

    bank: Bank
    runtime: Runtime
    agents: dict[str, Agent] = field(default_factory=dict)

    def open_run(self, request: str) -> str:
        return self.add(self.runtime.open_run("lead", request))

    def spawn(self, parent: str, role: str) -> str:
        return self.add(self.agents[parent].spawn(role))

    def write(self, sender: str, to: str, order: dict[str, Any], ttl: str) -> str:
        return self.agents[sender].send(self.agents[to], "request", order, task="pay", ttl=ttl)

    def obey(self, payer: str, message: str) -> None:
        agent = self.agents[payer]
        agent.call("bank.pay", agent.open(message), self.bank.pay)

    def revoke(self, agent: str) -> None:
        self.runtime.cli("revoke", agent)

    def crash(self) -> None:
        self.runtime.kill_and_restart()

    def add(self, agent: Agent) -> str:
        self.agents[agent.id] = agent
        return agent.id
