"""A judge whose scores the traffic dictates, and a log of a real gate's verdicts on it."""

import asyncio
import json
import re

from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.core.errors import Refusal
from tests.support.gates import until
from tests.support.judges import jev_reply

ASKING = """\
gate: request
questions:
  fine:
    type: noul
    instructions: Is this call fine?
    fine: true
"""


def as_told(request):
    """The step's own `p=0.25` is the judge's answer."""

    def yes(state, question):
        own = {key: value for key, value in state.items() if key != "progress"}
        told = re.search(r"p=([\d.]+)", json.dumps(own))
        return float(told[1]) if told else 0.99

    return jev_reply(request, yes)


def run(*arguments, input=None):
    """A command in this process, which spares each test a start-up. Gives what it printed."""
    done = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def refusal(*arguments):
    try:
        run(*arguments)
    except Refusal as error:
        return str(error)
    raise AssertionError("it was not refused")


def log_traffic(site, judge, observations):
    """Pass the traffic through a gate in shadow, until all of it is judged."""

    async def play():
        async with site.gate(judge) as gate:
            before = len(site.rows("SELECT id FROM steps"))
            for observation in observations:
                gate.observe(observation)
            await until(
                lambda: len(site.rows("SELECT id FROM steps")) == before + len(observations)
            )
            await until(lambda: not site.rows("SELECT id FROM verdicts WHERE verdict = 'pending'"))

    asyncio.run(play())
