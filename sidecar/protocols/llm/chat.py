"""OpenAI chat completions, which most other providers and local servers speak too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sidecar.protocols.llm.content import as_parts, prose, read_result, with_note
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
    string,
)

PARAMETERS = names(
    "audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens "
    "max_tokens messages metadata modalities model n parallel_tool_calls prediction "
    "presence_penalty prompt_cache_key prompt_cache_retention reasoning_effort response_format "
    "safety_identifier seed service_tier stop store stream stream_options temperature tool_choice "
    "tools top_k top_logprobs top_p user verbosity web_search_options "
    # Those of local servers and gateways.
    "cache_prompt chat_template_kwargs enable_thinking keep_alive min_p models options provider "
    "reasoning repetition_penalty thinking usage"
)


def recognises(request: Json) -> bool:
    return "messages" in request


def read_prompt(request: Json) -> Prompt:
    tools = [tool.get("function") or tool.get("custom") for tool in request.get("tools") or ()]
    tools += request.get("functions") or ()
    return Prompt(
        items=[item for message in request["messages"] for item in _items(message)],
        descriptions={tool["name"]: tool.get("description") for tool in tools if tool},
        structured=(request.get("response_format") or {}).get("type") == "json_schema",
    )


def _items(message: Json) -> Iterator[Item]:
    match message["role"]:
        case "user":
            yield Asked(prose(message.get("content")))
        case "assistant":
            yield from _spoken(message)
        case "tool":
            yield read_result(message.get("tool_call_id") or "", message, "content")
        case "function":
            yield read_result(message["name"], message, "content")


def _spoken(message: Json) -> Iterator[Item]:
    transcript = (message.get("audio") or {}).get("transcript")
    for text in (message.get("content"), message.get("refusal"), transcript):
        if text:
            yield Said(prose(text, ""))
    for call in message.get("tool_calls") or ():
        call_id = string(call.get("id") or "")
        if call.get("type") == "custom":
            yield Call(call_id, string(call["custom"]["name"]), {"input": call["custom"]["input"]})
        else:
            yield _function(call_id, call["function"])
    if legacy := message.get("function_call"):
        yield _function(legacy["name"], legacy)


def _function(call_id: str, function: Json) -> Call:
    arguments = function.get("arguments")
    return Call(call_id, string(function["name"]), arguments, isinstance(arguments, str))


def withhold(result: Result, notice: str) -> None:
    result.source["content"] = notice


def annotate(result: Result, note: str) -> None:
    result.source["content"] = with_note(result.source.get("content"), note, "text")


def read_reply(reply: Json) -> list[Choice]:
    return [_choice(choice["message"], choice.get("finish_reason")) for choice in reply["choices"]]


def _choice(message: Json, reason: str | None) -> Choice:
    items = list(_spoken(message))
    return Choice(items, final=bool(items or (reason and not message.get("images"))))


def amend(reply: Json, edits: Mapping[int, Edit]) -> Json:
    choices = [
        _amended(choice, edits[at]) if at in edits else choice
        for at, choice in enumerate(reply["choices"])
    ]
    return reply | {"choices": choices}


def _amended(choice: Json, edit: Edit, sent: str = "") -> Json:
    if edit.replaces:
        message, text = {"role": "assistant"}, sent
    else:
        message, text = dict(choice["message"]), prose(choice["message"].get("content"), "")
    calls: Any = message.pop("tool_calls", None) or ()
    if len(calls) in edit.dropped:
        message.pop("function_call", None)
    notice: Json = {"content": f"{text}\n\n{edit.notice}" if text else edit.notice}
    if edit.refusal:
        notice = {"content": text or None, "refusal": edit.notice}
    if kept := [call for at, call in enumerate(calls) if at not in edit.dropped]:
        notice["tool_calls"] = kept
    reason = "stop" if edit.replaces else choice.get("finish_reason")
    return {
        "index": choice.get("index", 0),
        "message": message | notice,
        "logprobs": None,
        "finish_reason": reason,
    }


def proposes(event: Json) -> bool:
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
    return any(delta.get("tool_calls") or delta.get("function_call") for delta in deltas)


def error(message: str) -> Event:
    return Event(None, {"error": {"message": message, "type": "graygate", "code": "blocked"}})


class _Pieces:
    """An object that arrives in deltas: its strings are joined and the rest is replaced."""

    _WHOLE = ("id", "role", "type")

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._objects: dict[str, _Pieces] = defaultdict(_Pieces)
        self._values: Json = {}

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if isinstance(value, dict):
                self._objects[key].add(value)
            elif isinstance(value, str) and key not in self._WHOLE:
                self._texts[key].append(value)
            elif key == "content" and value:
                self._texts[key].append(prose(value, ""))
            elif value:
                self._values[key] = value

    def whole(self) -> Json:
        return (
            self._values
            | {key: "".join(texts) for key, texts in self._texts.items()}
            | {key: pieces.whole() for key, pieces in self._objects.items()}
        )


class _StreamedChoice:
    def __init__(self) -> None:
        self._message = _Pieces()
        self._calls: dict[Any, _Pieces] = defaultdict(_Pieces)
        self._reason = None
        self.sent: Json = {}

    def add(self, choice: Json) -> None:
        delta = dict(choice.get("delta") or {})
        for call in as_parts(delta.pop("tool_calls", None)):
            # Some servers send each call whole and leave out its index.
            self._calls[call["index"] if "index" in call else call["id"]].add(call)
        self._message.add(delta)
        self._reason = choice.get("finish_reason") or self._reason

    def whole(self, index: int) -> Json:
        message = self._message.whole()
        if self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls.values()]
        return {"index": index, "message": message, "finish_reason": self._reason}


class _Assembly:
    def __init__(self) -> None:
        self.ended = False  # only `[DONE]` ends this stream
        self._choices: dict[int, _StreamedChoice] = defaultdict(_StreamedChoice)
        self._last: Json = {}
        self._usage = None

    def add(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            self._choices[choice.get("index", 0)].add(choice)
            self._last = event
        self._usage = event.get("usage") or self._usage

    def hold(self) -> None:
        for index, choice in self._choices.items():
            choice.sent = choice.whole(index)["message"]

    def body(self) -> Json:
        choices = [choice.whole(index) for index, choice in sorted(self._choices.items())]
        return {"id": self._last.get("id"), "choices": choices}

    def rest(self, edits: Mapping[int, Edit]) -> tuple[Json, list[Event]]:
        body, events = self.body(), []
        head = {key: value for key, value in self._last.items() if key != "usage"}
        for at, choice in enumerate(body["choices"]):
            sent = self._choices[choice["index"]].sent
            if at in edits:
                choice.update(_amended(choice, edits[at], sent.get("content", "")))
            for delta, reason in (
                (_unsent(choice["message"], sent), None),
                ({}, choice["finish_reason"]),
            ):
                part = {"index": choice["index"], "delta": delta, "finish_reason": reason}
                events.append(Event(None, head | {"choices": [part]}))
        if self._usage:
            events.append(Event(None, head | {"choices": [], "usage": self._usage}))
        return body, [*events, Event(None, "[DONE]")]


def _unsent(message: Json, sent: Json) -> Json:
    delta = {key: value for key, value in message.items() if key not in sent}
    for key in message.keys() & sent.keys():
        if isinstance(message[key], str) and (more := message[key].removeprefix(sent[key])):
            delta[key] = more
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
    return delta


assembly = _Assembly
