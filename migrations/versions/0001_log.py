"""The log: steps, verdicts, labels, policy versions, orders, holds and the audit trail."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True).with_variant(sa.Text, "sqlite")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

STEPS = """
CREATE VIEW steps AS
SELECT id, created_at, scope, session, server, tool, gate, goal, arguments, result, signals,
       kind, goal_source, {session_source} AS session_source, instance
FROM step_log
"""
SESSION_SOURCE = {
    "sqlite": "json_extract(context, '$.session_source')",
    "postgresql": """substring(context FROM '"session_source":"([^"]*)"')""",
}
VERDICTS = """
CREATE VIEW verdicts AS
SELECT v.id, v.step_id, v.created_at, v.scope, v.session, s.server, s.tool, s.gate, v.policy,
       v.policy_version, v.mode, v.verdict, v.action, v.would_action, v.score, v.coverage,
       v.reason, v.model, v.provider, v.latency_ms, l.label,
       v.judge_calls, v.tokens, v.evidence, s.instance
FROM verdict_log v
LEFT JOIN step_log s ON s.id = v.step_id
LEFT JOIN labels l ON l.verdict_id = v.id
"""


def keys(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True) for name in names.split()]


def required(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def optional(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def partial_index(name: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(
        name, "verdict_log", columns, sqlite_where=condition, postgresql_where=condition
    )


def upgrade() -> None:
    create_traffic_tables()
    create_policy_tables()
    create_review_tables()
    op.execute(STEPS.format(session_source=SESSION_SOURCE[op.get_bind().dialect.name]))
    op.execute(VERDICTS)


def create_traffic_tables() -> None:
    op.create_table(
        "step_log",
        *keys("id"),
        *required("created_at", MOMENT),
        *required("scope instance session server tool gate kind"),
        *required("size", sa.Integer),
        *optional("goal goal_source"),
        *required("signals"),
        *optional("arguments"),
        *required("context"),
        *optional("result"),
    )
    op.create_index("step_log_by_time", "step_log", ["created_at"])
    op.create_index("step_log_by_session", "step_log", ["session", "id"])
    op.create_table(
        "verdict_log",
        *keys("id"),
        *required("step_id"),
        *required("created_at", MOMENT),
        *required("scope session policy policy_version mode verdict action"),
        *optional("would_action"),
        *optional("score coverage", sa.Double),
        *optional("reason model provider"),
        *optional("latency_ms", sa.Double),
        *required("judge_calls tokens", sa.Integer),
        *required("evidence"),
        *optional("claimed_until", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_index("verdict_log_by_step", "verdict_log", ["step_id"])
    op.create_index("verdict_log_by_time", "verdict_log", ["created_at"])
    partial_index("verdict_log_pending", ["scope", "model", "id"], "verdict = 'pending'")
    partial_index("verdict_log_stopped", ["policy", "id"], "would_action <> 'passed'")


def create_policy_tables() -> None:
    op.create_table(
        "versions",
        *keys("id"),
        *required("policy"),
        *required("created_at", MOMENT),
        *required("document"),
    )
    op.create_table(
        "deployments",
        *keys("scope version"),
        *required("policy"),
        *required("first_loaded_at loaded_at", MOMENT),
        *optional("retired_at", MOMENT),
        *optional("pinned"),
        *required("rollout"),
    )
    op.create_table(
        "orders",
        *keys("id", SERIAL),
        *required("at", MOMENT),
        *required("kind policy scope"),
        *optional("version"),
        *required("percent", sa.Integer),
        *required("who why"),
        sa.Column("once", sa.Text, unique=True),
    )
    op.create_table(
        "audit",
        *keys("id", SERIAL),
        *required("created_at", MOMENT),
        *required("event scope"),
        *optional("policy policy_version"),
        *required("who why"),
        sa.Column("once", sa.Text, unique=True),
    )


def create_review_tables() -> None:
    op.create_table(
        "labels",
        *keys("verdict_id"),
        *required("label"),
        *required("created_at", MOMENT),
        *required("who sampling"),
        *optional("chance", sa.Double),
        *optional("note"),
    )
    op.create_table(
        "holds",
        *keys("verdict_id"),
        *required("scope fingerprint"),
        *required("created_at expires_at", MOMENT),
        *optional("outcome decision"),
        *optional("decided_at", MOMENT),
        *optional("decided_by"),
    )
    op.create_index("holds_by_call", "holds", ["fingerprint"])
    op.create_index("holds_by_time", "holds", ["created_at"])
    op.create_table(
        "definitions",
        *keys("scope server tool digest"),
        *required("created_at", MOMENT),
        *required("step_id"),
        *optional("accepted_at", MOMENT),
        *optional("accepted_by"),
    )
