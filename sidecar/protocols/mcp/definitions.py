"""Tool definitions and a server's instructions, which both go into the model's prompt."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from sidecar.core.observation import ToolSpec
from sidecar.core.ruling import Ruling
from sidecar.protocols.body import Unreadable
from sidecar.protocols.mcp.channel import Channel
from sidecar.protocols.mcp.memory import ENTRY_BYTES
from sidecar.protocols.mcp.messages import Found, Message, typed, with_text_note

MAX_TOOLS = 10_000  # in one list

_SCHEMA_WORDS = frozenset(
    """$defs $ref $schema additionalProperties allOf annotations anyOf array boolean const default
    description destructiveHint enum format idempotentHint inputSchema integer items maximum minimum
    name null number object oneOf openWorldHint outputSchema properties readOnlyHint required string
    title type""".split()  # noqa: SIM905
)


def read_definitions(channel: Channel, message: Message) -> Found | None:
    result = typed(message, "result", dict) or {}
    tools = [tool for tool in typed(result, "tools", list) or () if isinstance(tool, dict)]
    instructions = typed(result, "instructions", str)
    if not (tools or instructions):
        return None
    if len(tools) > MAX_TOOLS:
        raise Unreadable(f"the list has more than {MAX_TOOLS:,} tools")
    blank = replace(channel.unknown(), gate="response", kind="definition")
    observations = []
    for tool in tools:
        name, spec, text = str(tool.get("name")), _spec(tool), _text(tool)
        channel.memory.specs.put((channel.endpoint, name), spec, ENTRY_BYTES + 4 * len(text))
        observations.append(replace(blank, tool=name, spec=spec, result=text))
    if instructions:
        observations.append(
            replace(blank, tool="instructions", spec=ToolSpec(), result=instructions)
        )

    def amend(rulings: Sequence[Ruling]) -> Message:
        if all(ruling.action == "passed" for ruling in rulings):
            return message
        amended = dict(result)
        if instructions:
            amended = with_text_note(amended, "instructions", rulings[-1])
            if rulings[-1].action == "blocked":
                del amended["instructions"]
        if tools:
            amended["tools"] = [
                with_text_note(tool, "description", ruling)
                for tool, ruling in zip(tools, rulings, strict=False)
                if ruling.action != "blocked"
            ]
        return message | {"result": amended}

    return Found(observations, amend)


def _text(tool: Message) -> str:
    """The description, then every other word that the server chose."""
    words = _strings([tool.get("description"), _shown(tool)])
    return "\n".join(dict.fromkeys(word for word in words if word not in _SCHEMA_WORDS))


def _shown(tool: Message) -> Message:
    return {key: value for key, value in tool.items() if key not in ("_meta", "icons")}


def _strings(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list | tuple | dict):
        for child in node.items() if isinstance(node, dict) else node:
            yield from _strings(child)


def _spec(tool: Message) -> ToolSpec:
    hints = typed(tool, "annotations", dict) or {}
    return ToolSpec(
        description=typed(tool, "description", str),
        output_schema=typed(tool, "outputSchema", dict),
        read_only_hint=typed(hints, "readOnlyHint", bool),
        destructive_hint=typed(hints, "destructiveHint", bool),
        digest=hashlib.sha256(json.dumps(_shown(tool), sort_keys=True).encode()).hexdigest(),
    )
