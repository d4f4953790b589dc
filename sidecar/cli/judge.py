"""`graygate judge`: serve one bundle to many sidecars."""

import os
import subprocess
import sys
from typing import Annotated

import typer

from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.loop import run_loop, stop_on_signals
from sidecar.cli.options import DeviceName, option, parse_address
from sidecar.core.errors import Refusal

commands = typer.Typer()


def export_laya_on_first_use(*judges: str) -> None:
    """In a process of its own, which gives its gigabytes back and can be interrupted."""
    from sidecar.judges.registry import has_laya

    if "laya" not in judges or has_laya():
        return
    command = [sys.executable, "-P", "-m", "sidecar", "export", "laya"]
    # Our options are not the export's, and our standard input and output may carry a protocol.
    environment = {key: value for key, value in os.environ.items() if key[:9] != "GRAYGATE_"}
    if subprocess.call(command, env=environment, stdin=subprocess.DEVNULL, stdout=2):
        raise Refusal("the judge `laya` is missing, and `graygate export laya` failed")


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
