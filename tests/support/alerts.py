"""Reading alerts, and a loopback server for what the runtime sends out."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from support.harness import BINARY
from support.raw_mcp import PATIENCE


def alerts(leastwise, **params):
    """Newest first."""
    response = leastwise.host.get("/v1/alerts", params=params)
    assert response.status_code == 200, response.text
    return response.json()["alerts"]


def raised(agent):
    """The open alerts of an agent's run."""
    return alerts(agent.leastwise, run=agent.run)


def kinds(agent):
    return sorted(alert["kind"] for alert in raised(agent))


def acknowledge(leastwise, alert):
    response = leastwise.host.post(f"/v1/alerts/{alert['id']}/acknowledge")
    assert response.status_code == 200, response.text
    return response.json()


def left_in(state):
    """The alerts in a state folder, oldest first, each with the `records` of its evidence."""

    def cli(*words):
        command = [BINARY, "--state", state, *words, "--json"]
        return subprocess.run(command, stdout=subprocess.PIPE).stdout

    records = {record["id"]: record for record in map(json.loads, cli("log").splitlines())}
    found = reversed(json.loads(cli("alerts"))["alerts"])
    return [alert | {"records": [records[id] for id in alert["evidence"]]} for alert in found]


class Receiver(ThreadingHTTPServer):
    """Keeps each POST, and answers it with `status` once `answering` is set. Before that
    come the answers in `first`, each a status and headers. With a `context` it speaks HTTPS."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.first = []
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.heard, self.status, self.answering = [], 200, threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The runtime may have stopped before the answer."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, more = self.server.first.pop(0) if self.server.first else (self.server.status, {})
        headers = {name.lower(): value for name, value in self.headers.items()}
        post = SimpleNamespace(path=self.path, headers=headers, body=body, status=status)
        post.time = time.time()
        self.server.heard.append(post)
        if status is None:
            return
        self.server.answering.wait(PATIENCE)
        self.send_response(status)
        for name, value in {"Location": "/elsewhere", **more}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
