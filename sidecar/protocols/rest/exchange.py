"""A plain HTTP call and its result. A denial is a 403, and an annotation is a header."""

import re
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
from sidecar.protocols.rest.naming import Operation, guess_operation, routed_paths
from sidecar.protocols.rest.openapi import Api
from sidecar.protocols.sse import Event

NOTE_HEADER = "Graygate-Note"

_OVERRIDES = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")
_PRINTABLE = "".join(map(chr, range(32, 127))).replace("%", "")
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
        self._events = 0
        self._wants_no_body = request.method in ("HEAD", "OPTIONS")
        paths, query = routed_paths(request.target), request.target.partition("?")[2]
        fields, coverage, fault = [], 1.0, None
        try:
            fields = form_fields(query)
            in_body, coverage = body_fields(body)
            fields += in_body
        except Unreadable as error:
            fault = str(error)
        self._discovers = (
            request.method == "GET" and not fields and bool(_DISCOVERY.match(paths[0]))
        )
        self._signs_in = request.method == "POST" and _is_oauth(paths[-1], dict(fields))

        # A server may or may not obey an override, so the call is judged in every reading.
        overrides = [request.headers[name] for name in _OVERRIDES if name in request.headers]
        overrides += [value for name, value in fields if name == "_method"][:2]
        self.calls: list[Observation] = []
        methods = dict.fromkeys(str(each).upper() for each in [*overrides, request.method])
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
        if event.stray:
            body = Body(b"\n".join([*event.other_lines, body.data]), at=body.at, fault=body.fault)
        if not (body.data or body.fault):
            return NOTHING
        self._events += 1
        result = replace(self._result(reply, body), continues=self._events > 1)
        return Reading([result], deny_if_blocked)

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
        text = body.text()
        try:
            value = body.json()
        except Unreadable:
            return text, None
        if self._signs_in and isinstance(value, dict):
            value = _without_credentials(value)
        # A model reads through JSON's escapes, so the judge must too.
        return json_text(value) if self._signs_in or "\\u" in text else text, value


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
