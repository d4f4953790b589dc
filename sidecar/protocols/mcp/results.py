"""What an MCP server sends. Results are known by their shape, whichever route they take."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.core.observation import Observation, ToolSpec
from sidecar.core.ruling import Ruling
from sidecar.protocols.base import NOTHING, Reading, Rewrite
from sidecar.protocols.body import Body, Unreadable, json_bytes
from sidecar.protocols.mcp import content
from sidecar.protocols.mcp.channel import Channel
from sidecar.protocols.mcp.content import PAYLOAD_KEYS, typed
from sidecar.protocols.mcp.memory import ENTRY_BYTES, Call
from sidecar.protocols.mcp.messages import (
    Message,
    denial,
    error_object,
    error_result,
    id_key,
    refuse_lookalikes,
    salvage_id,
    unbatch,
    with_note,
)

MAX_TOOLS = 10_000  # in one list

_READ_KEYS = frozenset({"content", "contents", "messages", "tools", "instructions", "result"})
_HANDLE_KEYS = frozenset({"task", "taskId", "inputRequests", "requestState"})


class _Found(NamedTuple):
    """The observations in one message, and what it becomes under their rulings."""

    observations: Sequence[Observation]
    amend: Callable[[Sequence[Ruling]], Message]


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
        denials = [
            denial(id, call.method if call else None, rulings[0])
            for id, call in (waiting or {None: None}).items()
        ]
        return Rewrite(body=json_bytes(denials if denials[1:] else denials[0]))

    return Reading([observation], rewrite)


def _read_message(channel: Channel, message: Message, body: Body) -> _Found | None:
    if "result" not in message and "error" not in message:
        return _read_task(channel, message, "params", body)
    call = channel.find_call(message.get("id"))
    if call is None and message.get("id") is None and len(channel.asked) == 1:
        (call,) = channel.asked.values()  # an error that the transport raised
    if call and (ruling := call.ruling) and ruling.action == "blocked":
        call.answered, method = True, call.method
        return _Found((), lambda _: denial(message.get("id"), method, ruling))
    result = typed(message, "result", dict) or {}
    refuse_lookalikes(result, _READ_KEYS)
    if not (result.keys() & PAYLOAD_KEYS or (call and not _is_handle(result))):
        if call:
            _expect_more(channel, call, result)
        return _read_task(channel, message, "result", body) or _read_lists(channel, message)
    if call is None and ("tools" in result or "instructions" in result):
        raise Unreadable("the reply is both a result and a list of tools")
    return _read_outcome(channel, call, message, body)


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


def _read_task(channel: Channel, message: Message, key: str, body: Body) -> _Found | None:
    """A finished task carries its outcome inside, in a poll's answer or in a notification."""
    task = typed(message, key, dict) or {}
    if "taskId" not in task or (task.get("result") is None and task.get("error") is None):
        return None
    call = channel.memory.tasks.get((channel.endpoint[0], str(task["taskId"])))
    inner = _read_outcome(channel, call, task, body)

    def amend(rulings: Sequence[Ruling]) -> Message:
        amended = inner.amend(rulings)
        return message if amended is task else message | {key: amended}

    return _Found(inner.observations, amend)


def _read_outcome(channel: Channel, call: Call | None, holder: Message, body: Body) -> _Found:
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
    return _Found([observation], partial(_amend_outcome, call, holder))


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


def _read_lists(channel: Channel, message: Message) -> _Found | None:
    """Tool definitions and a server's instructions both go into the model's prompt."""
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
        name, spec, text = (
            str(tool.get("name")),
            content.tool_spec(tool),
            content.definition_text(tool),
        )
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
            amended = _noted(amended, "instructions", rulings[-1])
            if rulings[-1].action == "blocked":
                del amended["instructions"]
        if tools:
            amended["tools"] = [
                _noted(tool, "description", ruling)
                for tool, ruling in zip(tools, rulings, strict=False)
                if ruling.action != "blocked"
            ]
        return message | {"result": amended}

    return _Found(observations, amend)


def _noted(fields: Message, key: str, ruling: Ruling) -> Message:
    if ruling.action != "annotated":
        return fields
    return fields | {key: f"{fields.get(key) or ''}\n\n{ruling.message}".strip()}
