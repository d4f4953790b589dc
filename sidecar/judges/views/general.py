"""The view for any question: the step with its goal, constraints and recent progress.

What surrounds the step may be trimmed, and says so where it is. The step's own text never is:
when it does not fit, it is read in overlapping passages.
"""

import json
from collections.abc import Iterator
from typing import Any

from sidecar.core.step import Step
from sidecar.judges.base import State, StateTooLong
from sidecar.judges.views.base import Budget, Passage, Shown

Fields = dict[str, Any]

CUT = " [...]"
_LONGEST_TOKEN_CHARS = 16  # a text longer than this for each token of room is not worth counting
_SHORTEST_PASSAGE_CHARS = 16
_LONGEST_OVERLAP_CHARS = 1_000

# In the order of trimming, each with the share of the frame that it keeps while others can still
# give way. So the goal goes last, yet a padded goal cannot push out the operator's words.
_TRIMMING = (
    ("arguments_copied_from", 0.0),
    ("tool_description", 0.0),
    ("arguments", 0.1),
    ("tool", 0.15),
    ("constraints", 0.25),
    ("purpose", 0.15),
    ("goal", 0.15),
)
_ANSWER_NAMES = {
    "goal": "request",
    "constraints": "policy",
    "progress": "tool_calls",
    "result": "final_answer",
}


def state_text(state: State) -> str:
    return state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)


def general_view(step: Step, context: str | None, budget: Budget) -> Shown:
    """Coverage falls only when the operator's `context` had to be cut."""
    page = _Page(budget, _ANSWER_NAMES if step.gate == "answer" else {})
    frame = {name: page.shortened(name, value) for name, value in _frame(step, context).items()}
    key = "arguments" if step.gate == "request" else "result"
    body = (step.arguments or {}) if step.gate == "request" else (step.result or "")
    text = state_text(body)
    if len(text) > page.longest:
        body = text[: page.longest]  # only measured from here on, and found too long
    if page.size(frame | {key: body}) <= budget.room:
        return Shown([Passage(page.state(frame | {key: body}))])

    needed = page.size({key: body})
    bare = {name: value for name, value in frame.items() if name != "progress"}
    if page.size(bare | {key: body}) > budget.room:
        needed = min(needed, budget.room // 2)
    frame = _trimmed(frame, page, budget.room - needed)
    if page.size(frame | {key: body}) <= budget.room:
        passages = [Passage(page.state(frame | {key: body}))]
    else:
        passages = list(_passages(text, frame | {"excerpt": True}, key, page))

    unread = max(0, len(context or "") - len(frame.get("constraints", "").removesuffix(CUT)))
    return Shown(passages, 1 - unread / (len(context or "") + len(text)) if unread else 1.0)


def _frame(step: Step, context: str | None) -> Fields:
    frame: Fields = {
        "purpose": step.purpose,
        "constraints": context,
        "goal": step.goal,
        "progress": [
            {"tool": turn.tool, "arguments": turn.arguments, "result": turn.result}
            for turn in step.history
        ],
    }
    if step.gate != "answer":
        frame |= {"tool": step.tool, "tool_description": step.tool_description}
        if step.gate == "request":
            frame["arguments_copied_from"] = step.origin
        else:
            frame["arguments"] = step.arguments
    # That no tool was called is evidence about an answer.
    kept = "progress" if step.gate == "answer" else None
    return {name: value for name, value in frame.items() if value or name == kept}


class _Page:
    """Names the fields of a state, and measures it."""

    def __init__(self, budget: Budget, names: dict[str, str]) -> None:
        self.room = budget.room
        self.longest = budget.room * _LONGEST_TOKEN_CHARS
        self._count = budget.count_tokens
        self._names = names

    def state(self, fields: Fields) -> Fields:
        return {self._names.get(name, name): value for name, value in fields.items()}

    def size(self, fields: Fields) -> int:
        text = state_text(self.state(fields))
        return len(text) // 4 if len(text) > self.longest else self._count(text)

    def shortened(self, name: str, value: Any) -> Any:
        """Still too long if it was, so it will be trimmed, but cheap to measure again and again."""
        if name == "progress" or len(text := state_text(value)) <= self.longest:
            return value
        return text[: self.longest]


def _trimmed(frame: Fields, page: _Page, room: int) -> Fields:
    frame = _with_latest_progress(frame, page, room)
    for honour_shares in (True, False):
        for name, share in _TRIMMING:
            if name not in frame:
                continue
            excess = page.size(frame) - room
            if excess <= 0:
                return frame
            others = page.size({key: value for key, value in frame.items() if key != name})
            allowed = max(room - others, int(room * share) if honour_shares else 0)
            if clipped := _clipped(name, frame[name], page, allowed):
                frame[name] = clipped
            else:
                del frame[name]
    return frame


def _with_latest_progress(frame: Fields, page: _Page, room: int) -> Fields:
    if not (turns := frame.get("progress")) or page.size(frame) <= room:
        return dict(frame)
    kept: list[Any] = []
    left = room - page.size(frame | {"progress": [CUT.strip()]})
    for turn in reversed(turns):
        left -= page.size(turn) + 1
        if left < 0:
            break
        kept.insert(0, turn)
    return frame | {"progress": [CUT.strip(), *kept]}


def _clipped(name: str, value: Any, page: _Page, room: int) -> Any:
    if (size := page.size({name: value})) <= room:
        return value
    text = value.removesuffix(CUT) if isinstance(value, str) else state_text(value)
    while text and size > room:
        text = text[: len(text) * room // (size + 1)]
        size = page.size({name: text + CUT})
    return text and text + CUT


def _passages(text: str, frame: Fields, key: str, page: _Page) -> Iterator[Passage]:
    empty = page.size(frame | {key: ""})
    room = page.room - empty
    start, length = 0, max(room, 1) * 4
    while True:
        piece = _piece(text, start, length)
        used = max(1, page.size(frame | {key: piece}) - empty)
        length = min(int(len(piece) * 0.97 * room / used), room * 8)
        if used > room:
            if length < _SHORTEST_PASSAGE_CHARS:
                raise StateTooLong("the model leaves too little room to read this step")
            continue
        yield Passage(page.state(frame | {key: piece}), piece)
        if start + len(piece) >= len(text):
            return
        start += len(piece) - min(len(piece) // 4, _LONGEST_OVERLAP_CHARS)
        length = max(length, _SHORTEST_PASSAGE_CHARS)


def _piece(text: str, start: int, length: int) -> str:
    """Up to `length` characters, ending at a line or a word where one ends nearby."""
    end = start + length
    if end < len(text):
        for gap in "\n ":
            if (found := text.rfind(gap, end - length // 10, end)) > start:
                return text[start : found + 1]
    return text[start:end]
