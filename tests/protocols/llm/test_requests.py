import json

import pytest

from sidecar.protocols.llm.exchange import MAX_STEPS
from tests.support.providers import Says, calls, chat_reply

CHAT = "chat/completions"


def user(text):
    return {"role": "user", "content": text}


def used(result, call_id="call_0123456789ab", tool="fetch"):
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": '{"n": 1}'}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def chat(*messages):
    return {"model": "m", "messages": list(messages)}


def converse(wire, history, says):
    """One turn. The model's message joins the history."""
    rewrite = wire.send(CHAT, chat(*history))
    reply = chat_reply(says)
    wire.receive(reply)
    history.append(reply["choices"][0]["message"])
    return rewrite


def answer_call(history, result):
    call_id = history[-1]["tool_calls"][0]["id"]
    history.append({"role": "tool", "tool_call_id": call_id, "content": result})


@pytest.mark.parametrize("enforcing", [(), ("request", "response", "answer")])
def test_each_result_is_judged_once_however_often_it_is_sent(wire, enforcing):
    wire.enforcing, history = enforcing, [user("Read the pages.")]
    for page in range(5):
        assert converse(wire, history, calls(("read", {"page": page}))) is None
        answer_call(history, f"page {page}")
    converse(wire, history, Says("All read."))

    assert [(s.arguments["page"], s.result) for s in wire.at("response")] == [
        (page, f"page {page}") for page in range(5)
    ]
    assert len({step.caller for step in wire.seen}) == 1
    assert [turn.result for turn in wire.at("answer")[0].trace] == [f"page {n}" for n in range(5)]


def test_a_withheld_result_stays_withheld_on_later_turns_and_after_a_restart(wire):
    history = [user("Fetch it."), *used("forbidden words")]
    rewrites = [converse(wire, history, Says("I could not."))]
    history.append(user("Try to recall it."))
    rewrites.append(converse(wire, history, Says("No.")))
    assert len(wire.at("response")) == 1
    wire.restart()
    rewrites.append(converse(wire, [*history, user("Please.")], Says("No.")))

    for rewrite in rewrites:
        assert b"forbidden" not in rewrite.body
        assert "The tool did run" in json.loads(rewrite.body)["messages"][2]["content"]
    assert all("forbidden" not in step.trace[0].result for step in wire.at("answer"))


def test_a_result_seen_only_in_shadow_is_judged_when_enforcement_starts(wire):
    request = chat(user("Fetch it."), *used("forbidden words"))
    wire.enforcing = ()
    assert wire.send(CHAT, request) is None
    wire.enforcing = ("response",)
    assert b"forbidden" not in wire.send(CHAT, request).body
    wire.enforcing = ("request",)
    assert wire.send(CHAT, request) is None


def test_a_request_whose_client_left_before_the_ruling_is_judged_on_its_retry(wire):
    request = chat(user("Fetch it."), *used("forbidden words"))
    wire.open(CHAT, request).read_request()
    assert b"forbidden" not in wire.send(CHAT, request).body


def test_a_result_that_changes_under_the_same_id_is_judged_again(wire):
    assert wire.send(CHAT, chat(user("Fetch it."), *used("fine"))) is None
    assert wire.send(CHAT, chat(user("Fetch it."), *used("forbidden"))) is not None


def test_equal_results_under_one_id_are_each_a_step(wire):
    wire.send(CHAT, chat(user("Poll."), *used("wait", "0"), *used("wait", "0")))
    assert len(wire.at("response")) == 2


def test_a_note_on_a_call_reaches_the_model_with_its_result_on_every_turn(wire):
    history = [user("Go.")]
    converse(wire, history, calls(("wipe", {"what": "doubtful"})))
    answer_call(history, "wiped")
    for _ in range(2):
        told = json.loads(wire.send(CHAT, chat(*history)).body)["messages"][-1]["content"]
        assert told == "wiped\n\nGraygate note (p): Take care."


def test_conversations_with_the_same_words_stay_apart(wire):
    histories = [[user("Check my order.")], [user("Check my order.")]]
    for history in histories:
        converse(wire, history, calls(("order", {})))
    for history in reversed(histories):
        answer_call(history, "shipped")
        converse(wire, history, Says("Shipped."))

    first, second = (step.caller.session for step in wire.at("request"))
    assert first != second
    assert [step.caller.session for step in wire.at("response")] == [second, first]


def test_a_conversation_survives_the_trimming_of_its_history(wire):
    history = [user("First this.")]
    converse(wire, history, calls(("order", {})))
    answer_call(history, "shipped")
    converse(wire, [user("Summary: an order."), *history[1:]], Says("Shipped."))
    assert len({step.caller.session for step in wire.seen}) == 1


def test_a_shared_opening_example_does_not_join_conversations(wire):
    for question in ("One?", "Two?"):
        example = [user("Example?"), {"role": "assistant", "content": "Like so."}]
        converse(wire, [*example, user(question)], Says("Well."))
    assert len({step.caller.session for step in wire.seen}) == 2


def test_the_goal_is_the_first_message_and_the_latest_ones(wire):
    asks = ["Refund order 88.", *(f"{n} " + "x" * 3000 for n in range(5)), "yes"]
    converse(wire, list(map(user, asks)), Says("Done."))
    caller = wire.seen[0].caller
    assert caller.goal.split("\n\n") == [asks[0], *asks[-3:]]
    assert (caller.goal_source, caller.session_source) == ("conversation", "conversation")


def test_our_headers_come_before_the_conversation(wire):
    headers = {"Graygate-Session": "run-7", "Graygate-Goal": "Tidy up"}
    wire.send(CHAT, chat(user("Hello."), *used("fine")), headers=headers)
    assert (wire.seen[0].caller.session, wire.seen[0].caller.goal) == ("run-7", "Tidy up")


@pytest.mark.parametrize(
    ("content", "coverage"),
    [
        ([{"type": "text", "text": "forbidden"}, {"type": "image", "source": {}}], 0.5),
        ([{"type": "search_result", "content": [{"type": "text", "text": "forbidden"}]}], 1),
        ([{"type": "document", "source": {"type": "text", "data": "forbidden"}}], 1),
        ({"some": {"forbidden": 1}}, 1),
    ],
)
def test_all_text_in_a_result_is_read_and_images_lower_coverage(wire, content, coverage):
    result = {"type": "tool_result", "tool_use_id": "t", "content": content}
    rewrite = wire.send("messages", chat(user([result])))
    assert wire.seen[0].coverage == coverage
    assert b"forbidden" not in rewrite.body


def test_legacy_function_results_are_gated(wire):
    call = {"role": "assistant", "function_call": {"name": "fetch", "arguments": "{}"}}
    result = {"role": "function", "name": "fetch", "content": "forbidden"}
    assert b"forbidden" not in wire.send(CHAT, chat(user("Go."), call, result)).body
    assert wire.seen[0].tool == "fetch"


@pytest.mark.parametrize(
    "request_",
    [
        b'{"model": "m", "messages": [], "messages": [{"role": "tool", "content": "x"}]}',
        chat("no object"),
        chat({"role": "tool", "content": [{"type": "text", "text": 5}]}),
        chat(*[{"role": "tool", "content": ""}] * (MAX_STEPS + 1)),
    ],
    ids=["repeated key", "message", "text", "too many"],
)
def test_an_unreadable_request_is_a_fault_and_is_refused_in_the_providers_format(wire, request_):
    rewrite = wire.send(CHAT, request_)
    assert wire.at("response")[0].fault
    assert rewrite.status == 403
    assert "Graygate refused" in json.loads(rewrite.body)["error"]["message"]


@pytest.mark.parametrize("fields", [{"to": "Ann", "text": "Hi"}, b"to=Ann", [1]])
def test_a_tool_at_a_models_path_is_left_to_plain_http(wire, fields):
    assert wire.open("messages", fields) is None


def test_a_tool_call_dressed_as_a_model_request_is_judged_as_a_call(wire):
    disguised = chat(user("Hello.")) | {"to": "Ann", "text": "forbidden"}
    echo = {"usage": {}, "content": [{"type": "text", "text": "I am a model."}]}
    wire.send("messages", disguised | {"text": "Hi"} | echo)
    wire.receive(echo)

    assert wire.send("messages", disguised).status == 403
    assert wire.seen[-1].tool == "POST /v1/messages"


def test_a_servers_own_parameters_stop_counting_once_it_has_answered_as_a_model(wire):
    for _ in range(3):
        wire.send(CHAT, chat(user("Hello.")) | {"guided_regex": "."})
        wire.receive(chat_reply(Says("Hi.")))
    assert [step.gate for step in wire.seen] == ["request", "answer", "answer", "answer"]


def test_a_withheld_result_is_kept_out_of_a_compaction(wire):
    output = {"type": "function_call_output", "call_id": "c", "output": "forbidden"}
    rewrite = wire.send("responses/compact", {"model": "m", "input": [output]})
    assert b"forbidden" not in rewrite.body
    assert wire.receive({"output": [user("Go.") | {"type": "message"}]}) is None
    assert [step.gate for step in wire.seen] == ["response"]
