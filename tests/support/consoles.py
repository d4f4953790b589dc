"""The console as a real command, and a log with a story to show."""

import os
import subprocess
import time
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from sidecar.core.decide import decide
from sidecar.core.evidence import Evidence, Opinion, Screening
from sidecar.core.questions import Answer
from sidecar.core.step import Step
from sidecar.store.batch import write_batch
from sidecar.store.holds import Hold, open_hold
from tests.support.logs import Log
from tests.support.programs import GRAYGATE

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Console:
    """`graygate console`. `link` is the address that it printed."""

    def __init__(self, url, *arguments, token=TOKEN, **variables):
        command = [*GRAYGATE, "console", "--db", url, "--listen", "127.0.0.1:0", *arguments]
        environment = os.environ | variables | ({"GRAYGATE_ADMIN_TOKEN": token} if token else {})
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        self.link = self.process.stdout.readline().split()[-1]
        self.origin = self.link.rpartition("/")[0]
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()

    def get(self, path, body=None):
        request = Request(f"{self.origin}/{path}", body, BEARER)
        with build_opener(ProxyHandler({})).open(request) as reply:
            return reply.read().decode()

    def post(self, path, **fields):
        return self.get(path, urlencode(fields).encode())


class RecentLog(Log):
    """Its rows are from the last minutes, as the console's own clock sees them."""

    def __init__(self, url):
        super().__init__(url)
        self.now = time.time() - 600

    def judge(self, version, score, passage=None, *, rule=None, **fields):
        """One step, with the verdict that this answer to the version's question gives."""
        answer = Answer((1 - score, score), passage)
        evidence = Evidence(
            Screening(ask=("fine",), rule=rule), (Opinion(model="m1", answers={"fine": answer}),)
        )
        batch = self.batch([(version, "pending")], **fields)
        verdict = decide(version, Step(gate="request", tool="read"), evidence)
        batch.verdicts[0].conclude(verdict, evidence, 1.0, acted=False)
        self.run(write_batch, batch)
        return batch.verdicts[0].id

    def hold(self, version, seconds=600, scope="default", **step):
        held = {"would_action": "held", "action": "held", "reason": "too large"}
        [id] = self.add(version, "review", step=step, scope=scope, **held)
        now = time.time()
        times = {"created_at": now + min(seconds - 1, 0), "expires_at": now + seconds}
        self.run(open_hold, Hold(verdict_id=id, scope=scope, fingerprint=id, **times))
        return id
