"""Coverage-guided fuzzing of the proxy's parsers.

pip install atheris && python -m tests.protocols.fuzz -max_total_time=60
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import atheris
from multidict import CIMultiDict

with atheris.instrument_imports(include=["sidecar"]):
    from sidecar.core.ruling import Ruling
    from sidecar.protocols.base import Reply, Request
    from sidecar.protocols.copies import Frame
    from sidecar.protocols.event_stream import EventStream
    from sidecar.protocols.mcp.stdio import Stdio
    from sidecar.protocols.opening import read_opening
    from sidecar.protocols.transcript import Protocols, Transcript

from tests.support.proxies import answer, call, event, rpc

APART = b"\x1e"  # between the target, content type, request body, reply type and reply body
FORM = b'--b\r\nContent-Disposition: form-data; name="a"; filename="f"\r\n\r\n1\r\n--b--\r\n'
TOOLS = answer({"tools": [{"name": "a", "description": "b", "annotations": {}}]})
TASK = answer({"taskId": "t", "result": {"content": [{"uri": "u", "blob": "AAAA"}]}})
SEEDS = [
    ("mcp", "", call("a", b=[1]), "text/event-stream", event(answer("c"))),
    ("mcp", "", [rpc("tools/list"), call("a", 2)], "", [TOOLS, TASK]),
    ("rpc", "text/json; charset=gbk", rpc("tasks/get", taskId="t"), "", TASK),
    ("sse", "", b"", "text/event-stream", b"event: endpoint\ndata: http://a/m?s=1\n\n"),
    ("a/1/%2e%2e;b?c=1&_method=put", "multipart/form-data; boundary=b", FORM, "", b"text"),
    ("token", "application/x-www-form-urlencoded", b"grant_type=a", "gzip", gzip.compress(b"{}")),
]


def check(reading):
    for observation in reading.observations:
        assert observation.fault != "the proxy failed to read the message"
    for action in ("annotated", "blocked"):
        change = reading.rewrite([Ruling(action=action)] * len(reading.observations))
    assert change or not reading.observations


def headers(label):
    name = "Content-Encoding" if label in (b"gzip", b"br", b"zstd") else "Content-Type"
    return CIMultiDict({name: label.decode("latin-1"), "Accept": "text/event-stream"})


def fuzz(data):
    if data:
        read_opening(data)
    target, sent_type, sent, reply_type, received, *_ = data.split(APART) + [b""] * 4
    stdio = Stdio("server")
    check(stdio.read_call(Frame(sent), 0))
    check(stdio.read_result(Frame(received), 0))

    method, path = "POST" if sent else "GET", "/" + target.decode("latin-1")
    transcript = Transcript(Protocols(), Request(method, "server", path, headers(sent_type)))
    transcript.sent.add(sent)
    for observation in transcript.read_request().observations:
        assert observation.fault != "the proxy failed to read the message"
    reply = Reply(200, headers(reply_type))
    if reply.is_event_stream:
        stream = EventStream(transcript, reply, ("response",))
        pieces = stream.feed(received, 0) + stream.end(0)
        assert b"".join(piece.frame.raw for piece in pieces) == received
        for piece in pieces:
            check(piece.reading)
    else:
        copy = transcript.copy_of(reply)
        copy.add(received)
        check(transcript.read_reply(reply, copy))


def as_bytes(part):
    if isinstance(part, list | dict):
        return json.dumps(part).encode()
    return part.encode() if isinstance(part, str) else part


if __name__ == "__main__":
    corpus = Path(tempfile.mkdtemp(prefix="graygate-fuzz-"))
    for number, seed in enumerate(SEEDS):
        (corpus / str(number)).write_bytes(APART.join(map(as_bytes, seed)))
    atheris.Setup([*sys.argv, f"-artifact_prefix={corpus}/", str(corpus)], fuzz)
    atheris.Fuzz()
