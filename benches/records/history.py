"""Fills a store with a few real runs and many copies."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

from runtime import Runtime

from support.copies import Copier

REQUEST = "Find out what changed last quarter."
SEARCHES = 20


@dataclass
class Sample:
    """A real run, and its last call."""

    run: str
    call: str
    records: int


def fill(runtime: Runtime, records: int, samples: int) -> list[Sample]:
    """Spreads the real runs evenly through a record of about this size."""
    made = []
    with runtime.serving(), closing(sqlite3.connect(runtime.state / "leastwise.db")) as database:
        [public] = runtime.request("/.well-known/jwks.json")["keys"]
        copier = Copier(runtime.state, public["kid"], database)
        for step in range(1, samples + 1):
            made.append(real_run(runtime))
            copier.copy(made[-1].run, until=records * step // samples)
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return made


def real_run(runtime: Runtime) -> Sample:
    lead = runtime.request("/v1/runs", {"role": "lead", "request": REQUEST})
    worker = runtime.request("/v1/agents", {"role": "worker", "task": "research", "body": {}}, lead)
    runtime.request("/v1/inbox/open", {}, worker)
    for number in range(SEARCHES):
        search = {"tool": "app.search", "args": {"query": f"sales in region {number}"}}
        call = runtime.request("/v1/calls", search, worker)["id"]
        runtime.request(f"/v1/calls/{call}/result", {"result": "They rose."}, worker)
    return Sample(lead["run"], call, len(runtime.cli("log", "--run", lead["run"]).splitlines()))
