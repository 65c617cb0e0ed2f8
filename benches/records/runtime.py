"""One `leastwise serve` with a store of its own."""

import http.client
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support.served import served

POLICY = Path(__file__).with_name("leastwise.toml")
BEHIND = "The search index is catching up"


class Runtime:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.command = [os.environ["LEASTWISE_BIN"], "--policy", str(POLICY), "--state", str(state)]

    @contextmanager
    def serving(self) -> Iterator[None]:
        with served(*self.command) as runtime:
            self.connection = http.client.HTTPConnection(runtime.address, timeout=60)
            self.host = (self.state / "host.key").read_text().strip()
            yield
            self.connection.close()

    def request(self, route: str, body: object = None, agent: Any = None) -> Any:
        """A GET if there is no body, and the host's if there is no agent."""
        headers = {"Authorization": f"Bearer {agent['credential'] if agent else self.host}"}
        if body is None:
            self.connection.request("GET", route, headers=headers)
        else:
            self.connection.request("POST", route, json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        if response.status >= 300:
            raise SystemExit(f"{route} was refused: {answer}")
        return answer

    def log_in(self) -> None:
        link = urlsplit(self.cli("console").strip())
        self.connection.request("GET", f"{link.path}?{link.query}")
        with self.connection.getresponse() as response:
            response.read()
            self.cookie = response.headers["Set-Cookie"].partition(";")[0]

    def index(self) -> str:
        """The console's first use indexes the whole record. It returns the list of records."""
        while BEHIND in (page := self.page("/console/records")):
            pass
        # The runtime may hang up while another one indexes. The next request connects again.
        self.connection.close()
        return page

    def page(self, route: str) -> str:
        self.connection.request("GET", route, headers={"Cookie": self.cookie})
        response = self.connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{route} gave the status {response.status}")
        return response.read().decode()

    def cli(self, *words: str) -> str:
        return subprocess.check_output([*self.command, *words], text=True)
