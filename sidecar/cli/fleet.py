"""`graygate publish` and `graygate worker`: what a fleet runs beside its sidecars."""

import contextlib
from typing import Annotated

import typer

from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.loop import run_loop, stop_on_signals
from sidecar.cli.options import (
    DEFAULT_DB,
    Db,
    DeviceName,
    Judging,
    RequestJudge,
    ResponseJudge,
    operator,
    option,
    parse_address,
)
from sidecar.cli.serving import DEFAULT_STATE, State

commands = typer.Typer()

Probes = Annotated[str | None, option("admin", "Probes and metrics.", metavar="HOST:PORT")]


def serve_until_stopped(
    service: contextlib.AbstractAsyncContextManager[object], admin: str | None
) -> None:
    """The probes answer once the service has started."""
    from aiohttp import web

    from sidecar.console.admin import probes, serve

    async def main() -> None:
        stop = stop_on_signals()
        async with service, contextlib.AsyncExitStack() as stack:
            if admin:
                app = web.Application()
                app.add_routes(probes())
                await stack.enter_async_context(serve(app, *parse_address(admin)))
            await stop.wait()

    run_loop(main())


@commands.command()
def publish(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SET=]FOLDER...",
            help="A folder, @default, or a preset's @NAME. A set named twice is both together.",
            envvar="GRAYGATE_SOURCES",
            show_default="default=@default",
        ),
    ] = None,
    db: Db = DEFAULT_DB,
    watch: Annotated[bool, option("watch", "Keep running, and publish each edit.")] = False,
    request_judge: RequestJudge = "starter",
    response_judge: ResponseJudge = "starter",
    admin: Probes = None,
    log_format: LogFormat = "auto",
) -> None:
    """Put sets of policies into a fleet's database, where its sidecars follow them."""
    import asyncio

    from sidecar.fleet.publisher import Publisher, parse_sources
    from sidecar.store.database import connect, open_log
    from sidecar.store.lane import Lane
    from sidecar.store.tasks import in_background

    set_up_logging(log_format)
    sets = parse_sources(sources or ["@default"])
    judges = Judging(None, request_judge, response_judge, "cpu").judges
    if watch:
        publisher = Publisher(sets, judges, Lane(connect(db, connections=1)), operator())
        serve_until_stopped(in_background(publisher.watch), admin)
        return
    with open_log(db, create=True) as engine:
        published = asyncio.run(Publisher(sets, judges, Lane(engine), operator()).publish_once())
    for name, policies in published.items():
        print(f"{name}: {', '.join(each.name for each in policies) or 'no policies'}")


@commands.command()
def worker(
    db: Db = DEFAULT_DB,
    request_judge: RequestJudge = "starter",
    response_judge: ResponseJudge = "starter",
    device: DeviceName = "auto",
    state: State = DEFAULT_STATE,
    admin: Probes = None,
    log_format: LogFormat = "auto",
) -> None:
    """Judge a fleet's pending verdicts, those of Pods that are gone included."""
    from sidecar.fleet.worker import PublishedJudges, open_worker

    set_up_logging(log_format)
    judges = PublishedJudges(request_judge, response_judge, device, state.expanduser())
    serve_until_stopped(open_worker(judges, db, state.expanduser()), admin)
