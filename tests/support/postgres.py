"""A scratch PostgreSQL on loopback, and a relay that counts, stalls and cuts its traffic."""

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
import time
from pathlib import Path

from support.raw_mcp import PATIENCE

PROGRAMS = (Path(__file__).resolve().parents[2] / ".peers/postgres/bin").resolve()
PASSWORD = "correct-horse-battery"
# A client that has sent nothing for so long is waiting for an answer.
PAUSE = 0.03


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


@contextlib.contextmanager
def open_transaction(url, statement):
    """Holds the statement's locks until the block ends."""
    command = [PROGRAMS / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        session.stdin.write(f"BEGIN; {statement}; SELECT 'held';\n".encode())
        session.stdin.flush()
        assert session.stdout.readline() == b"held\n"
        yield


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
    """A TCP proxy to PostgreSQL on a loopback port. It reads the protocol, so it takes no TLS."""

    def __init__(self, target):
        self._target, self._links, self._lock = target, [], threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._is_cut, self._refuses_listeners, self._pause = False, False, 0
        self._trigger, self._stalls_all, self.stalled = None, False, threading.Event()
        self._stalled_link, self.statements, self._round_trips = None, 0, 0
        self._interlude = None
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()

    def before(self, url):
        """The same store, through this relay."""
        return url.replace(f":{self._target}/", f":{self.port}/")

    def cut(self):
        """Ends every connection, and each new one until `mend`."""
        with self._lock:
            self._is_cut = True
            while self._links:
                self._links.pop().end()

    def cut_listeners(self):
        """The same for the connections that say `LISTEN`."""
        self._refuses_listeners = True
        for link in self.listeners():
            link.end()

    def listeners(self):
        return [link for link in self._links if link.listens and not link.has_ended]

    def stall_at(self, sent, alone=False):
        """From the client's write that holds these bytes, nothing passes, and neither side is told.
        With `alone`, its other connections carry on."""
        self._trigger, self._stalls_all = sent, not alone

    def hold_at(self, sent, meanwhile):
        """The client's first write that holds these bytes waits until `meanwhile` returns."""
        self._interlude = sent, meanwhile

    @property
    def stalled_port(self):
        """The `client_port` that the server sees for that connection."""
        return self._stalled_link.server.getsockname()[1]

    def mend(self):
        self._is_cut = self._refuses_listeners = False
        self._trigger = self._stalled_link = None
        self.stalled.clear()

    def round_trips(self, action):
        """How often the client waits for the server during `action`, on all its connections. What
        it sends without waiting counts once."""
        before = self._round_trips
        with self.pacing():
            action()
        return self._round_trips - before

    @contextlib.contextmanager
    def pacing(self, pause=PAUSE):
        """Holds each answer until the client has paused for so many seconds."""
        self._pause = pause
        try:
            yield
        finally:
            self._pause = 0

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
            self._links.append(link := Link(client, server))
            for pump in (self._pump_requests, self._pump_answers):
                threading.Thread(target=self._pump, args=(pump, link), daemon=True).start()

    def _is_stalled(self, link):
        return self.stalled.is_set() and (self._stalls_all or link is self._stalled_link)

    def _pump(self, pump, link):
        with contextlib.suppress(OSError):
            pump(link)
        if not self._is_stalled(link):
            link.end()

    def _pump_requests(self, link):
        while data := link.client.recv(1 << 16):
            if self._trigger and self._trigger in data and not self.stalled.is_set():
                self._stalled_link = link
                self.stalled.set()
            if (interlude := self._interlude) and interlude[0] in data:
                self._interlude = None
                interlude[1]()
            link.listens |= b"LISTEN" in data
            if link.listens and self._refuses_listeners:
                return
            if not self._is_stalled(link):
                with self._lock:
                    self.statements += link.statements_in(data)
                link.last_sent = time.monotonic()
                link.server.sendall(data)

    def _pump_answers(self, link):
        answered = None
        while data := link.server.recv(1 << 16):
            while (left := link.last_sent + self._pause - time.monotonic()) > 0:
                time.sleep(left)
            # Only the first part of an answer counts, and a notification doesn't.
            if answered != link.last_sent:
                answered = link.last_sent
                with self._lock:
                    self._round_trips += 1
            if not self._is_stalled(link):
                link.client.sendall(data)


class Link:
    """One connection through a relay."""

    def __init__(self, client, server):
        self.client, self.server, self.last_sent = client, server, 0
        self.listens = self.has_ended = self._has_started = False
        self._unread = b""
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def end(self):
        self.has_ended = True
        for end in (self.client, self.server):
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def statements_in(self, data):
        """How many `Query` and `Execute` messages these bytes of the client's complete."""
        unread, at, count = self._unread + data, 0, 0
        # Until the startup message, which follows any request for TLS, messages have no type.
        while len(unread) >= (body := at + self._has_started + 4):
            length = int.from_bytes(unread[body - 4 : body])
            if len(unread) < body - 4 + length:
                break
            count += self._has_started and unread[at] in b"QE"
            self._has_started, at = self._has_started or length > 8, body - 4 + length
        self._unread = unread[at:]
        return count
