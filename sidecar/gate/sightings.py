"""Whether a sighting in LLM traffic and one in tool traffic show the same thing."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sidecar.core.observation import Observation
from sidecar.core.signals.risk import risk_of

_MAX_CLUES = 64
_LONGEST_CLUE = 200
_LONGEST_PARSED = 2**19  # this runs on the event loop, so a longer result is judged again instead
_WORD = re.compile(r"""[^\s/?&=,;:'"()]+""")


def fingerprint(value: Any) -> bytes:
    """Equal for JSON values that are equal, whatever a framework did to their spelling."""
    text = json.dumps(value, sort_keys=True)
    if ".0" in text or "e+" in text:
        text = json.dumps(json.loads(text, parse_float=lambda number: _plain(float(number))))
    return hashlib.sha256(text.encode()).digest()[:16]


def json_form(result: Observation) -> bytes | None:
    """The fingerprint of a result's structured content."""
    if result.structured is None or len(result.result or "") > _LONGEST_PARSED:
        return None
    return fingerprint(result.structured)


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def base_name(tool: str) -> str:
    """Clients that join several servers show the model `server__tool` or `mcp__server__tool`."""
    return tool.rpartition("__")[2]


def traits(call: Observation) -> tuple[Any, ...]:
    """What rules on a call can learn from its tool's definition."""
    return risk_of(call), call.spec and call.spec.digest


def values(arguments: Any) -> set[str]:
    """The short values in a call's arguments."""
    short = (text for text in _scalars(arguments) if 1 < len(text) <= _LONGEST_CLUE)
    return set(islice(short, _MAX_CLUES))


def mentions(arguments: Any) -> set[str]:
    """Those values and their words, such as the id in a path."""
    whole = values(arguments)
    return whole.union(*map(_WORD.findall, whole))


def _scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _scalars(each)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(_plain(value))


def repeats(told: str, judged: str, structured: bytes | None = None) -> bool:
    """Whether what the model is told has nothing in it but the result that was judged.

    `structured` is that result's `json_form`.
    """
    lines, known = _lines(told), _lines(judged)
    if not lines or lines <= known:
        return bool(lines) or not known
    if (value := _parsed(told)) is None:
        return False
    texts = [_block_text(block) for block in (value if isinstance(value, list) else [value])]
    if texts and all(texts) and _lines("\n".join(texts)) <= known:
        return True
    digest = fingerprint(value)
    return digest == structured or digest == fingerprint(_parsed(judged))


def _lines(text: str) -> set[str]:
    return set(filter(None, map(str.strip, text.splitlines())))


def _parsed(text: str) -> Any:
    if len(text) > _LONGEST_PARSED:
        return None
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key's first value would be in the text but not in the fingerprint."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _block_text(block: Any) -> str:
    """The text of an MCP content block that a framework wrote out as JSON, if that is all it is."""
    if isinstance(block, dict) and block.get("type") == "text":
        others = (each for key, each in block.items() if key not in ("type", "text"))
        block = None if any(others) else block.get("text")
    return block if isinstance(block, str) else ""
