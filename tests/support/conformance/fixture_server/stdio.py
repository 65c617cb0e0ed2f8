"""The stdio transport: one message a line."""

import asyncio
import json
import sys

from . import wire
from .call import Session


async def serve(server):
    session = Session(send)
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        try:
            message = wire.parse(line)
        except wire.RpcError as error:
            send(error.response(None))
        else:
            server.receive(session, message, send, server.is_stateless(message))


def send(message):
    print(json.dumps(message), flush=True)
