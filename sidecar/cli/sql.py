"""`graygate sql`."""

import sys
from typing import Annotated, Literal

import typer

from sidecar.cli.options import DEFAULT_DB, Db, option
from sidecar.core.errors import Refusal

commands = typer.Typer()

_ONLY_QUERIES = "this command is read-only, and runs one SELECT"


@commands.command()
def sql(
    query: Annotated[
        str | None,
        typer.Argument(
            metavar="QUERY|NAME",
            help="SQL, `-` to read it from standard input, or a saved query.",
            show_default="list the saved queries",
        ),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="A saved query's parameters."),
    ] = None,
    format: Annotated[Literal["table", "json", "csv"], option("format", "How to write.")] = "table",
    show: Annotated[bool, option("show", "Print a saved query's SQL, and do not run it.")] = False,
    db: Db = DEFAULT_DB,
) -> None:
    """Query the log, read-only."""
    from sidecar.cli import sheets
    from sidecar.store.saved import saved_queries

    write = {"table": sheets.write_table, "json": sheets.write_json, "csv": sheets.write_csv}[
        format
    ]
    saved = saved_queries()
    if query is None:
        listing = ((each.name, each.usage, each.question) for each in saved.values())
        write(("name", "parameters", "answers"), listing, sys.stdout)
        return
    query = (sys.stdin.read() if query == "-" else query).lstrip("\ufeff").strip()
    chosen = saved.get(query.replace("_", "-"))
    if not chosen and (show or values or len(query.split()) < 2):
        raise Refusal(
            f"{query!r} is no saved query. Put SQL in quotes, or choose from: {', '.join(saved)}"
        )
    if chosen and show:
        print(chosen.sql.strip())
        return

    from sqlalchemy.exc import DBAPIError

    from sidecar.core.printable import on_one_line
    from sidecar.store.database import cause_of, open_log
    from sidecar.store.readonly import read_only

    statement = (chosen.sql, chosen.bind(values or [])) if chosen else (query, None)
    with open_log(db) as engine:
        try:
            with read_only(engine, *statement) as rows:
                if not rows.returns_rows:
                    raise Refusal(_ONLY_QUERIES)
                write(list(rows.keys()), rows, sys.stdout)
        except DBAPIError as error:
            problem = f"the query failed: {on_one_line(cause_of(error))}"
            is_query = chosen or query.lower().startswith(("select", "with"))
            raise Refusal(problem if is_query else f"{problem}; {_ONLY_QUERIES}") from error
