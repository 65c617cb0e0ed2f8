"""The Streamable HTTP transport.

In the older era every reply is a stream, which the suite checks more of than it does plain JSON.
In the newer era a reply is plain JSON unless other messages precede it.
"""

import asyncio
import json
import secrets
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from . import headers, wire
from .call import Session
from .wire import RpcError

STATELESS_ERROR_STATUS = {wire.METHOD_NOT_FOUND: 404, wire.INTERNAL_ERROR: 500}


def serve(server, port):
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    route = Route("/mcp", Endpoint(server).handle, methods=["GET", "POST", "DELETE"])
    config = uvicorn.Config(
        Starlette(routes=[route]), log_level="warning", timeout_graceful_shutdown=1
    )
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}), flush=True)
    uvicorn.Server(config).run([listener])


class Endpoint:
    def __init__(self, server):
        self.server = server
        self.sessions = {}

    async def handle(self, request):
        if not headers.is_local(request.headers):
            return refusal(403, "foreign Host or Origin")
        try:
            message = wire.parse(await request.body()) if request.method == "POST" else {}
        except RpcError as error:
            return JSONResponse(error.response(None), 400)
        if self.server.is_stateless(message, request.headers.get("mcp-protocol-version")):
            return await self.handle_stateless(request, message)
        return await self.handle_stateful(request, message)

    async def handle_stateless(self, request, message):
        if request.method != "POST":
            return Response(status_code=405, headers={"Allow": "POST"})
        if "method" in message and "id" in message:
            try:
                headers.check_against_body(request.headers, message)
            except RpcError as error:
                return JSONResponse(error.response(message["id"]), 400)
        return await self.deliver(Session(), message, stateless=True)

    async def handle_stateful(self, request, message):
        if message.get("method") == "initialize":
            session_id = secrets.token_hex(16)
            session = self.sessions[session_id] = Session()
            response = await self.deliver(session, message, stateless=False)
            response.headers["Mcp-Session-Id"] = session_id
            return response

        session_id = request.headers.get("mcp-session-id")
        if session_id is None:
            return refusal(400, "no Mcp-Session-Id; send initialize first", message.get("id"))
        session = self.sessions.get(session_id)
        if session is None:
            return refusal(404, "no such session", message.get("id"))
        if request.method == "POST":
            return await self.deliver(session, message, stateless=False)
        if request.method == "GET":
            outbox = asyncio.Queue()
            session.send = outbox.put_nowait
            return event_stream(outbox)
        del self.sessions[session_id]
        self.server.sessions.discard(session)
        session.close()
        return Response(status_code=204)

    async def deliver(self, session, message, stateless):
        outbox = asyncio.Queue()
        task = self.server.receive(session, message, outbox.put_nowait, stateless)
        if task is None:
            return Response(status_code=202)
        task.add_done_callback(lambda _: outbox.put_nowait(None))
        if not stateless:
            return event_stream(outbox, primed=True)

        first = await outbox.get()
        if first is None:
            return Response(media_type="text/event-stream")
        if "method" in first:
            # Closing the stream is how a stateless client cancels.
            return event_stream(outbox, first, task.cancel)
        if "error" in first:
            return JSONResponse(first, STATELESS_ERROR_STATUS.get(first["error"]["code"], 400))
        return JSONResponse(first)


def event_stream(outbox, first=None, on_close=None, primed=False):
    """Streams `first`, then the messages in `outbox` up to a None."""

    async def events():
        try:
            if primed:
                yield f"id: {secrets.token_hex(8)}\nretry: 250\ndata:\n\n"
            message = first or await outbox.get()
            while message:
                yield f"event: message\ndata: {json.dumps(message)}\n\n"
                message = await outbox.get()
        finally:
            if on_close:
                on_close()

    return StreamingResponse(events(), media_type="text/event-stream")


def refusal(status, reason, request_id=None):
    return JSONResponse(RpcError(wire.INVALID_REQUEST, reason).response(request_id), status)
