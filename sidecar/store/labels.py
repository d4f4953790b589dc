"""What people say that a verdict should have been."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection, select

from sidecar.core.errors import Refusal
from sidecar.store.database import insert_into
from sidecar.store.tables import labels, verdict_log

# `chosen`: picked by a person. `random`: drawn with a known chance. `hold`: a decision on a held
# call, which serves tuning but never rolls a policy back.
Sampling = Literal["chosen", "random", "hold"]

_IDS_PER_QUERY = 1000


class Label(Struct, frozen=True, kw_only=True):
    verdict_id: str
    label: Literal["allow", "block"]
    created_at: float
    who: str
    sampling: Sampling = "chosen"
    chance: float | None = None
    note: str | None = None


def record_labels(connection: Connection, given: Sequence[Label]) -> None:
    """Store labels, in place of any earlier ones on the same verdicts."""
    latest = {each.verdict_id: structs.asdict(each) for each in given}
    ids = list(latest)
    for start in range(0, len(ids), _IDS_PER_QUERY):
        some = ids[start : start + _IDS_PER_QUERY]
        known = connection.scalars(select(verdict_log.c.id).where(verdict_log.c.id.in_(some)))
        if unknown := set(some).difference(known):
            raise Refusal(f"the log has no verdict {min(unknown)}")
    if latest:
        statement = insert_into(connection, labels)
        newer = {name: statement.excluded[name] for name in Label.__struct_fields__}
        upsert = statement.on_conflict_do_update(index_elements=["verdict_id"], set_=newer)
        connection.execute(upsert, list(latest.values()))
