"""MCP over a pair of pipes: one message a line."""

import re
import secrets
from functools import partial

from sidecar.protocols.base import NOTHING, Reading
from sidecar.protocols.body import Body, NotJson, Unreadable
from sidecar.protocols.copies import SNIFFED_BYTES, Frame
from sidecar.protocols.mcp.channel import Channel
from sidecar.protocols.mcp.memory import Memory
from sidecar.protocols.mcp.messages import id_key, salvage_id
from sidecar.protocols.mcp.results import read_in_place_of, read_results, unreadable_result
from sidecar.protocols.transcript import read_safely

LINE_END = re.compile(rb"\n")

_OPENS_AS_JSON = re.compile(rb"[\s\[]*+(\{|$)")


class Stdio:
    def __init__(self, server: str) -> None:
        self._memory = Memory()
        self._channel = partial(Channel, self._memory, (server, ""), {}, secrets.token_hex())

    def read_call(self, line: Frame, at: float) -> Reading:
        if line.continues or line.raw.isspace():
            return NOTHING
        channel, body = self._channel(), _body(line, at)
        return read_safely(partial(channel.read, body), partial(channel.unreadable, body))

    def read_result(self, line: Frame, at: float) -> Reading:
        if line.continues or line.raw.isspace():
            return NOTHING
        channel, body = self._channel(), _body(line, at)
        if line.fault and salvage_id(body) is None:  # it answers one of the calls that wait
            calls = self._memory.calls.values()
            waiting = {id_key(call.id): call for call in calls if not call.answered}
            return read_in_place_of(channel, waiting, body, fault=line.fault)
        if _is_chatter(body):
            return NOTHING
        read = partial(read_results, channel, body)
        return read_safely(read, partial(unreadable_result, channel, body))


def _body(line: Frame, at: float) -> Body:
    if line.fault:
        return Body(line.raw[:SNIFFED_BYTES], at=at, fault=line.fault)
    # Python's SDK ends a line at a CR too, so one line could hide a message inside another.
    hides = b"\r" in line.raw.strip() and b"{" in line.raw
    return Body(line.raw, at=at, fault="the line has a carriage return in it" if hides else None)


def _is_chatter(body: Body) -> bool:
    """Careless servers print their logs to stdout, and clients skip them."""
    try:
        body.json()
    except Unreadable as error:
        return isinstance(error, NotJson) and not _OPENS_AS_JSON.match(body.data)
    return False
