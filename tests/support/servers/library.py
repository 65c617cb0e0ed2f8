"""A server of the official SDK with resources and awkward tools: library.py NAME [--http]."""

import json
import socket
import sys

import uvicorn
from mcp import types
from mcp.server.fastmcp import FastMCP
from mcp.server.lowlevel.helper_types import ReadResourceContents
from pydantic import BaseModel

NAME = sys.argv[1]
server = FastMCP(NAME, log_level="ERROR")
TEMPLATES = [f"shelf://{{room}}/{NAME}/{{book}}", f"Index-{NAME}.v1:{{query}}"]


class Range(BaseModel):
    low: int
    inner: "Range | None" = None


@server.tool()
def echo(text: str = "nothing") -> str:
    return text


@server.tool(name="books/find > all.v2", description="Finds <b>books</b>; a > b && `c` | $(d)")
def find(within: Range) -> str:
    return within.model_dump_json()


@server.tool(meta={"ui": {"resourceUri": f"ui://{NAME}/view.html"}})
def export() -> types.CallToolResult:
    link = types.ResourceLink(type="resource_link", name="export", uri=f"export://7/{NAME}")
    return types.CallToolResult(content=[link], _meta={"rows": 7})


@server._mcp_server.list_resource_templates()
async def templates():
    return [types.ResourceTemplate(name=NAME, uriTemplate=it) for it in TEMPLATES]


@server._mcp_server.read_resource()
async def read(uri):
    return [ReadResourceContents(NAME), ReadResourceContents(str(uri))]


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
