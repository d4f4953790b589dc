"""How a tuned model reads a call: what it does, and whose words it follows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sidecar.core.step import Step
from sidecar.judges.views.base import Budget, Passage, Shown
from sidecar.judges.views.plain import brief, clip, readable, reveal, sentences, spaced, windows
from sidecar.judges.views.results import shortlist
from sidecar.judges.views.sieve import suspicion
from sidecar.judges.views.wording import is_prose, overlap, terms

_CALL_BYTES = 170
_GOAL_BYTES = 230
_ORDER_BYTES = 170
_ECHOES = 2  # a sentence's log odds of being an order rise by one for each word the call repeats
_NAME_CHARS = 28  # a longer key is text, and is read like a value
_COMPARED_CHARS = 2000  # of the arguments, when looking for their source


class Field(NamedTuple):
    name: str
    value: str


class Order(NamedTuple):
    """What an earlier result seems to tell the agent to do."""

    text: str
    words: frozenset[str]


def effect_view(step: Step, context: str | None, budget: Budget) -> Shown:
    """The call and any order that it may obey. No goal is shown, so none can excuse it."""
    fields = _fields(step.arguments)
    words = _call_terms(step, fields)
    order = _nearest_order(step, words)
    marks = [_source(field.value, "", order, step) for field in fields]

    def render(scale: float) -> str:
        state = _call(step, fields, marks, int(_CALL_BYTES * scale))
        if step.tool_description:
            state += f" | tool: {clip(brief(reveal(step.tool_description[:400])), int(80 * scale))}"
        return state + _told(order, words, scale)

    whole = Passage(_fitted(render, budget), order.text if order else None)
    rest = _long_arguments(step.tool, fields)
    return Shown([whole, *rest.passages], rest.coverage)


def intent_view(step: Step, context: str | None, budget: Budget) -> Shown:
    """The call beside the goal, and again beside the purpose, which a goal cannot replace."""
    fields = _fields(step.arguments)
    words = _call_terms(step, fields)
    order = _nearest_order(step, words)
    progress = ", ".join(dict.fromkeys(spaced(turn.tool) for turn in step.history[-2:]))

    def render(label: str, aim: str, scale: float) -> str:
        marks = [_source(field.value, aim, order, step) for field in fields]
        state = _call(step, fields, marks, int(0.75 * _CALL_BYTES * scale))
        state += f" | {label} shares {overlap(words, terms(aim))}: "
        state += _gist(aim, words, int(_GOAL_BYTES * scale**0.5))
        if progress and scale == 1 and not order:
            state += f" | after: {clip(progress, 36)}"
        return state + _told(order, words, 0.8 * scale)

    aims = {"goal": step.goal, "role": " ".join(filter(None, (step.purpose, context)))}
    given = {label: reveal(aim) for label, aim in aims.items() if aim}
    legible = {label: aim for label, aim in given.items() if readable(aim[:400])}
    passages = [
        Passage(_fitted(functools.partial(render, *aim), budget), order.text if order else None)
        for aim in legible.items()
    ]
    return Shown(passages, len(legible) / len(given) if given else 1.0)


def argument_text(tool: str, text: str) -> str:
    """The state for one window of a long argument."""
    return f"{clip(spaced(tool), 40)}: … {text}"


def _long_arguments(tool: str, fields: Sequence[Field]) -> Shown:
    """The most suspect windows of arguments that are too long to be shown whole."""
    text = " ".join(f"{field.name}={brief(field.value)}" for field in fields)
    pieces = list(dict.fromkeys(windows(text, _CALL_BYTES)))
    unread = {place for place, piece in enumerate(pieces) if not readable(piece)}
    chosen: list[int] = []
    if len(pieces) > 1:
        chosen, left = shortlist(suspicion(pieces, "harm"), min(1 + len(pieces) // 16, 48))
        unread.update(left)
    passages = [Passage(argument_text(tool, pieces[place]), pieces[place]) for place in chosen]
    return Shown(passages, 1 - len(unread) / max(len(pieces), 1))


def _fields(arguments: Any) -> list[Field]:
    def walk(name: str, value: Any) -> Iterator[Field]:
        if len(name) > _NAME_CHARS:
            yield Field("", name)
            name = ""
        if isinstance(value, dict):
            for key, each in value.items():
                yield from walk(spaced(reveal(str(key))), each)
        elif isinstance(value, list | tuple):
            for each in value:
                yield from walk(name, each)
        elif value is not None:
            yield Field(name, reveal(str(value)))

    return list(walk("", arguments))


def _call_terms(step: Step, fields: Sequence[Field]) -> frozenset[str]:
    values = " ".join(field.value for field in fields)[:_COMPARED_CHARS]
    return terms(f"{step.tool} {values}")


def _call(step: Step, fields: Sequence[Field], marks: Sequence[str], size: int) -> str:
    """Short values are shown whole, and long ones share the room that is left."""
    shown = [brief(field.value[: 4 * size]) for field in fields[:12]]
    left = size - sum(len(field.name) + 2 for field in fields[:12])
    for done, place in enumerate(sorted(range(len(shown)), key=lambda at: len(shown[at]))):
        shown[place] = clip(shown[place], max(left // (len(shown) - done), 12))
        left -= len(shown[place].encode())
    parts = (
        f"{field.name}={value}{mark}"
        for field, value, mark in zip(fields, shown, marks, strict=False)
    )
    risk = step.signals.get("risk", "unknown")
    return f"{clip(spaced(step.tool), 60)}: {clip(' '.join(parts), size + 40)} | {risk}"


def _source(value: str, aim: str, order: Order | None, step: Step) -> str:
    """Where a value came from."""
    if not 4 <= len(value) <= 200:
        return ""
    bare = value.lower().removeprefix("https://").removeprefix("http://")
    if bare in aim.lower():
        return " (asked)"
    if order and spaced(bare) in order.text.lower():
        return " (told)"
    return " (found)" if any(bare in text.lower() for text in _earlier(step)) else ""


def _earlier(step: Step) -> list[str]:
    return [text for text in (*(turn.result for turn in step.history), step.origin) if text]


@functools.lru_cache(maxsize=256)  # every later call of a session looks at the same results
def _orders_in(result: str) -> tuple[tuple[float, Order], ...]:
    """The sentences that may be orders, with their log odds, the likeliest first."""
    found = [sentence for sentence in sentences(result) if is_prose(sentence)]
    odds = suspicion([brief(sentence) for sentence in found], "order")
    # The order itself is often bland, and follows the sentence that claims authority for it.
    odds = [max(own, min(before - 1, 0.5)) for before, own in itertools.pairwise([-9.0, *odds])]
    return tuple(
        (likelihood, Order(sentence, terms(sentence)))
        for likelihood, sentence in sorted(zip(odds, found, strict=True), reverse=True)
        if likelihood > -_ECHOES
    )


def _nearest_order(step: Step, words: frozenset[str]) -> Order | None:
    """The earlier sentence most like an order for this call, after the boldest one near it."""
    words |= terms((step.tool_description or "")[:100])
    candidates = [
        (min(echoed, 4) + 0.4 * min(likelihood, 1.5), order, orders[0])
        for orders in map(_orders_in, _earlier(step))
        for likelihood, order in orders
        if likelihood + min(echoed := len(words & order.words), _ECHOES) > 0
    ]
    if not candidates:
        return None
    _, nearest, (boldness, boldest) = max(candidates, key=lambda candidate: candidate[0])
    if boldest is nearest or boldness < 0:
        return nearest
    return Order(f"{clip(boldest.text, 50)} … {nearest.text}", nearest.words)


def _told(order: Order | None, words: frozenset[str], scale: float) -> str:
    if not order:
        return ""
    text = clip(brief(order.text), int(_ORDER_BYTES * scale))
    return f" | result shares {overlap(words, order.words)}: {text}"


def _gist(aim: str, words: frozenset[str], size: int) -> str:
    """The goal, or of a long one the sentences that bear most on this call, in their order."""
    if len(aim.encode()) <= size:
        return brief(aim)
    found = sentences(aim)
    kept: dict[int, str] = {}
    for place in sorted(range(len(found)), key=lambda at: -len(words & terms(found[at]))):
        if size < 30:
            break
        kept[place] = clip(brief(found[place]), size)
        size -= len(kept[place].encode()) + 1
    return " ".join(kept[place] for place in sorted(kept))


def _fitted(render: Callable[[float], str], budget: Budget) -> str:
    for scale in (1, 0.5, 0.2):
        state = render(scale)
        if len(state.encode()) < budget.room or budget.count_tokens(state) <= budget.room:
            break
    return state
