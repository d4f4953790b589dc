"""MCP over HTTP: Streamable HTTP in every revision, and the legacy HTTP+SSE transport.

The agent could dress any REST call as an MCP ping. So until a path is known to speak MCP, by its
name or by its server's answer, what is sent there is judged as a plain HTTP call too.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any
from urllib.parse import urljoin, urlsplit

from sidecar.core.ruling import Ruling
from sidecar.protocols.base import NOTHING, Exchange, Reading, Reply, Request, Rewrite
from sidecar.protocols.body import Body, NotJson, Unreadable
from sidecar.protocols.mcp.channel import Channel, answer
from sidecar.protocols.mcp.memory import Memory
from sidecar.protocols.mcp.messages import ENVELOPE, denial, is_json_rpc, is_mcp
from sidecar.protocols.mcp.results import read_in_place_of, read_results, unreadable_result
from sidecar.protocols.rest.exchange import first_block
from sidecar.protocols.rest.naming import normal_path, routed_methods, routed_paths
from sidecar.protocols.sse import Event

_USUAL_PATH = re.compile(r"/(mcp|sse)$")

OpenPlain = Callable[[Request, Body], Exchange]


def _elements(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Mcp:
    def __init__(self, open_plain: OpenPlain, paths: Collection[str] = ()) -> None:
        self.memory = Memory()
        self.open_plain = open_plain
        self._paths = set(map(normal_path, paths))

    def open(self, request: Request, body: Body) -> "McpExchange | None":
        """Decides by the body and the path alone: other headers are hints that can lie."""
        path = routed_paths(request.target)[-1]
        known = path in self._paths or bool(self.memory.endpoints.get((request.server, path)))
        usual = known or request.target == "/" or bool(_USUAL_PATH.search(path))
        # A REST resource may be called `mcp` too, and a query or an override could act on it.
        trusted = usual and path == normal_path(request.target)
        trusted &= known or not ("?" in request.target or routed_methods(request)[1:])
        exchange = partial(McpExchange, self, request, body, path)
        if not (body.data or body.fault):
            listens = "text/event-stream" in request.headers.get("Accept", "")
            leaves = known and "Mcp-Session-Id" in request.headers
            is_transport = {"GET": listens, "DELETE": leaves}.get(request.method)
            return exchange(trusted=trusted) if is_transport else None
        trusted &= request.method == "POST"
        try:
            messages = _elements(body.json())
        except Unreadable:
            claimed = path.endswith("/mcp") or "MCP-Protocol-Version" in request.headers
            return exchange(trusted=trusted) if known or claimed else None
        if known:
            return exchange(trusted=trusted)
        if any(map(is_mcp, messages)) or (usual and any(map(is_json_rpc, messages))):
            bare = all(isinstance(each, dict) and each.keys() <= ENVELOPE for each in messages)
            return exchange(trusted=trusted and bare)
        return None


class McpExchange(Exchange):
    reads_events = True

    def __init__(self, mcp: Mcp, request: Request, body: Body, path: str, *, trusted: bool) -> None:
        self._mcp, self._request, self._body, self._trusted = mcp, request, body, trusted
        legacy = bool(mcp.memory.legacy_targets.get((request.server, request.target)))
        self._channel = Channel(
            mcp.memory,
            (request.server, path),
            request.headers,
            request.target if legacy else request.headers.get("Mcp-Session-Id"),
            answers_elsewhere=legacy,
        )

    @cached_property
    def _plain(self) -> Exchange:
        return self._mcp.open_plain(self._request, self._body)

    def read_request(self) -> Reading:
        if self._body.data or self._body.fault:
            own = self._channel.read(self._body)
        else:
            own = NOTHING
            self.reply_gates = ("request", "response")  # it may carry other exchanges' denials
        if len(own.observations) == 1:
            self.caller = own.observations[0].caller
        plain = NOTHING if self._trusted else self._plain.read_request()
        count = len(own.observations)

        def rewrite(rulings: Sequence[Ruling]) -> Rewrite | None:
            refusal = plain.rewrite(rulings[count:])
            if veto := first_block(rulings[count:]):
                return self._deny_all(veto) or refusal
            change = own.rewrite(rulings[:count])
            if self._channel.owes_rulings:
                self.reply_gates = ("request", "response")
            return change

        observations = [*own.observations, *plain.observations]
        return Reading(observations, rewrite, own.ticket, own.cancels)

    def _deny_all(self, ruling: Ruling) -> Rewrite | None:
        denials = [denial(id, call, ruling) for id, call in self._channel.asked.items()]
        return answer(denials, len(denials) > 1) if denials else None

    def read_reply(self, reply: Reply, body: Body) -> Reading:
        channel = self._channel
        reading = self._read_json_rpc(body)
        if reading is None:
            return self._read_other(reply, body)
        for id, call in channel.asked.items():
            if call and call.answered:  # and only a stream could be replayed
                channel.memory.calls.pop(channel.key(id))
        return reading

    def read_event(self, reply: Reply, event: Event) -> Reading:
        body = event.body
        names_endpoint = event.name == "endpoint" and len(body.data.split(maxsplit=1)) == 1
        if names_endpoint and self._request.method == "GET" and not body.fault:
            return self._open_legacy_session(body.text().strip())
        if not (self._trusted or self._channel.asked):
            return self._plain.read_event(reply, event)
        if event.stray:
            return unreadable_result(self._channel, body, "the event stream is malformed")
        if not (body.data.strip() or body.fault):
            return NOTHING
        return self._read_json_rpc(body) or self._plain.read_event(reply, event)

    def _read_json_rpc(self, body: Body) -> Reading | None:
        """None if the body is something else."""
        channel = self._channel
        if not (self._trusted or channel.asked):
            return None
        try:
            messages = _elements(body.json())
        except Unreadable as error:
            other = isinstance(error, NotJson) and not body.data.lstrip().startswith((b"{", b"["))
            return None if other else unreadable_result(channel, body, str(error))
        if not any(map(is_json_rpc, messages)):
            return None
        if channel.asked and any(map(_is_success, messages)):
            channel.memory.endpoints.put(channel.endpoint, True)
        elif not (self._trusted or any(channel.asked.values())):
            return None
        return read_results(channel, body)

    def _read_other(self, reply: Reply, body: Body) -> Reading:
        """Such as a 401 challenge, a gateway's error page or a bare 202."""
        channel = self._channel
        if not (self._trusted or any(channel.asked.values())):
            return self._plain.read_reply(reply, body)
        if reply.status < 400 and body.data.strip() in (b"", b"Accepted"):
            return NOTHING
        if not any(channel.asked.values()):
            return NOTHING if reply.status >= 300 else self._plain.read_reply(reply, body)
        if body.binary or reply.status < 300:
            return unreadable_result(channel, body, "the reply is not JSON-RPC")
        facts = {"result": body.text(), "failed": True, "status": reply.status}
        return read_in_place_of(channel, channel.asked, body, **facts)

    def _open_legacy_session(self, url: str) -> Reading:
        """The server names the address for this stream's requests."""
        server, memory = self._request.server, self._mcp.memory
        address = urlsplit(urljoin(self._request.target, url))
        target = f"{address.path}?{address.query}" if address.query else address.path
        endpoint = (server, normal_path(target))
        memory.legacy_targets.put((server, target), True)
        memory.endpoints.put(endpoint, True)
        memory.endpoints.put(self._channel.endpoint, True)
        self._channel = Channel(memory, endpoint, self._request.headers, target)
        self._trusted = True
        return NOTHING


def _is_success(message: Any) -> bool:
    """An echo of the request is not one."""
    return is_json_rpc(message) and "result" in message and "method" not in message
