"""An agent on version 1 of the Python SDK. It prints the outcome of each call that it is given."""

import asyncio
import json
import sys

from mcp import ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


async def outcomes(url, calls):
    connect = sse_client if url.endswith("/sse") else streamable_http_client
    async with connect(url) as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        await session.list_tools()
        results = [await session.call_tool(name, arguments) for name, arguments in calls]
    return [[result.isError, result.content[0].text] for result in results]


calls, *urls = sys.argv[1:]
print(json.dumps([asyncio.run(outcomes(url, json.loads(calls))) for url in urls]))
