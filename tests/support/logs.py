"""A log filled through the proxy's own write path, at any times a test likes."""

import itertools
import time

from sidecar.core.policy_text import parse_policy
from sidecar.core.step import Step
from sidecar.core.version import JudgeRef, Panel, Version
from sidecar.rollout.controller import appraise_all
from sidecar.rollout.moves import carry_out
from sidecar.rollout.status import read_status
from sidecar.rollout.toggle import Toggle, toggle
from sidecar.store import schema, tallies
from sidecar.store.backlog import id_floor
from sidecar.store.batch import Batch, write_batch
from sidecar.store.database import connect
from sidecar.store.deployments import Announcement
from sidecar.store.labels import Label, record_labels
from sidecar.store.rows import StepRow, VerdictRow

HOUR, DAY = 3600, 86400
RULE = "rules: [{if: 'tool == \"wipe\"', then: block}]"
QUESTION = "questions: {fine: {type: noul, instructions: Fine or not, fine: true}}"
WOULD = {"allow": "passed", "review": "annotated", "block": "blocked", "error": "blocked"}

_serial = itertools.count()


def version_of(name="guard", body=RULE, model="m1", **keys):
    lines = [f"name: {name}", "gate: request", body, *(f"{k}: {v}" for k, v in keys.items())]
    policy = parse_policy("\n".join(lines).encode())
    return Version(policy, Panel(JudgeRef("judge", model)) if policy.questions else Panel())


class Log:
    """`now` is the test's clock. It starts in the past, so that it can be moved on."""

    def __init__(self, url):
        self.url = url
        self.engine = connect(url)
        schema.upgrade(self.engine)
        self.now = (time.time() - 60 * DAY) // HOUR * HOUR

    def run(self, work, *arguments, **options):
        with self.engine.begin() as connection:
            return work(connection, *arguments, **options)

    def rows(self, query):
        return self.run(lambda connection: connection.exec_driver_sql(query).all())

    def load(self, *versions, scope="default"):
        self.now += 1
        news = Announcement(scope, "test", self.now, list(versions))
        self.run(write_batch, Batch(announcements=[news]))

    def batch(self, outcomes, steps=1, *, session=None, scope="default", step=None, **fields):
        """Steps with one verdict for each version in `outcomes`, by default a session to each."""
        batch = Batch()
        for _ in range(steps):
            self.now += 0.001
            id = f"{id_floor(self.now)}{next(_serial):013x}"
            more = {"gate": "request", "tool": "read", "session": session or id} | (step or {})
            row = StepRow.of(Step(id=id, at=self.now, **more), scope, "test")
            batch.steps.append(row)
            for number, (version, verdict) in enumerate(outcomes):
                where = (f"{id}-{number}", id, row.created_at, scope, row.session)
                what = (version.policy.name, version.id, "shadow", verdict)
                own = {"would_action": WOULD.get(verdict), "latency_ms": 1.0} | fields
                batch.verdicts.append(VerdictRow(*where, *what, **own))
        return batch

    def add(self, version, verdict="allow", steps=1, **fields):
        batch = self.batch([(version, verdict)], steps, **fields)
        self.run(write_batch, batch)
        return [row.id for row in batch.verdicts]

    def label(self, ids, label, **fields):
        self.now += 1
        given = [
            Label(verdict_id=id, label=label, created_at=self.now, who="test", **fields)
            for id in ids
        ]
        self.run(record_labels, given)

    def sweep(self):
        while self.run(tallies.sweep, self.now + 60):
            pass

    def mode(self, policy, mode, **fields):
        self.now += 1
        return self.run(toggle, Toggle(policy=policy, mode=mode, who="test", **fields), self.now)

    def look(self, after=0):
        """Move the clock on, do what a controller does, and give the events that came of it."""
        self.now += after
        done = self.run(lambda c: carry_out(c, appraise_all(c, self.now), self.now))
        return [each.event for each in done]

    def statuses(self):
        return self.run(read_status, self.now)

    def status(self, name="guard", scope="default"):
        return next(s for s in self.statuses() if (s.name, s.scope) == (name, scope))

    def events(self, event):
        return self.rows(f"SELECT * FROM events WHERE event = '{event}' ORDER BY id")
