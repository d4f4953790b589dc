"""A session's traffic, played straight into `Traffic`."""

import json

import msgspec

from sidecar.core.observation import Caller, Observation
from sidecar.core.redaction import Redactor
from sidecar.core.signals import Signals, Traffic


class Agent:
    def __init__(self, session="one", goal=None, traffic=None):
        self.traffic = traffic or Traffic(Redactor(b"key"))
        self.caller = Caller(session=session, goal=goal)
        self.now = 1000.0
        self.step = None

    def take(self, gate, tool, **fields):
        self.now += 1
        observation = Observation(
            gate=gate, server="tools", tool=tool, caller=self.caller, **fields
        )
        self.step = self.traffic.take(observation, self.now)
        return msgspec.convert(self.step.signals, Signals)

    def call(self, tool, arguments=None, **fields):
        return self.take("request", tool, arguments=arguments, **fields)

    def result(self, result, tool="get_thing", arguments=None, **fields):
        text = result if isinstance(result, str | None) else json.dumps(result)
        return self.take("response", tool, arguments=arguments, result=text, **fields)

    def use(self, tool, arguments, result="fine"):
        """A call and its result. Returns the call's signals."""
        signals = self.call(tool, arguments)
        self.result(result, tool, arguments)
        return signals
