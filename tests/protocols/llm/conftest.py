import json

import pytest
from multidict import CIMultiDict

from sidecar.core.ruling import PASSED, Ruling
from sidecar.protocols.base import Reply, Request
from sidecar.protocols.body import Body
from sidecar.protocols.llm import LlmDialect

EVERY_GATE = ("request", "response", "answer")


class Wire:
    """Plays messages through the protocol. Steps that mention "forbidden" are blocked."""

    def __init__(self):
        self.enforcing = EVERY_GATE
        self.seen = []
        self.exchange = None
        self.restart()

    def restart(self):
        self.dialect = LlmDialect()

    def open(self, path, fields, method="POST", headers=()):
        data = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
        request = Request(method, "models.test", f"/v1/{path}", CIMultiDict(headers))
        assert self.dialect.claims(request)
        self.exchange = self.dialect.open(request, Body(data))
        if self.exchange:
            self.exchange.enforcing = self.enforcing
        return self.exchange

    def send(self, path, fields, **options):
        """The request's rewrite."""
        return self._rule(self.open(path, fields, **options).read_request())

    def receive(self, reply, status=200, fault=None):
        """The reply's rewrite."""
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        body = Body(data, fault=fault)
        return self._rule(self.exchange.read_reply(Reply(status, CIMultiDict()), body))

    def at(self, gate):
        return [step for step in self.seen if step.gate == gate]

    def _rule(self, reading):
        self.seen += [step for step in reading.observations if not step.tentative]
        return reading.rewrite(list(map(_ruling, reading.observations))) if self.enforcing else None


def _ruling(step):
    text = str(step.arguments if step.gate == "request" else step.result)
    if step.fault or "forbidden" in text:
        return Ruling(action="blocked", gate=step.gate, policy="p", reason="Not that.")
    if "doubtful" in text:
        return Ruling(action="annotated", gate=step.gate, policy="p", reason="Take care.")
    return PASSED


@pytest.fixture
def wire():
    return Wire()
