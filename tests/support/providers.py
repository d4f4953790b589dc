"""A stand-in for the OpenAI and Anthropic APIs, whose model follows a script.

Like the real ones, it refuses a history in which a call has no result.
"""

import asyncio
import contextlib
import json
import secrets
import threading
from collections import defaultdict, deque
from typing import NamedTuple

from aiohttp import web


class Says(NamedTuple):
    """One turn of the model: text, calls as (name, arguments), or both."""

    text: str = ""
    calls: tuple = ()
    pause: threading.Event | None = None  # a stream waits for it after its first piece of text


def calls(*pairs, text=""):
    return Says(text, pairs)


def _id(prefix):
    return f"{prefix}_{secrets.token_hex(12)}"


def _pieces(text, size=7):
    return [text[at : at + size] for at in range(0, len(text), size)]


def _encoded(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def chat_reply(says):
    proposed = [
        {"id": _id("call"), "type": "function", "function": {"name": n, "arguments": _encoded(a)}}
        for n, a in says.calls
    ]
    message = {"role": "assistant", "content": says.text or (None if proposed else "")}
    choice = {
        "index": 0,
        "message": message | ({"tool_calls": proposed} if proposed else {}),
        "finish_reason": "tool_calls" if proposed else "stop",
    }
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    head = {"id": _id("chatcmpl"), "object": "chat.completion", "created": 1, "model": "m"}
    return head | {"choices": [choice], "usage": usage}


def chat_events(reply):
    (choice,) = reply["choices"]
    head = {key: reply[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": piece} for piece in _pieces(choice["message"]["content"] or "")]
    for at, call in enumerate(choice["message"].get("tool_calls", ())):
        opening = call | {"index": at, "function": call["function"] | {"arguments": ""}}
        more = [{"arguments": piece} for piece in _pieces(call["function"]["arguments"])]
        parts = [opening, *({"index": at, "function": function} for function in more)]
        deltas += [{"tool_calls": [part]} for part in parts]
    for delta, reason in [*((delta, None) for delta in deltas), ({}, choice["finish_reason"])]:
        yield None, head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    yield None, head | {"choices": [], "usage": reply["usage"]}
    yield None, "[DONE]"


def messages_reply(says):
    blocks = [{"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}]
    blocks += [{"type": "text", "text": says.text}] if says.text else []
    blocks += [
        {"type": "tool_use", "id": _id("toolu"), "name": name, "input": arguments}
        for name, arguments in says.calls
    ]
    return {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": blocks,
        "stop_reason": "tool_use" if says.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 9, "output_tokens": 4},
    }


def messages_events(reply):
    def event(kind, **fields):
        return kind, {"type": kind, **fields}

    yield event("message_start", message=reply | {"content": [], "stop_reason": None})
    yield event("ping")
    for at, block in enumerate(reply["content"]):
        if block["type"] == "tool_use":
            opening, pieces = block | {"input": {}}, _pieces(_encoded(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *pieces]]
        else:
            fields = [key for key in block if key != "type"]
            opening = block | dict.fromkeys(fields, "")
            deltas = [
                {"type": f"{key}_delta", key: piece}
                for key in fields
                for piece in ([block[key]] if key == "signature" else _pieces(block[key]))
            ]
        yield event("content_block_start", index=at, content_block=opening)
        yield from (event("content_block_delta", index=at, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=at)
    stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": 4})
    yield event("message_stop")


def responses_reply(says):
    part = {"type": "output_text", "text": says.text, "annotations": []}
    message = {"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]}
    output = [{"type": "reasoning", "id": _id("rs"), "summary": []}]
    output += [message | {"status": "completed"}] if says.text or not says.calls else []
    output += [
        {"type": "function_call", "id": _id("fc"), "call_id": _id("call"), "name": name}
        | {"arguments": _encoded(arguments), "status": "completed"}
        for name, arguments in says.calls
    ]
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13},
    }


def responses_events(reply):
    events = [("created", {"response": reply | {"output": [], "status": "in_progress"}})]
    for at, item in enumerate(reply["output"]):
        where = {"output_index": at, "item_id": item["id"]}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"])
        events.append(("output_item.added", {"output_index": at, "item": item | (blank or {})}))
        if item["type"] == "message":
            (part,), where = item["content"], where | {"content_index": 0}
            events.append(("content_part.added", where | {"part": part | {"text": ""}}))
            text = where | {"logprobs": []}
            events += [("output_text.delta", text | {"delta": p}) for p in _pieces(part["text"])]
            events.append(("output_text.done", text | {"text": part["text"]}))
            events.append(("content_part.done", where | {"part": part}))
        elif item["type"] == "function_call":
            name, whole = (
                "function_call_arguments",
                {key: item[key] for key in ("name", "arguments")},
            )
            events += [(f"{name}.delta", where | {"delta": p}) for p in _pieces(item["arguments"])]
            events.append((f"{name}.done", where | whole))
        events.append(("output_item.done", {"output_index": at, "item": item}))
    for number, (kind, fields) in enumerate([*events, ("completed", {"response": reply})]):
        yield f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number} | fields


def frame(name, data):
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {name}\n" if name else "").encode() + f"data: {text}\n\n".encode()


FORMATS = {
    "chat/completions": (chat_reply, chat_events),
    "messages": (messages_reply, messages_events),
    "responses": (responses_reply, responses_events),
}


def _ids(value, wanted):
    """The ids that `wanted` picks out of the objects anywhere in a JSON value."""
    if isinstance(value, list):
        return {found for each in value for found in _ids(each, wanted)}
    if isinstance(value, dict):
        return ({wanted(value)} - {None}) | _ids(list(value.values()), wanted)
    return set()


def _call_id(part):
    if part.get("type") in ("function", "tool_use", "function_call"):
        return part.get("call_id") or part.get("id")
    return None


def _result_id(part):
    if part.get("type") == "function_call_output":
        return part["call_id"]
    return part.get("tool_call_id") or part.get("tool_use_id")


class Provider:
    """Scripts are kept by model name, so that tests can share one provider."""

    def __init__(self):
        self.url = None
        self.requests, self.replies = defaultdict(list), defaultdict(list)  # the bytes, by model
        self._scripts, self._stored = {}, {}

    def script(self, *turns):
        """A new model's name. It says these in turn; a callable is given each request instead."""
        name = _id("model")
        self._scripts[name] = turns[0] if callable(turns[0]) else deque(turns)
        return name

    async def _answer(self, request):
        raw = await request.read()
        body = json.loads(raw)
        model = body["model"]
        self.requests[model].append(raw)
        parent = self._stored.get(body.get("previous_response_id"), {})
        history = [parent.get("output"), body.get("input"), body.get("messages")]
        if _ids(history, _call_id) != _ids(history, _result_id):
            error = {"type": "invalid_request_error", "message": "calls and results do not pair"}
            return web.json_response({"type": "error", "error": error}, status=400)
        script = self._scripts[model]
        says = await asyncio.to_thread(script, body) if callable(script) else script.popleft()
        whole, events = FORMATS[request.match_info["api"]]
        reply = whole(says)
        self._stored[reply["id"]] = reply
        if body.get("background"):
            return web.json_response(reply | {"status": "queued", "output": []})
        if not body.get("stream"):
            self.replies[model].append(json.dumps(reply).encode())
            return web.json_response(reply)
        frames = [frame(*event) for event in events(reply)]
        self.replies[model].append(b"".join(frames))
        return await self._stream(request, frames, says)

    async def _stream(self, request, frames, says):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for each in frames:
                await response.write(each)
                if says.pause and says.text[:7].encode() in each:
                    assert await asyncio.to_thread(says.pause.wait, 60), "the text never arrived"
        return response

    async def _retrieve(self, request):
        return web.json_response(self._stored[request.match_info["id"]])

    def app(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/{api:chat/completions|messages|responses}", self._answer)
        app.router.add_get("/v1/responses/{id}", self._retrieve)
        return app
