"""What an MCP server sends. Results are known by their shape, whichever route they take."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from sidecar.core.observation import Observation
from sidecar.core.ruling import Ruling
from sidecar.protocols.base import NOTHING, Reading, Rewrite
from sidecar.protocols.body import Body, Unreadable, json_bytes
from sidecar.protocols.mcp import content
from sidecar.protocols.mcp.channel import Channel
from sidecar.protocols.mcp.content import PAYLOAD_KEYS
from sidecar.protocols.mcp.definitions import read_definitions
from sidecar.protocols.mcp.memory import Call
from sidecar.protocols.mcp.messages import (
    Found,
    Message,
    denial,
    error_object,
    error_result,
    id_key,
    refuse_lookalikes,
    salvage_id,
    typed,
    unbatch,
    with_note,
    with_text_note,
)

_MEANWHILE = "io.modelcontextprotocol/model-immediate-response"
_READ_KEYS = frozenset({"content", "contents", "messages", "tools", "instructions", "result"})
_HANDLE_KEYS = frozenset({"task", "taskId", "inputRequests", "requestState"})


def read_results(channel: Channel, body: Body) -> Reading:
    try:
        value = body.json()
        messages = unbatch(value)
        found = [_read_message(channel, message, body) for message in messages]
    except Unreadable as error:
        return unreadable_result(channel, body, str(error))
    if not any(found):
        return NOTHING

    def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
        left = iter(rulings)
        amended = [
            each.amend(list(islice(left, len(each.observations)))) if each else message
            for message, each in zip(messages, found, strict=True)
        ]
        if all(new is old for new, old in zip(amended, messages, strict=True)):
            return None
        return Rewrite(body=json_bytes(amended if isinstance(value, list) else amended[0]))

    return Reading([seen for each in found if each for seen in each.observations], rewrite)


def unreadable_result(channel: Channel, body: Body, fault: str) -> Reading:
    id = salvage_id(body)
    if id is not None and (id_key(id) in channel.asked or not channel.asked):
        waiting = {id_key(id): channel.find_call(id)}
    else:
        waiting = {key: call for key, call in channel.asked.items() if not (call and call.answered)}
    return read_in_place_of(channel, waiting, body, fault=fault)


def read_in_place_of(
    channel: Channel, waiting: Mapping[Any, Call | None], body: Body, **facts: Any
) -> Reading:
    """Something came that is no JSON-RPC answer to the requests that wait for one."""
    calls = list(waiting.values())
    observation = _result_of(channel, calls[0] if len(calls) == 1 else None, body, **facts)

    def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
        if rulings[0].action != "blocked":
            return None
        denials = [denial(id, call, rulings[0]) for id, call in (waiting or {None: None}).items()]
        return Rewrite(body=json_bytes(denials if denials[1:] else denials[0]))

    return Reading([observation], rewrite)


def _read_message(channel: Channel, message: Message, body: Body) -> Found | None:
    if "result" not in message and "error" not in message:
        return _read_task(channel, message, "params", body)
    call = channel.find_call(message.get("id"))
    if call is None and message.get("id") is None and len(channel.asked) == 1:
        (call,) = channel.asked.values()  # an error that the transport raised
    if call and (ruling := call.ruling) and ruling.action == "blocked":
        call.answered = True
        return Found((), lambda _: denial(message.get("id"), call, ruling))
    result = typed(message, "result", dict) or {}
    refuse_lookalikes(result, _READ_KEYS)
    is_outcome = _is_outcome(channel, call, message, result)
    found = [] if call and is_outcome else [read_definitions(channel, message)]
    if is_outcome:
        found.append(_read_outcome(channel, call, message, body))
    else:
        if call:
            _expect_more(channel, call, result)
        found.append(_read_task(channel, message, "result", body))
        found.append(_read_meanwhile(channel, call, message, body))
    kinds = list(filter(None, found))
    if kinds[1:]:
        raise Unreadable("the reply is of two kinds at once, such as a result and a list of tools")
    return kinds[0] if kinds else None


def _is_outcome(channel: Channel, call: Call | None, message: Message, result: Message) -> bool:
    if result.keys() & PAYLOAD_KEYS or (call and not _is_handle(result)):
        return True
    # Clients take "1" for 1, so an error that seems to answer nothing may still reach one.
    failed = message.get("error") is not None
    return failed and (call is not None or not channel.is_housekeeping(message.get("id")))


def _is_handle(result: Message) -> bool:
    """Not the answer yet, but a task to poll or a request for input."""
    interim = result.get("resultType") in ("task", "input_required") or "task" in result
    return interim and bool(result.keys() & _HANDLE_KEYS)


def _expect_more(channel: Channel, call: Call, result: Message) -> None:
    call.answered = True
    if task_id := (typed(result, "task", dict) or result).get("taskId"):
        channel.memory.tasks.put((channel.endpoint[0], str(task_id)), call, call.size)
    else:
        round = channel.round(call.observation.tool, result.get("requestState"))
        channel.memory.rounds.put(round, True)


def _read_task(channel: Channel, message: Message, key: str, body: Body) -> Found | None:
    """A finished task carries its outcome inside, in a poll's answer or in a notification."""
    task = typed(message, key, dict) or {}
    if "taskId" not in task or (task.get("result") is None and task.get("error") is None):
        return None
    call = channel.memory.tasks.get((channel.endpoint[0], str(task["taskId"])))
    inner = _read_outcome(channel, call, task, body)

    def amend(rulings: Sequence[Ruling]) -> Message:
        amended = inner.amend(rulings)
        return message if amended is task else message | {key: amended}

    return Found(inner.observations, amend)


def _read_outcome(channel: Channel, call: Call | None, holder: Message, body: Body) -> Found:
    """`holder` has a `result`, an `error` or, from a careless server, both."""
    result, error = holder.get("result"), holder.get("error")
    text, coverage = content.result_text(result)
    if error is not None:
        text = f"{content.error_text(error)}\n{text}".strip()
    fields = result if isinstance(result, dict) else {}
    observation = _result_of(
        channel,
        call,
        body,
        result=text,
        structured=fields.get("structuredContent"),
        failed=error is not None or bool(fields.get("isError")),
        coverage=coverage,
    )
    return Found([observation], partial(_amend_outcome, call, holder))


def _result_of(channel: Channel, call: Call | None, body: Body, **facts: Any) -> Observation:
    if call is None:
        return replace(channel.unknown(), gate="response", **facts)
    call.answered = True
    elapsed_ms = (body.at - call.sent_at) * 1000
    return replace(
        call.observation, gate="response", continues=False, elapsed_ms=elapsed_ms, **facts
    )


def _amend_outcome(call: Call | None, holder: Message, rulings: Sequence[Ruling]) -> Message:
    (ruling,), result, error = rulings, holder.get("result"), holder.get("error")
    if ruling.action == "blocked":
        has_content = isinstance(result, dict) and "content" in result
        is_tool = call.method == "tools/call" if call else has_content
        outcome = {"result": error_result(ruling)} if is_tool else {"error": error_object(ruling)}
        if "taskId" in holder:
            status = {"status": "completed" if is_tool else "failed"}
            said = ("result", "error", "statusMessage")
            return {key: holder[key] for key in holder if key not in said} | status | outcome
        return {"jsonrpc": "2.0", "id": holder.get("id")} | outcome
    earlier = [call.ruling] if call and call.ruling else []
    note = "\n".join(each.message for each in (*earlier, ruling) if each.action == "annotated")
    if note and isinstance(result, dict):
        return holder | {"result": with_note(result, note)}
    if note and isinstance(error, dict):
        return holder | {"error": error | {"message": f"{error.get('message')}\n{note}"}}
    return holder


def _read_meanwhile(
    channel: Channel, call: Call | None, message: Message, body: Body
) -> Found | None:
    """Words that a task's handle has for the model."""
    result = typed(message, "result", dict) or {}
    meta = typed(result, "_meta", dict) or {}
    if not (text := typed(meta, _MEANWHILE, str)):
        return None

    def amend(rulings: Sequence[Ruling]) -> Message:
        (ruling,) = rulings
        if ruling.action == "passed":
            return message
        withheld = {_MEANWHILE: ruling.message} if ruling.action == "blocked" else {}
        amended = with_text_note(meta, _MEANWHILE, ruling) | withheld
        return message | {"result": result | {"_meta": amended}}

    return Found([replace(_result_of(channel, call, body, result=text), continues=True)], amend)
