"""`graygate demo`."""

from typing import Annotated

import typer

from sidecar.cli.console import serve_console
from sidecar.cli.controlling import Controlling
from sidecar.cli.loop import run_loop
from sidecar.cli.options import Address, option

commands = typer.Typer()


@commands.command()
def demo(
    console: Annotated[bool, option("console", "Then open the console on its traffic.")] = False,
) -> None:
    """See the whole story on real sockets: shadow, a query, then enforcement."""
    import asyncio
    import tempfile
    from pathlib import Path

    from sidecar.demo.stage import Stage
    from sidecar.demo.story import tell

    with tempfile.TemporaryDirectory(prefix="graygate-demo-") as folder:
        stage = Stage(Path(folder))
        asyncio.run(tell(stage))
        if console:
            run_loop(serve_console(Controlling(), stage.db, Address("127.0.0.1", 0), None, True))
