"""A fleet: its policy sets, its namespaces' roles, and verdicts by namespace, workload and Pod."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

MOMENT = sa.DateTime(timezone=True).with_variant(sa.Text, "sqlite")

FLEET_VERDICTS = """
CREATE VIEW fleet_verdicts AS
SELECT substr(scope, 1, {find}(scope, '/') - 1) AS namespace,
       substr(scope, {find}(scope, '/') + 1) AS workload,
       instance AS pod, verdicts.*
FROM verdicts
WHERE {find}(scope, '/') > 0
"""


def upgrade() -> None:
    op.create_table(
        "policy_sets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("published_at", MOMENT, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "published_policies",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("pinned", sa.Text),
        sa.Column("rollout", sa.Text, nullable=False),
        sa.Column("whole", sa.Text, nullable=False),
        sa.Column("deciding", sa.Text, nullable=False),
    )
    op.create_table(
        "tenants",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False, unique=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
    )
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    op.execute(FLEET_VERDICTS.format(find="instr" if on_sqlite else "strpos"))
