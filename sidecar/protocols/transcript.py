"""One HTTP exchange as the protocols read it, from copies of its bytes."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import structlog

from sidecar.core.observation import Caller, GateName, Observation
from sidecar.protocols.base import Dialect, Exchange, Reading, Reply, Request
from sidecar.protocols.body import Body, Unreadable
from sidecar.protocols.caller import read_caller
from sidecar.protocols.copies import Budget, Copy
from sidecar.protocols.mcp.http import Mcp
from sidecar.protocols.rest.exchange import RestExchange, deny_if_blocked
from sidecar.protocols.rest.openapi import Api
from sidecar.protocols.sse import Event

log = structlog.get_logger()


class Protocols:
    """Every protocol that a process speaks, with what they remember."""

    def __init__(
        self,
        dialects: Sequence[Dialect] = (),
        apis: Sequence[Api] = (),
        mcp_paths: Collection[str] = (),
    ) -> None:
        self.budget = Budget()
        self.dialects = dialects
        self.open_plain = partial(RestExchange, apis=apis)
        self.mcp = Mcp(self.open_plain, mcp_paths)


def read_safely(read: Callable[[], Reading], unreadable: Callable[[str], Reading]) -> Reading:
    """A bug in a protocol must neither break shadow traffic nor let enforced traffic by."""
    try:
        return read()
    except Unreadable as error:
        return unreadable(str(error))
    except Exception as error:
        log.error("a protocol failed to read a message", error=type(error).__name__)
        return unreadable("the proxy failed to read the message")


Enforces = Callable[[GateName, Caller | None], bool]


class Transcript:
    __slots__ = ("dialect", "exchange", "protocols", "request", "sent")

    def __init__(self, protocols: Protocols, request: Request) -> None:
        self.protocols = protocols
        self.request = request
        self.dialect = next((each for each in protocols.dialects if each.claims(request)), None)
        self.sent = Copy(request.headers, protocols.budget)
        self.exchange: Exchange | None = None  # once the request has been read

    @property
    def request_gates(self) -> tuple[GateName, ...]:
        return ("request", *self.dialect.request_gates) if self.dialect else ("request",)

    def read_request(self, enforces: Enforces | None = None) -> Reading:
        """`enforces` is given where the request is held."""
        read = partial(self._read_request, enforces)
        return read_safely(read, partial(self._unreadable, "request"))

    def _read_request(self, enforces: Enforces | None) -> Reading:
        request, body = self.request, self.sent.body()
        self.exchange = exchange = (
            self.protocols.mcp.open(request, body)
            or (self.dialect and self.dialect.open(request, body))
            or self.protocols.open_plain(request, body)
        )
        if enforces:
            gates = dict.fromkeys(self.request_gates)
            exchange.enforcing = tuple(gate for gate in gates if enforces(gate, exchange.caller))
        return exchange.read_request()

    def opened(self) -> Exchange:
        """Even a request that could not be read at all gets its reply read."""
        self.exchange = self.exchange or self.protocols.open_plain(self.request, Body(b""))
        return self.exchange

    def copy_of(self, reply: Reply) -> Copy:
        return Copy(reply.headers, self.protocols.budget, is_reply=True)

    def read_reply(self, reply: Reply, copy: Copy, enforcing: tuple[GateName, ...] = ()) -> Reading:
        def read() -> Reading:
            exchange = self.opened()
            exchange.enforcing = enforcing
            return exchange.read_reply(reply, copy.body())

        return read_safely(read, partial(self._unreadable, "response"))

    def read_event(self, reply: Reply, event: Event) -> Reading:
        read = partial(self.opened().read_event, reply, event)
        return read_safely(read, partial(self._unreadable, "response"))

    def _unreadable(self, gate: GateName, fault: str) -> Reading:
        server, caller = self.request.server, read_caller(self.request.headers)
        observation = Observation(gate=gate, server=server, tool="", caller=caller, fault=fault)
        return Reading([observation], deny_if_blocked)
