"""Joining LLM traffic to tool traffic, so that a call seen in both is one step.

A call is first seen when the model proposes it, and a result when the tool returns it. The second
sighting is dropped only if the policies could not tell it from the first, and only once. Anything
else is judged as a step of its own, in the conversation's session and with its goal.
"""

import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from msgspec import structs

from sidecar.core.conditions import Facts
from sidecar.core.limits import MAX_SESSIONS
from sidecar.core.observation import Caller, GateName, Observation, ToolSpec
from sidecar.core.recent import Recent
from sidecar.core.ruling import PASSED, Ruling
from sidecar.core.step import Step
from sidecar.gate.gate import Gate
from sidecar.gate.proposals import Key, Proposal, Proposals
from sidecar.gate.sightings import (
    base_name,
    fingerprint,
    json_form,
    mentions,
    repeats,
    traits,
    values,
)

_MAX_TOOLS = 10_000
_MAX_SERVERS = 16  # that offer a tool of one name
_RESULT_CHARACTERS = 32 * 2**20  # of all the results that no model has been told yet
_NAMED = ("header", "meta", "baggage")  # sessions that the agent named on purpose


class _Returned(NamedTuple):
    """A result as the tool path let the agent have it. After a block, that is nothing."""

    revision: object
    ruling: Ruling | None = PASSED
    text: str = ""
    structured: bytes | None = None
    coverage: float = 1.0


class _Plan(NamedTuple):
    """The observation for the gate, or else the ruling that it already has."""

    step: Observation | Ruling
    ruled: Callable[[Ruling | None], None] = lambda ruling: None


class Conversations:
    """A `Screen` around the gate. Use it from one thread."""

    def __init__(self, gate: Gate, clock: Callable[[], float] = time.monotonic) -> None:
        self._gate = gate
        self._proposals = Proposals(clock)
        self._returned: Recent[Key, _Returned] = Recent(_RESULT_CHARACTERS)
        self._offers: Recent[str, dict[str, ToolSpec | None]] = Recent(_MAX_TOOLS)
        self._prefixed: Recent[str, str] = Recent(_MAX_TOOLS)  # such a name's server, once seen
        self._sessions: Recent[str, Caller] = Recent(MAX_SESSIONS)  # named only in tool traffic

    def enforces(self, gate: GateName, caller: Caller | None = None) -> bool:
        if caller and caller.session_source == "conversation":
            caller = self._renamed(caller)
        elif caller and caller.session_source not in _NAMED and self._proposals.any_open():
            caller = None  # which session it inherits is not known before it has been read
        return self._gate.enforces(gate, caller)

    def observe(self, observation: Observation) -> None:
        step, ruled = self._plan(observation)
        if isinstance(step, Observation):
            self._gate.observe(step)
        ruled(None)

    async def screen(self, observation: Observation) -> Ruling:
        step, ruled = self._plan(observation)
        ruling = await self._gate.screen(step) if isinstance(step, Observation) else step
        ruled(ruling)
        return ruling

    def _plan(self, seen: Observation) -> _Plan:
        if seen.tentative:
            objected = self._server_is_objected_to(seen)
            return _Plan(structs.replace(seen, tentative=False) if objected else PASSED)
        if seen.kind == "definition" and not seen.fault:
            self._offer(seen)
        if seen.kind in ("definition", "unseen"):
            return _Plan(seen)
        if seen.caller.session_source == "conversation":
            seen = structs.replace(seen, caller=self._renamed(seen.caller))
        if seen.call_id:
            return self._proposed(seen) if seen.gate == "request" else self._told(seen)
        if seen.gate == "answer" or not self._proposals.any_open():
            return _Plan(seen)
        return self._called(seen) if seen.gate == "request" else self._answered(seen)

    def _server_is_objected_to(self, seen: Observation) -> bool:
        if not self._gate.reads_server:
            return False
        facts = Facts(Step(gate=seen.gate, tool=seen.tool, server=seen.server), seen)
        return any(
            "server" in seat.screener.reads and matter.screening.rule is not None
            for seat, matter in self._gate.control.lineup.screen(facts)
        )

    def _proposed(self, seen: Observation) -> _Plan:
        """A model proposes a call. It is judged as its server's tool, if we know whose it is."""
        step, revision = self._routed(seen), self._gate.revision

        def ruled(ruling: Ruling | None) -> None:
            if seen.fault or (ruling and ruling.action == "blocked"):
                return
            judged_as = step.caller, step.server, step.tool, traits(step)
            proposal = Proposal(_key(seen), *judged_as, ruling, revision, routed=step is not seen)
            digest, tags = fingerprint(seen.arguments), set[Hashable](values(seen.arguments))
            for name in (seen.tool, base_name(seen.tool)):
                tags |= {("call", name, digest), ("tool", name)}
            proposal.note(ruling)
            self._proposals.open(proposal, tags)

        return _Plan(step, ruled)

    def _called(self, seen: Observation) -> _Plan:
        """A call is on its way to a tool."""
        digest = fingerprint(seen.arguments)
        twin = self._proposals.first(("call", seen.tool, digest)) if _whole(seen) else None
        causes = [twin] if twin else self._causes(seen)
        if not causes:
            return _Plan(seen)
        # A framework that fills in defaults changes the arguments, but it is still that call.
        own = (each for each in causes if not each.ran and _same_name(each, seen) and _whole(seen))
        proposal = twin or next(own, None)
        cause, running = proposal or causes[0], _running(seen, digest)
        step = structs.replace(seen, caller=_inherited(seen.caller, cause.caller))
        self._proposals.tag(cause, running)
        if proposal:
            judged = twin and self._covers(twin, step)
            self._claim(proposal, step)
            if judged:
                return _Plan(proposal.ruling or PASSED)
            step = structs.replace(step, continues=step.caller.session == proposal.caller.session)

        def ruled(ruling: Ruling | None) -> None:
            cause.note(ruling)
            if ruling and ruling.action == "blocked":
                self._proposals.untag(cause, running)
                if proposal:
                    self._keep(proposal, _Returned(self._gate.revision))

        return _Plan(step, ruled)

    def _answered(self, seen: Observation) -> _Plan:
        """A tool returns a result. This sighting is always judged, since it knows the most."""
        running = _running(seen, fingerprint(seen.arguments))
        cause = self._proposals.first(running)
        if not cause:
            return _Plan(seen)
        self._proposals.untag(cause, running)
        revision = self._gate.revision

        def ruled(ruling: Ruling | None) -> None:
            cause.note(ruling)
            if not (cause.ran and _same_name(cause, seen)):
                return
            if ruling and ruling.action == "blocked":
                self._keep(cause, _Returned(revision))
            elif not seen.fault:
                content = seen.result or "", json_form(seen), seen.coverage
                self._keep(cause, _Returned(revision, ruling, *content))

        return _Plan(structs.replace(seen, caller=_inherited(seen.caller, cause.caller)), ruled)

    def _told(self, seen: Observation) -> _Plan:
        """The agent tells the model a result."""
        proposal, returned = self._proposals.close(_key(seen)), self._returned.pop(_key(seen))
        if not proposal:
            return _Plan(structs.replace(self._routed(seen), spec=seen.spec))
        text = seen.result or ""
        if returned and self._stands(returned, "response", seen.caller):
            unread = seen.coverage < 1 and returned.coverage == 1
            if not unread and repeats(proposal.masked(text), returned.text, returned.structured):
                return _Plan(returned.ruling or PASSED)
        # Our own notices tell the agent what to do, which a judge would take for an injection.
        text = proposal.masked(text, "(a notice from Graygate)")
        return _Plan(structs.replace(seen, server=proposal.server, tool=proposal.tool, result=text))

    def _covers(self, proposal: Proposal, call: Observation) -> bool:
        placed = proposal.server == call.server or not (proposal.routed or self._gate.reads_server)
        return (
            placed
            and (proposal.tool, proposal.traits) == (call.tool, traits(call))
            and proposal.caller.session == call.caller.session
            and self._stands(proposal, "request", call.caller)
        )

    def _stands(self, earlier: Proposal | _Returned, gate: GateName, caller: Caller) -> bool:
        """Whether an earlier sighting met the policies that apply now, and waited if it had to."""
        waited = earlier.ruling is not None or not self._gate.enforces(gate, caller)
        return waited and earlier.revision == self._gate.revision

    def _claim(self, proposal: Proposal, call: Observation) -> None:
        """This is the proposed call itself. Learn from it, so that the next one is one step."""
        for tag in [tag for tag in proposal.tags if isinstance(tag, tuple) and tag[0] == "call"]:
            self._proposals.untag(proposal, tag)
        proposal.ran, proposal.server, proposal.tool = True, call.server, call.tool
        self._offer(call)
        if proposal.key[1] != call.tool:
            self._prefixed.put(proposal.key[1], call.server)
        if (
            call.caller.session_source in _NAMED
            and proposal.caller.session_source == "conversation"
        ):
            self._sessions.put(proposal.conversation, call.caller)

    def _causes(self, seen: Observation) -> list[Proposal]:
        """The open calls of the conversation whose tool must be making this request."""
        clues = [("tool", seen.tool), *mentions(seen.arguments)]
        found = self._proposals.pointed_to(clues)
        return found or ([] if seen.caller.session else self._proposals.lone())

    def _keep(self, proposal: Proposal, returned: _Returned) -> None:
        self._returned.put(proposal.key, returned, len(returned.text) + 1024)

    def _offer(self, seen: Observation) -> None:
        offers = self._offers.get(seen.tool) or {}
        if seen.server in offers or len(offers) < _MAX_SERVERS:
            self._offers.put(seen.tool, offers | {seen.server: seen.spec})

    def _routed(self, seen: Observation) -> Observation:
        server = self._prefixed.get(seen.tool)
        tool = base_name(seen.tool) if server else seen.tool
        offers = self._offers.get(tool) or {}
        servers = [name for name in offers if server in (None, name)]
        if len(servers) > 1:
            servers = [
                name for name in servers if _described(offers[name]) == _described(seen.spec)
            ]
        if len(servers) != 1:
            return seen
        spec = offers[servers[0]] or seen.spec
        return structs.replace(seen, server=servers[0], tool=tool, spec=spec)

    def _renamed(self, caller: Caller) -> Caller:
        named = self._sessions.get(caller.session or "") or caller
        return structs.replace(caller, session=named.session, session_source=named.session_source)


def _key(seen: Observation) -> Key:
    return seen.call_id or "", seen.tool


def _running(seen: Observation, arguments: bytes) -> Hashable:
    return "running", seen.server, seen.tool, arguments, seen.caller.session


def _whole(seen: Observation) -> bool:
    return seen.kind == "tool" and not (seen.fault or seen.continues) and seen.coverage == 1


def _same_name(proposal: Proposal, seen: Observation) -> bool:
    return seen.tool in (proposal.key[1], base_name(proposal.key[1]))


def _described(spec: ToolSpec | None) -> str | None:
    return spec.description if spec else None


def _inherited(own: Caller, conversation: Caller) -> Caller:
    """An MCP session may serve many conversations, so only a session named on purpose is kept."""
    if own.session_source not in _NAMED:
        own = structs.replace(
            own, session=conversation.session, session_source=conversation.session_source
        )
    if not own.goal:
        own = structs.replace(own, goal=conversation.goal, goal_source=conversation.goal_source)
    return own
