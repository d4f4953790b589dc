"""A conversation's calls, results and answers as the gate sees them."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from sidecar.core.observation import Caller, GateName, Observation, ToolSpec
from sidecar.protocols.body import NotJson, Unreadable, parse_json
from sidecar.protocols.llm.model import Call, Choice, Result
from sidecar.protocols.llm.threads import Thread, as_turn

IN_PROCESS = "in-process"  # the `server` of a tool that is known only from LLM traffic
ANSWER = "answer"  # the `tool` of a final answer


class Steps:
    def __init__(
        self, server: str, claimed: Caller, thread: Thread, descriptions: Mapping[str, str | None]
    ) -> None:
        self._server, self._thread, self._descriptions = server, thread, descriptions
        if not claimed.session:
            claimed = structs.replace(claimed, session=thread.id, session_source="conversation")
        if not claimed.goal and thread.goal:
            claimed = structs.replace(claimed, goal=thread.goal, goal_source="conversation")
        self.caller = claimed

    def proposal(self, call: Call) -> Observation:
        arguments, fault = _arguments(call)
        return self._of_tool("request", call, arguments=arguments, fault=fault)

    def result(self, call: Call, result: Result) -> Observation:
        return self._of_tool(
            "response",
            call,
            arguments=_arguments(call)[0],
            result=result.text,
            failed=result.failed,
            coverage=result.coverage,
        )

    def answer(self, choice: Choice) -> Observation:
        return Observation(
            gate="answer",
            server=self._server,
            tool=ANSWER,
            caller=self.caller,
            result=choice.text,
            trace=(*map(as_turn, self._thread.steps()), *choice.hosted),
        )

    def unread(self, gate: GateName, fault: str) -> Observation:
        return Observation(gate=gate, server=self._server, tool="", caller=self.caller, fault=fault)

    def _of_tool(self, gate: GateName, call: Call, **details: Any) -> Observation:
        description = self._descriptions.get(call.tool)
        return Observation(
            gate=gate,
            server=IN_PROCESS,
            tool=call.tool,
            caller=self.caller,
            spec=ToolSpec(description=description) if isinstance(description, str) else None,
            call_id=f"{self._thread.id}/{call.id}",
            **details,
        )


def _arguments(call: Call) -> tuple[Any, str | None]:
    """The arguments, and why they could not be read, if so."""
    if not call.encoded:
        return {} if call.arguments is None else call.arguments, None
    try:
        return parse_json(call.arguments.strip() or "{}"), None
    except NotJson:
        return call.arguments, "the call's arguments are not valid JSON"
    except Unreadable as problem:
        return call.arguments, str(problem)
