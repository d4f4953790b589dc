"""The text in a message's content, which all three APIs give as a string or a list of parts."""

import json
from typing import Any

from sidecar.protocols.llm.model import Json, Result, string

_TEXT = {"text", "input_text", "output_text"}
_MEDIA = {
    "audio",
    "computer_screenshot",
    "file",
    "image",
    "image_url",
    "input_audio",
    "input_file",
    "input_image",
}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_parts(content: Any) -> list[Any]:
    if content is None:
        return []
    return content if isinstance(content, list) else [content]


def prose(content: Any, separator: str = "\n") -> str:
    """What a person or the model wrote, without attachments."""
    return separator.join(
        part if isinstance(part, str) else string(part.get("text", part.get("refusal")))
        for part in as_parts(content)
        if isinstance(part, str) or part.get("type") in _TEXT or part.get("type") == "refusal"
    )


def read_result(call_id: str, source: Json, key: str, *, failed: bool = False) -> Result:
    """All that the model could read in a result. A part of a kind we don't know is read whole."""
    texts, unread = [], 0
    for part in as_parts(source.get(key)):
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in _TEXT:
            texts.append(string(part["text"]))
        elif kind in _MEDIA or (
            kind == "document" and part["source"]["type"] not in ("text", "content")
        ):
            unread += 1
        else:
            texts.append(as_text(part))
    coverage = len(texts) / (len(texts) + unread) if unread else 1.0
    return Result(string(call_id), "\n".join(texts), source, coverage, failed)


def with_note(content: Any, note: str, text_type: str) -> Any:
    if isinstance(content, list):
        return [*content, {"type": text_type, "text": note}]
    return f"{as_text(content)}\n\n{note}" if content else note
