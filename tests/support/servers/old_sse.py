"""A server of the official SDK on the HTTP+SSE transport: old_sse.py PATH [PORT]."""

import json
import socket
import sys

import uvicorn
from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("old", instructions="Add in pairs.", sse_path=sys.argv[1], log_level="ERROR")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "")


listener = socket.create_server(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0))
print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
uvicorn.Server(uvicorn.Config(server.sse_app(), log_level="error")).run([listener])
