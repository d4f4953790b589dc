"""`graygate judge`: serve one bundle to many sidecars."""

import contextlib
import os
import sys
from typing import Annotated

import typer

from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.loop import run_loop, stop_on_signals
from sidecar.cli.options import DeviceName, option, parse_address

commands = typer.Typer()


def export_laya_on_first_use(*judges: str) -> None:
    from sidecar.cli.export import export
    from sidecar.judges.registry import laya_folder

    if "laya" in judges and not laya_folder().exists():
        with contextlib.redirect_stdout(sys.stderr):  # stdout may carry a protocol
            export("laya")


@commands.command()
def judge(
    bundle: Annotated[
        str, typer.Argument(help="starter, laya or a bundle's path.", envvar="GRAYGATE_BUNDLE")
    ] = "starter",
    listen: Annotated[
        str, option("listen", "Where to serve.", metavar="HOST:PORT")
    ] = "127.0.0.1:8800",
    device: DeviceName = "auto",
    queue: Annotated[int, option("queue", "Requests in progress before a 529.", min=1)] = 1024,
    log_format: LogFormat = "auto",
) -> None:
    """Serve a bundle as /v1/systemone. Set GRAYGATE_JUDGE_KEY to require it as a bearer key."""
    from sidecar.judges.registry import open_local_judge
    from sidecar.judges.service import Service

    set_up_logging(log_format)
    address = parse_address(listen)
    export_laya_on_first_use(bundle)
    key = os.environ.get("GRAYGATE_JUDGE_KEY", "").strip() or None
    service = Service(open_local_judge(bundle, device), key=key, queue=queue)

    async def serve() -> None:
        async with service.listening(*address):
            await stop_on_signals().wait()

    run_loop(serve())
