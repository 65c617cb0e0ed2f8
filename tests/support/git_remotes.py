"""Git remotes on the loopback that want a login: one over HTTP, and one over SSH."""

import asyncio
import base64
import os
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import asyncssh

USER, PASSWORD = "dev", "open-sesame-4f9a1c77e2"


class WebRemote(ThreadingHTTPServer):
    """`git http-backend` for the repositories in a folder."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Backend)
        self.folder, self.host = folder, f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != f"Basic {login}":
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": USER,
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class SshRemote:
    """Takes one key, which it writes to `keys`. `command` is an `ssh` that logs in with it."""

    def __init__(self, keys):
        self.heard, self.loop = [], asyncio.new_event_loop()
        host, user = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
        trusted = asyncssh.import_authorized_keys(user.export_public_key().decode())

        async def listen():
            options = {"server_host_keys": [host], "authorized_client_keys": trusted}
            return await asyncssh.listen(
                "127.0.0.1", 0, process_factory=self.serve, encoding=None, **options
            )

        self.server = self.loop.run_until_complete(listen())
        self.port = self.server.get_port()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        keys.mkdir()
        self.key, known = keys / "id_ed25519", keys / "known_hosts"
        user.write_private_key(self.key)
        self.key.chmod(0o600)
        known.write_text(f"[127.0.0.1]:{self.port} {host.export_public_key().decode()}")
        self.command = f"ssh -F none -i {self.key} -o UserKnownHostsFile={known}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.server.close)
        self.loop.call_soon_threadsafe(self.loop.stop)

    async def serve(self, process):
        self.heard.append(process.command)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        git = await asyncio.create_subprocess_exec(*shlex.split(process.command), **pipes)

        async def feed():
            while piece := await process.stdin.read(65536):
                git.stdin.write(piece)
            git.stdin.close()

        feeding = asyncio.create_task(feed())
        while piece := await git.stdout.read(65536):
            process.stdout.write(piece)
        feeding.cancel()
        process.exit(await git.wait())
