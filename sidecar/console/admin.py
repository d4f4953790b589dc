"""The admin port. The agent can reach it too, so all but probes and metrics needs the token."""

import contextlib
import glob
import hmac
import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from typing import Literal

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sidecar.core.errors import Refusal
from sidecar.core.modes import EVERY, Order
from sidecar.gate.gate import Gate

TOKEN_VARIABLE = "GRAYGATE_ADMIN_TOKEN"


class _ModeChange(msgspec.Struct):
    policy: str
    mode: Literal["off", "shadow"]
    who: str = "the admin port"
    why: str = ""


def probes(details: Callable[[], dict[str, object]] = dict) -> list[web.RouteDef]:
    """A proxy stays ready without its database or judges, since its traffic does not need them."""

    async def healthy(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        return web.json_response({"ready": True, **details()})

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [web.get("/healthz", healthy), web.get("/readyz", ready), web.get("/metrics", metrics)]


def token_in(variable: str) -> str:
    """A secret made from a file often ends in a newline, which no header can carry."""
    return os.environ.get(variable, "").strip()


def bears(request: web.Request, token: str | None) -> bool:
    """Without a token set, nobody does."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.strip().encode(errors="replace")
    return bool(
        token and scheme.lower() == "bearer" and hmac.compare_digest(offered, token.encode())
    )


def behind(variable: str, handler: Handler) -> Handler:
    """A handler for those who bear the token that an environment variable holds."""
    token = token_in(variable)

    async def guarded(request: web.Request) -> web.StreamResponse:
        if not bears(request, token):
            error = {"error": f"this needs the bearer token that the proxy has in {variable}"}
            return web.json_response(error, status=401, headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    return guarded


def admin_routes(gate: Gate) -> list[web.RouteDef]:
    def details() -> dict[str, object]:
        down = gate.control.outage.ongoing or gate.logbook.writer.outage.ongoing
        return {"database": "down" if down else "up"}

    async def modes(request: web.Request) -> web.Response:
        return web.json_response(
            [
                {
                    "name": seat.version.policy.name,
                    "version": seat.version.id,
                    "percent": seat.percent,
                }
                for seat in gate.control.lineup.seats
            ]
        )

    async def drop_mode(request: web.Request) -> web.Response:
        try:
            change = msgspec.json.decode(await request.read(), type=_ModeChange)
        except msgspec.DecodeError as error:
            return web.json_response({"error": str(error)}, status=400)
        running = {seat.version.policy.name for seat in gate.control.lineup.seats}
        if change.policy not in (EVERY, *running):
            error_text = f"this proxy runs no policy named {change.policy!r}"
            return web.json_response({"error": error_text}, status=404)
        order = Order(
            kind=change.mode,
            policy=change.policy,
            scope=glob.escape(gate.place.scope),
            who=change.who,
            why=change.why,
            at=time.time(),
        )
        await gate.control.order_locally(order)
        return await modes(request)

    return [
        *probes(details),
        web.get("/modes", behind(TOKEN_VARIABLE, modes)),
        web.post("/modes", behind(TOKEN_VARIABLE, drop_mode)),
    ]


@contextlib.asynccontextmanager
async def serve(
    app: web.Application, host: str, port: int, name: str = "the admin port"
) -> AsyncIterator[tuple[str, int]]:
    """Gives the address really bound, since port 0 means any."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            if host == "::":  # with IPv4 too, as a Pod's agent calls over loopback
                both = socket.create_server(
                    (host, port), family=socket.AF_INET6, dualstack_ipv6=True
                )
                await web.SockSite(runner, both).start()
            else:
                await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Refusal(f"cannot open {name}: {error.strerror}") from error
        except ValueError as error:
            raise Refusal(f"cannot open {name}: this machine has no IPv6") from error
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()
