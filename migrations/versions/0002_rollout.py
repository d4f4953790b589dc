"""What a rollout needs: tallies of the verdicts, runs of known-bad cases, and more views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

MOMENT = sa.DateTime(timezone=True).with_variant(sa.Text, "sqlite")

VIEWS = {
    "policy_versions": """
        SELECT d.policy, d.scope, d.version AS policy_version, d.first_loaded_at, d.retired_at,
               d.pinned, v.document
        FROM deployments d JOIN versions v ON v.id = d.version
    """,
    "events": """
        SELECT id, created_at, event, scope, policy, policy_version, who, why, sent_at FROM audit
    """,
    "labelled": """
        SELECT v.id, v.step_id, v.created_at, v.scope, v.session, v.policy, v.policy_version,
               v.verdict, v.would_action, v.score, l.label, l.created_at AS labelled_at, l.who,
               l.sampling, l.chance, l.note
        FROM labels l CROSS JOIN verdict_log v WHERE v.id = l.verdict_id
    """,
    "held_calls": """
        SELECT h.verdict_id, h.created_at, h.expires_at, h.scope, v.session, s.tool, v.policy,
               v.reason, h.outcome, h.decision, h.decided_at, h.decided_by
        FROM holds h
        LEFT JOIN verdict_log v ON v.id = h.verdict_id
        LEFT JOIN step_log s ON s.id = v.step_id
    """,
    "hourly": """
        SELECT t.hour, t.scope, v.policy, t.version AS policy_version,
               t.allow + t.review + t.block + t.error AS judged, t.allow, t.review, t.block,
               t.error, t.skipped, t.stopped AS would_stop, t.acted AS stopped,
               t.sessions AS new_sessions, t.judge_calls, t.tokens
        FROM hour_tallies t LEFT JOIN versions v ON v.id = t.version
    """,
}


def columns(names: str, kind: Any = sa.Text, **settings: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, **settings) for name in names.split()]


def keys(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return columns(names, kind, primary_key=True)


def index_where(where: str, name: str, table: str, indexed: list[str]) -> None:
    condition = sa.text(where)
    op.create_index(name, table, indexed, sqlite_where=condition, postgresql_where=condition)


def upgrade() -> None:
    op.add_column("audit", sa.Column("sent_at", MOMENT))
    op.add_column("audit", sa.Column("claimed_until", sa.Double))
    index_where("sent_at IS NULL", "audit_unsent", "audit", ["id"])
    index_where("kind = 'unseen'", "step_log_unseen", "step_log", ["created_at", "scope"])
    op.create_table("case_files", *keys("policy file"), *columns("content", sa.LargeBinary))
    op.create_table(
        "case_runs",
        *keys("version file"),
        *columns("created_at", MOMENT),
        *columns("digest"),
        *columns("cases missed", sa.BigInteger),
        sa.Column("problem", sa.Text),
    )
    op.create_table("cursors", *keys("name"), *columns("position"))
    op.execute("INSERT INTO cursors (name, position) VALUES ('tallies', '')")
    create_tallies()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def create_tallies() -> None:
    op.create_table("stragglers", *keys("id"), *columns("scope"), sa.Column("ready", sa.Boolean))
    op.create_table(
        "session_tallies",
        *keys("scope version session"),
        *columns("judged stopped", sa.BigInteger),
        *columns("hour", MOMENT),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cluster_tallies",
        *keys("scope version"),
        *keys("stopped", sa.BigInteger),
        *columns("sessions steps squares", sa.BigInteger),
    )
    op.create_table(
        "version_tallies",
        *keys("scope version model verdict"),
        *keys("wait_ms", sa.BigInteger),
        *columns("verdicts sensitive judge_calls tokens", sa.BigInteger),
        *columns("first_at last_at", MOMENT),
    )
    op.create_table(
        "hour_tallies",
        *keys("hour", MOMENT),
        *keys("scope version"),
        *columns("allow review block error skipped stopped acted", sa.BigInteger),
        *columns("sessions judge_calls tokens", sa.BigInteger),
        sqlite_with_rowid=False,
    )
