"""All that a test's Pod can reach: a shop over HTTP and HTTPS, a company proxy, the database."""

import asyncio
import contextlib
import sys
from functools import partial
from pathlib import Path

from aiohttp import web

from sidecar.proxy.authority import Authority


async def join(one, other):
    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


async def database(socket, *client):
    with contextlib.closing(client[1]), contextlib.suppress(OSError):
        await join(client, await asyncio.open_unix_connection(socket))


async def company_proxy(*client):
    target = (await client[0].readuntil(b"\r\n\r\n")).split()[1].decode()
    print("CONNECT", target, flush=True)
    client[1].write(b"HTTP/1.1 200 OK\r\n\r\n")
    await join(client, await asyncio.open_connection("127.0.0.1", target.partition(":")[2]))


async def shop(request):
    print(request.method, request.url, flush=True)
    return web.json_response({"order": 7, "status": "shipped"})


async def main(folder, socket, port):
    def tls(name):
        return Authority(folder / f"{name}.crt", folder / f"{name}.key").context("shop.test")

    loop = asyncio.get_running_loop()
    for number, context in {80: None, 443: tls("fleet"), 444: tls("team")}.items():
        await loop.create_server(web.Server(shop), port=number, ssl=context)
    await asyncio.start_server(partial(database, socket), port=port)
    await asyncio.start_server(company_proxy, port=3128)
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
