"""The other processes of the proxy benchmark: a tool server, and the barest aiohttp proxy."""

import asyncio
import json
import random
import sys
import zlib
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

SUBJECTS = ["The parcel", "Your invoice", "The replacement", "This order", "The refund"]
VERBS = ["left the depot in", "was checked in", "is waiting in", "was signed for in"]
PLACES = ["Leeds", "Porto", "Suzhou", "Denver", "Lyon", "Osaka", "Perth"]
DOWNLOADS = {
    "binary": {"Content-Type": "application/zip"},
    "gzip": {"Content-Type": "application/x-tar", "Content-Encoding": "gzip"},
    "sized-text": {"Content-Type": "text/csv"},
    "text": {"Content-Type": "text/csv"},
}


def prose(size):
    """No two results are alike, so that no cache answers for the judge."""
    sentences = []
    for _ in range(size // 40 + 1):  # none is shorter
        words = " ".join(map(random.choice, (SUBJECTS, VERBS, PLACES)))
        sentences.append(f"{words} with number {random.randrange(10**6)}. ")
    return "".join(sentences)[:size]


def answer(body):
    asked = json.loads(body)
    size = asked["params"]["arguments"]["chars"]
    result = {"resultType": "complete", "content": [{"type": "text", "text": prose(size)}]}
    return json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}).encode()


async def tool(request):
    if request.method == "POST":
        body = answer(await request.read())
        if "events" in request.query:
            return web.Response(body=b"data: %s\n\n" % body, content_type="text/event-stream")
        return web.Response(body=body, content_type="application/json")
    if request.path == "/download":
        return await download(request, request.query["kind"], int(request.query["mb"]))
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    await stream.write(b": open\n\n")
    return await asyncio.Event().wait()


async def download(request, kind, mb):
    block = prose(10**6).encode() if "text" in kind else random.randbytes(10**6)
    stream = web.StreamResponse(headers=DOWNLOADS[kind])
    stream.content_length = mb * len(block) if kind == "sized-text" else None
    await stream.prepare(request)
    packer = zlib.compressobj(0, wbits=31) if kind == "gzip" else None
    for _ in range(mb):
        await stream.write(packer.compress(block) if packer else block)
    await stream.write_eof(packer.flush() if packer else b"")
    return stream


def bare_proxy(upstream):
    session = aiohttp.ClientSession(upstream, auto_decompress=False)

    async def forward(request):
        headers = {key: value for key, value in request.headers.items() if key != "Host"}
        body = await request.read()
        async with session.request(
            request.method, request.raw_path, data=body, headers=headers
        ) as reply:
            return web.Response(body=await reply.read(), status=reply.status, headers=reply.headers)

    return forward


async def serve(role, port, *more):
    handler, tls = bare_proxy(*more) if role == "bare" else tool, None
    if role == "tls":
        from sidecar.proxy.authority import Authority

        tls = Authority(*map(Path, more)).context("localhost")
    server = web.Server(handler, access_log=None, handler_cancellation=True)
    await asyncio.get_running_loop().create_server(
        server, "127.0.0.1", int(port), ssl=tls, backlog=2048
    )
    await asyncio.Event().wait()


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        for line in sys.stdin.buffer:
            print(answer(line).decode(), flush=True)
    else:
        uvloop.run(serve(*sys.argv[1:]))
