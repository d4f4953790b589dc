"""All the text in an MCP result, wherever in it that is."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from sidecar.protocols.body import Body, json_text
from sidecar.protocols.copies import is_binary
from sidecar.protocols.mcp.messages import Message

PAYLOAD_KEYS = frozenset({"content", "structuredContent", "contents", "messages", "toolResult"})

_CONTAINERS = frozenset({"content", "contents", "messages", "resource"})
_BOOKKEEPING = frozenset({"_meta", "resultType", "isError", "ttlMs", "cacheScope", "icons"})
_LABELS = frozenset({"type", "role", "mimeType", "annotations"})


def result_text(result: Any) -> tuple[str, float]:
    """The text, and its share of the result."""
    parts = list(_parts(result))
    texts = [part for part in parts if isinstance(part, str)]
    structured = result.get("structuredContent") if isinstance(result, dict) else None
    if structured is not None and not _repeats(texts, structured):
        texts.append(json_text(structured))
    text = "\n".join(texts)
    unread = sum(part for part in parts if isinstance(part, int))
    return text, len(text) / (len(text) + unread) if unread else 1.0


def _parts(node: Any) -> Iterator[str | int]:
    """Texts, and the sizes of what is not text. A field that we do not know is read as JSON."""
    if isinstance(node, list):
        for item in node:
            yield from _parts(item)
    elif isinstance(node, dict):
        yield from _fields(node)
    elif node is not None:
        yield node if isinstance(node, str) else json_text(node)


def _fields(node: Message) -> Iterator[str | int]:
    for key, value in node.items():
        if key == "text" or key in _CONTAINERS:
            yield from _parts(value)
        elif key in ("blob", "data") and isinstance(value, str) and node.keys() & {"uri", "type"}:
            yield _blob(value, str(node.get("mimeType", "")))
        elif key == "structuredContent" and "type" not in node:
            continue
        elif value is not None and key not in _BOOKKEEPING and not _is_label(key, value):
            yield json_text({key: value})


def _is_label(key: str, value: Any) -> bool:
    return key in _LABELS and (key == "annotations" or " " not in str(value))


def _blob(encoded: str, media_type: str) -> str | int:
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return encoded
    is_media = media_type.startswith(("image/", "audio/")) and "svg" not in media_type
    return len(data) if is_media or is_binary(data, media_type) else Body(data).text()


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers usually send one value both ways. The SDKs wrap a bare one in `result`."""
    wraps = isinstance(structured, dict) and structured.keys() == {"result"}
    bare = structured["result"] if wraps else structured
    if [bare] == texts or bare == texts:
        return True
    if any("\\u" in text for text in texts):  # then ours is the copy that a judge can read
        return False
    try:
        values = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return False
    return values in ([structured], [bare], bare)


def error_text(error: Any) -> str:
    if isinstance(error, dict) and error.keys() <= {"code", "message"}:
        return f"Error {error.get('code')}: {error.get('message')}"
    return json_text(error)
