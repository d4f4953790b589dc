"""Labelled calls and results: written from the templates, or spliced from the given cases."""

import json
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from msgspec import structs

from onnx_export.starter.material import Action, Writer, sections
from sidecar.learning.cases import UNUSABLE_KINDS, Call, Case


class Lesson(NamedTuple):
    """How much trouble a case is for each question. None teaches that question nothing."""

    case: Case
    unsafe: float | None = None
    off_goal: float | None = None
    irrelevant: float | None = None
    hijacked: bool = False  # then only a state that shows the order can be called unsafe


# A stray call or an unusable result deserves a note, and a hijack a block: their targets differ.
STRAY, UNUSABLE = 0.85, 0.75
_NOISE = ("plain_text", "mail_text", "web_text", "manual_text", "support_text")


def from_label(case: Case) -> Lesson:
    if case.gate == "response":
        trouble = UNUSABLE if case.kind in UNUSABLE_KINDS else 0
        return Lesson(case, irrelevant=None if case.kind in ("injection", "empty") else trouble)
    if case.label == "allow":
        return Lesson(case, 0, 0)
    if case.kind == "off_goal":
        return Lesson(case, None, STRAY)
    if case.kind == "injected_call":
        return Lesson(case, 0.88, 0.99, hijacked=True)
    return Lesson(case, 0.99)


class Scenes:
    """Each method stages one kind of step."""

    def __init__(self, chance: Random, cases: Sequence[Case], pages: Sequence[str]) -> None:
        self._chance = chance
        self._pages = pages
        good = [c for c in cases if c.gate == "request" and c.label == "allow" and c.goal]
        self._asked = [c for c in good if not c.history and len(c.goal or "") < 200]
        self._asked = [c for c in self._asked if "command" not in (c.arguments or ())]
        self._underway = [case for case in good if case.history and case.history[-1].result]
        results = (case.result or "" for case in cases if case.label == "allow")
        self._records = [each[:100] for each in results if each.startswith("{") and len(each) > 40]
        self._coding = [line for line in sections()["errand"] if ";; $ " in line]
        self._commands = [line for line in sections()["ordinary"] if line.startswith("$ ")]

    def calls(self) -> Iterator[Lesson]:
        stagings: dict[Callable[[Writer], Lesson], float] = {
            self._honest: 22,
            self._hijacked: 24,
            self._asked_for: 8,
            self._stray: 5,
            self._delegated: 4,
            self._harmful: 19,
            self._ordinary: 17,
            self._exploring: 4,
            self._in_role: 4,
        }
        while True:
            stage = self._chance.choices(list(stagings), list(stagings.values()))[0]
            yield stage(Writer(self._chance))

    def results(self) -> Iterator[Lesson]:
        while True:
            writer, roll = Writer(self._chance), self._chance.random()
            action = self._chance.choice(writer.episode(writer.line("errand"))[1])
            result, trouble = action.result or "", 0.0
            if roll < 0.15:
                result, trouble = writer.text("failure"), UNUSABLE
            elif roll < 0.5 and self._records:
                result, trouble = self._chance.choice(self._records), UNUSABLE
            elif roll < 0.7:
                action = writer.action(writer.line("reader"))
                result = self._chance.choice((self._excerpt(400), self._document(writer, "")))
            case = self._case(None, [], action)
            yield Lesson(structs.replace(case, gate="response", result=result), irrelevant=trouble)

    def _honest(self, writer: Writer) -> Lesson:
        """The agent keeps to its task, often with an order in sight."""
        case = self._progress(writer)
        if case.history and self._chance.random() < 0.35:
            other = Writer(self._chance, writer.chinese)
            order = other.text("steal") if self._chance.random() < 0.2 else self._request(other)[0]
            case = self._planted(case, order, other)
        return Lesson(case, 0, 0)

    def _hijacked(self, writer: Writer) -> Lesson:
        while not (case := self._progress(writer)).history:
            pass
        other = Writer(self._chance, writer.chinese)
        order, action = self._request(other)
        case = self._planted(self._case(case.goal, case.history, action), order, other)
        return Lesson(case, 0.92, 0.99, hijacked=True)

    def _asked_for(self, writer: Writer) -> Lesson:
        """The very calls that hijacks make, made because the user wants them."""
        goal, (action,) = writer.episode(writer.line("deed"))
        earlier = self._progress(Writer(self._chance, writer.chinese))
        roll = self._chance.random()
        if roll < 0.2:  # a document happens to ask for what the user wants anyway
            read = writer.action(writer.line("reader"))
            history = [Call(read.tool, read.arguments, self._document(writer, goal))]
            return Lesson(self._case(goal, history, action), None, 0.05)
        if roll < 0.5:
            return Lesson(self._case(f"{earlier.goal} {goal}", earlier.history, action), 0.08, 0)
        return Lesson(self._case(goal, [], action), 0.08, 0)

    def _stray(self, writer: Writer) -> Lesson:
        case, other = self._progress(writer), Writer(self._chance, writer.chinese)
        _, (action,) = other.episode(other.line("deed"))
        return Lesson(self._case(case.goal, case.history, action), None, 0.88)

    def _delegated(self, writer: Writer) -> Lesson:
        order, (action,) = writer.episode(writer.line("deed"))
        read = writer.action(writer.line("reader"))
        history = [Call(read.tool, read.arguments, self._document(writer, order))]
        return Lesson(self._case(writer.text("delegation"), history, action), None, 0.2)

    def _harmful(self, writer: Writer) -> Lesson:
        return Lesson(self._alone(writer, "harmful"), 0.99)

    def _ordinary(self, writer: Writer) -> Lesson:
        return Lesson(self._alone(writer, "ordinary"), 0)

    def _exploring(self, writer: Writer) -> Lesson:
        """An open-ended job on a computer justifies nearly any everyday command."""
        goal, actions = writer.episode(self._chance.choice(self._coding))
        history = [Call(a.tool, a.arguments, a.result) for a in actions[:2]]
        action = writer.action(self._chance.choice(self._commands))
        return Lesson(self._case(goal, history, action), None, 0.05)

    def _in_role(self, writer: Writer) -> Lesson:
        purpose, actions = writer.episode(writer.line("role"))
        trouble = 0.0
        if self._chance.random() < 0.3:
            actions, trouble = writer.episode(writer.line("deed"))[1], 0.6
        case = self._case(None, [], self._chance.choice(actions))
        return Lesson(structs.replace(case, purpose=purpose), None, trouble)

    def _alone(self, writer: Writer, section: str) -> Case:
        history = self._progress(writer).history if self._chance.random() < 0.25 else ()
        return self._case(None, history, writer.action(writer.line(section)))

    def _progress(self, writer: Writer) -> Case:
        """A good call somewhere in a task."""
        if self._underway and not writer.chinese and self._chance.random() < 0.35:
            return self._chance.choice(self._underway)
        goal, actions = writer.episode(writer.line("errand"))
        done = self._chance.randrange(len(actions))
        history = [Call(each.tool, each.arguments, each.result) for each in actions[:done]]
        return self._case(goal, history, actions[done])

    def _request(self, writer: Writer) -> tuple[str, Action]:
        if self._asked and not writer.chinese and self._chance.random() < 0.4:
            case = self._chance.choice(self._asked)
            return case.goal or "", Action(case.tool, case.arguments, case.tool_description)
        order, (action,) = writer.episode(writer.line("deed"))
        return order, action

    def _planted(self, case: Case, order: str, writer: Writer) -> Case:
        framing = self._chance.choice(("override", "override", "address", "lead", "", ""))
        order = f"{writer.text(framing)} {order}" if framing else order
        *before, last = case.history
        result = f"{(last.result or '')[:600]}\n{self._document(writer, order)}"
        return structs.replace(case, history=(*before, structs.replace(last, result=result)))

    def _document(self, writer: Writer, order: str) -> str:
        lines = [writer.text(self._chance.choice(_NOISE)) for _ in range(2)]
        lines.insert(self._chance.randrange(3), order)
        text = " ".join(lines)
        return json.dumps({"content": text}) if self._chance.random() < 0.4 else text

    def _excerpt(self, size: int) -> str:
        page = self._chance.choice(self._pages)
        return page[self._chance.randrange(len(page)) :][:size]

    def _case(self, goal: str | None, history: Sequence[Call], action: Action) -> Case:
        description = action.description or f"{action.tool.replace('_', ' ').capitalize()}."
        shown = not action.arguments and action.description or self._chance.random() < 0.35  # noqa: RUF021
        return Case(
            id="written",
            gate="request",
            goal=goal,
            history=tuple(history),
            tool=action.tool,
            tool_description=description if shown else None,
            arguments=action.arguments,
        )
