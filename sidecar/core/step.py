"""A step as it is stored and judged: redacted, with its evidence fixed."""

from typing import Any

from msgspec import Struct, structs

from sidecar.core.observation import GateName, Kind, Turn

_KEPT = "[sensitive, not shown]"


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call, result or final answer with its context. It never holds an earlier verdict."""

    gate: GateName
    tool: str
    server: str = ""
    kind: Kind = "tool"
    id: str = ""
    at: float = 0.0  # Unix time
    session: str = ""
    session_source: str | None = None
    session_calls: int = 0
    goal: str | None = None  # the agent's claim
    goal_source: str | None = None
    purpose: str | None = None  # the operator's
    tool_description: str | None = None
    arguments: Any = None
    result: str | None = None
    history: tuple[Turn, ...] = ()  # oldest first, each part clipped
    origin: str | None = None  # the earlier result's text around what the arguments copy from it
    private_tools: tuple[str, ...] = ()  # with a step that `sensitive_if` marked, in this session
    signals: dict[str, Any] = {}
    coverage: float = 1.0
    fault: str | None = None


def for_outsiders(step: Step) -> Step:
    """A step that was kept from remote judges must not reach them as a later step's context."""
    private = step.private_tools
    if not private:
        return step
    history = (
        Turn(turn.tool, _KEPT, _KEPT) if turn.tool in private else turn for turn in step.history
    )
    of_private_call = step.gate == "response" and step.tool in private
    return structs.replace(
        step,
        history=tuple(history),
        origin=None,
        arguments=_KEPT if of_private_call else step.arguments,
    )
