"""One request to a model and its reply, as steps for the gate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from sidecar.core.observation import Caller, GateName, Observation, ToolSpec
from sidecar.core.ruling import PASSED, Ruling
from sidecar.protocols import sse
from sidecar.protocols.base import NOTHING, Exchange, Reading, Reply, Request, Rewrite
from sidecar.protocols.body import Body, NotJson, Unreadable, json_bytes, parse_json
from sidecar.protocols.caller import read_caller
from sidecar.protocols.llm import responses
from sidecar.protocols.llm.content import as_text
from sidecar.protocols.llm.memory import Docket, Memory
from sidecar.protocols.llm.model import (
    MISSHAPEN,
    Call,
    Choice,
    Dialect,
    Edit,
    Json,
    Prompt,
    Result,
)
from sidecar.protocols.llm.replies import Streamed, Whole, encode, is_stream
from sidecar.protocols.llm.threads import Thread, as_turn, digest

MAX_STEPS = 10_000  # results in one request, or calls in one reply
IN_PROCESS = "in-process"  # the `server` of a tool that is known only from LLM traffic
ANSWER = "answer"  # the `tool` of a final answer

_EMPTY = Prompt(items=[], descriptions={})


class ModelExchange(Exchange):
    reply_gates = ("request", "answer")

    def __init__(
        self,
        dialect: Dialect,
        memory: Memory,
        request: Request,
        body: Body,
        *,
        endpoint: tuple[str, str] | None = None,
        retrieves: str | None = None,
        as_tool: Sequence[Observation] = (),
    ) -> None:
        """`retrieves` names a stored reply that is fetched again. `as_tool` is the request as a
        plain call, where it may be one."""
        self._dialect, self._memory, self._server = dialect, memory, request.server
        self._body, self._endpoint, self._as_tool = body, endpoint, as_tool
        self._retrieves = retrieves
        self._fault: str | None = None
        self._sent = 0
        self._asked: set[str] = set()
        self._prompt = _EMPTY
        try:
            self._prompt = self._read_prompt()
        except (Unreadable, *MISSHAPEN) as problem:
            self._fault = _cause(problem, "request")
        self._thread = memory.threads.resume(request.server, self._prompt)
        self.caller = self._caller = _caller(read_caller(request.headers), self._thread)

    def _read_prompt(self) -> Prompt:
        if self._retrieves:
            return structs.replace(_EMPTY, stored=True, parent=self._retrieves)
        self._asked = set(self._body.json())
        prompt = self._dialect.read_prompt(self._body.json())
        if sum(isinstance(item, Result) for item in prompt.items) > MAX_STEPS:
            raise Unreadable(f"the request holds more than {MAX_STEPS:,} tool results")
        return prompt

    def read_request(self) -> Reading:
        screens = self._as_tool
        if self._fault:
            return Reading([*screens, self._unread("response", self._fault)], self._refuse)
        docket, repeats = Docket(self._memory.rulings, self.enforcing), Counter[bytes]()
        for call, result in self._thread.results:
            key = digest(
                self._thread.id, self._prompt.parent or "", call.id, call.tool, result.text
            )
            repeats[key] += 1  # some servers give every call the same id
            docket.add("response", key + b"%d" % repeats[key], partial(self._result, call, result))

        def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
            ruled = docket.close(rulings[len(screens) :])
            return self._refuse(rulings[: len(screens)]) or self._rewrite_request(ruled)

        return Reading([*screens, *docket.observations], rewrite)

    def _rewrite_request(self, rulings: Sequence[Ruling]) -> Rewrite | None:
        thread, changed = self._thread, False
        for at, ((call, result), ruling) in enumerate(zip(thread.results, rulings, strict=True)):
            if ruling.action == "blocked":
                self._dialect.withhold(result, ruling.message)
                thread.withhold(at, ruling.message)
                changed = True
                continue
            for noted in (self._memory.rulings.get(self._note_key(call)), ruling):
                if noted and noted.action == "annotated" and noted.message not in result.text:
                    self._dialect.annotate(result, noted.message)
                    changed = True
        if thread.owed and not self._retrieves:
            responses.settle(self._body.json(), list(thread.owed))
            changed = True
        return Rewrite(body=json_bytes(self._body.json())) if changed else None

    def flows(self, event: sse.Event) -> bool:
        if event.stray:
            return False
        if not event.body.data:
            return True
        # Only the end of a reply shows whether its text was the final answer.
        try:
            if "answer" in self.enforcing or self._dialect.proposes(event.body.json()):
                return False
        except (Unreadable, *MISSHAPEN):
            return False
        self._sent += 1
        return True

    def read_reply(self, reply: Reply, body: Body) -> Reading:
        if not 200 <= reply.status < 300:
            return NOTHING
        streamed = is_stream(body) or self._sent > 0
        try:
            read = (
                Streamed(self._dialect, body, self._sent)
                if streamed
                else Whole(self._dialect, body)
            )
            choices = self._dialect.read_reply(read.body)
            if sum(len(choice.calls) + 1 for choice in choices) > MAX_STEPS:
                raise Unreadable(f"the reply holds more than {MAX_STEPS:,} calls")
        except (Unreadable, *MISSHAPEN) as problem:
            faults = [self._unread(gate, _cause(problem, "reply")) for gate in self.reply_gates]
            return Reading(
                faults, partial(self._refuse, streamed=streamed or reply.is_event_stream)
            )
        if self._endpoint and (streamed or "usage" in read.body.keys() - self._asked):
            self._memory.models.put(self._endpoint, True)
        self._remember(read.body, choices)
        docket = Docket(self._memory.rulings, self.enforcing)
        for choice in choices:
            for call in choice.calls:
                key = self._reply_key(read.body, call.id, call.tool, as_text(call.arguments))
                docket.add("request", key, partial(self._proposal, call))
            if choice.final and not choice.calls:
                key = self._reply_key(read.body, choice.text)
                docket.add("answer", key, partial(self._answer, choice))
        return Reading(
            docket.observations,
            lambda rulings: self._rewrite_reply(read, choices, iter(docket.close(rulings))),
        )

    def _rewrite_reply(
        self, read: Whole | Streamed, choices: list[Choice], rulings: Iterator[Ruling]
    ) -> Rewrite | None:
        edits = {at: edit for at, each in enumerate(choices) if (edit := self._edit(each, rulings))}
        if not edits:
            return None
        amended, data = read.amend(edits)
        owed = responses.owed(read.body, edits[0]) if self._prompt.stored else []
        self._remember(amended, self._dialect.read_reply(amended), owed)
        return Rewrite(body=data)

    def _edit(self, choice: Choice, rulings: Iterator[Ruling]) -> Edit | None:
        structured, notices = self._prompt.structured, {}
        for at, call in enumerate(choice.calls):
            ruling = next(rulings)
            if ruling.action == "blocked":
                notices[at] = f"[{call.tool}] {ruling.message}"
            elif ruling.action == "annotated":  # the model reads the note with the call's result
                self._memory.rulings.put(self._note_key(call), ruling)
        if notices:
            ends = len(notices) == len(choice.calls)
            notice, dropped = "\n".join(notices.values()), frozenset(notices)
            return Edit(notice=notice, dropped=dropped, replaces=ends, refusal=ends and structured)
        ruling = next(rulings) if choice.final and not choice.calls else PASSED
        if ruling.action == "blocked":
            return Edit(notice=ruling.message, replaces=True, refusal=structured)
        # A note would spoil an answer that the agent parses.
        return (
            Edit(notice=ruling.message) if ruling.action == "annotated" and not structured else None
        )

    def _remember(self, reply: Json, choices: list[Choice], owed: Sequence[Json] = ()) -> None:
        threads, thread, prompt = self._memory.threads, self._thread, self._prompt
        for choice in choices:
            threads.link(thread, prompt, choice.items)
            if prompt.stored:
                threads.store(
                    self._server, thread, prompt, str(reply.get("id")), choice.items, owed
                )

    def _reply_key(self, reply: Json, *parts: str) -> bytes | None:
        """Only a stored reply can be seen twice."""
        if not self._prompt.stored:
            return None
        key = digest(self._thread.id, str(reply.get("id")), *parts)
        if not self._retrieves:
            self._memory.rulings.pop(key)
        return key

    def _note_key(self, call: Call) -> bytes:
        return digest(self._thread.id, call.id, call.tool)

    def _proposal(self, call: Call) -> Observation:
        arguments, fault = _arguments(call)
        return self._step("request", call, arguments=arguments, fault=fault)

    def _result(self, call: Call, result: Result) -> Observation:
        return self._step(
            "response",
            call,
            arguments=_arguments(call)[0],
            result=result.text,
            failed=result.failed,
            coverage=result.coverage,
        )

    def _step(self, gate: GateName, call: Call, **details: Any) -> Observation:
        description = self._prompt.descriptions.get(call.tool)
        return Observation(
            gate=gate,
            server=IN_PROCESS,
            tool=call.tool,
            caller=self._caller,
            spec=ToolSpec(description=description) if isinstance(description, str) else None,
            call_id=f"{self._thread.id}/{call.id}",
            **details,
        )

    def _answer(self, choice: Choice) -> Observation:
        return Observation(
            gate="answer",
            server=self._server,
            tool=ANSWER,
            caller=self._caller,
            result=choice.text,
            trace=(*map(as_turn, self._thread.steps()), *choice.hosted),
        )

    def _unread(self, gate: GateName, fault: str) -> Observation:
        tool = ANSWER if gate == "answer" else "unknown"
        return Observation(
            gate=gate, server=self._server, tool=tool, caller=self._caller, fault=fault
        )

    def _refuse(self, rulings: Sequence[Ruling], *, streamed: bool = False) -> Rewrite | None:
        blocked = next((ruling for ruling in rulings if ruling.action == "blocked"), None)
        if not blocked:
            return None
        error = self._dialect.error(f"Graygate refused this ({blocked.policy}). {blocked.reason}")
        if streamed:
            return Rewrite(body=encode([error]))
        headers = {"Content-Type": "application/json"}
        return Rewrite(status=403, headers=headers, body=json_bytes(error.data))


def _caller(claimed: Caller, thread: Thread) -> Caller:
    if not claimed.session:
        claimed = structs.replace(claimed, session=thread.id, session_source="conversation")
    if not claimed.goal and thread.goal:
        claimed = structs.replace(claimed, goal=thread.goal, goal_source="conversation")
    return claimed


def _arguments(call: Call) -> tuple[Any, str | None]:
    if not call.encoded:
        return {} if call.arguments is None else call.arguments, None
    try:
        return parse_json(call.arguments.strip() or "{}"), None
    except NotJson:
        return call.arguments, "the call's arguments are not valid JSON"
    except Unreadable as problem:
        return call.arguments, str(problem)


def _cause(problem: Exception, what: str) -> str:
    if isinstance(problem, Unreadable):
        return str(problem)
    return f"the {what} does not have the shape of the model API that its path names"
