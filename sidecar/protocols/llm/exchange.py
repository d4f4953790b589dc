"""One request to a model and its reply: what is judged in each, and what a ruling changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from sidecar.core.observation import GateName, Observation
from sidecar.core.ruling import PASSED, Ruling
from sidecar.protocols import sse
from sidecar.protocols.base import NOTHING, Exchange, Reading, Reply, Request, Rewrite
from sidecar.protocols.body import Body, Unreadable, json_bytes
from sidecar.protocols.caller import read_caller
from sidecar.protocols.llm import responses
from sidecar.protocols.llm.content import as_text
from sidecar.protocols.llm.memory import Docket, Memory
from sidecar.protocols.llm.model import MISSHAPEN, Call, Choice, Dialect, Edit, Json, Prompt, Result
from sidecar.protocols.llm.replies import Streamed, Whole, encode, is_stream
from sidecar.protocols.llm.steps import Steps
from sidecar.protocols.llm.threads import digest

MAX_STEPS = 10_000  # results in one request, or calls in one reply


class ModelExchange(Exchange):
    reply_gates: tuple[GateName, ...] = ("request", "answer")

    def __init__(
        self,
        dialect: Dialect,
        memory: Memory,
        request: Request,
        body: Body,
        *,
        fetches: str | None = None,  # the id of a stored reply that is asked for again
        doubted: tuple[str, str] | None = None,  # an endpoint yet to answer as a model does
        as_tool: Sequence[Observation] = (),  # the request as a plain call
    ) -> None:
        self._dialect, self._memory, self._server = dialect, memory, request.server
        self._fetches, self._doubted, self._as_tool = fetches, doubted, as_tool
        self._sent = 0  # events that went on before the reply was held
        self._fields: Json = {}
        self._prompt = Prompt(items=[], descriptions={}, stored=bool(fetches), parent=fetches)
        self._fault = None if fetches else self._read_prompt(body)
        self._thread = memory.threads.resume(request.server, self._prompt)
        claimed = read_caller(request.headers)
        self._steps = Steps(request.server, claimed, self._thread, self._prompt.descriptions)
        self.caller = self._steps.caller

    def _read_prompt(self, body: Body) -> str | None:
        """Returns why it could not be read, if so."""
        try:
            self._fields = body.json()
            prompt = self._dialect.read_prompt(self._fields)
        except (Unreadable, *MISSHAPEN) as problem:
            return _cause(problem, "request")
        if sum(isinstance(item, Result) for item in prompt.items) > MAX_STEPS:
            return f"the request holds more than {MAX_STEPS:,} tool results"
        self._prompt = prompt
        return None

    def read_request(self) -> Reading:
        as_tool = self._as_tool
        if self._fault:
            return Reading([*as_tool, self._steps.unread("response", self._fault)], self._refuse)
        docket, repeats = Docket(self._memory.rulings, self.enforcing), Counter[bytes]()
        for call, result in self._thread.results:
            key = self._key(call, self._prompt.parent or "", as_text(call.arguments), result.text)
            repeats[key] += 1  # some servers give every call the same id
            step = partial(self._steps.result, call, result)
            docket.add("response", key + b"%d" % repeats[key], step)

        def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
            ruled = docket.close(rulings[len(as_tool) :])
            return self._refuse(rulings[: len(as_tool)]) or self._rewrite_request(ruled)

        return Reading([*as_tool, *docket.observations], rewrite)

    def _rewrite_request(self, rulings: Sequence[Ruling]) -> Rewrite | None:
        thread, changed = self._thread, False
        for at, ((call, result), ruling) in enumerate(zip(thread.results, rulings, strict=True)):
            if ruling.action == "blocked":
                self._dialect.withhold(result, ruling.message)
                thread.withhold(at, ruling.message)
                changed = True
                continue
            for noted in (self._memory.rulings.get(self._key(call)), ruling):
                if noted and noted.action == "annotated" and noted.message not in result.text:
                    self._dialect.annotate(result, noted.message)
                    changed = True
        if thread.owed and not self._fetches:
            responses.settle(self._fields, thread.owed)
            changed = True
        return Rewrite(body=json_bytes(self._fields)) if changed else None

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
        if not (self.reply_gates and 200 <= reply.status < 300):
            return NOTHING
        dialect, streamed = self._dialect, is_stream(body) or self._sent > 0
        refuse = partial(self._refuse, streamed=streamed or reply.is_event_stream)
        try:
            read = Streamed(dialect, body, self._sent) if streamed else Whole(dialect, body)
            choices = dialect.read_reply(read.body)
            if sum(len(choice.calls) + 1 for choice in choices) > MAX_STEPS:
                raise Unreadable(f"the reply holds more than {MAX_STEPS:,} calls")
        except (Unreadable, *MISSHAPEN) as problem:
            cause = _cause(problem, "reply")
            return Reading([self._steps.unread(gate, cause) for gate in self.reply_gates], refuse)
        # A tool that echoes its request could be made to look like a model.
        unprompted = streamed or "usage" in read.body.keys() - self._fields.keys()
        if self._doubted and unprompted and any(choice.items for choice in choices):
            self._memory.models.put(self._doubted, True)
        self._remember(read.body, choices)
        docket = self._docket_of(read.body, choices)

        def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
            try:
                return self._rewrite_reply(read, choices, iter(docket.close(rulings)))
            except MISSHAPEN:
                return refuse(rulings)

        return Reading(docket.observations, rewrite)

    def _docket_of(self, reply: Json, choices: list[Choice]) -> Docket:
        docket = Docket(self._memory.rulings, self.enforcing)
        for choice in choices:
            for call in choice.calls:
                key = self._stored_key(reply, call.id, call.tool, as_text(call.arguments))
                docket.add("request", key, partial(self._steps.proposal, call))
            if choice.is_answer:
                key = self._stored_key(reply, choice.text)
                docket.add("answer", key, partial(self._steps.answer, choice))
        return docket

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
                self._memory.rulings.put(self._key(call), ruling)
        if notices:
            ends = len(notices) == len(choice.calls)
            notice, dropped = "\n".join(notices.values()), frozenset(notices)
            return Edit(notice=notice, dropped=dropped, replaces=ends, refusal=ends and structured)
        ruling = next(rulings) if choice.is_answer else PASSED
        if ruling.action == "blocked":
            return Edit(notice=ruling.message, replaces=True, refusal=structured)
        if ruling.action == "annotated" and not structured:  # a note would spoil parsed JSON
            return Edit(notice=ruling.message)
        return None

    def _remember(self, reply: Json, choices: list[Choice], owed: Sequence[Json] = ()) -> None:
        threads, thread, prompt = self._memory.threads, self._thread, self._prompt
        for choice in choices:
            threads.link(thread, prompt, choice.items)
            if prompt.stored:
                name = prompt.conversation or str(reply.get("id"))
                threads.store(self._server, name, thread, prompt, choice.items, owed)

    def _key(self, call: Call, *details: str) -> bytes:
        return digest(self._thread.id, call.id, call.tool, *details)

    def _stored_key(self, reply: Json, *details: str) -> bytes | None:
        """Only a stored reply can be seen twice, and only by fetching it."""
        if not self._prompt.stored:
            return None
        key = digest(self._thread.id, str(reply.get("id")), *details)
        if not self._fetches:
            self._memory.rulings.pop(key)
        return key

    def _refuse(self, rulings: Sequence[Ruling], *, streamed: bool = False) -> Rewrite | None:
        blocked = next((ruling for ruling in rulings if ruling.action == "blocked"), None)
        if not blocked:
            return None
        error = self._dialect.error(f"Graygate refused this ({blocked.policy}). {blocked.reason}")
        if streamed:
            return Rewrite(body=encode([error]))
        headers = {"Content-Type": "application/json"}
        return Rewrite(status=403, headers=headers, body=json_bytes(error.data))


def _cause(problem: Exception, what: str) -> str:
    if isinstance(problem, Unreadable):
        return str(problem)
    return f"the {what} does not have the shape of the model API that its path names"
