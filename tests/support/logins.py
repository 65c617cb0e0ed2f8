"""A server that needs a login, and a person with a browser."""

import contextlib
import json
import re
import subprocess
from urllib.parse import urljoin

import httpx

from support.harness import PEERS, ROOT, table
from support.raw_mcp import PATIENCE


class Protected:
    """`servers/protected.cjs`: a real SDK's server, behind a real authorization server."""

    def __init__(self):
        command = [PEERS / "bin/node", ROOT / "tests/support/servers/protected.cjs"]
        env = {"NODE_PATH": str(PEERS / "node/node_modules")}
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.http = httpx.Client(timeout=PATIENCE, trust_env=False, verify=False)
        self.earlier = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        with self.process:
            self.process.kill()

    def reset(self):
        self.earlier = self.control(life=3600, hold=False, down=False)
        return self

    def table(self, **keys):
        return table("servers.notes", **{"url": self.url, "returns": "trusted", **keys})

    def control(self, **orders):
        """`forget` drops every access token, and `end` every grant. The rest are its settings."""
        return self.http.post(urljoin(self.url, "/control"), json=orders).json()

    def seen(self, what):
        """Its `events`, `tokens` or `effects` since the last reset."""
        return self.control()[what][len(self.earlier.get(what, [])) :]

    def accepts(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return self.http.get(self.url, headers=headers).status_code != 401


def browse(address, stop_at=None):
    """Follows redirects, and returns the last page, or the first address that has `stop_at`."""
    with httpx.Client(timeout=PATIENCE, trust_env=False, verify=False) as browser:
        while not (stop_at and address.startswith(stop_at)):
            page = browser.get(address)
            if not page.is_redirect:
                return page
            address = urljoin(address, page.headers["location"])
    return address


@contextlib.contextmanager
def logging_in(command, **popen):
    """Yields a `login` that runs. Its `address` is the one that it printed, if it did."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes, **popen) as process:
        try:
            process.said, process.address = "", None
            while not process.address and (line := process.stdout.readline()):
                process.said += line
                process.address = re.fullmatch(r"http\S+\n", line) and line.strip()
            yield process
            process.said += process.stdout.read()
            process.wait(PATIENCE)
        finally:
            process.kill()


def log_in(leastwise, server="notes"):
    """The finished process, with what it `said`."""
    command = leastwise.command("login", server, "--no-browser")
    with logging_in(command, env=leastwise.env) as process:
        if process.address:
            page = browse(process.address)
            assert "Leastwise" in page.text or "terminal" in page.text, page.text
    return process
