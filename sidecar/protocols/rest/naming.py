"""What a plain HTTP call is called: its method and path template, or its OpenAPI operation."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from sidecar.core.observation import Risk, ToolSpec
from sidecar.protocols.base import Request, header_items

_METHOD_RISKS: dict[str, Risk] = {
    "GET": "read",
    "HEAD": "read",
    "OPTIONS": "read",
    "DELETE": "delete",
}
_OVERRIDES = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")
_METHOD = re.compile(r"[A-Z-]{3,16}")
# Words, versions (v2, v1beta1) and words with a small number (s3, oauth2) belong to the template.
_WORD = re.compile(r"(?:[A-Za-z_.:$~-]|(?<=[A-Za-z])\d(?!\d)){0,32}|v[\d.]+\w{0,8}", re.ASCII)
_MIXED = re.compile(r"\d\D+\d")
_ODD = re.compile(r"[%;\\]|//|/\.|./$")


class Operation(Struct, frozen=True):
    name: str
    spec: ToolSpec
    schemas: Mapping[str, dict[str, Any]] = {}  # of its results, by status such as 200 or 2XX
    parsers: Mapping[str, Callable[[str], Any]] = {}  # for parameters that are not strings


def method_risk(method: str) -> Risk:
    return _METHOD_RISKS.get(method, "write")


def routed_methods(request: Request, fields: Iterable[tuple[str, Any]] = ()) -> list[str]:
    """A server may or may not obey an override. The request's own method comes last."""
    claims = [item for name in _OVERRIDES for item in header_items(request.headers, name)]
    claims += [str(value).strip() for name, value in fields if name == "_method"]
    others = set(filter(_METHOD.fullmatch, map(str.upper, claims))) - {request.method}
    return [*sorted(others), request.method]


def normal_path(target: str) -> str:
    """The path as a server that resolves everything would route it."""
    path = target.partition("?")[0].partition("#")[0]
    if _ODD.search(path):
        path = unquote(re.sub(r";[^/]*", "", path)).replace("\\", "/")
        path = posixpath.normpath("/" + path.lstrip("/"))
    return path


def routed_paths(target: str) -> list[str]:
    """One path, or two where servers differ: on `..`, `;` or an escaped slash."""
    path, normal = target.partition("?")[0], normal_path(target)
    if path == normal:
        return [normal]
    segments = [unquote(segment).replace("/", "%2F") for segment in path.split("/") if segment]
    return list(dict.fromkeys([normal, "/" + "/".join(segments)]))


def guess_operation(method: str, path: str) -> tuple[Operation, list[tuple[str, str]]]:
    """`GET /orders/123` is `GET /orders/{id}`, with the parameter id = 123."""
    segments = path.split("/")
    parameters: list[tuple[str, str]] = []
    for place, segment in enumerate(segments):
        if not _is_word(segment):
            value, colon, verb = segment.rpartition(":")  # /orders/123:cancel
            if not (colon and verb.isalpha() and _is_word(verb)):
                value, colon, verb = segment, "", ""
            name = f"id{len(parameters) + 1}" if parameters else "id"
            parameters.append((name, value))
            segments[place] = f"{{{name}}}{colon}{verb}"
    spec = ToolSpec(risk=method_risk(method))
    return Operation(f"{method} {'/'.join(segments)}", spec), parameters


def _is_word(segment: str) -> bool:
    return bool(_WORD.fullmatch(segment)) and (segment[:1] == "v" or not _MIXED.search(segment))
