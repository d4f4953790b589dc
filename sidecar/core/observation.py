"""What a way in saw, before anything is redacted or judged."""

from typing import Any, Literal

from msgspec import Struct

GateName = Literal["request", "response", "answer"]

# `definition` is one entry of a tool list. `unseen` is traffic that we carry but cannot open,
# such as a WebSocket or a TLS tunnel. `route` is an agent's question about which tool to use.
Kind = Literal["tool", "resource", "prompt", "definition", "unseen", "route"]

Risk = Literal["read", "write", "delete", "external", "money", "permissions", "unknown"]


class ToolSpec(Struct, frozen=True, kw_only=True):
    """A tool as its server or an OpenAPI file describes it."""

    description: str | None = None
    output_schema: dict[str, Any] | None = None
    risk: Risk | None = None  # the operator's word, or the HTTP method's
    read_only_hint: bool | None = None  # the server's own claims
    destructive_hint: bool | None = None
    digest: str | None = None  # of the server's whole definition; set only where it is to be pinned


class Caller(Struct, frozen=True, kw_only=True):
    """Who is calling and what for. All of it is the agent's claim."""

    session: str | None = None
    session_source: str | None = None  # header, meta, baggage, mcp, trace or conversation
    goal: str | None = None
    goal_source: str | None = None


class Turn(Struct, frozen=True):
    """An earlier call of the same session."""

    tool: str
    arguments: str
    result: str | None = None


class Observation(Struct, frozen=True, kw_only=True):
    """One call, result or final answer. It may hold secrets, so it is never stored or logged."""

    gate: GateName
    server: str
    tool: str
    kind: Kind = "tool"
    caller: Caller = Caller()
    spec: ToolSpec | None = None
    arguments: Any = None  # a JSON value; a result repeats its call's
    result: str | None = None  # all the text that the agent could read
    structured: Any = None  # the result as JSON, where the protocol carries it apart from the text
    failed: bool = False  # the protocol itself reports a failure
    status: int | None = None  # of a plain HTTP tool's reply
    elapsed_ms: float | None = None  # from the call to its result
    call_id: str | None = None  # the model's id for the call, where it was read from LLM traffic
    tentative: bool = False  # a request to a model: a step only if a rule on `server` objects
    continues: bool = False  # a further round of an earlier call, so no repeat
    trace: tuple[Turn, ...] | None = None  # the conversation's calls, where the way in knows them
    coverage: float = 1.0  # the share of the message that is text
    fault: str | None = None  # why the message could not be read; never quotes it
