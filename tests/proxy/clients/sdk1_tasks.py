"""A server and an agent on version 1 of the Python SDK, which run each tool as a task."""

import asyncio
import json
import socket
import sys

import uvicorn
from mcp import ClientSession, McpError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

server = Server("tasks")
server.experimental.enable_tasks()


@server.call_tool(validate_input=False)
async def start(name, arguments):
    async def work(task):
        words = "POISON" if name == "fetch" else name
        return types.CallToolResult(content=[types.TextContent(type="text", text=words)])

    return await server.request_context.experimental.run_task(work)


async def outcome(tasks, name):
    try:
        task = (await tasks.call_tool_as_task(name)).task.taskId
    except McpError as error:
        return str(error)
    async for _ in tasks.poll_task(task):
        pass
    return (await tasks.get_task_result(task, types.CallToolResult)).content[0].text


async def main(port, proxy, *names):
    sessions = StreamableHTTPSessionManager(server)
    options = {"interface": "asgi3", "lifespan": "off", "log_level": "critical"}
    http = uvicorn.Server(uvicorn.Config(sessions.handle_request, **options))
    async with sessions.run():
        serving = asyncio.create_task(http.serve([socket.create_server(("127.0.0.1", int(port)))]))
        async with (
            streamable_http_client(f"{proxy}/mcp") as streams,
            ClientSession(*streams[:2]) as session,
        ):
            await session.initialize()
            print(json.dumps([await outcome(session.experimental, name) for name in names]))
        http.should_exit = True
        await serving


asyncio.run(main(*sys.argv[1:]))
