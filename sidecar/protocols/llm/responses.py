"""OpenAI responses. The provider may keep the history, and a request then carries only the news."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sidecar.core.observation import Turn
from sidecar.protocols.llm.content import as_parts, as_text, prose, read_result, with_note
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
    "background context_management conversation include input instructions max_output_tokens "
    "max_tool_calls metadata model parallel_tool_calls previous_response_id prompt "
    "prompt_cache_key prompt_cache_retention reasoning safety_identifier service_tier store "
    "stream stream_options temperature text tool_choice tools top_logprobs top_p truncation user"
)

_ENVELOPE = {"call_id", "caller", "id", "name", "pending_safety_checks", "status", "type"}
_OUTCOME = {"error", "output", "outputs", "results"}

# A screenshot can only be replaced by another image: one white pixel.
_BLANK = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEA"
    "sTj2FAAAAABJRU5ErkJggg=="
)


def recognises(request: Json) -> bool:
    return ("model" in request or "prompt" in request) and not request.keys().isdisjoint(
        ("input", "prompt", "previous_response_id", "conversation")
    )


def read_prompt(request: Json) -> Prompt:
    conversation = request.get("conversation")
    if isinstance(conversation, dict):
        conversation = conversation["id"]
    parent = conversation or request.get("previous_response_id")
    tools = [tool for entry in request.get("tools") or () for tool in entry.get("tools") or [entry]]
    return Prompt(
        items=[item for entry in as_parts(request.get("input")) for item in _items(entry)],
        descriptions={tool["name"]: tool.get("description") for tool in tools if "name" in tool},
        structured=((request.get("text") or {}).get("format") or {}).get("type") == "json_schema",
        stored=request.get("store") is not False or parent is not None,
        parent=string(parent) if parent else None,
        conversation=conversation,
    )


def _items(entry: Json | str) -> Iterator[Item]:
    if isinstance(entry, str):
        yield Asked(entry)
        return
    kind = entry.get("type") or "message"
    if kind == "message" and entry.get("role") == "user":
        yield Asked(prose(entry["content"]))
    elif kind == "message" and entry.get("role") == "assistant":
        yield Said(prose(entry["content"], ""))
    elif _is_call(entry):
        yield _call(entry)
    elif kind.endswith("_call_output"):
        failed = entry.get("status") == "failed"
        yield read_result(entry.get("call_id") or entry["id"], entry, "output", failed=failed)
    elif kind.endswith("_call") and kind != "image_generation_call":
        details = {key: entry[key] for key in entry if key not in _ENVELOPE | _OUTCOME}
        outcome = {key: entry[key] for key in entry if key in _OUTCOME or key == "status"}
        yield Turn(_tool(entry), as_text(details), as_text(outcome))


def _is_call(item: Json) -> bool:
    """Whether the agent is to run this. What the provider runs itself has no `call_id`."""
    kind = item.get("type") or ""
    return kind in ("function_call", "mcp_approval_request") or (
        kind.endswith("_call") and bool(item.get("call_id")) and item.get("execution") != "server"
    )


def _tool(item: Json) -> str:
    return string(item.get("name") or item["type"].removesuffix("_call"))


def _call(item: Json) -> Call:
    call_id = string(item.get("call_id") or item["id"])
    if "arguments" in item:
        return Call(call_id, _tool(item), item["arguments"], isinstance(item["arguments"], str))
    return Call(call_id, _tool(item), {key: item[key] for key in item if key not in _ENVELOPE})


def withhold(result: Result, notice: str) -> None:
    result.source["output"] = _output(result.source["type"], notice)


def _output(kind: str, notice: str) -> Any:
    if kind == "shell_call_output":
        return [{"stdout": "", "stderr": notice, "outcome": {"type": "exit", "exit_code": 1}}]
    if kind == "computer_call_output":
        return {"type": "computer_screenshot", "image_url": _BLANK}
    return notice


def annotate(result: Result, note: str) -> None:
    source = result.source
    if source["type"] == "shell_call_output":
        for run in source["output"][-1:]:
            run["stderr"] = with_note(run.get("stderr"), note, "")
    elif source["type"] != "computer_call_output":
        source["output"] = with_note(source.get("output"), note, "input_text")


def owed(reply: Json, edit: Edit) -> list[Json]:
    """Outputs for the dropped calls. The provider's stored history still waits for them."""
    numbered = numbered_calls(reply["output"], _is_call)
    return [_declined(item, edit.notice) for at, item in numbered if at in edit.dropped]


def _declined(call: Json, notice: str) -> Json:
    if call["type"] == "mcp_approval_request":
        answer = {"approval_request_id": call["id"], "approve": False, "reason": notice}
        return {"type": "mcp_approval_response"} | answer
    if call["type"] == "tool_search_call":
        return {"type": "tool_search_output", "call_id": call["call_id"], "tools": []}
    kind = f"{call['type']}_output"
    output = {"type": kind, "call_id": _call(call).id, "output": _output(kind, notice)}
    return output | {"status": "failed"} if kind == "apply_patch_call_output" else output


def settle(request: Json, outputs: Sequence[Json]) -> None:
    given = request.get("input") or []
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    request["input"] = [*outputs, *given]


def read_reply(reply: Json) -> list[Choice]:
    items = [
        item
        for entry in reply["output"]
        for item in _items(entry | {"role": "assistant"})
        if not isinstance(item, Result)
    ]
    spoke = any(isinstance(item, Said) and item.text for item in items)
    drew = any(entry.get("type") == "image_generation_call" for entry in reply["output"])
    done = reply.get("status") in ("completed", "incomplete")
    return [Choice(items, final=spoke or (done and not drew))]


def amend(reply: Json, edits: Mapping[int, Edit], sent: int = 0) -> Json:
    edit = edits[0]
    if edit.replaces:
        output = reply["output"][:sent]
        reply = reply | {"status": "completed", "incomplete_details": None}
    else:
        numbered = numbered_calls(reply["output"], _is_call)
        output = [item for at, item in numbered if at not in edit.dropped]
    text = f"\n\n{edit.notice}" if any(i["type"] == "message" for i in output) else edit.notice
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    notice = {
        "type": "message",
        "id": f"msg_{secrets.token_hex(24)}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "refusal", "refusal": edit.notice} if edit.refusal else part],
    }
    # Some servers repeat the answer in `output_text`.
    return {key: reply[key] for key in reply if key != "output_text"} | {
        "output": [*output, notice]
    }


def proposes(event: Json) -> bool:
    if event["type"].startswith(("response.function_call", "response.custom_tool_call")):
        return True
    items = [event["item"]] if "item" in event else event.get("response", {}).get("output")
    return any(map(_is_call, items or ()))


def error(message: str) -> Event:
    details = {"message": message, "code": "blocked", "param": None}
    return Event("error", {"type": "error", "error": details | {"type": "graygate"}} | details)


# For each kind of item or part that is streamed in deltas, its events' name and its field.
_STREAMED = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
    "output_text": ("response.output_text", "text"),
    "refusal": ("response.refusal", "refusal"),
}
_DELTAS = {f"{name}.delta": field for name, field in _STREAMED.values()}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class _Assembly:
    def __init__(self) -> None:
        self.ended = False
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._done: set[int] = set()
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._sequence = -1
        self._sent = (0, 0, False)  # items, events, and whether the response has been opened

    def add(self, event: Json) -> None:
        kind = event["type"]
        self._sequence = event.get("sequence_number", self._sequence + 1)
        if kind in _DELTAS:
            self._pieces[event["output_index"], _DELTAS[kind]].append(string(event["delta"]))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[event["output_index"]] = event["item"]
            if kind.endswith("done"):
                self._done.add(event["output_index"])
        elif "response" in event:
            self._response, self.ended = event["response"], kind in _ENDS

    def hold(self) -> None:
        self._sent = (len(self._items), self._sequence + 1, bool(self._response))

    def body(self) -> Json:
        items = dict(self._items)
        for (at, field), pieces in self._pieces.items():
            if at in items and at not in self._done:
                built: Json = {field: "".join(pieces)}
                if items[at]["type"] == "message":
                    built = {"content": [{"type": "output_text", "text": built[field]}]}
                items[at] = items[at] | built
        streamed = [item for _, item in sorted(items.items())]
        body = self._response | {"output": self._response.get("output") or streamed}
        if not self._agrees(streamed, body):
            raise TypeError("the events disagree")
        return body

    def _agrees(self, streamed: list[Json], body: Json) -> bool:
        """A client may go by the deltas, the items or the closing response. We judge the last."""
        (whole,), (pieced,) = read_reply(body), read_reply({"output": streamed})
        calls = {(call.tool, _bare(call.arguments)) for call in whole.calls}
        for (at, field), pieces in self._pieces.items():
            if at in self._done:
                item = self._items[at]
                text = prose(item["content"], "") if item["type"] == "message" else item[field]
                if _bare("".join(pieces)) not in _bare(text):
                    return False
        return _bare(pieced.text) in _bare(whole.text) and all(
            (call.tool, _bare(call.arguments)) in calls for call in pieced.calls
        )

    def rest(self, edits: Mapping[int, Edit]) -> tuple[Json, list[Event]]:
        sent, sequence, opened = self._sent
        body, events = amend(self.body(), edits, sent), list[Json]()
        if not opened:
            opening: Json = body | {"output": [], "status": "in_progress", "usage": None}
            events.append({"type": "response.created", "response": opening})
        for at, item in enumerate(body["output"][sent:], sent):
            events += (event | {"output_index": at} for event in _item_events(item))
        ending = "incomplete" if body.get("status") == "incomplete" else "completed"
        events.append({"type": f"response.{ending}", "response": body})
        return body, [
            Event(string(event["type"]), event | {"sequence_number": number})
            for number, event in enumerate(events, sequence)
        ]


def _bare(value: Any) -> str:
    return "".join(as_text(value).split())


def _item_events(item: Json) -> Iterator[Json]:
    where = {"item_id": item.get("id")}
    if item["type"] == "message":
        yield {"type": "response.output_item.added", "item": item | {"content": []}}
        for at, part in enumerate(item["content"]):
            place = where | {"content_index": at}
            yield {"type": "response.content_part.added", "part": _emptied(part)} | place
            yield from (event | place | {"logprobs": []} for event in _deltas(part))
            yield {"type": "response.content_part.done", "part": part} | place
    else:
        yield {"type": "response.output_item.added", "item": _emptied(item)}
        yield from (event | where | {"name": item.get("name")} for event in _deltas(item))
    yield {"type": "response.output_item.done", "item": item}


def _emptied(part: Json) -> Json:
    return part | {_STREAMED[part["type"]][1]: ""} if part["type"] in _STREAMED else part


def _deltas(part: Json) -> Iterator[Json]:
    if part["type"] in _STREAMED:
        name, field = _STREAMED[part["type"]]
        yield {"type": f"{name}.delta", "delta": part[field]}
        yield {"type": f"{name}.done", field: part[field]}


assembly = _Assembly
