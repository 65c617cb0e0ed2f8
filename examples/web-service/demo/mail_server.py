"""An MCP server that sends mail as whoever's token it is given. The mail goes to outbox.jsonl."""

import json
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

ACCOUNTS = json.loads(Path("accounts.json").read_text())
OWNERS = {f"Bearer {account['mail_token']}": name for name, account in ACCOUNTS.items()}

server = MCPServer("mail", log_level="WARNING")


@server.tool()
def send(to: str, text: str, context: Context[Any, Any]) -> str:
    """Sends a mail."""
    sender = OWNERS[(context.headers or {})["authorization"]]
    with Path("outbox.jsonl").open("a") as outbox:
        outbox.write(json.dumps({"from": sender, "to": to, "text": text}) + "\n")
    return f"Sent to {to} from {sender}'s account."


mcp_app = server.streamable_http_app()


async def app(scope: Scope, receive: Receive, reply: Send) -> None:
    if scope["type"] == "http" and Headers(scope=scope).get("authorization") not in OWNERS:
        await Response(status_code=401)(scope, receive, reply)
    else:
        await mcp_app(scope, receive, reply)


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
