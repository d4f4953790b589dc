"""Files of known-bad cases, and how each policy version last did on its own."""

from msgspec import Struct, structs
from sqlalchemy import Connection, select

from sidecar.store.database import insert_into
from sidecar.store.tables import case_files, case_runs


class CaseRun(Struct, frozen=True, kw_only=True):
    version: str
    file: str  # as the policy names it
    created_at: float
    digest: str
    cases: int = 0
    missed: int = 0
    problem: str | None = None  # why there is no result


def record_run(connection: Connection, run: CaseRun) -> None:
    values = structs.asdict(run)
    statement = insert_into(connection, case_runs).values(values)
    key = ["version", "file"]
    connection.execute(statement.on_conflict_do_update(index_elements=key, set_=values))


def read_runs(connection: Connection) -> dict[tuple[str, str], CaseRun]:
    rows = connection.execute(select(case_runs))
    return {(row.version, row.file): CaseRun(**row._asdict()) for row in rows}


def store_file(connection: Connection, policy: str, file: str, content: bytes) -> None:
    """For a controller that has no folder of policies."""
    statement = insert_into(connection, case_files).values(
        policy=policy, file=file, content=content
    )
    newer = {"content": statement.excluded.content}
    connection.execute(
        statement.on_conflict_do_update(index_elements=["policy", "file"], set_=newer)
    )


def read_file(connection: Connection, policy: str, file: str) -> bytes | None:
    table = case_files.c
    content: bytes | None = connection.scalar(
        select(table.content).where(table.policy == policy, table.file == file)
    )
    return content
