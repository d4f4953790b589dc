"""A real gate in the test's own process, with its policies in a folder."""

import asyncio
import contextlib
import textwrap
import time

from sqlalchemy import text

from sidecar.core.modes import Order
from sidecar.core.observation import Caller, Observation
from sidecar.gate.control import Place
from sidecar.gate.folder import PolicyFolder
from sidecar.gate.judges import Judges
from sidecar.gate.opening import open_gate
from sidecar.store.database import connect
from sidecar.store.orders import give


def call(tool="refund", session="s", goal=None, **arguments):
    caller = Caller(session=session, session_source="header", goal=goal)
    return Observation(gate="request", server="shop", tool=tool, arguments=arguments, caller=caller)


def result(text, tool="read", session="s", **more):
    caller = Caller(session=session, session_source="header")
    return Observation(
        gate="response", server="shop", tool=tool, result=text, caller=caller, **more
    )


async def until(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
    return found


class Site:
    """A policy folder and a log, on which gates can be opened again and again."""

    def __init__(self, folder, db_url=None):
        self.folder = folder
        self.policies = folder / "policies"
        self.policies.mkdir(exist_ok=True)
        self.move_to(db_url or f"sqlite:///{folder / 'log.db'}")

    def move_to(self, db_url):
        self.db_url, self.engine = db_url, connect(db_url)

    def write(self, name, body):
        document = f"name: {name}\n{textwrap.dedent(body)}"
        (self.policies / f"{name}.yaml").write_text(document, encoding="utf-8")

    @contextlib.asynccontextmanager
    async def gate(self, judge="starter", scope="default", **options):
        async with open_gate(
            Place(scope, "test"),
            PolicyFolder(self.policies),
            Judges(judge, judge),
            db=self.db_url,
            state=self.folder / "state",
            **options,
        ) as gate:
            yield gate

    def rows(self, query):
        with self.engine.connect() as connection:
            return connection.execute(text(query)).all()

    async def verdicts(self, count):
        """The log's verdicts, oldest first, once there are so many and none is pending."""
        query = "SELECT * FROM verdicts WHERE verdict <> 'pending' ORDER BY id"
        await until(lambda: len(self.rows(query)) >= count)
        return self.rows(query)

    async def order(self, gate, kind, policy, **fields):
        """Give an order about the policy's newest version, and wait for the gate to follow it."""
        before = gate.revision
        seats = (seat for seat in before.seats if seat.version.policy.name == policy)
        version = next((seat.version.id for seat in seats), None)
        with self.engine.begin() as connection:
            fields = {"version": version, "who": "test", "at": time.time()} | fields
            give(connection, Order(kind=kind, policy=policy, **fields))
        await until(lambda: gate.revision is not before)
