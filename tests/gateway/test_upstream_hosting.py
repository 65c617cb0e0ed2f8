"""What stands before a hosted server lets the gateway through, as it does the official client."""

import contextlib
import http.client
import itertools
import json
import subprocess
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.harness import PEERS, ROOT, role, table
from support.raw_mcp import NEW, PATIENCE
from support.real_clients import CLIENTS

TEXT = "żółw €🙂\r\n漢\u2028"


class Edge(BaseHTTPRequestHandler):
    """Passes everything on. Each subclass has one habit."""

    def refuses(self):
        return False

    def extra(self):
        return []

    def pieces(self, response):
        return iter(response.read1, b"")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.message = json.loads(body or "{}")
        if status := self.refuses():
            return self.send_error(status)
        with contextlib.suppress(OSError, http.client.HTTPException):
            behind = http.client.HTTPConnection("127.0.0.1", self.server.behind)
            behind.request(self.command, "/mcp", body, dict(self.headers))
            response = behind.getresponse()
            self.send_response_only(response.status)
            kept = [(name, response.getheader(name)) for name in ("Content-Type", "Mcp-Session-Id")]
            for name, value in kept + self.extra():
                if value:
                    self.send_header(name, value)
            self.end_headers()
            for piece in self.pieces(response):
                self.wfile.write(piece)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass


class WantsAUserAgent(Edge):
    def refuses(self):
        return not self.headers["User-Agent"] and 403


class BalancesByCookie(Edge):
    """Its other node knows no session."""

    def refuses(self):
        cookies = set(self.headers.get("Cookie", "").split("; "))
        return self.headers["Mcp-Session-Id"] and not cookies >= {"node=a=1", "zone=b"} and 404

    def extra(self):
        cookies = ["node=a=1; Path=/; HttpOnly", "zone=b; Max-Age=600"]
        return [("Set-Cookie", it) for it in cookies if not self.headers["Mcp-Session-Id"]]


class AlwaysCompresses(Edge):
    def extra(self):
        return [("Content-Encoding", "gzip")]

    def pieces(self, response):
        packer = zlib.compressobj(wbits=31)
        for piece in super().pieces(response):
            yield packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH)
        yield packer.flush()


class EndsLinesWithCarriageReturns(Edge):
    def pieces(self, response):
        return (piece.replace(b"\r\n", b"\r") for piece in super().pieces(response))


class SendsSingleBytes(Edge):
    disable_nagle_algorithm = True

    def pieces(self, response):
        return (bytes([byte]) for piece in super().pieces(response) for byte in piece)


class OpensWithOtherEvents(Edge):
    def pieces(self, response):
        first = b"retry: 3000\ndata: \n\n: hello\n\nevent: ping\ndata: 12:00\n\n"
        is_stream = "event-stream" in response.getheader("Content-Type", "")
        return itertools.chain([first] * is_stream, super().pieces(response))


class WantsItsKeyInTheQuery(Edge):
    def refuses(self):
        return self.path != "/v2/tools?key=a%2Bb" and 403


class WantsTheHandshakeInOrder(Edge):
    def refuses(self):
        method, session = self.message.get("method", ""), self.headers["Mcp-Session-Id"]
        if method == "notifications/initialized":
            self.server.greeted.add(session)
        is_ready = session in self.server.greeted and self.headers["MCP-Protocol-Version"] != NEW
        return method.startswith("tools/") and not is_ready and 400


@pytest.fixture(scope="module")
def port():
    command = [PEERS / "mcp1/bin/python", ROOT / "tests/support/servers/library.py", "a", "--http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        yield json.loads(server.stdout.readline())["port"]
        server.kill()


@pytest.fixture
def host(port, cleanup):
    def host(habit):
        edge = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), habit))
        edge.behind, edge.greeted = port, set()
        threading.Thread(target=edge.serve_forever, args=(0.02,), daemon=True).start()
        cleanup.callback(edge.shutdown)
        return f"http://127.0.0.1:{edge.server_port}/v2/tools?key=a%2Bb"

    return host


@pytest.mark.parametrize("habit", Edge.__subclasses__())
def test_a_hosted_server_answers_as_it_does_directly(install, host, habit):
    url = host(habit)
    plan = {"url": url, "credential": "none", "calls": [["echo", {"text": "plain"}]]}
    command = [*CLIENTS["python-1"][1], json.dumps(plan)]
    direct = json.loads(subprocess.check_output(command, timeout=PATIENCE))
    assert direct["results"][0]["content"][0]["text"] == "plain"

    policy = table("servers.s", url=url, returns="trusted", timeout="10s") + role("worker", "s.*")
    client = install(policy).stdio("worker", era=NEW)
    assert client.tools() == sorted(direct["tools"])
    assert client.call("echo", text=TEXT).text == TEXT


def test_the_policys_own_user_agent_and_cookie_are_kept(install, host):
    heard = []

    class Watches(BalancesByCookie):
        def refuses(self):
            heard.append(self.headers)
            return super().refuses()

    headers = {"User-Agent": "ours/1", "Cookie": "team=blue; zone=b"}
    policy = table("servers.s", url=host(Watches), headers=headers) + role("worker", "s.*")
    assert install(policy).stdio("worker").call("echo").ok
    assert heard[-1].get_all("User-Agent") == ["ours/1"]
    assert heard[-1].get_all("Cookie") == ["team=blue; zone=b; node=a=1"]
