import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.protocols.sse import parse_events
from tests.support.providers import FORMATS, Says, calls, chat_reply, frame, responses_reply

CHAT = "chat/completions"
APIS = list(FORMATS)


def ask(wire, api, **more):
    conversation = {"input": "Go."} if api == "responses" else {"messages": []}
    wire.send(api, {"model": "m"} | conversation | more)


def frames(api, says):
    whole, events = FORMATS[api]
    return [frame(*event) for event in events(whole(says))]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "says", [Says("It is 5 °C."), Says(""), calls(("a", {"q": "天气"}), ("b", {}))]
)
def test_a_stream_gives_the_same_steps_as_a_whole_reply(wire, api, says):
    found = []
    for reply in (FORMATS[api][0](says), b"".join(frames(api, says)).replace(b"\n", b"\r\n")):
        wire.seen.clear()
        ask(wire, api)
        assert wire.receive(reply) is None
        found.append([(step.tool, step.arguments, step.result) for step in wire.seen])
    expected = [(*call, None) for call in says.calls] or [("answer", None, says.text)]
    assert found == [expected, expected]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("arguments", ['{"path": "/', '{"path": "/tmp", "path": "/"}'])
def test_arguments_that_cannot_be_read_are_a_fault_and_the_call_is_dropped(wire, api, arguments):
    ask(wire, api)
    rewrite = wire.receive(b"".join(frames(api, calls(("remove", arguments)))))
    assert [(step.tool, bool(step.fault)) for step in wire.seen] == [("remove", True)]
    assert b"path" not in rewrite.body


@pytest.mark.parametrize("api", APIS)
def test_a_cut_stream_is_a_fault_unless_its_closing_event_came(wire, api):
    events = frames(api, calls(("remove", {"path": "/tmp"})))
    ask(wire, api)
    assert wire.receive(b"".join(events), fault="cut") is None
    rewrite = wire.receive(b"".join(events[:-1]), fault="cut")
    assert [step.fault for step in wire.seen] == [None, "cut", "cut"]
    assert "Graygate refused" in parse_events(rewrite.body)[0].body.json()["error"]["message"]


@pytest.mark.parametrize("api", APIS)
def test_a_providers_error_passes_and_is_no_empty_answer(wire, api):
    error = {"type": "error", "error": {"message": "overloaded"}}
    ask(wire, api)
    assert wire.receive(error, status=529) is None
    assert wire.receive(frames(api, Says("Hi"))[0] + frame("error", error)) is None
    assert wire.seen == []


@pytest.mark.parametrize("api", APIS)
def test_text_flows_until_a_call_starts_unless_answers_are_enforced(wire, api):
    events = parse_events(b"".join(frames(api, calls(("remove", {}), text="Working"))))
    wire.enforcing = ("request",)
    ask(wire, api)
    held = next(at for at, event in enumerate(events) if not wire.exchange.flows(event))
    sent = b"".join(event.body.data for event in events[:held])
    assert b"Working" in sent
    assert b"remove" not in sent

    wire.enforcing = ("answer",)
    ask(wire, api)
    assert not wire.exchange.flows(events[0])


def test_every_choice_is_judged(wire):
    reply = chat_reply(Says("fine"))
    reply["choices"] += [chat_reply(Says("forbidden"))["choices"][0] | {"index": 1}]
    reply["choices"][1]["logprobs"] = {"content": [{"token": "forbidden"}]}
    ask(wire, CHAT, n=2)
    rewrite = wire.receive(reply)
    texts = [choice["message"]["content"] for choice in json.loads(rewrite.body)["choices"]]
    assert texts == ["fine", "Not that."]
    assert b"forbidden" not in rewrite.body


@pytest.mark.parametrize(
    "message",
    [
        {"function_call": {"name": "run", "arguments": '{"x": "forbidden"}'}},
        {"tool_calls": [{"type": "custom", "custom": {"name": "run", "input": "forbidden"}}]},
        {"tool_calls": [{"function": {"name": "run", "arguments": {"x": "forbidden"}}}]},
    ],
)
def test_other_spellings_of_a_chat_call_are_gated(wire, message):
    ask(wire, CHAT)
    rewrite = wire.receive({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    assert wire.seen[0].tool == "run"
    assert b"forbidden" not in rewrite.body


@pytest.mark.parametrize(
    ("item", "tool"),
    [
        ({"type": "shell_call", "action": {"commands": ["forbidden"]}}, "shell"),
        ({"type": "apply_patch_call", "operation": "forbidden"}, "apply_patch"),
        ({"type": "custom_tool_call", "name": "sql", "input": "forbidden"}, "sql"),
    ],
)
def test_built_in_tools_that_the_agent_runs_are_gated(wire, item, tool):
    ask(wire, "responses")
    reply = responses_reply(Says("")) | {"output": [item | {"call_id": "c"}]}
    assert b"forbidden" not in wire.receive(reply).body
    assert wire.seen[0].tool == tool

    follow_up = {"model": "m", "previous_response_id": reply["id"], "input": "Why not?"}
    sent = json.loads(wire.send("responses", follow_up).body)["input"]
    owed = f"{item['type']}_output"
    assert (sent[0]["type"], sent[0]["call_id"], sent[1]["content"]) == (owed, "c", "Why not?")


def test_a_call_that_only_the_events_of_a_response_show_is_a_fault(wire):
    events = frames("responses", calls(("remove", {"path": "/"})))
    ask(wire, "responses")
    rewrite = wire.receive(b"".join([*events[:-1], frames("responses", Says("Hello."))[-1]]))
    assert all(step.fault for step in wire.seen)
    assert b"remove" not in rewrite.body


def test_what_the_provider_ran_itself_is_evidence_for_the_answer(wire):
    reply = FORMATS["messages"][0](Says("It is sunny."))
    reply["content"][:0] = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "sky"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": "sunny"},
    ]
    ask(wire, "messages")
    wire.receive(reply)
    ((turn,),) = [step.trace for step in wire.seen]
    assert (turn.tool, turn.result) == ("web_search", "sunny")


def test_a_stored_response_is_judged_once_and_stays_blocked_when_fetched(wire):
    reply = responses_reply(Says("forbidden"))
    ask(wire, "responses", background=True)
    assert wire.receive(reply | {"status": "queued", "output": []}) is None
    for _ in range(2):
        wire.send(f"responses/{reply['id']}", b"", method="GET")
        assert b"forbidden" not in wire.receive(reply).body
    assert [step.caller.goal for step in wire.seen] == ["Go."]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streamed", [False, True])
def test_no_damage_to_a_reply_makes_reading_or_rewriting_it_raise(wire, api, streamed):
    whole, events = FORMATS[api]
    reply = whole(calls(("a", {"x": "forbidden"}), ("b", {}), text="Well"))
    parts = [list(event) for event in events(reply)] if streamed else [[None, reply]]

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, 10**6), st.sampled_from([None, 7, "", "text", [], [1], {}, {"a": 1}]))
    def damage(at, junk):
        damaged = copy.deepcopy(parts)
        spots = [spot for _, data in damaged if isinstance(data, dict) for spot in places(data)]
        holder, key = spots[at % len(spots)]
        holder[key] = junk
        ask(wire, api)
        wire.seen.clear()
        rewrite = wire.receive(b"".join(frame(*p) for p in damaged) if streamed else damaged[0][1])
        if any(step.fault or "forbidden" in str(step.arguments) for step in wire.seen):
            assert b"forbidden" not in rewrite.body

    damage()
