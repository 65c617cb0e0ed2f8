"""Measures how much an agent that moves large messages slows a polite one."""

import json
from dataclasses import dataclass
from pathlib import Path

from client import NEW
from proxies import Leastwise, Proxy, read_line, running

LOADS = {"results": "10 MB results", "arguments": "1 MB arguments"}


@dataclass
class Latency:
    p50_us: float
    p99_us: float
    neighbour_calls: int = 0


def measure(scratch: Path, seconds: float) -> dict[str, Latency]:
    """The polite agent's latency `alone`, and beside each of the loads."""
    file = scratch / "files" / "note.txt"
    file.parent.mkdir()
    file.touch()
    path, leastwise = json.dumps(str(file))[1:-1], Leastwise(scratch / "state")
    with leastwise.serve(1, file.parent) as proxy:
        route = [
            path,
            NEW,
            str(proxy.port),
            leastwise.open_run(proxy.port, file.parent, "neighbour"),
        ]
        figures = {"alone": polite(proxy, path, seconds)}
        for load in LOADS:
            with running("gateway-bench", "neighbour", load, *route) as neighbour:
                read_line(neighbour)
                figures[load] = polite(proxy, path, seconds)
                if neighbour.poll() is not None:
                    raise SystemExit("the neighbour stopped before the measurement ended")
                neighbour.terminate()
                figures[load].neighbour_calls = len(list(neighbour.stdout or []))
    return figures


def polite(proxy: Proxy, path: str, seconds: float) -> Latency:
    route = [path, NEW, str(proxy.port), *proxy.credentials]
    with running("gateway-bench", "polite", str(seconds), "read", *route) as caller:
        read_line(caller)
        print(file=caller.stdin, flush=True)
        timed = json.loads(read_line(caller))
    return Latency(timed["p50"] * 1e6, timed["p99"] * 1e6)
