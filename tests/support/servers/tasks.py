"""A server of the official SDK whose tool runs only as a task. It declares no capability for tools.

tasks.py FILE, to which it adds each message that it receives.
"""

import sys
import warnings
from pathlib import Path

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

warnings.simplefilter("ignore")
server = Server("tasks")
server.experimental.enable_tasks()
SCHEMA = {"type": "object", "properties": {"seconds": {"type": "number"}}}


@server.list_tools()
async def tools():
    execution = types.ToolExecution(taskSupport="required")
    return [types.Tool(name="brew", inputSchema=SCHEMA, execution=execution)]


@server.call_tool()
async def call(_, arguments):
    async def work(_):
        await anyio.sleep(arguments["seconds"])
        return types.CallToolResult(content=[types.TextContent(type="text", text="brewed")])

    server.request_context.experimental.validate_task_mode("required")
    return await server.request_context.experimental.run_task(work)


async def heard():
    async for line in anyio.wrap_file(sys.stdin):
        with Path(sys.argv[1]).open("a") as file:
            file.write(line)
        yield line


async def main():
    options = server.create_initialization_options()
    options.capabilities.tools = None
    options.capabilities.extensions = {"io.modelcontextprotocol/ui": {}}
    async with stdio_server(heard()) as streams:
        await server.run(*streams, options)


anyio.run(main)
