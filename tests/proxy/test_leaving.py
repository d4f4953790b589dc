"""A client that hangs up while a reply is still on its way."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from sidecar.proxy.incoming import LEFT
from tests.support.proxies import Recorder, call, proxy_for


@pytest.mark.parametrize(("sent", "faults"), [(b"", []), (b'{"jsonrpc": "2.0", "res', [LEFT])])
async def test_a_reply_is_an_error_only_if_the_client_could_read_part_of_it(tool, sent, faults):
    left = asyncio.Event()

    async def stall(request, body):
        reply = web.StreamResponse(headers={"Content-Type": "application/json"})
        await reply.prepare(request)
        await reply.write(sent)
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    tool.answer, screen = stall, Recorder()
    async with proxy_for(screen, tool.url) as url:
        async with aiohttp.request("POST", f"{url}/mcp", json=call("add")) as reply:
            assert await reply.content.readexactly(len(sent)) == sent
        await left.wait()
    assert [step.fault for step in screen.seen if step.gate == "response"] == faults
