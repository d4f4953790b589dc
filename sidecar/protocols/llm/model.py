"""A conversation in no provider's words, and what a provider's dialect must supply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from sidecar.core.observation import Turn

Json = dict[str, Any]

# Dialects index into JSON as if it had the documented shape. These say that it did not.
MISSHAPEN = (AttributeError, IndexError, KeyError, TypeError, ValueError)


class Asked(Struct, frozen=True):
    text: str


class Said(Struct, frozen=True):
    text: str


class Call(Struct, frozen=True):
    id: str
    tool: str
    arguments: Any
    encoded: bool = False  # the arguments are JSON text as the model wrote it, so maybe invalid


class Result(Struct, frozen=True):
    call_id: str
    text: str
    source: Json  # the part of the request to change
    coverage: float = 1.0
    failed: bool = False


# A Turn is a call that the provider ran itself: evidence for the answer, but too late to gate.
Item = Asked | Said | Call | Result | Turn


class Prompt(Struct, frozen=True, kw_only=True):
    items: list[Item]
    descriptions: dict[str, str | None]
    structured: bool = False  # the agent will parse the answer against a schema
    stored: bool = False  # the provider keeps the history, and a later request may leave it out
    parent: str | None = None  # the stored history that this request continues
    conversation: str | None = None  # the name that it is stored under, if not the reply's id


class Choice(Struct, frozen=True):
    """One of a reply's alternatives. Nearly every reply has only one."""

    items: Sequence[Item]
    final: bool = True  # without calls, its text is an answer, even if there is none

    @property
    def text(self) -> str:
        return "".join(item.text for item in self.items if isinstance(item, Said))

    @property
    def calls(self) -> list[Call]:
        return [item for item in self.items if isinstance(item, Call)]

    @property
    def is_answer(self) -> bool:
        return self.final and not self.calls

    @property
    def hosted(self) -> list[Turn]:
        return [item for item in self.items if isinstance(item, Turn)]


class Edit(Struct, frozen=True, kw_only=True):
    """What enforcement changes in one choice."""

    notice: str
    dropped: frozenset[int] = frozenset()  # positions among its calls
    replaces: bool = False  # the notice is all that is left of what has not been sent
    refusal: bool = False  # say it where a client that expects JSON will not try to parse it


class Event(NamedTuple):
    name: str | None
    data: Json | str


class Assembly(Protocol):
    """A streamed reply, put together into the body that it would have had unstreamed."""

    ended: bool

    def add(self, event: Json) -> None: ...

    def hold(self) -> None:
        """Note that the client has every event added so far, and will get no more as they are."""

    def body(self) -> Json: ...

    def rest(self, edits: Mapping[int, Edit]) -> tuple[Json, list[Event]]:
        """The edited body, and the events that take the client there from the hold."""


class Dialect(Protocol):
    """One provider's API. Each is a module."""

    PARAMETERS: frozenset[str]

    def recognises(self, request: Json) -> bool: ...

    def read_prompt(self, request: Json) -> Prompt: ...

    def withhold(self, result: Result, notice: str) -> None: ...

    def annotate(self, result: Result, note: str) -> None: ...

    def read_reply(self, reply: Json) -> list[Choice]: ...

    def amend(self, reply: Json, edits: Mapping[int, Edit]) -> Json: ...

    def proposes(self, event: Json) -> bool:
        """Whether this event is part of a call."""

    @property
    def assembly(self) -> Callable[[], Assembly]: ...

    def error(self, message: str) -> Event:
        """An error that the provider's SDKs raise, as an event. Its data serves as a body too."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value


def numbered_calls(
    parts: list[Json], is_call: Callable[[Json], bool]
) -> Iterator[tuple[int | None, Json]]:
    """Each part with its position among the calls, which is None for what is no call."""
    positions = iter(range(len(parts)))
    return ((next(positions) if is_call(part) else None, part) for part in parts)
