"""Which requests go to a model."""

import re
from collections.abc import Sequence
from functools import partial

from sidecar.core.observation import GateName, Observation
from sidecar.protocols.base import Exchange, Request
from sidecar.protocols.body import Body, NotJson, Unreadable, json_bytes
from sidecar.protocols.caller import read_caller
from sidecar.protocols.llm import chat, messages, responses
from sidecar.protocols.llm.exchange import ModelExchange
from sidecar.protocols.llm.memory import Memory
from sidecar.protocols.llm.model import Dialect, Json
from sidecar.protocols.rest.exchange import RestExchange
from sidecar.protocols.rest.naming import guess_operation, normal_path
from sidecar.protocols.rest.openapi import Api

_DIALECTS: dict[str, Dialect] = {
    "chat/completions": chat,
    "messages": messages,
    "responses": responses,
}
_CREATE = re.compile(
    r"/(chat/completions|messages|responses)(/compact|/count_tokens|/input_tokens)?\Z"
)
_STORED = re.compile(r"(?<=/responses)/(resp_[\w-]+)\Z")
_USUAL_QUERY = re.compile(r"((beta|api-version)=[^&;]*&?)*")
_CONVERSATION = {"functions", "input", "instructions", "messages", "system", "tools"}


class LlmDialect:
    # A blocked call leaves a stored history waiting for an output, which the next request carries.
    request_gates: tuple[GateName, ...] = ("response", "request")

    def __init__(self, apis: Sequence[Api] = ()) -> None:
        self._apis = apis
        self._memory = Memory()

    def claims(self, request: Request) -> bool:
        pattern = {"POST": _CREATE, "GET": _STORED}.get(request.method)
        return bool(pattern and pattern.search(normal_path(request.target)))

    def open(self, request: Request, body: Body) -> Exchange | None:
        path = normal_path(request.target)
        if any(api.find(request.server, request.method, path) for api in self._apis):
            return None
        if created := _CREATE.search(path):
            endpoint = request.server, path[: created.end(1)]
            exchange = self._create(_DIALECTS[created[1]], request, body, endpoint)
            if exchange and created[2]:  # it carries the history, but the model does not speak
                exchange.reply_gates = ()
            return exchange
        endpoint = request.server, path.rpartition("/")[0]
        if endpoint[1].endswith("/v1/responses") or self._memory.models.get(endpoint):
            reply_id = path.rpartition("/")[2]
            return ModelExchange(
                responses,
                self._memory,
                request,
                body,
                fetches=reply_id,
                as_tool=[_tentative(request)],
            )
        return None

    def _create(
        self, dialect: Dialect, request: Request, body: Body, endpoint: tuple[str, str]
    ) -> Exchange | None:
        try:
            fields = body.json()
        except NotJson:
            return None
        except Unreadable:
            fields = None
        else:
            if not (isinstance(fields, dict) and dialect.recognises(fields)):
                return None
        exchange = partial(ModelExchange, dialect, self._memory, request, body)
        if self._memory.models.get(endpoint):
            return exchange(as_tool=[_tentative(request)])
        as_tool = self._as_tool(dialect, request, body, fields) or [_tentative(request)]
        return exchange(doubted=endpoint, as_tool=as_tool)

    def _as_tool(
        self, dialect: Dialect, request: Request, body: Body, fields: Json | None
    ) -> Sequence[Observation]:
        """The request as a plain call, if it says anything that a model API has no word for.

        A tool at `POST /messages` may ignore `model` and `messages`, so those are no proof. Only a
        reply like a model's is.
        """
        if fields is not None:
            usual_query = _USUAL_QUERY.fullmatch(request.target.partition("?")[2])
            if usual_query and fields.keys() <= dialect.PARAMETERS:
                return ()
            body = Body(
                json_bytes({key: fields[key] for key in fields if key not in _CONVERSATION})
            )
        return RestExchange(request, body).read_request().observations


def _tentative(request: Request) -> Observation:
    """The request as a call with no arguments, so that it cannot slip past a rule on hosts."""
    return Observation(
        gate="request",
        server=request.server,
        tool=guess_operation(request.method, normal_path(request.target))[0].name,
        arguments={},
        caller=read_caller(request.headers),
        continues=True,
        tentative=True,
    )
