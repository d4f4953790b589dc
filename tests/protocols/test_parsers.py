"""Our own parsers, on input cut anywhere and on input of any shape."""

import contextlib
import json
import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.core.ruling import Ruling
from sidecar.protocols import copies
from sidecar.protocols.body import Body, Unreadable, parse_json
from sidecar.protocols.copies import NO_ROOM, Budget, Copy, Splitter
from sidecar.protocols.mcp.channel import Channel
from sidecar.protocols.mcp.memory import Memory
from sidecar.protocols.mcp.results import read_results
from sidecar.protocols.opening import Opening, read_opening
from sidecar.protocols.sse import EVENT_END, parse_event, parse_events

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

WORDS = """id method params name arguments result error content contents messages text blob data uri
type tools task taskId resultType structuredContent instructions requestState _meta tools/call
resources/read tasks/result input_required notifications/cancelled""".split()  # noqa: SIM905
words = st.sampled_from(WORDS)
values = st.recursive(
    words | st.sampled_from([None, True, 1, 1.5, ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=4),
    max_leaves=10,
)


@seeded
@given(st.lists(st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"x"]), max_size=6)))
def test_where_a_stream_is_cut_changes_neither_its_bytes_nor_its_events(parts):
    chunks, splitter = list(map(b"".join, parts)), Splitter(EVENT_END, Budget(), paired=True)
    frames = [frame.raw for chunk in chunks for frame in splitter.feed(chunk)]
    frames += [frame.raw for frame in splitter.finish()]
    assert b"".join(frames) == b"".join(chunks)

    def data(events):
        return [event.body.data for event in events if event.body.data]

    assert data(map(parse_event, frames)) == data(parse_events(b"".join(chunks)))


@seeded
@given(values, values, st.sampled_from(["id", "result", "error", "params"]), values)
def test_any_json_is_read_and_can_be_denied(method, params, key, value):
    channel = Channel(Memory(), ("server", "/mcp"), {}, "session")
    asked = Body(json.dumps({"id": 1, "method": method, "params": params}).encode())
    told = Body(json.dumps({"id": 1, key: value}).encode())
    for reading in (channel.read(asked), read_results(channel, told)):
        for action in ("annotated", "blocked"):
            change = reading.rewrite([Ruling(action=action)] * len(reading.observations))
        assert not reading.observations or json.loads(change.body)


def test_the_depth_limit_is_exact():
    assert parse_json("[" * 128 + "]" * 127 + ",[]]")
    with pytest.raises(Unreadable, match="128 deep"):
        parse_json("[" * 129 + "]" * 129)


def test_commas_in_a_string_are_not_values():
    assert len(parse_json(json.dumps(['",' * 1_100_000]))) == 1


def test_large_copies_share_a_budget_that_comes_back(monkeypatch):
    monkeypatch.setattr(copies, "MAX_COPIED_BYTES", 2**20)
    budget = Budget()
    first, second, small = (Copy({}, budget) for _ in range(3))
    assert first.add(b"x" * 2**20)
    assert not second.add(b"x" * 2**17)
    assert small.add(b"x" * 2000)
    assert second.body().fault == NO_ROOM
    del first, small
    assert budget.used == 0


def test_a_client_hello_is_read_whole_however_it_is_fragmented():
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), sent, server_hostname="Shop.test"
    )
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    hello = sent.read()
    records = b"".join(b"\x16\x03\x01\x00\x01%c" % byte for byte in hello[5:])
    for data in (hello, records):
        assert read_opening(data) == Opening("tls", "shop.test")
        assert all(read_opening(data[:end]) is None for end in range(1, len(data), 7))


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"GET /" + b"x" * 9000 + b" HTTP/1.1\r\n", "http"),
        (b"GET /old\r\n", "http"),
        (b"POST /mcp RTSP/1.0\r\n", "http"),
        (b"OPTIONS * HT", None),
        (b"SSH-2.0-OpenSSH\r\n", "tcp"),
        (b"PRI * HTTP/2.0\r\n", "tcp"),
        (b"*1\r\n$4\r\nPING\r\n", "tcp"),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", "tcp"),
    ],
)
def test_what_a_connection_opens_with(data, kind):
    assert read_opening(data) == (kind and Opening(kind))
