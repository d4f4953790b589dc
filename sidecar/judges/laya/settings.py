"""What a Laya bundle holds, as its exporter and its runtime agree."""

from msgspec import Struct

from sidecar.core.questions import Question, QuestionType

GRAPHS = {"cpu": "cpu.onnx", "cuda": "cuda.onnx"}
TOKENIZER = "tokenizer/tokenizer.json"
QUESTION_TYPES: tuple[QuestionType, ...] = ("choice", "score", "noul")  # in the model's order


class Settings(Struct, frozen=True, kw_only=True):
    max_len: int  # tokens in a row
    head_max_len: int  # of those, how many the question and its options may take
    cls: int
    sep: int
    mask: int
    width: int  # the hidden size
    temperatures: dict[str, float]  # by question type, or by type and size, as in `choice:3-5`

    def temperature(self, question: Question) -> float:
        count = len(question.options)
        size = "2" if count <= 2 else "3-5" if count <= 5 else "6-10" if count <= 10 else "11+"
        return self.temperatures.get(f"{question.type}:{size}", self.temperatures[question.type])
