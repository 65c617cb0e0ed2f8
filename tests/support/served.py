"""Starts the runtime for a benchmark."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Served:
    pid: int
    port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"


@contextmanager
def served(*command: str) -> Iterator[Served]:
    """`command` is the binary, with its policy and state."""
    words = [*command, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and (ready := process.stdout.readline())):
                raise SystemExit(f"the runtime exited with status {process.wait()}")
            yield Served(process.pid, int(json.loads(ready)["url"].rpartition(":")[2]))
        finally:
            process.terminate()
