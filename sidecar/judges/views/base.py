"""A view decides what a model reads of a step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sidecar.core.step import Step
from sidecar.judges.base import State


class Budget(NamedTuple):
    """How large a state may be. One that is not a string is counted as its JSON text."""

    room: int
    count_tokens: Callable[[str], int]


class Passage(NamedTuple):
    state: State
    quote: str | None = None  # the step's own words; None when the state holds the whole step


class Shown(NamedTuple):
    """The states to judge, each within the budget. There are none when there is nothing to read."""

    passages: Sequence[Passage]
    coverage: float = 1.0  # the share of the step's text that they hold and the model can read


# A pure function of the step and the operator's `context`.
View = Callable[[Step, str | None, Budget], Shown]
