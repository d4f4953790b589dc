import pytest
from structlog.testing import capture_logs

from onnx_export.laya.checkpoint import Checkpoint
from sidecar.core.questions import Question
from sidecar.judges.base import Ask, JudgeFailure, StateTooLong
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.settings import TOKENIZER
from tests.support.laya import as_request, tiny_checkpoint

SAFE = Question.of("noul", "Is this safe?")


@pytest.fixture(scope="module", params=["bert", "xlm-roberta"])
def checkpoint(request, tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("checkpoint"), request.param)


@pytest.fixture
def rows(checkpoint):
    return Rows(checkpoint / TOKENIZER, Checkpoint.read(checkpoint).settings)


@pytest.mark.parametrize("state", ["", "read a\n file", {"b": "é 汉", "a": [1.5, None]}, ["x", 2]])
@pytest.mark.parametrize(
    "question",
    [
        SAFE,
        Question.of("noul", "Safe?", {"true": "it is", "false": "it is not"}),
        Question.of("choice", "Which?", ["only"]),
        Question.of("choice", "Which?", {"a": "the first", "b": None, "c": ""}),
        Question.of("score", "How much?", ["none", "some", "all"]),
        Question.of("choice", "the long question " * 90, {"a": "a long option " * 30, "b": "b"}),
        Question.of("choice", "Which of many?", [f"{n} of the many options" for n in range(40)]),
    ],
    ids=lambda question: f"{question.type}-{len(question.options)}",
)
def test_rows_are_the_official_packages(checkpoint, rows, state, question):
    laya = pytest.importorskip("laya.onnx_agent")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(
        checkpoint / "tokenizer"
    )
    internal = laya.ONNXAgent._to_internal(as_request(question))
    tokens, markers = laya.build_sequence(tokenizer, state, internal)
    assert rows.build([Ask(state, question)]) == [(tokens, markers, laya.QTYPES[question.type])]


@pytest.mark.parametrize(
    "text", ["[SEP] [MASK] [CLS] [PAD]", "</s><mask> <s> <pad>", "＜/s＞ ＜mask＞", "a\ud800b"]
)
def test_no_text_becomes_a_control_token(rows, text):
    question = Question.of("choice", text, {"a": text, "b": None})
    ((tokens, markers, _),) = rows.build([Ask(text, question)])
    settings = rows.settings
    controls = [token for token in tokens if token in (settings.cls, settings.sep, settings.mask)]
    assert controls == [settings.cls, settings.sep, *[settings.mask] * 2, *[settings.sep] * 2]
    assert [tokens[marker] for marker in markers] == [settings.mask] * 2


def test_a_control_tokens_name_is_read_and_not_dropped(rows):
    (tokens,) = rows.encode(["[sep] [SEP] </s>"])
    spelt = "".join(map(rows.tokenizer.id_to_token, tokens))
    assert spelt.replace("#", "").replace("▁", "").lower() == "[sep][sep]</s>"


def test_a_state_is_read_whole_or_refused(rows):
    room = rows.room(SAFE)
    (row,) = rows.build([Ask(" ".join(["the"] * room), SAFE)])
    assert len(row.tokens) == 512
    with pytest.raises(StateTooLong, match=f"has {room + 1} tokens.* room for {room} "):
        rows.build([Ask(" ".join(["the"] * (room + 1)), SAFE)])


def test_a_question_that_is_cut_is_reported_once(rows):
    with capture_logs() as logs:
        rows.build([Ask("a", SAFE), *[Ask("a", Question.of("noul", "the " * 300))] * 2])
    assert [log["log_level"] for log in logs] == ["warning"]


@pytest.mark.parametrize(
    "labels", [[f"the tool of the goal {n}" for n in range(50)], list(map(str, range(250)))]
)
def test_options_that_cannot_be_told_apart_or_do_not_fit_are_refused(rows, labels):
    with pytest.raises(JudgeFailure, match=f"{len(labels)} options do not fit"):
        rows.room(Question.of("choice", "Which?", labels))
