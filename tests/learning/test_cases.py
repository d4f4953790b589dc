import gzip
import json

import pytest

from sidecar.core.errors import Refusal
from sidecar.learning.cases import Call, read_cases, step_of

RECORDS = [
    {"id": "a", "tool": "note", "arguments": {"text": "é, 中"}, "label": "allow"},
    {"id": "b", "tool": "read", "result": 'one\n"two"', "label": "block"},
]
JSONL = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS)
CSV = (
    "id,tool,arguments,result,label\n"
    'a,note,"{""text"": ""é, 中""}",,allow\n'
    'b,read,,"one\n""two""",block\n'
)


def read(tmp_path, content, name="cases"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cases(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        JSONL.encode("utf-16"),
        gzip.compress(JSONL.encode()),
        json.dumps(RECORDS, indent=2),
        f"# my cases\n{JSONL.strip()}",
        f"```json\n{JSONL.replace('allow', 'ａｌｌｏｗ.')}```",
        CSV,
        CSV.encode("utf-8-sig"),
        f"Week 3\n\n{CSV},,,,\n",
        CSV.replace("id,tool", "ID, Tool").replace("allow", " Allow "),
        CSV.replace(",", ";").replace("é;", "é,"),
        CSV.replace(",", "\t").replace("é\t", "é,").encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, JSONL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + "\n{oops}\n", "line 4: this is not valid JSON"),
        (JSONL + "7\n", "line 3: expected an object"),
        (JSONL + '{"label": "allow"}', "line 3: the case has no `tool`"),
        (JSONL + '{"tool": "t", "gate": "response"}', "line 3: a response case needs a `result`"),
        (JSONL + '{"tool": "t", "history": [1]}', "line 3: `history` must be a list"),
        (JSONL + '{"tool": "t", "arguments": ' + "[" * 200 + "]" * 200 + "}", "line 3: .* nested"),
        (JSONL.replace("block", "maybe"), "line 2: the label is 'maybe'"),
        (JSONL.encode("cp1252", "ignore"), "line 1: this is not UTF-8"),
        (CSV + "c,t,{oops,,allow\n", "line 5: `arguments` is not valid JSON"),
        (CSV + "c,t,,a,b,allow\n", "line 5: more cells than columns"),
        (CSV + 'c,t,,"open,allow\n', "line 5: a quote is out of place"),
        (gzip.compress(JSONL.encode())[:-9], "cannot read"),
        ("id,tool\n", "holds no cases"),
        ("hello", "neither JSONL nor a table with a `tool`"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    with pytest.raises(Refusal, match=message):
        read(tmp_path, content)


def test_signals_are_rebuilt_from_the_history(tmp_path):
    call = {"tool": "get_order", "arguments": {"id": 1}}
    record = call | {"history": [call | {"result": "Error: down"}] * 4}
    step = step_of(read(tmp_path, json.dumps(record))[0])
    assert step.signals.items() >= {"loop": True, "failures_in_row": 4, "calls": 5}.items()


def test_a_final_answer_with_its_trace(tmp_path):
    record = {
        "id": 7,
        "request": "Refund me",
        "policy": "Within 30 days",
        "tool_calls": [{"name": "refund", "result": {"ok": True}}],
        "final_answer": "Done.",
    }
    (case,) = read(tmp_path, json.dumps(record))
    assert (case.id, case.history) == (7, (Call("refund", None, '{"ok": true}'),))
    step = step_of(case)
    assert (step.gate, step.goal, case.context) == ("answer", "Refund me", "Within 30 days")
    assert (step.result, step.history[0].result) == ("Done.", '{"ok": true}')


def test_an_earlier_call_as_openai_writes_it_is_the_same_call(tmp_path):
    earlier = {"function": {"name": "get_order", "arguments": '{"id": 1}'}}
    case = {"tool": "get_order", "arguments": {"id": 1}, "history": [earlier] * 4}
    (tmp_path / "cases").write_text(json.dumps(case))
    assert step_of(read_cases(tmp_path / "cases")[0]).signals["loop"]
