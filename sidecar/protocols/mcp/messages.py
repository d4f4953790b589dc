"""JSON-RPC messages: telling MCP's from others, and the ones that we write ourselves."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from sidecar.core.observation import Kind, Observation
from sidecar.core.ruling import Ruling
from sidecar.protocols.body import Body, Unreadable, json_text
from sidecar.protocols.caller import META_PREFIX
from sidecar.protocols.mcp.memory import Call

Message = dict[str, Any]

MAX_BATCH = 1_000
BLOCKED_CODE = -31403  # outside the range that JSON-RPC reserves

ENVELOPE = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
KINDS: dict[str, Kind] = {
    "tools/call": "tool",
    "resources/read": "resource",
    "prompts/get": "prompt",
}
# These run nothing. Any other method is judged as a tool of that name.
HOUSEKEEPING = re.compile(
    r"initialize|ping|server/discover|(tools|prompts|resources(/templates)?|tasks)/list"
    r"|notifications/.*|completion/complete|logging/setlevel|resources/(un)?subscribe"
    r"|subscriptions/listen|tasks/(get|result|update|cancel)"
)
_LEADING_ID = re.compile(
    rb'\s*\{(?:\s*"\w+"\s*:\s*"[^"\\]*"\s*,)*?\s*"id"\s*:\s*(\d{1,18}|"[\w-]*")'
)


class Found(NamedTuple):
    """The observations in one message, and what it becomes under their rulings."""

    observations: Sequence[Observation]
    amend: Callable[[Sequence[Ruling]], Message]


def typed(fields: Message, key: str, kind: type) -> Any:
    value = fields.get(key)
    return value if isinstance(value, kind) else None


def is_mcp(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    for key, value in message.items():
        if key.casefold() == "method":
            method = str(value).strip(" '[]").casefold()
            if method in KINDS or HOUSEKEEPING.fullmatch(method):
                return True
    return False


def is_json_rpc(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    return "jsonrpc" in message or "method" in message or {"id", "result"} <= message.keys()


def unbatch(value: Any) -> list[Message]:
    messages = value if isinstance(value, list) else [value]
    if len(messages) > MAX_BATCH:
        raise Unreadable(f"the batch has more than {MAX_BATCH:,} messages")
    for message in messages:
        if not isinstance(message, dict):
            raise Unreadable("a JSON-RPC message is not an object")
        refuse_lookalikes(message, ENVELOPE)
    return messages


def refuse_lookalikes(fields: Message, names: frozenset[str]) -> None:
    """Go's JSON reader takes `Name` for `name`, and others do not."""
    for key in fields:
        if key not in names and key.casefold() in names:
            raise Unreadable("a key differs from one of the protocol's only in case")


def id_key(id: Any) -> Hashable:
    return (json_text(id),) if isinstance(id, list | dict) else id


def salvage_id(body: Body) -> Any:
    """The id of an unreadable message, so that its denial finds the client that waits for it."""
    try:
        if len(body.data) < 2**20:
            return json.loads(body.data)["id"]
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    found = _LEADING_ID.match(body.data)
    return found and json.loads(found[1].lstrip(b"0") or b"0")


def error_result(ruling: Ruling) -> Message:
    """Clients show this to the model. Every revision accepts `resultType`, and one needs it."""
    return {
        "resultType": "complete",
        "isError": True,
        "content": [{"type": "text", "text": ruling.message}],
        "_meta": _about(ruling),
    }


def error_object(ruling: Ruling) -> Message:
    return {"code": BLOCKED_CODE, "message": ruling.message, "data": _about(ruling)}


def denial(id: Any, call: Call | None, ruling: Ruling) -> Message:
    if call and call.method == "tools/call" and id is not None and not call.as_task:
        return {"jsonrpc": "2.0", "id": id, "result": error_result(ruling)}
    return {"jsonrpc": "2.0", "id": id, "error": error_object(ruling)}


def _about(ruling: Ruling) -> Message:
    facts = {"verdict": ruling.verdict_id, "policy": ruling.policy, "next": ruling.advice}
    return {META_PREFIX + name: value for name, value in facts.items()}


def with_note(result: Message, note: str) -> Message:
    block = {"type": "text", "text": note}
    extras: dict[str, Message] = {
        "content": block,
        "contents": {"uri": "graygate:note", "mimeType": "text/plain", "text": note},
        "messages": {"role": "user", "content": block},
    }
    for key, extra in extras.items():
        if isinstance(result.get(key), list):
            return result | {key: [*result[key], extra]}
    return result | {"content": [block]}


def with_text_note(fields: Message, key: str, ruling: Ruling) -> Message:
    if ruling.action != "annotated":
        return fields
    return fields | {key: f"{fields.get(key) or ''}\n\n{ruling.message}".strip()}
