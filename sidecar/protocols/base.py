"""What every protocol looks like to the proxy. Protocols turn bytes into observations and rulings
into bytes, and never touch a socket.

The same `read_*` calls happen in shadow and under enforcement, one at a time and in the traffic's
order, though not always on one thread. Only a message that was held gets its `rewrite` called.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from sidecar.core.observation import Caller, GateName, Observation
from sidecar.core.ruling import Ruling
from sidecar.protocols.body import Body
from sidecar.protocols.sse import Event


def header_items(headers: Mapping[str, str], name: str) -> list[str]:
    """A header's comma-separated items, from every line that has its name."""
    if name not in headers:
        return []
    lines = (value for key, value in headers.items() if key.lower() == name.lower())
    return [item.strip() for item in ",".join(lines).split(",")]


class Request(Struct, frozen=True):
    method: str
    server: str  # host, with the port unless it is the scheme's own
    target: str  # path and query, as sent
    headers: Mapping[str, str]  # case-insensitive


class Reply(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]  # case-insensitive

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith("text/event-stream")


class Rewrite(Struct, frozen=True, kw_only=True):
    """A change to a held message. Its length and compression headers are put right afterwards."""

    body: bytes | None = None  # None keeps the original; for an event, this is its new data
    headers: Mapping[str, str] = {}
    # A status makes this a reply of our own, with no headers but the ones above. A request that is
    # answered so is not forwarded.
    status: int | None = None


def unchanged(rulings: Sequence[Ruling]) -> None:
    return None


class Reading(Struct, frozen=True):
    """What one message holds, and how to change it, given one ruling for each observation."""

    observations: Sequence[Observation] = ()
    rewrite: Callable[[Sequence[Ruling]], Rewrite | None] = unchanged
    ticket: object = None  # names a call that its client can cancel with a later message
    cancels: object = None  # the ticket that this message cancels


NOTHING = Reading()


class Exchange(ABC):
    """One request and its reply."""

    caller: Caller | None = None  # None where the reply may be for anybody
    reply_gates: tuple[GateName, ...] = ("response",)  # the reply is held if one of them enforces
    reads_events = False  # else an event stream comes to `read_reply` whole, once it has ended
    enforcing: tuple[GateName, ...] = ()  # the gates for which the message being read is held

    @abstractmethod
    def read_request(self) -> Reading: ...

    @abstractmethod
    def read_reply(self, reply: Reply, body: Body) -> Reading: ...

    def read_event(self, reply: Reply, event: Event) -> Reading:
        return NOTHING

    def flows(self, event: Event) -> bool:
        """Whether the next event of a stream that is held whole may go on at once.

        The first False holds all the rest. `read_reply` still gets the whole stream, but its
        rewrite then stands for the held part alone.
        """
        return False


class Dialect(Protocol):
    """A protocol that can be told from a request's first line and headers, such as an LLM API."""

    request_gates: tuple[GateName, ...]  # the request is held if one of them enforces

    def claims(self, request: Request) -> bool:
        """Runs on the traffic's path, so it must be cheap and keep no state."""

    def open(self, request: Request, body: Body) -> Exchange | None:
        """None if the body shows that this is a plain HTTP call after all."""
