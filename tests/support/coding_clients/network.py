"""A network namespace with only loopback, in which a test can listen and start programs."""

import contextlib
import fcntl
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Network(contextlib.ExitStack):
    """`enter` is the words to put before a command to run it inside."""

    def __init__(self):
        super().__init__()
        self.channel, theirs = socket.socketpair()
        unshare = ["unshare", "--user", "--map-current-user", "--keep-caps", "--net"]
        with theirs:
            holder = subprocess.Popen([*unshare, sys.executable, "-I", __file__], stdin=theirs)
        self.callback(holder.wait)
        self.enter_context(self.channel)
        assert self.channel.recv(1), "could not make a network namespace"
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--net"]
        self.enter.append("--preserve-credentials")

    def serve(self, answer):
        """Serves HTTP inside, with `answer(path, body) -> (type, text)`. Returns the URL."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                kind, text = answer(self.path, body)
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.channel.send(b".")
        _, [descriptor], _, _ = socket.recv_fds(self.channel, 1, 1)
        server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = socket.socket(fileno=descriptor)
        server.socket.set_inheritable(False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.socket.getsockname()[1]}"

    def listen(self, reply="hello"):
        """Returns a new listener's URL, and the list of the paths that it is asked for."""
        paths = []

        def answer(path, _):
            paths.append(path)
            return "text/plain", reply

        return self.serve(answer), paths


def hold():
    """Runs inside, and hands out listening sockets until the channel closes."""
    channel = socket.socket(fileno=0)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    channel.send(b".")
    while channel.recv(1):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            socket.send_fds(channel, [b"."], [listener.fileno()])


if __name__ == "__main__":
    hold()
