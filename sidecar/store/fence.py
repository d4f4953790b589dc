"""All that a sidecar's database role may do. PostgreSQL refuses the rest, every view included."""

from typing import NamedTuple

from sqlalchemy import Double

from sidecar.store.tables import Moment, metadata

_NAMESPACE = "(SELECT namespace FROM tenants WHERE role = current_user)"
_OWN = f"split_part(scope, '/', 1) = {_NAMESPACE}"

# An order whose glob reaches into the namespace part is seen wherever its fixed start fits.
_ACROSS_NAMESPACES = "scope ~ '^[^/]*[*?[]'"
_MAY_APPLY = (
    f"{_OWN} OR {_ACROSS_NAMESPACES} "
    f"AND starts_with({_NAMESPACE}, substring(scope FROM '^[^*?[]*'))"
)

# Versions are shared and the controller trusts deployments, so both must come from a published
# policy. A version's id is checked too, or a sidecar could take an id and spoil it for all.
_GENUINE_VERSION = """EXISTS (
    SELECT FROM published_policies p
    WHERE p.policy = versions.policy
      AND starts_with(document, '{"policy":' || p.whole)
      AND id = left(encode(sha256(convert_to(
          '{"policy":' || p.deciding || substr(document, length('{"policy":' || p.whole) + 1),
          'UTF8')), 'hex'), 16))"""
_GENUINE_DEPLOYMENT = """(retired_at IS NOT NULL OR EXISTS (
    SELECT FROM published_policies p, versions v
    WHERE v.id = version AND v.policy = deployments.policy AND p.policy = deployments.policy
      AND p.rollout = deployments.rollout AND p.pinned IS NOT DISTINCT FROM deployments.pinned))"""

# `off` and `shadow` are the record of an order given through one sidecar's admin port.
_OWN_EVENT = """event IN ('loaded', 'removed', 'inherited', 'held', 'admitted', 'late_block',
                          'off', 'shadow')
    AND (once IS NULL OR starts_with(once, event || ' ') OR once ~ '^[^ ]+ [0-9]+[.][0-9]+$')"""

# The controller tallies all namespaces at once, so one verdict that it could not count would stop
# every rollout. The texts are parts of the tallies' keys, which PostgreSQL bounds.
_COUNTABLE = """verdict IN ('pending', 'allow', 'review', 'block', 'error', 'skipped')
    AND octet_length(concat(scope, session, policy_version, model)) < 2500"""

_OUTCOME = (
    "verdict, action, would_action, score, coverage, reason, model, provider, latency_ms, "
    "judge_calls, tokens, evidence, claimed_until"
)


# As a fault in the rows, which a spool drops. It would retry a missing right for ever.
_REFUSAL = """CREATE OR REPLACE FUNCTION refuse_row(name text) RETURNS boolean LANGUAGE plpgsql AS
    $$BEGIN RAISE check_violation USING MESSAGE = 'no sidecar may write this to ' || name; END$$"""


class _Rights(NamedTuple):
    privileges: str
    sees: str = "true"
    writes: str = "true"  # besides being a row that it sees


_RIGHTS = {
    "tenants": _Rights("SELECT (role, namespace)", "role = current_user"),
    "policy_sets": _Rights("SELECT"),
    "published_policies": _Rights("SELECT"),
    "orders": _Rights("SELECT", _MAY_APPLY),
    "versions": _Rights("SELECT, INSERT", writes=_GENUINE_VERSION),
    "deployments": _Rights(
        "SELECT, INSERT, UPDATE (loaded_at, retired_at, pinned, rollout)", _OWN, _GENUINE_DEPLOYMENT
    ),
    "step_log": _Rights("SELECT, INSERT", _OWN),
    "verdict_log": _Rights(f"SELECT, INSERT, UPDATE ({_OUTCOME})", _OWN, _COUNTABLE),
    "stragglers": _Rights("INSERT (id, scope)", _OWN),
    "holds": _Rights(
        "SELECT, INSERT (verdict_id, scope, fingerprint, created_at, expires_at), UPDATE (outcome)",
        _OWN,
    ),
    "definitions": _Rights(
        "SELECT, INSERT (scope, server, tool, digest, created_at, step_id)", _OWN
    ),
    "audit": _Rights(
        "INSERT (created_at, event, scope, policy, policy_version, who, why, once)",
        _OWN,
        _OWN_EVENT,
    ),
}


def _in_range(table: str) -> list[str]:
    """PostgreSQL takes `infinity` and `NaN`, which would break every reader of the table."""
    bounds = {Moment: "'epoch' AND '9000-01-01'", Double: "-1e15 AND 1e15"}
    return [
        f"({column.name} IS NULL OR {column.name} BETWEEN {between})"
        for column in metadata.tables[table].columns
        for kind, between in bounds.items()
        if isinstance(column.type, kind)
    ]


def fence(group: str, schema: str) -> list[str]:
    """The statements that confine the members of a role, whatever was granted to it before."""
    statements = [
        _REFUSAL,
        f"GRANT USAGE ON SCHEMA {schema} TO {group}",
        f"GRANT USAGE ON SEQUENCE audit_id_seq TO {group}",
        # Every sidecar counts the orders that it can see, several times a second.
        "CREATE INDEX IF NOT EXISTS orders_by_namespace ON orders (split_part(scope, '/', 1))",
        f"CREATE INDEX IF NOT EXISTS orders_across ON orders (id) WHERE {_ACROSS_NAMESPACES}",
    ]
    for table, rights in _RIGHTS.items():
        sound = " AND ".join([rights.writes, *_in_range(table)])
        check = f"CASE WHEN {sound} THEN {rights.sees} ELSE refuse_row('{table}') END"
        statements += [
            f"REVOKE ALL ON {table} FROM {group}",
            f"GRANT {rights.privileges} ON {table} TO {group}",
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
            f"DROP POLICY IF EXISTS others ON {table}",
            f"CREATE POLICY others ON {table} USING (true)",  # other roles keep what they had
            f"DROP POLICY IF EXISTS sidecars ON {table}",
            f"CREATE POLICY sidecars ON {table} AS RESTRICTIVE TO {group} "
            f"USING ({rights.sees}) WITH CHECK ({check})",
        ]
    return statements
