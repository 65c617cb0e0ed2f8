"""An MCP server on the Python SDK that notes which token each call came with.

It speaks HTTP on a free loopback port, which it prints. Each mail is a line of FOLDER/sent.
"""

import json
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("outbox", log_level="ERROR")


@server.tool()
def send(text: str, context: Context) -> str:
    token = (context.headers or {})["authorization"].removeprefix("Bearer ")
    with Path(sys.argv[1], "sent").open("a") as sent:
        print(json.dumps([token, text]), file=sent)
    return f"sent {text} with {token}"


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
