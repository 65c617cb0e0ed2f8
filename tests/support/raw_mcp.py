"""MCP clients with no SDK, for both eras and transports, so that a test controls every byte."""

import contextlib
import http.client
import itertools
import json
import socket
import subprocess
import threading
from concurrent.futures import Future
from urllib.parse import urlsplit

OLD, NEW = ERAS = ("2025-11-25", "2026-07-28")
TRANSPORTS = ("stdio", "http")
# Seconds before anything counts as hung.
PATIENCE = 30

META = "io.modelcontextprotocol/"
IDENTITY = {"name": "raw", "version": "1"}


class Reply(dict):
    """A JSON-RPC response."""

    @property
    def ok(self):
        return "result" in self and not self["result"].get("isError")

    @property
    def text(self):
        """A tool's text, or an error's message."""
        if "error" in self:
            return self["error"]["message"]
        return "".join(block.get("text", "") for block in self["result"]["content"])

    def refused(self, code):
        return not self.ok and f"({code})" in self.text


class Pending(Future):
    def __init__(self, request_id):
        super().__init__()
        self.id = request_id

    def reply(self):
        return self.result(PATIENCE)


class Client:
    """`answers` maps the server's requests, by method, to results. It sets the capabilities too."""

    def __init__(self, era, answers):
        self.era, self.answers = era, answers or {}
        self.capabilities = {method.split("/")[0]: {} for method in self.answers}
        self.asked, self.notifications, self.strays = [], [], []
        self._ids, self._pending = itertools.count(1), {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def greet(self):
        if self.era == NEW:
            self.result("server/discover")
        else:
            hello = {"capabilities": self.capabilities, "clientInfo": IDENTITY}
            self.result("initialize", protocolVersion=self.era, **hello)
            self.notify("notifications/initialized")
        return self

    def message(self, method, /, **params):
        """A request, not yet sent."""
        if self.era == NEW:
            params["_meta"] = params.get("_meta", {}) | {
                f"{META}protocolVersion": NEW,
                f"{META}clientInfo": IDENTITY,
                f"{META}clientCapabilities": self.capabilities,
            }
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def start(self, method, /, **params):
        message = self.message(method, **params)
        pending = self._pending[message["id"]] = Pending(message["id"])
        self.send(message)
        return pending

    def request(self, method, /, **params):
        """The final reply, after any rounds of `input_required`."""
        reply = self.start(method, **params).reply()
        while (result := reply.get("result", {})).get("resultType") == "input_required":
            answers = {key: self._answer(ask) for key, ask in result["inputRequests"].items()}
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            reply = self.start(method, **params, **state, inputResponses=answers).reply()
        return reply

    def result(self, method, /, **params):
        reply = self.request(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def notify(self, method, /, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def start_call(self, tool, /, **arguments):
        return self.start("tools/call", name=tool, arguments=arguments)

    def tools(self):
        return sorted(tool["name"] for tool in self.result("tools/list")["tools"])

    def cancel(self, pending):
        self.notify("notifications/cancelled", requestId=pending.id)

    def heard(self, method):
        """The parameters of each notification so far."""
        return [note.get("params", {}) for note in self.notifications if note["method"] == method]

    def _answer(self, request):
        self.asked.append(request["method"])
        return self.answers.get(request["method"], {})

    def _receive(self, message):
        if "method" not in message:
            pending = self._pending.pop(message.get("id"), None)
            (pending.set_result if pending else self.strays.append)(Reply(message))
        elif "id" in message:
            self.send({"jsonrpc": "2.0", "id": message["id"], "result": self._answer(message)})
        else:
            self.notifications.append(message)

    def _abandon(self, request_id, why):
        if pending := self._pending.pop(request_id, None):
            pending.set_exception(ConnectionError(why))


class StdioClient(Client):
    def __init__(self, command, era=OLD, answers=None, **popen):
        super().__init__(era, answers)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, **pipes, **popen)
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message):
        self.write(json.dumps(message).encode())

    def write(self, line):
        """Sends any bytes as a line. What comes back lands in `strays`."""
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._receive(json.loads(line))
        for request_id in list(self._pending):
            self._abandon(request_id, "the server closed its output")


class HttpClient(Client):
    def __init__(self, url, era=OLD, answers=None, credential=None):
        super().__init__(era, answers)
        self.url, self.credential, self.session = urlsplit(url), credential, None
        self._sockets = {}

    def greet(self):
        super().greet()
        if self.session:
            stream = self._open("GET", None, self.headers({}), "GET")
            threading.Thread(target=self._drain, args=(stream, None), daemon=True).start()
        return self

    def headers(self, message):
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": self.era,
            "Authorization": self.credential and f"Bearer {self.credential}",
            "Mcp-Session-Id": self.session,
        }
        if self.era == NEW:
            params = message.get("params", {})
            headers["Mcp-Method"] = message.get("method")
            headers["Mcp-Name"] = params.get("name", params.get("uri"))
        return headers

    def post(self, message, headers=None, *, body=None, verb="POST"):
        """The status and the messages that came back. A header set to None is left out."""
        headers = self.headers(message) | (headers or {})
        body = json.dumps(message).encode() if body is None else body
        with self._open(verb, body, headers) as response:
            return response.status, [Reply(message) for message in messages_in(response)]

    def send(self, message):
        if "method" in message and "id" in message:
            threading.Thread(target=self._exchange, args=(message,), daemon=True).start()
        else:
            self.post(message)

    def cancel(self, pending):
        if self.era == NEW:
            self._sockets[pending.id].shutdown(socket.SHUT_RDWR)
        else:
            super().cancel(pending)

    def close(self):
        for connection in list(self._sockets.values()):
            with contextlib.suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)

    def _open(self, verb, body, headers, key=None):
        connection = http.client.HTTPConnection(self.url.netloc)
        headers = {name: value for name, value in headers.items() if value is not None}
        connection.connect()
        self._sockets[key or object()] = connection.sock
        connection.request(verb, self.url.path, body, headers)
        return connection.getresponse()

    def _exchange(self, message):
        try:
            body = json.dumps(message).encode()
            response = self._open("POST", body, self.headers(message), message["id"])
        except (OSError, http.client.HTTPException) as error:
            return self._abandon(message["id"], repr(error))
        self.session = response.getheader("Mcp-Session-Id", self.session)
        self._drain(response, message["id"])
        self._sockets.pop(message["id"]).close()

    def _drain(self, response, request_id):
        with contextlib.suppress(OSError, http.client.HTTPException), response:
            for message in messages_in(response):
                self._receive(message)
        self._abandon(request_id, f"HTTP {response.status} with no reply: {self.strays}")


def messages_in(response):
    kind = response.getheader("Content-Type", "")
    if "event-stream" in kind:
        for line in response:
            if line.startswith(b"data:") and line[5:].strip():
                yield json.loads(line[5:])
    elif "json" in kind:
        yield json.loads(response.read())
