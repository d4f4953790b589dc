"""A fleet's database: published policies, and a role for each namespace."""

import contextlib
import functools
import time

from sqlalchemy import make_url, text

from sidecar.core.modes import Order
from sidecar.core.policy_text import parse_policy
from sidecar.fleet.source import PublishedSet
from sidecar.fleet.stamp import Snapshot, Stamp
from sidecar.gate.control import Place
from sidecar.gate.judges import Judges
from sidecar.gate.opening import open_gate
from sidecar.store import catalogue, schema, tenants
from sidecar.store.database import connect
from sidecar.store.orders import give

PASSWORD = "of-a-sidecar"
NO_REFUNDS = """
name: no-refunds
gate: request
rules:
  - {if: 'tool.contains("refund")', then: block, say: No refunds today.}
"""
ASKING = """
name: asking
gate: request
questions:
  safe: {type: noul, instructions: "Is this call safe?", fine: true}
"""


class Fleet:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.engine = connect(url)
        schema.upgrade(self.engine)
        self.run(tenants.raise_fence)

    def run(self, work, *arguments):
        with self.engine.begin() as connection:
            return work(connection, *arguments)

    def rows(self, query):
        return self.run(lambda connection: connection.execute(text(query)).all())

    def publish(self, *documents, name="default"):
        policies = [parse_policy(each) for each in documents]
        self.run(catalogue.publish, name, policies, "test", time.time())
        return policies

    def order(self, kind, policy, scope="*", version=None):
        fields = {"scope": scope, "version": version, "who": "alice", "at": time.time()}
        self.run(give, Order(kind=kind, policy=policy, why="a private reason", **fields))

    def snapshot(self):
        return self.run(Snapshot().refreshed)

    def role_url(self, namespace, **changes):
        self.run(tenants.admit, namespace, PASSWORD)
        url = make_url(self.url)
        role = tenants.role_of(url.database, namespace)
        return url.set(username=role, password=PASSWORD, **changes).render_as_string(False)

    @contextlib.asynccontextmanager
    async def sidecar(self, scope, *, url=None, judge="starter", stamp=None, pod="pod"):
        """A gate as `graygate run --policy-set default` opens it, as its namespace's role."""
        state, stamp = self.folder / f"{scope.replace('/', '-')}-{pod}", stamp or Stamp()
        async with open_gate(
            Place(scope, pod),
            functools.partial(PublishedSet, "default", state / "set", stamp.policies),
            Judges(judge, judge),
            db=url or self.role_url(scope.partition("/")[0]),
            state=state,
            stamp=stamp.known,
        ) as gate:
            yield gate


def require_passwords(postgres):
    """Every role but the superuser must then log in as it would on a real server."""
    rules = postgres.folder / "data" / "pg_hba.conf"
    rules.write_text(
        "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        "local all all scram-sha-256\n"
    )
