"""`graygate inject` and `graygate injector`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli.fleet import Probes, serve_until_stopped
from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.options import DEFAULT_DB, Db, option, parse_address
from sidecar.core.errors import Refusal

commands = typer.Typer()

SettingsFile = Annotated[
    Path | None, option("settings", "The injector's settings, from the chart.", metavar="FILE")
]


@commands.command()
def inject(
    file: Annotated[Path, typer.Argument(help="Manifests in YAML or JSON, or - for stdin.")],
    settings: SettingsFile = None,
    image: Annotated[str | None, option("image", "The sidecar's image.")] = None,
    namespace: Annotated[str, option("namespace", "For objects that name none.")] = "default",
    db: Annotated[
        str | None, option("db", "Stamp in this fleet's policies and modes.", metavar="URL")
    ] = None,
) -> None:
    """Print Kubernetes manifests with the sidecar in each Pod."""
    from msgspec import structs

    from sidecar.fleet.stamp import Snapshot
    from sidecar.injector.manifests import Manifests
    from sidecar.injector.settings import Settings
    from sidecar.store.database import open_log

    chosen, known = Settings.read(settings), Snapshot()
    chosen = structs.replace(chosen, image=image or chosen.image)
    if db:
        with open_log(db) as engine, engine.connect() as connection:
            known = known.refreshed(connection)
    manifests = Manifests(namespace, chosen, known, lambda line: typer.echo(line, err=True))
    try:
        text = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        sys.stdout.buffer.write(manifests.inject(text).encode())
    except OSError as error:
        raise Refusal(f"{file}: {error.strerror}") from error
    except Refusal as refusal:
        raise Refusal(f"{file}: {refusal}") from refusal


@commands.command()
def injector(
    listen: Annotated[
        str, option("listen", "The webhook's port.", metavar="HOST:PORT")
    ] = "127.0.0.1:8443",
    tls: Annotated[Path, option("tls", "Holds tls.crt and tls.key.", metavar="DIR")] = Path("tls"),
    settings: SettingsFile = None,
    db: Db = DEFAULT_DB,
    sidecar_db: Annotated[
        str | None,
        option("sidecar-db", "Where sidecars reach it, such as a PgBouncer.", metavar="URL"),
    ] = None,
    admin: Probes = None,
    log_format: LogFormat = "auto",
) -> None:
    """Serve the admission webhook, and give namespaces their Secrets from GRAYGATE_FLEET_KEY."""
    from sidecar.injector.opening import open_injector
    from sidecar.injector.settings import Settings

    set_up_logging(log_format)
    service = open_injector(Settings.read(settings), parse_address(listen), tls, db, sidecar_db)
    serve_until_stopped(service, admin)
