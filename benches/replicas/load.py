"""A closed loop of callers, each on a connection of its own. It shares the cores with what it
measures, so it does little more for a call than its two system calls."""

import json
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def post(route: str, credential: str, body: object) -> bytes:
    text = json.dumps(body)
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {credential}\r\n"
    return f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode()


def connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Caller:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.answer, self.start = connection, b"", 0.0

    def send(self, request: bytes | None) -> bool:
        if request:
            self.start = time.perf_counter()
            self.connection.sendall(request)
        return bool(request)

    def receive(self) -> bytes | None:
        """The answer's body, once it is whole."""
        if not (data := self.connection.recv(1 << 16)):
            raise SystemExit("a replica hung up")
        self.answer += data
        head, _, body = self.answer.partition(b"\r\n\r\n")
        if not body or len(body) < int(head.partition(b"content-length: ")[2].split(None, 1)[0]):
            return None
        self.answer = b""
        return body


def send_all(
    ports: list[int], callers: int, requests: Iterator[bytes]
) -> list[tuple[bytes, float]]:
    """Each answer's body, and how long it took. The callers are dealt out among the ports."""
    answers: list[tuple[bytes, float]] = []
    with ExitStack() as stack:
        ready, busy = stack.enter_context(select.epoll()), dict[int, Caller]()
        for number in range(callers):
            caller = Caller(stack.enter_context(connect(ports[number % len(ports)])))
            if caller.send(next(requests, None)):
                busy[caller.connection.fileno()] = caller
                ready.register(caller.connection, select.EPOLLIN)
        while busy:
            for descriptor, _ in ready.poll(maxevents=callers):
                caller = busy[descriptor]
                if body := caller.receive():
                    answers.append((body, time.perf_counter() - caller.start))
                    if not caller.send(next(requests, None)):
                        ready.unregister(descriptor)
                        del busy[descriptor]
    return answers


@contextmanager
def unanswered(port: int, requests: list[bytes]) -> Iterator[None]:
    """Sends each on a connection of its own. None may be answered before the block ends."""
    with ExitStack() as stack:
        answered = stack.enter_context(select.epoll())
        for request in requests:
            connection = stack.enter_context(connect(port))
            connection.sendall(request)
            answered.register(connection, select.EPOLLIN)
        yield
        if answered.poll(0):
            raise SystemExit("an agent stopped waiting")
