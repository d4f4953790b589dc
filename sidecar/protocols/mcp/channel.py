"""One client's line to one MCP server, over any transport: what the client sends."""

import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from sidecar.core.observation import Observation
from sidecar.core.ruling import Ruling
from sidecar.protocols.base import Reading, Rewrite
from sidecar.protocols.body import Body, Unreadable, json_bytes
from sidecar.protocols.caller import read_caller
from sidecar.protocols.mcp.memory import ENTRY_BYTES, Call, Endpoint, Memory
from sidecar.protocols.mcp.messages import (
    HOUSEKEEPING,
    KINDS,
    Message,
    denial,
    id_key,
    refuse_lookalikes,
    salvage_id,
    typed,
    unbatch,
)

_PARAMETERS = frozenset({"name", "arguments", "uri"})
_TRANSPORT_IDS = (None, "server-error")  # on errors that concern the HTTP request as a whole


class Channel:
    def __init__(
        self,
        memory: Memory,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        session: str | None = None,
        *,
        answers_elsewhere: bool = False,
    ) -> None:
        self.memory = memory
        self.endpoint = endpoint
        self.session = session
        self.asked: dict[Hashable, Call | None] = {}  # by the last message; None is housekeeping
        self.owes_rulings = False  # the answers must carry a note or a denial
        self._headers = headers
        self._answers_elsewhere = answers_elsewhere  # legacy HTTP+SSE

    def key(self, id: Any) -> Hashable:
        return self.endpoint[0], self.session, id_key(id)

    def find_call(self, id: Any) -> Call | None:
        if id_key(id) in self.asked:
            return self.asked[id_key(id)]
        if self.asked and self.session is None:  # other clients use the same ids
            return None
        return self.memory.calls.get(self.key(id))

    def is_housekeeping(self, id: Any) -> bool:
        """For the id of an answer that belongs to no call."""
        if id in _TRANSPORT_IDS:
            return not any(self.asked.values())
        return id_key(id) in self.asked or bool(self.memory.housekeeping.get(hash(self.key(id))))

    def unknown(self) -> Observation:
        """Stands for a call that we never saw or could not read."""
        caller = read_caller(self._headers, mcp_session=self.session)
        return Observation(gate="request", server=self.endpoint[0], tool="", caller=caller)

    def read(self, body: Body) -> Reading:
        self.asked = {}
        try:
            value = body.json()
            messages = unbatch(value)
            calls = [self._read_message(message, body, len(messages)) for message in messages]
        except Unreadable as error:
            return self.unreadable(body, str(error))
        ticket = cancels = None
        if self.session is not None and len(messages) == 1:
            ticket = self.key(calls[0].id) if calls[0] else None
            if messages[0].get("method") == "notifications/cancelled":
                cancels = self.key((typed(messages[0], "params", dict) or {}).get("requestId"))
        observations = [call.observation for call in calls if call]
        rewrite = partial(self._rewrite, messages, calls, isinstance(value, list))
        return Reading(observations, rewrite, ticket, cancels)

    def unreadable(self, body: Body, fault: str) -> Reading:
        id, known = salvage_id(body), self.unknown()
        observation = Observation(
            gate="request", server=known.server, tool="", caller=known.caller, fault=fault
        )
        message = {} if id is None else {"id": id}
        call = Call(id, "tools/call", known, body.at, ENTRY_BYTES)
        self.asked = {}
        self._remember(message, call)
        return Reading([observation], partial(self._rewrite, [message], [call], False))

    def _read_message(self, message: Message, body: Body, batch_size: int) -> Call | None:
        if "method" not in message:
            return None  # an answer to the server's own request
        if not isinstance(message["method"], str):
            raise Unreadable("the method is not a string")
        method = message["method"].strip().casefold()
        params = typed(message, "params", dict) or {}
        if method not in KINDS and HOUSEKEEPING.fullmatch(method):
            task = (self.endpoint[0], str(params.get("taskId")))
            self._remember(message, self.memory.tasks.get(task) if "result" in method else None)
            return None
        size = ENTRY_BYTES + len(body.data) // batch_size
        observation, as_task = (
            self._observe(message, method, params),
            params.get("task") is not None,
        )
        call = Call(message.get("id"), method, observation, body.at, size, as_task)
        self._remember(message, call)
        return call

    def _observe(self, message: Message, method: str, params: Message) -> Observation:
        refuse_lookalikes(params, _PARAMETERS)
        arguments: Any
        if method == "resources/read":
            tool, arguments = method, {"uri": params.get("uri", message.get("params"))}
        elif method in KINDS:
            tool, arguments = typed(params, "name", str), params.get("arguments")
            if not tool:
                raise Unreadable("the call has no name")
        else:
            tool, arguments = message["method"], message.get("params")
        continues = False
        if "requestState" in params or "inputResponses" in params:
            round = self.round(tool, params.get("requestState"))
            continues = bool(self.memory.rounds.pop(round))  # else it is only the agent's word
        return Observation(
            gate="request",
            server=self.endpoint[0],
            tool=tool,
            kind=KINDS.get(method, "tool"),
            caller=read_caller(self._headers, typed(params, "_meta", dict) or {}, self.session),
            spec=self.memory.specs.get((self.endpoint, tool)) if method == "tools/call" else None,
            arguments={} if arguments is None else arguments,
            continues=continues,
        )

    def round(self, tool: str, state: Any) -> Hashable:
        return self.endpoint, tool, hash(id_key(state))

    def _remember(self, message: Message, call: Call | None) -> None:
        if message.get("id") is None:
            return
        if id_key(message["id"]) in self.asked:
            raise Unreadable("two requests in the batch have one id")
        self.asked[id_key(message["id"])] = call
        key = self.key(message["id"])
        if call:
            self.memory.calls.put(key, call, call.size)
            return
        if self.session is not None:  # else its answer can only come on this exchange
            self.memory.housekeeping.put(hash(key), True)
        if (old := self.memory.calls.get(key)) and old.answered:
            self.memory.calls.pop(key)

    def _rewrite(
        self,
        messages: list[Message],
        calls: list[Call | None],
        batch: bool,
        rulings: Sequence[Ruling],
    ) -> Rewrite | None:
        denials = []
        for call, ruling in zip(filter(None, calls), rulings, strict=True):
            call.sent_at = time.monotonic()  # the wait for a ruling is not the tool's time
            if ruling.action != "passed":
                call.ruling, self.owes_rulings = ruling, True
            if ruling.action == "blocked":
                denials.append(denial(call.id, call, ruling))
        if not denials:
            return None
        # A ping goes in place of a blocked call, and the denial in place of its answer. That way it
        # takes the server's own route back: within a batch, or on another stream.
        onward = [
            {"jsonrpc": "2.0", "id": call.id, "method": "ping"} if call and _denied(call) else each
            for each, call in zip(messages, calls, strict=True)
            if not (call and _denied(call) and call.id is None)
        ]
        if onward and (self._answers_elsewhere or len(denials) < len(messages)):
            return Rewrite(body=json_bytes(onward if batch else onward[0]))
        for call in filter(None, calls):
            call.answered = True
        return answer(denials, batch)


def _denied(call: Call) -> bool:
    return call.ruling is not None and call.ruling.action == "blocked"


def answer(denials: list[Message], batch: bool) -> Rewrite:
    """Any status but 200 makes older clients drop the server, so 403 is for what has no id."""
    awaited = [each for each in denials if each["id"] is not None]
    return Rewrite(
        status=200 if awaited else 403,
        body=json_bytes(awaited if awaited and batch else (awaited or denials)[0]),
        headers={"Content-Type": "application/json"},
    )
