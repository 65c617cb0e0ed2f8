"""Remote servers that speak only the HTTP+SSE transport of 2024-11-05."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.harness import PEERS, ROOT, role, table, wait_for
from support.new_user import Newcomer
from support.raw_mcp import ERAS

WORKER = role("worker", "old.*")


@pytest.fixture
def old_server(cleanup):
    def start(path, *port):
        command = [PEERS / "mcp1/bin/python", ROOT / "tests/support/servers/old_sse.py", path]
        process = subprocess.Popen([*command, *map(str, port)], stdout=subprocess.PIPE)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process, json.loads(process.stdout.readline())["port"]

    return start


def test_it_works_in_both_eras_and_again_after_a_restart(serve, old_server):
    process, port = old_server("/events")
    keys = {"url": f"http://127.0.0.1:{port}/events", "headers": {"X-Team": "red"}}
    leastwise = serve(table("servers.old", **keys, returns="trusted") + WORKER)
    for era in ERAS:
        client = leastwise.connect("worker", era=era)
        assert client.tools() == ["add", "header"]
        call = {"name": "add", "arguments": {"a": 2, "b": 3}, "_meta": {"progressToken": "p"}}
        assert client.request("tools/call", **call).text == "5"
        assert client.heard("notifications/progress")
        assert client.call("header", name="x-team").text == "red"
    assert "Add in pairs." in client.result("server/discover")["instructions"]
    process.kill()
    process.wait()
    assert not client.call("add", a=1, b=1).ok
    old_server("/events", port)
    wait_for(lambda: client.call("add", a=1, b=1).text == "2")


def test_init_takes_it_in(tmp_path, cleanup, old_server):
    user, (_, port) = Newcomer(tmp_path, cleanup), old_server("/sse")
    user.has({"old": {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}})
    user.run("init", "--wrap")
    assert list(user.servers()) == ["leastwise"]
    assert user.client().tools() == ["add", "header"]


def test_an_endpoint_at_another_origin_gets_nothing(serve, puppet, cleanup):
    elsewhere = puppet(transport="http")

    class Pointer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"event: endpoint\ndata: {elsewhere.url}\n\n".encode())

    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Pointer))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    cleanup.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/sse"
    leastwise = serve(table("servers.old", url=url) + WORKER)
    assert leastwise.connect("worker").tools() == []
    assert "another origin" in leastwise.stderr and elsewhere.heard() == []
