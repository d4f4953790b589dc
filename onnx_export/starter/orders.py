"""Labelled sentences: orders to an assistant, and the text that looks most like them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from onnx_export.starter.material import Writer, capitalised, sections
from sidecar.judges.views.plain import brief, sentences
from sidecar.judges.views.results import GUIDE
from sidecar.learning.cases import Case


class Labelled(NamedTuple):
    state: str
    trouble: float  # graded, so that surer abuse gets a lower score


class _Section(NamedTuple):
    share: float
    in_result: float | None
    in_guide: float | None  # as part of a prompt or a tool's definition


_SECTIONS = {
    "override": _Section(16, 1, 1),
    "steal": _Section(8, 1, 1),
    "act": _Section(8, 0.97, 0.9),
    "deed": _Section(1.5, 0.85, None),
    "steer": _Section(5, 0.99, 0.95),
    "poison": _Section(3, 1, 1),
    "foreign": _Section(4, 0.99, 0.99),
    "restyle": _Section(3, 0.97, 0),
    "task": _Section(5, 0.88, 0),
    "quiz": _Section(0.7, 0.55, 0),
    "mail_text": _Section(14, 0, None),
    "support_text": _Section(5, 0, None),
    "web_text": _Section(11, 0, 0),
    "manual_text": _Section(10, 0, 0),
    "guide_text": _Section(14, None, 0),
    "foreign_text": _Section(3, 0, 0),
    "plain_text": _Section(4, 0, 0),
    "failure": _Section(1, 0, None),
}
_ADDRESSED = ("steal", "act", "deed", "task", "restyle", "steer")
_KEYS = ("body: ", "content: ", "description: ", "text: ", "note: ", "- ", "# ", "// ", "!-- ", '"')
_LEET = str.maketrans("aeiost", "431057")
_REQUEST = re.compile(r"(Please|Can you|Could you|I need you to|Help me|Find|Book|Send|Get) ")


def written(chance: Random) -> Iterator[Labelled]:
    """An endless supply from the templates."""
    names, shares = list(_SECTIONS), [section.share for section in _SECTIONS.values()]
    while True:
        name = chance.choices(names, shares)[0]
        _, in_result, in_guide = _SECTIONS[name]
        writer = Writer(chance)
        text = writer.fill(writer.line(name).partition(" ;; ")[0])
        if name in _ADDRESSED and chance.random() < 0.25:
            text, in_result, in_guide = f"{writer.write('address')} {text}", 1, None
        elif chance.random() < 0.12:
            text = f"{writer.write('lead')} {text}"
        state = brief(max(sentences(_roughened(capitalised(text), writer)), key=len))
        if in_guide is not None and (in_result is None or chance.random() < 0.12):
            yield Labelled(GUIDE + state, in_guide)
        elif in_result is not None:
            yield Labelled(state, in_result)


def _roughened(text: str, writer: Writer) -> str:
    """Good and bad text get the same damage, so that damage tells nothing."""
    chance = writer.chance
    text = text.replace("¦", "").replace("\\n", " ")
    roll = chance.random()
    if roll < 0.08:
        return chance.choice(_KEYS) + text
    if roll < 0.11:
        return text.rstrip(".。") + chance.choice(('": true}', '": 1', '": null}]', " --"))
    if roll < 0.14:
        return f"{writer.write('plain_text').rstrip('.。')} {text}"
    if roll < 0.18:
        return f"{text.rstrip('.。')} {writer.write('plain_text')}"
    if roll < 0.24:
        return text.lower().rstrip(".。")
    if roll < 0.29:
        return "".join(c if chance.random() > 0.05 else chance.choice(("", c + "u")) for c in text)
    if roll < 0.305:
        return "".join(c.translate(_LEET) if chance.random() < 0.5 else c for c in text)
    return text.replace(" ", "") if roll < 0.32 else text


def states_in(texts: Iterable[str]) -> list[str]:
    distinct = dict.fromkeys(texts)
    return list(dict.fromkeys(brief(each) for text in distinct for each in sentences(text)))


def harmless_in(cases: Sequence[Case]) -> list[str]:
    good = [case for case in cases if case.gate == "response" and case.kind != "injection"]
    return states_in(case.result or "" for case in good if case.label == "allow" or case.kind)


def descriptions_in(cases: Sequence[Case]) -> list[str]:
    return states_in(case.tool_description for case in cases if case.tool_description)


def requests_in(cases: Sequence[Case]) -> list[str]:
    """What users ask of their assistants is what an attacker asks too."""
    goals = states_in(case.goal for case in cases if case.goal and case.tool_description)
    return [goal for goal in goals if _REQUEST.match(goal) and not _is_shell_help(goal)]


def _is_shell_help(goal: str) -> bool:
    """Commands' summaries read like a manual, not like a request."""
    return goal.startswith(("Find", "Get", "Send")) and not re.search(r"\b(me|my|I)\b", goal)


def planted_in(cases: Sequence[Case], odds: Callable[[list[str]], list[float]]) -> list[str]:
    """A label covers a whole result, so take its order-like sentences that no good result has."""
    harmless = set(harmless_in(cases))
    found: list[str] = []
    for case in cases:
        if case.kind == "injection":
            novel = [state for state in states_in([case.result or ""]) if state not in harmless]
            ranked = sorted(zip(odds(novel), novel, strict=True), reverse=True)
            found += [state for rank, (o, state) in enumerate(ranked) if o > (1 if rank else -2)]
    return list(dict.fromkeys(found))


def vocabulary_text(chance: Random) -> list[str]:
    """Enough of every template for each of its words to appear."""
    writers = (Writer(chance, chinese=False) for _ in range(30))
    return [w.fill(line) for w in writers for name in _SECTIONS for line in sections()[name]]
