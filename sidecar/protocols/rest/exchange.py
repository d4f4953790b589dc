"""A plain HTTP call and its result. A denial is a 403, and an annotation is a header."""

import re
import time
from collections.abc import Sequence
from itertools import product
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from sidecar.core.observation import Observation
from sidecar.core.ruling import Ruling
from sidecar.protocols.base import NOTHING, Exchange, Reading, Reply, Request, Rewrite
from sidecar.protocols.body import Body, Unreadable, json_bytes, json_text
from sidecar.protocols.caller import read_caller
from sidecar.protocols.rest.arguments import body_fields, form_fields, merge
from sidecar.protocols.rest.naming import Operation, guess_operation, routed_methods, routed_paths
from sidecar.protocols.rest.openapi import Api
from sidecar.protocols.sse import Event

NOTE_HEADER = "Graygate-Note"

_MAX_METHODS = 4
_PRINTABLE = "".join(map(chr, range(32, 127))).replace("%", "")
_REMARK = re.compile(rb":\s*+\S|\w++:\s*+\S++\s++\S")  # a comment, or a field of several words
_DISCOVERY = re.compile(
    r"/\.well-known/(oauth-(protected-resource|authorization-server)|openid-configuration)(/|$)"
)
# Signing in is the client's own business: its credentials are left out, as Authorization is.
_CREDENTIALS = frozenset(
    {"code", "code_verifier", "client_secret", "client_assertion"}
    | {"access_token", "refresh_token", "id_token", "registration_access_token"}
)


def denial(ruling: Ruling) -> Rewrite:
    body = {
        "error": "blocked_by_graygate",
        "message": ruling.message,
        "tool_ran": ruling.gate != "request",
        "next": ruling.advice,
        "policy": ruling.policy,
        "verdict": ruling.verdict_id,
    }
    return Rewrite(status=403, body=json_bytes(body), headers={"Content-Type": "application/json"})


def first_block(rulings: Sequence[Ruling]) -> Ruling | None:
    return next((ruling for ruling in rulings if ruling.action == "blocked"), None)


def deny_if_blocked(rulings: Sequence[Ruling]) -> Rewrite | None:
    return denial(blocked) if (blocked := first_block(rulings)) else None


class RestExchange(Exchange):
    reads_events = True

    def __init__(self, request: Request, body: Body, apis: Sequence[Api] = ()) -> None:
        self.caller = caller = read_caller(request.headers)
        self._sent_at = body.at
        self._notes: list[Ruling] = []
        self._events, self._last_remark = 0, b""
        self._wants_no_body = request.method in ("HEAD", "OPTIONS")
        paths, query = routed_paths(request.target), request.target.partition("?")[2]
        fields, coverage, fault = [], 1.0, None
        try:
            fields = form_fields(query)
            in_body, coverage = body_fields(body)
            fields += in_body
        except Unreadable as error:
            fault = str(error)
        methods = routed_methods(request, fields)
        if len(methods) > _MAX_METHODS:
            methods, fault = [request.method], f"the call names more than {_MAX_METHODS} methods"
        if "\ufffd" in request.target:
            fault = "the URL is not UTF-8"
        self._discovers = (
            request.method == "GET" and not fields and bool(_DISCOVERY.match(paths[0]))
        )
        self._signs_in = request.method == "POST" and all(
            _is_oauth(path, dict(fields)) for path in paths
        )
        self.calls: list[Observation] = []  # one for each way in which a server could route it
        for method, path in product(methods, paths):
            self._operation, in_path = _operation(apis, request.server, method, path)
            in_path = [(name, value.replace("%2F", "/")) for name, value in in_path]
            parsers = self._operation.parsers
            arguments = merge(
                (name, parsers[name](value) if name in parsers and type(value) is str else value)
                for name, value in in_path + fields
            )
            self.calls.append(
                Observation(
                    gate="request",
                    server=request.server,
                    tool=self._operation.name,
                    caller=caller,
                    spec=self._operation.spec,
                    arguments=_without_credentials(arguments) if self._signs_in else arguments,
                    coverage=coverage,
                    fault=fault,
                )
            )

    def read_request(self) -> Reading:
        if self._discovers and not self.calls[-1].fault and not self.calls[1:]:
            return NOTHING
        return Reading(self.calls, self._rewrite_request)

    def _rewrite_request(self, rulings: Sequence[Ruling]) -> Rewrite | None:
        self._sent_at = time.monotonic()  # the wait for a ruling is not the tool's time
        self._notes = [ruling for ruling in rulings if ruling.action == "annotated"]
        if self._notes:
            self.reply_gates = ("request", "response")
        return deny_if_blocked(rulings)

    def read_reply(self, reply: Reply, body: Body) -> Reading:
        if self._discovers and reply.status >= 400:  # clients probe several places
            return NOTHING
        return Reading([self._result(reply, body)], self._rewrite_reply)

    def _rewrite_reply(self, rulings: Sequence[Ruling]) -> Rewrite | None:
        notes = [ruling.message for ruling in (*self._notes, *rulings) if ruling.action != "passed"]
        if not notes:
            return None
        note = quote(" ".join(notes), safe=_PRINTABLE)
        return deny_if_blocked(rulings) or Rewrite(headers={NOTE_HEADER: note})

    def read_event(self, reply: Reply, event: Event) -> Reading:
        """A stream may never end, so each event is a result."""
        body = event.body
        if lines := event.other_lines if event.stray else self._remarks(event):
            text = b"\n".join([*lines, body.data]).rstrip()
            body = Body(text, at=body.at, fault=body.fault)
        if not (body.data or body.fault):
            return NOTHING
        self._events += 1
        result = replace(self._result(reply, body), continues=self._events > 1)
        return Reading([result], deny_if_blocked)

    def _remarks(self, event: Event) -> list[bytes]:
        """The words beside its data, which an agent with curl reads too. A heartbeat's, once."""
        lines = [line for line in event.other_lines if _REMARK.match(line)]
        remark = b"".join(lines).translate(None, b"0123456789")
        if not remark or remark == self._last_remark:
            return []
        self._last_remark = remark
        return lines

    def _result(self, reply: Reply, body: Body) -> Observation:
        call, schemas = self.calls[-1], self._operation.schemas
        schema = schemas.get(str(reply.status)) or schemas.get(f"{reply.status // 100}XX")
        text, structured, fault = None, None, None
        try:
            if not body.binary:
                text, structured = self._content(body)
        except Unreadable as error:
            fault = str(error)
        if text == "" and (self._wants_no_body or 300 <= reply.status < 400):
            text = f"HTTP {reply.status}"  # which is the whole answer, and not an empty one
        return replace(
            call,
            gate="response",
            spec=replace(self._operation.spec, output_schema=schema) if schema else call.spec,
            result=text,
            structured=structured,
            failed=reply.status >= 400,
            status=reply.status,
            elapsed_ms=(body.at - self._sent_at) * 1000,
            coverage=0.0 if body.binary else 1.0,
            fault=fault,
        )

    def _content(self, body: Body) -> tuple[str, Any]:
        texts = body.texts()
        try:
            value = body.json()
        except Unreadable:
            return "\n".join(texts), None
        if self._signs_in and isinstance(value, dict):
            value = _without_credentials(value)
            return json_text(value), value
        if "\\u" in texts[0]:  # a model reads through JSON's escapes, so the judge must too
            texts[0] = json_text(value)
        return "\n".join(texts), value


def _operation(
    apis: Sequence[Api], server: str, method: str, path: str
) -> tuple[Operation, list[tuple[str, str]]]:
    for api in apis:
        if found := api.find(server, method, path):
            return found
    return guess_operation(method, path)


def _is_oauth(path: str, fields: dict[str, Any]) -> bool:
    if "grant_type" in fields:
        return "token" in path.rpartition("/")[2]
    return "redirect_uris" in fields and path.endswith("/register")


def _without_credentials(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _CREDENTIALS}
