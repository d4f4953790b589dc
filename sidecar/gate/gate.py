"""The gate: takes each observation in, logs it, and rules on it where a policy enforces."""

import asyncio
import hmac
import time
from collections.abc import Callable

from msgspec import structs

from sidecar.core.decide import STRICTNESS
from sidecar.core.evidence import Evidence
from sidecar.core.observation import Caller, GateName, Observation
from sidecar.core.policy import seconds
from sidecar.core.redaction import Redactor
from sidecar.core.ruling import Ruling
from sidecar.core.signals import Traffic
from sidecar.gate import metrics
from sidecar.gate.consulting import consult
from sidecar.gate.control import Control, Place
from sidecar.gate.docket import Docket, Finding, ruling_of, strictest, to_wait_for
from sidecar.gate.holds import Holds
from sidecar.gate.intake import Intake, Taken
from sidecar.gate.judges import Judges
from sidecar.gate.pins import Pins
from sidecar.gate.sightings import fingerprint
from sidecar.store.logbook import Logbook
from sidecar.store.rows import StepRow, VerdictRow, step_from, to_json

COMMIT_SECONDS = 1.0  # how long a block waits for its row
_CLAIM_SECONDS = 150.0  # longer than two urgent reads, after which the backlog may take over

_Choice = Callable[[list[Finding]], list[Finding]]


class Gate:
    def __init__(
        self,
        place: Place,
        control: Control,
        judges: Judges,
        logbook: Logbook,
        redactor: Redactor,
        key: bytes,
        purpose: str | None,
    ) -> None:
        self.place = place
        self.control = control
        self.judges = judges
        self.logbook = logbook
        self.redactor = redactor
        self.holds = Holds(logbook)
        self.pins = Pins(place.scope, logbook)
        self._key = key
        self._traffic = Traffic(redactor)
        self._intake = Intake(
            self._traffic, purpose and redactor.text(purpose), self.pins.has_changed
        )
        self._hearings: set[asyncio.Task[list[Finding]]] = set()

    @property
    def revision(self) -> object:
        return self.control.lineup

    @property
    def reads_server(self) -> bool:
        return self.control.lineup.reads_server

    def enforces(self, gate: GateName, caller: Caller | None = None) -> bool:
        seats = self.control.lineup.enforcing[gate]
        if not seats or caller is None:
            return bool(seats)
        session = self._traffic.session_of(caller, time.time())
        return any(seat.enforces(self._key, session) for seat in seats)

    def observe(self, observation: Observation) -> None:
        taken = self._intake.submit(observation, self.control.lineup)
        if isinstance(taken, Taken):
            self._log_in_shadow(taken)
        else:
            taken.add_done_callback(lambda done: self._log_in_shadow(done.result()))

    async def screen(self, observation: Observation) -> Ruling:
        with metrics.WAIT.labels(observation.gate).time():
            findings = await self._hear(observation, to_wait_for)
        lead = strictest(findings)
        if lead is None or lead.strictness != STRICTNESS["held"]:
            return ruling_of(findings)
        hold_for = seconds(lead.matter.version.policy.hold_for)
        call = self._fingerprint(observation, lead.row.session)
        return ruling_of(findings, await self.holds.wait(lead.row, call, hold_for))

    async def check(self, observation: Observation) -> list[Finding]:
        """Every policy's verdict, whatever its mode, for an agent that asks. Nothing is parked."""
        return await self._hear(observation, lambda all: [f for f in all if f.verdict is None])

    async def drain(self, seconds: float) -> None:
        await self._intake.drain()
        if self._hearings:
            await asyncio.wait(self._hearings, timeout=seconds)

    def _log_in_shadow(self, taken: Taken) -> None:
        docket = self._open_docket(taken, waiting=False)
        self.logbook.writer.add(docket.step, [each.row for each in docket.findings])

    async def _hear(self, observation: Observation, choose: _Choice) -> list[Finding]:
        """A client that leaves does not stop the step from being judged and logged."""
        taken = self._intake.submit(observation, self.control.lineup)
        hearing = asyncio.create_task(self._reach_verdicts(taken, choose))
        self._hearings.add(hearing)
        hearing.add_done_callback(self._hearings.discard)
        return await asyncio.shield(hearing)

    async def _reach_verdicts(
        self, submitted: Taken | asyncio.Task[Taken], choose: _Choice
    ) -> list[Finding]:
        taken = submitted if isinstance(submitted, Taken) else await submitted
        step_row, findings = self._open_docket(taken, waiting=True)
        awaited = choose(findings)
        for each in awaited:
            each.row.claimed_until = taken.step.at + _CLAIM_SECONDS
        writer = self.logbook.writer
        logged = writer.add(
            step_row, [structs.replace(each.row) for each in findings], awaited=True
        )

        if awaited:
            stored = step_from(step_row)  # exactly what the backlog would have read
            matters = [each.matter for each in awaited]
            gathered = await consult(self.judges, stored, matters, urgent=True)
            for each, evidence in zip(awaited, gathered, strict=True):
                each.conclude(stored, evidence, taken.ms + sum(one.ms for one in evidence.opinions))
            if logged:
                writer.batch.settled += [each.row for each in awaited]
        if any(each.strictness >= STRICTNESS["held"] for each in findings):
            await writer.commit(COMMIT_SECONDS)
        return findings

    def _open_docket(self, taken: Taken, *, waiting: bool) -> Docket:
        """The step's rows, with every verdict that needs no judge already in them."""
        step = taken.step
        step_row = StepRow.of(step, *self.place)
        metrics.steps[step.gate, step.kind] += 1
        self.pins.save()
        findings = []
        for number, (seat, matter) in enumerate(taken.matters):
            enforced = waiting and seat.enforces(self._key, step.session)
            row = VerdictRow(
                f"{step.id}-{number}",
                step.id,
                step_row.created_at,
                step_row.scope,
                step.session,
                seat.version.policy.name,
                seat.version.id,
                "enforce" if enforced else "shadow",
            )
            finding, evidence = Finding(matter, row, enforced), Evidence(matter.screening)
            if matter.screening.ask and (judge := matter.panel.first):
                row.model, row.evidence = judge.model, to_json(evidence)
            else:
                finding.conclude(step, evidence, taken.ms)
            findings.append(finding)
        return Docket(step_row, findings)

    def _fingerprint(self, seen: Observation, session: str) -> str | None:
        """Of a raw call, since two secrets could redact alike. What was not read may differ."""
        if seen.gate != "request" or seen.fault or seen.coverage < 1:
            return None
        call = [session, seen.server, seen.kind, seen.tool, seen.arguments]
        return hmac.new(self._key, fingerprint(call), "sha256").hexdigest()
