"""Runs a plan with the official Python client, 1.x or 2.x, and prints what came back.

The plan is JSON: `command`, or `url` and `credential`; and `calls`, as [name, arguments] pairs.
"""

import asyncio
import contextlib
import json
import sys
from importlib.metadata import version

import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

FIRST_MAJOR = version("mcp").startswith("1.")
if FIRST_MAJOR:
    import httpx
else:
    import httpx2 as httpx


async def connect(plan, stack):
    if "url" in plan:
        headers = {"Authorization": f"Bearer {plan['credential']}"}
        http = httpx.AsyncClient(headers=headers, timeout=30, trust_env=False)
        await stack.enter_async_context(http)
        transport = streamable_http_client(plan["url"], http_client=http)
    else:
        program, *words = plan["command"]
        transport = stdio_client(mcp.StdioServerParameters(command=program, args=words))
    if FIRST_MAJOR:
        read, write, *_ = await stack.enter_async_context(transport)
        session = await stack.enter_async_context(mcp.ClientSession(read, write))
        return session, (await session.initialize()).protocolVersion
    client = await stack.enter_async_context(mcp.Client(transport))
    return client, client.protocol_version


async def main(plan):
    async with contextlib.AsyncExitStack() as stack:
        client, era = await connect(plan, stack)
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(*call) for call in plan["calls"]]
    results = [result.model_dump(mode="json", by_alias=True) for result in results]
    print(json.dumps({"era": era, "tools": tools, "results": results}))


asyncio.run(main(json.loads(sys.argv[1])))
