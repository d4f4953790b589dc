"""`graygate console`."""

from typing import Annotated

import typer

from sidecar.cli.controlling import Controlling, open_controller
from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.loop import run_loop, stop_on_signals
from sidecar.cli.options import (
    DEFAULT_DB,
    Address,
    Db,
    RequestJudge,
    ResponseJudge,
    grouped,
    operator,
    option,
    parse_address,
)

commands = typer.Typer()


@commands.command()
@grouped
def console(
    controlling: Controlling,
    db: Db = DEFAULT_DB,
    listen: Annotated[
        str, option("listen", "Serve it here.", metavar="HOST:PORT")
    ] = "127.0.0.1:8702",
    open: Annotated[bool, option("open", "Open it in a browser, signed in.")] = False,
    request_judge: RequestJudge = "starter",
    response_judge: ResponseJudge = "starter",
    log_format: LogFormat = "auto",
) -> None:
    """Serve the web console, and run the rollout controller for every scope.

    The token is GRAYGATE_ADMIN_TOKEN. Without one, it prints a link that signs you in.
    Published known-bad cases go only to the judges named here or in a policy's file.
    """
    from sidecar.console.admin import TOKEN_VARIABLE, token_in
    from sidecar.store.database import open_log

    set_up_logging(log_format)
    address = parse_address(listen)
    if db.startswith("sqlite"):
        with open_log(db, create=True):
            pass  # so that it may start before the proxy does
    judges = request_judge, response_judge
    run_loop(serve_console(controlling, db, address, token_in(TOKEN_VARIABLE), open, judges))


async def serve_console(
    controlling: Controlling,
    db: str,
    address: Address,
    given_token: str | None,
    in_browser: bool,
    judge_names: tuple[str, str] = ("starter", "starter"),
) -> None:
    import contextlib
    import secrets
    import threading
    import time
    import webbrowser
    from urllib.parse import urlencode

    import structlog
    from aiohttp import web
    from yarl import URL

    from sidecar.console.admin import probes, serve
    from sidecar.console.mount import Mount
    from sidecar.fleet.worker import PublishedJudges
    from sidecar.store.database import connect
    from sidecar.store.lane import Lane

    stop, token = stop_on_signals(), given_token or secrets.token_urlsafe()
    app = web.Application()
    app.add_routes(probes())
    site = await Mount(app, db, token).site()
    with contextlib.closing(Lane(connect(db))) as lane:
        async with (
            serve(app, *address, name="the console's port") as (host, port),
            PublishedJudges(*judge_names) as judges,
            open_controller(controlling, lane, judges),
        ):
            structlog.get_logger().info("console listening", address=f"{host}:{port}")
            local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            origin = URL.build(scheme="http", host=local, port=port)

            def link(secret: str) -> str:
                """A fragment reaches no server, and so no log of a proxy on the way."""
                return f"{origin}/login#{urlencode({'token': secret, 'name': operator()})}"

            shown = f"{origin}/" if given_token else link(token)
            print(f"The console is at {shown}\nCtrl-C ends it.", flush=True)
            if in_browser:
                once = link(site.access.ticket(time.time()))
                threading.Thread(target=webbrowser.open, args=[once], daemon=True).start()
            await stop.wait()
