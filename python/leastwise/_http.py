"""Requests to one runtime, over kept connections that threads share and a fork doesn't."""

import http.client
import os
import re
import select
import socket
import ssl
import weakref
from collections import deque
from typing import Any
from urllib.parse import urlsplit

from . import _threads
from ._errors import Error, Unavailable, from_problem
from ._key import Key
from ._values import decode, encode

CONNECT_SECONDS = 10
MAX_IDLE = 32
PRINTABLE = re.compile(r"[!-~]+")

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class Credential:
    """Keeps a secret out of reprs, pickles and the locals that a crash report prints."""

    __slots__ = ("_secret", "key")

    def __init__(self, secret: str, key: Key | None = None) -> None:
        self._secret, self.key = secret.strip(), key
        if not PRINTABLE.fullmatch(self._secret):
            raise Error("bad_setup", "a credential must be one word of printable ASCII")

    def reveal(self) -> str:
        return self._secret

    def __reduce__(self) -> str:
        raise TypeError("a credential can't be pickled")


class Connection(http.client.HTTPConnection):
    """Dials once, and sends each request in one write.

    The base class writes the head and then the body. The runtime may refuse on the head alone, and
    if the body has not arrived by then it hangs up on a connection that would be used again.
    """

    def __init__(self, address: tuple[str, int], tls: ssl.SSLContext | None) -> None:
        super().__init__(*address, timeout=CONNECT_SECONDS)
        self._unsent = bytearray()
        self.connect()
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname=self.host)
        # The policy bounds each request: an upstream's timeout, a sandbox's, or a `wait`.
        self.sock.settimeout(None)

    def send(self, data: Any) -> None:
        self._unsent += data

    def getresponse(self) -> http.client.HTTPResponse:
        try:
            self.sock.sendall(self._unsent)
        finally:
            self._unsent = bytearray()
        return super().getresponse()

    def is_usable(self) -> bool:
        """An idle connection has something to read only once the other side has closed it."""
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        return not poller.poll(0)


class Pool:
    """It dials the address itself, so no proxy setting applies, and it follows no redirect."""

    def __init__(self, url: str) -> None:
        self._idle: deque[Connection] = deque()
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and PRINTABLE.fullmatch(url)
        if not usable or not parts.hostname or "@" in parts.netloc or parts.query:
            raise Error(
                "bad_setup", "a runtime's URL must be http(s)://HOST[:PORT], with no password"
            )
        self.url = url.rstrip("/")
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._address = parts.hostname, parts.port or (443 if self._tls else 80)
        self._host, self._prefix = parts.netloc, parts.path.rstrip("/")
        _pools.add(self)

    def request(
        self, credential: Credential | Key | None, method: str, path: str, body: object = None
    ) -> Any:
        """Sends it once. After a failure nobody knows whether it took effect."""
        content = b"" if body is None else encode(body)
        try:
            status, data = self._exchange(credential, method, path, content)
        except (OSError, http.client.HTTPException) as error:
            # What a stranger on this port sent could quote the request.
            why = error if isinstance(error, OSError) else type(error).__name__
            raise Unavailable("unreachable", f"no answer from {self.url}: {why}") from None
        try:
            answer = None if status == 204 else decode(data)
            if 200 <= status < 300:
                return answer
            refusal = from_problem(status, answer or {})
        except (ValueError, KeyError, TypeError):
            reason = (
                f"{self.url} answered with status {status}, and not as Leastwise does: check the "
                "URL, and any proxy in front of it"
            )
            raise Unavailable("unreachable", reason) from None
        raise refusal

    def close(self) -> None:
        while connection := self._take():
            connection.close()

    __del__ = close

    def _exchange(
        self, credential: Credential | Key | None, method: str, path: str, content: bytes
    ) -> tuple[int, bytes]:
        connection = self._connection()
        try:
            with _threads.Interruptible(connection.sock):
                connection.request(
                    method, self._prefix + path, content, self._headers(credential, method, path)
                )
                with connection.getresponse() as response:
                    data = response.read()
        except BaseException:
            connection.close()
            raise
        if not response.will_close and len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return response.status, data

    def _headers(
        self, credential: Credential | Key | None, method: str, path: str
    ) -> dict[str, str]:
        usual = {"Host": self._host, "Content-Type": "application/json"}
        if credential is None:
            return usual
        if isinstance(credential, Key):
            return usual | {"DPoP": credential.proof(method, self.url + path)}
        if credential.key is None:
            return usual | {"Authorization": f"Bearer {credential.reveal()}"}
        proof = credential.key.proof(method, self.url + path, credential.reveal())
        return usual | {"Authorization": f"DPoP {credential.reveal()}", "DPoP": proof}

    def _take(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connection(self) -> Connection:
        # Nothing is retried, so a connection that the other side closed must be found out now.
        while connection := self._take():
            if connection.is_usable():
                return connection
            connection.close()
        return Connection(self._address, self._tls)


def _leave_connections_to_the_parent() -> None:
    for pool in list(_pools):
        pool.close()


os.register_at_fork(after_in_child=_leave_connections_to_the_parent)
