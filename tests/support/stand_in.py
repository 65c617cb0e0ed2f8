"""A web service on loopback that keeps what it was sent, and answers as a test says."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class StandIn(ThreadingHTTPServer):
    """`answers` go by path: a string is a page, and all else is JSON. `heard` has one line of text
    for each request, with its method, address and body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers, self.heard = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def got(self, text):
        return any(text in line for line in self.heard)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.heard.append(f"{self.command} {self.path} {body}")
        answer = self.server.answers.get(urlsplit(self.path).path, {"ok": True})
        is_page = isinstance(answer, str)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.end_headers()
        self.wfile.write((answer if is_page else json.dumps(answer)).encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
