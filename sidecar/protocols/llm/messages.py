"""Anthropic messages."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

from sidecar.core.observation import Turn
from sidecar.protocols.llm.content import as_parts, as_text, read_result, with_note
from sidecar.protocols.llm.model import (
    Asked,
    Call,
    Choice,
    Edit,
    Event,
    Item,
    Json,
    Prompt,
    Result,
    Said,
    names,
    numbered_calls,
    string,
)

PARAMETERS = names(
    "cache_control container context_management inference_geo max_tokens mcp_servers messages "
    "metadata model output_config output_format service_tier speed stop_sequences stream system "
    "temperature thinking tool_choice tools top_k top_p"
)


def recognises(request: Json) -> bool:
    return "model" in request and "messages" in request


def read_prompt(request: Json) -> Prompt:
    tools = [tool for tool in request.get("tools") or () if "name" in tool]
    return Prompt(
        items=[item for message in request["messages"] for item in _items(message)],
        descriptions={tool["name"]: tool.get("description") for tool in tools},
        structured=bool(
            request.get("output_format") or (request.get("output_config") or {}).get("format")
        ),
    )


def _items(message: Json) -> Iterator[Item]:
    role, texts = message["role"], []
    hosted: dict[str, Json] = {}
    for block in as_parts(message["content"]):
        if isinstance(block, str):
            texts.append(block)
        elif block["type"] == "text":
            texts.append(string(block["text"]))
        elif _is_call(block):
            arguments = block["input"]
            yield Call(
                string(block["id"]), string(block["name"]), arguments, isinstance(arguments, str)
            )
        elif block["type"] == "tool_result":
            failed = bool(block.get("is_error"))
            yield read_result(block["tool_use_id"], block, "content", failed=failed)
        elif block["type"].endswith("_tool_use"):
            hosted[block["id"]] = block
        elif block["type"].endswith("_tool_result"):
            use = hosted.get(block["tool_use_id"], {})
            yield Turn(
                string(use.get("name", block["type"])),
                as_text(use.get("input", {})),
                as_text(block.get("content")),
            )
    if texts and role == "user":
        yield Asked("\n".join(texts))
    elif texts and role == "assistant":
        yield Said("".join(texts))


def _is_call(block: Json) -> bool:
    return bool(block["type"] == "tool_use")


def withhold(result: Result, notice: str) -> None:
    result.source.update(content=notice, is_error=True)


def annotate(result: Result, note: str) -> None:
    result.source["content"] = with_note(result.source.get("content"), note, "text")


def read_reply(reply: Json) -> list[Choice]:
    if not isinstance(reply["content"], list):
        raise TypeError("not blocks")
    items = list(_items({"role": "assistant", "content": reply["content"]}))
    reason = reply.get("stop_reason")
    return [Choice(items, final=bool(items or reason) and reason != "pause_turn")]


def amend(reply: Json, edits: Mapping[int, Edit], sent: int = 0) -> Json:
    edit = edits[0]
    notice = {"type": "text", "text": edit.notice}
    if edit.replaces:
        blocks, reason = reply["content"][:sent], "refusal" if edit.refusal else "end_turn"
        reply = reply | {"stop_reason": reason, "stop_sequence": None}
    else:
        numbered = numbered_calls(reply["content"], _is_call)
        blocks = [block for at, block in numbered if at not in edit.dropped]
    # The API refuses a history in which anything follows a turn's calls.
    at = next((at for at, block in enumerate(blocks) if _is_call(block)), len(blocks))
    if any(block["type"] == "text" for block in blocks[:at]):
        notice["text"] = f"\n\n{edit.notice}"
    return reply | {"content": [*blocks[:at], notice, *blocks[at:]]}


def proposes(event: Json) -> bool:
    if event["type"] == "message_start":
        return any(map(_is_call, event["message"].get("content") or ()))
    return event["type"] == "content_block_start" and _is_call(event["content_block"])


def error(message: str) -> Event:
    return Event(
        "error", {"type": "error", "error": {"type": "permission_error", "message": message}}
    )


# For each kind of delta, its own field and the field of the block that it builds.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


class _Assembly:
    def __init__(self) -> None:
        self.ended = False
        self._start: Json = {"content": []}
        self._closing: Json = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 0}}
        self._blocks: list[Json] = []
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._sent: int | None = None  # blocks that the client has; None before `message_start`

    def add(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._start = event["message"]
                self._blocks = list(self._start.get("content") or ())
            case "content_block_start":
                self._blocks.append(event["content_block"])
            case "content_block_delta" if event["delta"]["type"] in _DELTAS:
                own, built = _DELTAS[event["delta"]["type"]]
                self._pieces[event["index"], built].append(string(event["delta"][own]))
            case "message_delta":
                self._closing = event
            case "message_stop":
                self.ended = True

    def hold(self) -> None:
        self._sent = len(self._blocks) if "id" in self._start else None

    def body(self) -> Json:
        blocks = [dict(block) for block in self._blocks]
        for (at, field), pieces in self._pieces.items():
            if joined := "".join(pieces):
                opening = "" if field == "input" else blocks[at].get(field) or ""
                blocks[at][field] = opening + joined
        return self._start | dict(self._closing["delta"]) | {"content": blocks}

    def rest(self, edits: Mapping[int, Edit]) -> tuple[Json, list[Event]]:
        sent = self._sent or 0
        body, events = amend(self.body(), edits, sent), list[Json]()
        if self._sent is None:
            events.append({"type": "message_start", "message": self._start | {"content": []}})
        for at, block in enumerate(body["content"][sent:], sent):
            events += _block_events(at, block)
        stop = {key: body.get(key) for key in ("stop_reason", "stop_sequence")}
        events += [self._closing | {"delta": self._closing["delta"] | stop}]
        events += [{"type": "message_stop"}]
        return body, [Event(event["type"], event) for event in events]


def _block_events(at: int, block: Json) -> list[Json]:
    opening, deltas = dict(block), []
    for kind, (own, built) in _DELTAS.items():
        if built in block:
            opening[built] = {} if built == "input" else ""
            piece = block[built] if isinstance(block[built], str) else json.dumps(block[built])
            deltas.append({"type": kind, own: piece})
    return [
        {"type": "content_block_start", "index": at, "content_block": opening},
        *({"type": "content_block_delta", "index": at, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": at},
    ]


assembly = _Assembly
