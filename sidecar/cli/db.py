"""`graygate db`."""

import typer

from sidecar.cli.options import DEFAULT_DB, Db

commands = typer.Typer()
database = typer.Typer(help="Look after the log's database.", no_args_is_help=True)
commands.add_typer(database, name="db")


@database.command()
def upgrade(db: Db = DEFAULT_DB) -> None:
    """Create the log's tables, or migrate them to this release."""
    from sidecar.store.database import open_log
    from sidecar.store.schema import newest_revision

    with open_log(db, create=True):
        print(f"The log is at revision {newest_revision()}.")
