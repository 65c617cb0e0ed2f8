"""A TCP relay on loopback that makes each round trip longer.

It is one process with one loop. It holds back only what the server sends, which takes half as many
timers as a delay each way, and is the same to a client.
"""

import multiprocessing
import select
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from load import connect

from support.served import Served


@contextmanager
def delayed(target: int, seconds: float) -> Iterator[Served]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=relay, args=(listener, target, seconds), daemon=True)
        process.start()
        try:
            yield Served(process.pid or 0, listener.getsockname()[1])
        finally:
            process.kill()
            process.join()


def relay(listener: socket.socket, target: int, seconds: float) -> None:
    ready = select.epoll()
    ready.register(listener, select.EPOLLIN)
    # By the descriptor that is read: the source, the sink, and whether its bytes are held back.
    flows: dict[int, tuple[socket.socket, socket.socket, bool]] = {}
    held = deque[tuple[float, socket.socket, bytes]]()
    while True:
        events = ready.poll(0 if held else None, 128)
        if held and not events:
            # `epoll` counts in whole milliseconds, and `select` doesn't.
            select.select([ready], [], [], max(0, held[0][0] - time.monotonic()))
        for descriptor, _ in events:
            if descriptor not in flows:
                client, server = listener.accept()[0], connect(target)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for flow in ((client, server, False), (server, client, True)):
                    flows[flow[0].fileno()] = flow
                    ready.register(flow[0], select.EPOLLIN)
                continue
            source, sink, is_held = flows[descriptor]
            if not (data := receive(source)):
                ready.unregister(descriptor)
                del flows[descriptor]
            if is_held:
                held.append((time.monotonic() + seconds, sink, data))
            else:
                pass_on(sink, data)
        while held and held[0][0] <= time.monotonic():
            pass_on(*held.popleft()[1:])


def receive(source: socket.socket) -> bytes:
    try:
        return source.recv(1 << 16)
    except OSError:
        return b""


def pass_on(sink: socket.socket, data: bytes) -> None:
    """No bytes stand for the end of the connection."""
    with suppress(OSError):
        if data:
            sink.sendall(data)
        else:
            sink.shutdown(socket.SHUT_RDWR)
