"""A site on loopback that serves the pages that a test gives it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FETCH_FROM_LOOPBACK = ("--allow-private-ips", "--ignore-robots-txt")


class Pages(ThreadingHTTPServer):
    """`pages` and `redirects` go by path. `paths` are those that it was asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.redirects, self.paths = {}, {}, []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.paths.append(self.path)
        self.send_response(302 if self.path in site.redirects else 200)
        self.send_header("Location", site.redirects.get(self.path, ""))
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(site.pages.get(self.path, "a plain page").encode())

    def log_message(self, *_):
        pass
