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
}
# The tallies, with the verdicts that they do not hold yet.
HOURLY = """
CREATE VIEW hourly AS
SELECT hour, scope, policy, version AS policy_version,
       sum(allow + review + block + error) AS judged, sum(allow) AS allow, sum(review) AS review,
       sum(block) AS block, sum(error) AS error, sum(skipped) AS skipped,
       sum(stopped) AS would_stop, sum(acted) AS stopped, sum(judge_calls) AS judge_calls,
       sum(tokens) AS tokens
FROM (
    SELECT hour, scope, version, allow, review, block, error, skipped, stopped, acted, judge_calls,
           tokens
    FROM hour_tallies
    UNION ALL {untallied} AND id > (SELECT position FROM cursors WHERE name = 'tallies')
                          AND id <= (SELECT max(id) FROM verdict_log)
    UNION ALL {untallied} AND id IN (
        SELECT id FROM stragglers, cursors WHERE name = 'tallies' AND id <= position
    )
) t LEFT JOIN versions v ON v.id = t.version
GROUP BY hour, scope, policy, version
"""
UNTALLIED = """
SELECT {hour}, scope, policy_version, {counts}, judge_calls, tokens
FROM verdict_log WHERE verdict <> 'pending'
"""
HOUR = {
    "sqlite": "substr(created_at, 1, 13) || ':00:00.000000+00:00'",
    "postgresql": "date_trunc('hour', created_at, 'UTC')",
}


def hourly(dialect: str) -> str:
    counted = [f"verdict = '{each}'" for each in ("allow", "review", "block", "error", "skipped")]
    counted += [f"{each} IN ('held', 'blocked')" for each in ("would_action", "action")]
    counts = ", ".join(f"CASE WHEN {each} THEN 1 ELSE 0 END" for each in counted)
    return HOURLY.format(untallied=UNTALLIED.format(hour=HOUR[dialect], counts=counts))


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
    op.get_bind().exec_driver_sql(hourly(op.get_bind().dialect.name))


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
    for unit in ("hour", "day"):
        op.create_table(
            f"{unit}_tallies",
            *keys(unit, MOMENT),
            *keys("scope version"),
            *columns("allow review block error skipped stopped acted", sa.BigInteger),
            *columns("sessions judge_calls tokens", sa.BigInteger),
            sqlite_with_rowid=False,
        )
