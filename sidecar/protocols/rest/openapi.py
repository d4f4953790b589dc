"""Names, risks and result schemas for REST tools, from an OpenAPI 3 file."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args
from urllib.parse import SplitResult, unquote, urlsplit

import jsonschema_rs
import structlog
import yaml

from sidecar.core.errors import Refusal
from sidecar.core.observation import Risk, ToolSpec
from sidecar.protocols.rest.naming import Operation, method_risk, normal_path

RISK_KEY = "x-graygate-risk"

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_PLACEHOLDER = re.compile(r"\{([^}]*)\}")
_MAX_REF_HOPS = 32
_MISSHAPEN = (AttributeError, KeyError, TypeError)

log = structlog.get_logger()


def _or_text(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def lenient(text: str) -> Any:
        try:
            return parse(text)
        except (KeyError, ValueError):
            return text

    return lenient


_PARSERS = {
    "integer": _or_text(int),
    "number": _or_text(float),
    "boolean": _or_text({"true": True, "false": False}.__getitem__),
}


class Api:
    def __init__(self, document: dict[str, Any], *, any_server: bool = False) -> None:
        self._document = document
        urls = [urlsplit(_server_url(server)) for server in document.get("servers") or [{}]]
        self._servers = set() if any_server else set(map(_server_name, urls)) - {""}
        bases = "|".join({re.escape(normal_path(url.path).rstrip("/")) for url in urls})
        self._routes: dict[str, list[tuple[re.Pattern[str], list[str], Operation]]] = {}
        # /orders/latest comes before /orders/{id}.
        for template in sorted(document["paths"], key=lambda path: path.count("{")):
            parts = _PLACEHOLDER.split(template.rstrip("/"))
            route = "([^/]+)".join(map(re.escape, parts[::2]))
            pattern = re.compile(f"(?:{bases}){route}/?", re.IGNORECASE)
            for method, operation in self._operations(template):
                self._routes.setdefault(method, []).append((pattern, parts[1::2], operation))

    def find(
        self, server: str, method: str, path: str
    ) -> tuple[Operation, list[tuple[str, str]]] | None:
        """The operation that a call runs, with its path parameters."""
        if self._servers and server not in self._servers:
            return None
        for pattern, names, operation in self._routes.get(method, ()):
            if found := pattern.fullmatch(path):
                return operation, list(zip(names, found.groups(), strict=True))
        return None

    def _operations(self, template: str) -> Iterator[tuple[str, Operation]]:
        item = self._follow(self._document["paths"][template]) if template[:1] == "/" else {}
        for method in item.keys() & _METHODS:
            try:
                yield method.upper(), self._operation(method.upper(), template, item)
            except (Refusal, *_MISSHAPEN) as error:
                raise Refusal(f"{method.upper()} {template}: {_cause(error)}") from None

    def _operation(self, method: str, template: str, item: dict[str, Any]) -> Operation:
        entry = {key: value for key, value in item[method.lower()].items() if value is not None}
        name = str(entry.get("operationId") or f"{method} {template}")
        risk = entry.get(RISK_KEY, method_risk(method))
        if risk not in get_args(Risk):
            raise Refusal(f"{RISK_KEY} is {risk!r}; use one of {', '.join(get_args(Risk))}")
        texts = [str(entry[key]) for key in ("summary", "description") if key in entry]
        parameters = map(self._follow, (item.get("parameters") or []) + entry.get("parameters", []))
        types = {
            each["name"]: str(self._follow(each.get("schema", {})).get("type"))
            for each in parameters
        }
        schemas = dict(self._result_schemas(entry))
        if not all(map(jsonschema_rs.meta.is_valid, schemas.values())):
            log.warning("a result's schema is not valid, and may go unchecked", operation=name)
        return Operation(
            name,
            ToolSpec(description="\n".join(texts) or None, risk=risk),
            schemas,
            {name: _PARSERS[kind] for name, kind in types.items() if kind in _PARSERS},
        )

    def _result_schemas(self, entry: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        for status, response in entry.get("responses", {}).items():
            for media_type, content in self._follow(response).get("content", {}).items():
                if status.startswith("2") and "json" in media_type and "schema" in content:
                    yield status.upper(), self._standalone(content["schema"])

    def _standalone(self, root: dict[str, Any]) -> dict[str, Any]:
        """A JSON Schema that carries all that it refers to."""
        references: list[str] = []

        def convert(node: Any) -> Any:
            if isinstance(node, list):
                return list(map(convert, node))
            if not isinstance(node, dict):
                return node
            schema = {key: convert(value) for key, value in node.items()}
            if isinstance(reference := node.get("$ref"), str):
                if reference not in references:
                    references.append(reference)
                schema["$ref"] = f"#/$defs/{references.index(reference)}"
            return _modernise(schema)

        schema: dict[str, Any] = convert(root)
        for number, reference in enumerate(references):  # which grows as they are converted
            schema.setdefault("$defs", {})[str(number)] = convert(self._lookup(reference))
        return schema

    def _follow(self, node: Any) -> Any:
        for _ in range(_MAX_REF_HOPS):
            if "$ref" not in node:
                return node
            node = self._lookup(node["$ref"])
        raise Refusal(f"$ref {node['$ref']!r} leads in a circle")

    def _lookup(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise Refusal(f"$ref {reference!r} leaves the file; bundle the API into one file")
        node: Any = self._document
        try:
            for step in unquote(reference[2:]).split("/"):
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, ValueError):
            raise Refusal(f"$ref {reference!r} leads nowhere") from None
        return node


def _modernise(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI 3.0 spells two things differently from JSON Schema."""
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if schema.get("nullable") is True:
        if isinstance(schema.get("type"), str) and "enum" not in schema:
            return schema | {"type": [schema["type"], "null"]}
        return {"anyOf": [schema, {"type": "null"}]}
    return schema


def _server_url(server: dict[str, Any]) -> str:
    variables = server.get("variables", {})
    return _PLACEHOLDER.sub(lambda name: str(variables[name[1]]["default"]), server.get("url", ""))


def _server_name(url: SplitResult) -> str:
    return url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"this is not valid OpenAPI 3: {error} is missing"
    if isinstance(error, _MISSHAPEN):
        return "this is not valid OpenAPI 3: a value is empty or of the wrong type"
    return str(error)


def load_api(path: Path, *, any_server: bool = False) -> Api:
    """With `any_server`, the hosts under `servers` need not be the ones that calls go to."""
    try:
        data = path.read_bytes()
        document = json.loads(data) if path.suffix == ".json" else yaml.load(data, yaml.CSafeLoader)
        if not (isinstance(document, dict) and {"openapi", "paths"} <= document.keys()):
            raise Refusal("it needs `openapi` and `paths`; convert a Swagger 2 file to OpenAPI 3")
        # YAML has dates, and numbers as keys.
        return Api(json.loads(json.dumps(document, default=str)), any_server=any_server)
    except (OSError, ValueError, yaml.YAMLError, Refusal, *_MISSHAPEN) as error:
        raise Refusal(f"{path}: {_cause(error)}") from None
