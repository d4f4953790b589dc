"""The session and the goal that an agent claims, and where it said so."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from sidecar.core.observation import Caller

GOAL_HEADER = "Graygate-Goal"
SESSION_HEADER = "Graygate-Session"
META_PREFIX = "io.graygate/"

_BAGGAGE_SESSIONS = ("graygate.session", "gen_ai.conversation.id", "session.id")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")
_MAX_SESSION_CHARS = 200
_NO_META: Mapping[str, Any] = {}


def read_caller(
    headers: Mapping[str, str], meta: Mapping[str, Any] = _NO_META, mcp_session: str | None = None
) -> Caller:
    """`meta` is an MCP request's `_meta`, where the SDKs put baggage and trace context."""
    baggage = _baggage(headers.get("baggage")) | _baggage(meta.get("baggage"))
    goal, goal_source = _first(
        header=_header(headers.get(GOAL_HEADER)),
        meta=meta.get(META_PREFIX + "goal"),
        baggage=baggage.get("graygate.goal"),
    )
    session, session_source = _first(
        header=_header(headers.get(SESSION_HEADER)),
        meta=meta.get(META_PREFIX + "session"),
        baggage=baggage and next(filter(None, map(baggage.get, _BAGGAGE_SESSIONS)), None),
        mcp=mcp_session and _alias(mcp_session),
        trace=_trace_id(meta.get("traceparent") or headers.get("traceparent")),
    )
    return Caller(
        session=session and session[:_MAX_SESSION_CHARS],
        session_source=session_source,
        goal=goal,
        goal_source=goal_source,
    )


def _first(**claims: Any) -> tuple[str, str] | tuple[None, None]:
    for source, claim in claims.items():
        if claim and isinstance(claim, str):
            return claim, source
    return None, None


def _header(value: str | None) -> str | None:
    return value and unquote(value.encode(errors="surrogateescape"))


def _baggage(value: Any) -> dict[str, str | None]:
    if not isinstance(value, str):
        return {}
    members = (member.partition(";")[0].partition("=") for member in value.split(","))
    return {key.strip(): _header(text.strip()) for key, _, text in members}


def _trace_id(value: Any) -> str | None:
    found = isinstance(value, str) and _TRACEPARENT.match(value)
    return found[1] if found else None


@lru_cache(maxsize=256)
def _alias(mcp_session: str) -> str:
    """Whoever knows an MCP session id can take the session over, so the log gets a hash."""
    return "mcp-" + hashlib.sha256(mcp_session.encode(errors="replace")).hexdigest()[:16]
