"""The log's tables, as the migrations leave them. Users' queries go through the views."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    literal_column,
    text,
)
from sqlalchemy.types import TypeEngine


def stamp(at: float) -> str:
    """Unix time as text that sorts in SQLite and that PostgreSQL reads as a timestamp."""
    return datetime.fromtimestamp(at, UTC).isoformat(" ", "microseconds")


class Moment(TypeDecorator[float]):
    """Unix time in Python, and a UTC timestamp in SQL."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Text() if dialect.name == "sqlite" else DateTime(timezone=True)

    def process_bind_param(self, value: float | None, dialect: Dialect) -> str | None:
        return None if value is None else stamp(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> float | None:
        if value is None:
            return None
        return (datetime.fromisoformat(value) if isinstance(value, str) else value).timestamp()


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _counts(names: str) -> list[Column[int]]:
    return [_required(name, BigInteger) for name in names.split()]


def _keys(names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in names.split()]


def _serial() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


metadata = MetaData()

step_log = Table(
    "step_log",
    metadata,
    Column("id", Text, primary_key=True),  # sorts by time
    _required("created_at", Moment),
    _required("scope"),
    _required("instance"),  # the Pod or host
    _required("session"),
    _required("server"),
    _required("tool"),
    _required("gate"),
    _required("kind"),
    _required("size", Integer),
    Column("goal", Text),
    Column("goal_source", Text),
    _required("signals"),  # JSON
    Column("arguments", Text),  # JSON
    _required("context"),  # JSON: the rest of the step
    Column("result", Text),  # last, so that SQLite reaches the others without reading it
    Index("step_log_by_time", "created_at"),
    Index("step_log_by_session", "session", "id"),
    _partial("step_log_unseen", "created_at", "scope", where="kind = 'unseen'"),
)

verdict_log = Table(
    "verdict_log",
    metadata,
    Column("id", Text, primary_key=True),  # the step's id, a dash and a number
    _required("step_id"),
    _required("created_at", Moment),
    _required("scope"),
    _required("session"),
    _required("policy"),
    _required("policy_version"),
    _required("mode"),
    _required("verdict"),
    _required("action"),
    Column("would_action", Text),
    Column("score", Double),
    Column("coverage", Double),
    Column("reason", Text),
    Column("model", Text),
    Column("provider", Text),
    Column("latency_ms", Double),
    _required("judge_calls", Integer),
    _required("tokens", Integer),
    _required("evidence"),  # JSON
    Column("claimed_until", Double),  # Unix time; someone is judging this pending verdict
    Index("verdict_log_by_step", "step_id"),
    Index("verdict_log_by_time", "created_at"),
    _partial("verdict_log_pending", "scope", "model", "id", where="verdict = 'pending'"),
    _partial("verdict_log_stopped", "policy", "id", where="would_action <> 'passed'"),
    sqlite_with_rowid=False,
)

# A partial index serves only a query that spells out its condition, with no bound parameter.
IS_PENDING = verdict_log.c.verdict == literal_column("'pending'")
WOULD_ACT = verdict_log.c.would_action != literal_column("'passed'")

labels = Table(
    "labels",
    metadata,
    Column("verdict_id", Text, primary_key=True),
    _required("label"),
    _required("created_at", Moment),
    _required("who"),
    _required("sampling"),  # how the verdict came to be labelled
    Column("chance", Double),  # the probability that it was drawn, where it was drawn at random
    Column("note", Text),
)

versions = Table(
    "versions",
    metadata,
    Column("id", Text, primary_key=True),
    _required("policy"),
    _required("created_at", Moment),
    _required("document"),  # JSON
)

deployments = Table(
    "deployments",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    _required("policy"),
    _required("first_loaded_at", Moment),
    _required("loaded_at", Moment),
    Column("retired_at", Moment),  # NULL on the newest version of each policy
    Column("pinned", Text),
    _required("rollout"),  # JSON
)

orders = Table(
    "orders",
    metadata,
    _serial(),
    _required("at", Moment),
    _required("kind"),
    _required("policy"),
    _required("scope"),
    Column("version", Text),
    _required("percent", Integer),
    _required("who"),
    _required("why"),
    Column("once", Text, unique=True),
)

audit = Table(
    "audit",
    metadata,
    _serial(),
    _required("created_at", Moment),
    _required("event"),
    _required("scope"),
    Column("policy", Text),
    Column("policy_version", Text),
    _required("who"),
    _required("why"),
    Column("once", Text, unique=True),
    Column("sent_at", Moment),  # to the webhook
    Column("claimed_until", Double),  # Unix time; someone is sending it, or will try again then
    _partial("audit_unsent", "id", where="sent_at IS NULL"),
)

holds = Table(
    "holds",
    metadata,
    Column("verdict_id", Text, primary_key=True),
    _required("scope"),
    _required("fingerprint"),
    _required("created_at", Moment),
    _required("expires_at", Moment),
    Column("outcome", Text),  # the proxy's: forwarded, denied, expired or abandoned
    Column("decision", Text),  # the operator's: approved or denied
    Column("decided_at", Moment),
    Column("decided_by", Text),
    Index("holds_by_call", "fingerprint"),
    Index("holds_by_time", "created_at"),
)

definitions = Table(
    "definitions",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("server", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    _required("created_at", Moment),
    _required("step_id"),
    Column("accepted_at", Moment),
    Column("accepted_by", Text),
)

case_files = Table("case_files", metadata, *_keys("policy file"), _required("content", LargeBinary))

case_runs = Table(
    "case_runs",
    metadata,
    *_keys("version file"),
    _required("created_at", Moment),
    _required("digest"),  # of the file
    *_counts("cases missed"),
    Column("problem", Text),
)

cursors = Table("cursors", metadata, *_keys("name"), _required("position"))

# What follows is derived from `verdict_log`, and outlives its rows. See `tallies.py`.
stragglers = Table(
    "stragglers", metadata, *_keys("id"), _required("scope"), Column("ready", Boolean)
)

session_tallies = Table(
    "session_tallies",
    metadata,
    *_keys("scope version session"),
    *_counts("judged stopped"),
    _required("hour", Moment),  # in which it was last seen
    sqlite_with_rowid=False,
)

cluster_tallies = Table(
    "cluster_tallies",
    metadata,
    *_keys("scope version"),
    Column("stopped", BigInteger, primary_key=True),
    *_counts("sessions steps squares"),
)

version_tallies = Table(
    "version_tallies",
    metadata,
    *_keys("scope version model verdict"),
    Column("wait_ms", BigInteger, primary_key=True),
    *_counts("verdicts sensitive judge_calls tokens"),
    _required("first_at", Moment),
    _required("last_at", Moment),
)

hour_tallies, day_tallies = (
    Table(
        f"{unit}_tallies",
        metadata,
        Column(unit, Moment, primary_key=True),
        *_keys("scope version"),
        *_counts("allow review block error skipped stopped acted sessions judge_calls tokens"),
        sqlite_with_rowid=False,
    )
    for unit in ("hour", "day")
)

policy_sets = Table(
    "policy_sets",
    metadata,
    Column("name", Text, primary_key=True),
    _required("digest"),
    _required("published_at", Moment),
    _required("document"),  # JSON
)

# Every policy that was ever in a set.
published_policies = Table(
    "published_policies",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("policy"),
    Column("pinned", Text),
    _required("rollout"),  # JSON
    _required("whole"),  # JSON
    _required("deciding"),  # JSON: the part that a version's id is a hash of
)

tenants = Table(
    "tenants",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("role", Text, nullable=False, unique=True),
    _required("fingerprint"),  # of its password
)
