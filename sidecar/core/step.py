"""A step as it is stored and judged: redacted, with its evidence fixed."""

from typing import Any

from msgspec import Struct

from sidecar.core.observation import GateName, Kind, Turn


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
    signals: dict[str, Any] = {}
    coverage: float = 1.0
    fault: str | None = None
