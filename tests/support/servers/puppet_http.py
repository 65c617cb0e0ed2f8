"""The puppet's Streamable HTTP transport. It answers in JSON unless other messages come first."""

import contextlib
import json
import queue
import secrets
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve(session_type, modern):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.session_type, server.modern, server.sessions = session_type, modern, {}
    print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}/mcp"}), flush=True)
    server.serve_forever()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session_id = self.headers["Mcp-Session-Id"]
        if self.server.modern or message.get("method") == "initialize":
            session_id, session = self.new_session()
        elif not (session := self.server.sessions.get(session_id)):
            return self.begin(404 if session_id else 400)
        outbox = queue.SimpleQueue()
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = session.receive(message, outbox.put, headers)
        if call is None:
            return self.begin(202)
        threading.Thread(target=lambda: (call.run(), outbox.put(None)), daemon=True).start()
        self.relay(outbox, session_id, call)

    def do_GET(self):
        session = self.server.sessions.get(self.headers["Mcp-Session-Id"])
        if session is None:
            return self.begin(405)
        self.begin(200, "text/event-stream")
        self.relay(session.news, streaming=True)

    def do_DELETE(self):
        self.server.sessions.pop(self.headers["Mcp-Session-Id"], None)
        self.begin(200)

    def new_session(self):
        news = queue.SimpleQueue()
        session = self.server.session_type(news.put)
        session.news, session.die = news, self.die
        if self.server.modern:
            return None, session
        session_id = secrets.token_hex(8)
        self.server.sessions[session_id] = session
        return session_id, session

    def die(self, call):
        """As a client sees a restart behind one address: no answer, and no sessions after it."""
        self.server.sessions.clear()
        call.cancelled.set()

    def relay(self, outbox, session_id=None, call=None, streaming=False):
        with contextlib.suppress(OSError):
            while line := self.take(outbox, call):
                if not streaming and not is_answer(line):
                    streaming = True
                    self.begin(200, "text/event-stream", session_id)
                if not streaming:
                    self.begin(200, "application/json", session_id, len(line.encode()))
                self.wfile.write((f"data: {line}\n\n" if streaming else line).encode())

    def take(self, outbox, call):
        """The next line, or None at the end. In the newer era, hanging up cancels the call."""
        while True:
            with contextlib.suppress(queue.Empty):
                return outbox.get(timeout=0.02)
            if select.select([self.connection], [], [], 0)[0]:
                if call and self.server.modern:
                    call.cancel()
                return None

    def begin(self, status, kind=None, session_id=None, length=None):
        self.send_response(status)
        headers = {"Content-Type": kind, "Mcp-Session-Id": session_id, "Content-Length": length}
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def is_answer(line):
    """The line is not parsed, since it may be broken on purpose."""
    return '"method": ' not in line[:80]
