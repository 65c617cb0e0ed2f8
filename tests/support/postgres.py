"""A scratch PostgreSQL on loopback, and a relay that can cut a client off from it."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from support.raw_mcp import PATIENCE

PROGRAMS = (Path(__file__).resolve().parents[2] / ".peers/postgres/bin").resolve()
PASSWORD = "correct-horse-battery"


def run(program, *words, **options):
    done = subprocess.run([PROGRAMS / program, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def psql(url, statement):
    return run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, url).splitlines()


def new_store(url):
    """The URL of an empty schema in that database."""
    schema = f"s{secrets.token_hex(6)}"
    psql(url, f"CREATE SCHEMA {schema}")
    return f"{url}?options=-csearch_path%3D{schema}"


class Postgres:
    """With `certificate`, a PEM file that also holds its key, it offers TLS."""

    def __init__(self, certificate=None):
        assert PROGRAMS.exists(), "run scripts/install-peers postgres"
        # PostgreSQL won't run as root, and no other user can enter pytest's folders.
        self.folder, self._process = Path(tempfile.mkdtemp(prefix="leastwise-postgres-")), None
        self._as = {"cwd": self.folder}
        (self.folder / "password").write_text(PASSWORD)
        # These tests crash processes and never the machine, so nothing needs to reach the disk.
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        if certificate:
            Path(copy := shutil.copy(certificate, self.folder)).chmod(0o600)
            self._settings += ["ssl=on", f"ssl_cert_file={copy}", f"ssl_key_file={copy}"]
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, *self.folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgres://leastwise:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        login = ["--username=leastwise", "--auth=scram-sha-256", "--pwfile=password"]
        try:
            run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *login, "data", **self._as)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        settings = [f"--{setting}" for setting in (*self._settings, f"port={self.port}")]
        log = self.folder / "log"
        with log.open("ab") as errors:
            command = [PROGRAMS / "postgres", "-D", "data", *settings]
            self._process = subprocess.Popen(command, stderr=errors, **self._as)
        probe = [PROGRAMS / "pg_isready", "--quiet", "--dbname", self.url]
        while subprocess.run(probe).returncode:
            assert self._process.poll() is None, log.read_text()

    def crash(self):
        """Stops it with no checkpoint, so that the next start has to recover."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(PATIENCE)


class Relay:
    """A TCP proxy to a loopback port."""

    def __init__(self, target):
        self._target, self._sockets, self._lock = target, [], threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._is_cut, self._trigger, self.stalled = False, None, threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        """Ends every connection, and each new one until `mend`."""
        with self._lock:
            self._is_cut = True
            while self._sockets:
                with contextlib.suppress(OSError), self._sockets.pop() as end:
                    end.shutdown(socket.SHUT_RDWR)

    def stall_after(self, sent):
        """Once the client has sent these bytes, nothing more passes, and neither side is told."""
        self._trigger = sent

    def mend(self):
        self._is_cut, self._trigger = False, None
        self.stalled.clear()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, client):
        with self._lock:
            server = socket.socket()
            if self._is_cut or server.connect_ex(("127.0.0.1", self._target)):
                server.close()
                return client.close()
            self._sockets += [client, server]
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.stalled.is_set():
                    if self._trigger and self._trigger in data:
                        self.stalled.set()
                    sink.sendall(data)
        if not self.stalled.is_set():
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
