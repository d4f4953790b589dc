"""A result against its JSON Schema.

The validator cannot be interrupted, and a server writes both the schema and the result. A few
references that each double the last would keep it busy for years, so its work is bounded first.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from sidecar.core.signals.words import leaves_of, sizes_by_level

_MISSING = {"required", "dependentRequired"}
_RANGE = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum", "const"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
# Where subschemas stand: those for the value itself, and those for what it holds.
_FOR_ITSELF = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_ITSELF_BY_NAME = ("dependentSchemas", "dependencies")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_FOR_EACH_PART = (
    *("items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames", *_UNEVALUATED),
)

_PATTERN = re.compile(rb'"pattern":"(?:[^"\\]++|\\.)*+"')
_BACKTRACKS = re.compile(rb"\(\?<?[=!]|\\\\[1-9]")

_MAX_PATTERNS = 100
_MAX_SCHEMA_BYTES = 2**18
_FREE_CHECKS = 100_000
_CHECKS_PER_VALUE = 64  # beyond the free ones
# An error costs a thousand times a check. With more checks, only the first error is asked for,
# and not even that where it may hold a great many, as that of an `anyOf` holds each branch's.
_ALL_ERRORS_CHECKS = 300
_FIRST_ERROR_CHECKS = 20_000


def check_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError for a schema that is invalid or refers to another document."""
    _usable(schema)
    if any(map(_BACKTRACKS.search, _PATTERN.findall(msgspec.json.encode(schema)))):
        raise ValueError("a pattern looks around or refers back, which is not supported")


def schema_signals(
    schema: dict[str, Any], text: str | None, structured: Any = None
) -> dict[str, bool]:
    """All three schema signals. Raises ValueError where the schema cannot say."""
    usable = _usable(schema)
    try:
        value = msgspec.json.decode(text or "") if structured is None else structured
    except (ValueError, RecursionError):
        value = text or ""
    broken = usable.broken_by(value)
    return {
        "schema_invalid": bool(broken),
        "missing_field": not _MISSING.isdisjoint(broken),
        "out_of_range": not _RANGE.isdisjoint(broken),
    }


class _Schema:
    def __init__(self, root: dict[str, Any]) -> None:
        # An id below the top would give the pointers beside it another meaning.
        keys = [key for key, leaf in leaves_of(root) if str(leaf)[:1] != "#" or key in _REFERENCES]
        name = "id" if "draft-04" in str(root.get("$schema")) else "$id"
        if keys.count(name) > (name in root) and not set(keys).isdisjoint(_REFERENCES):
            _refuse(name)
        self._root = root
        self._has_branches = re.search(rb'"(?:any|one)Of"', msgspec.json.encode(root)) is not None
        self._known: dict[tuple[int, int], int] = {}
        self._checks_of([1] * 4)  # compiling follows the references too
        patterns = jsonschema_rs.RegexOptions(size_limit=2**20)  # the engine that is linear
        self._validator = jsonschema_rs.validator_for(
            root, retriever=_refuse, pattern_options=patterns
        )

    def broken_by(self, value: Any) -> set[str]:
        """The keywords that a value breaks."""
        checks = self._checks_of(sizes := sizes_by_level(value))
        try:
            if self._validator.is_valid(value):
                return set()
            if checks <= _ALL_ERRORS_CHECKS:
                return set(_keywords(self._validator.iter_errors(value)))
            if not self._has_branches or checks <= min(_FIRST_ERROR_CHECKS, 8 * sum(sizes)):
                self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            return set(_keywords([error]))
        except ValueError:  # what JSON cannot hold, such as a lone surrogate
            pass
        return {"type"}

    def _checks_of(self, sizes: list[int]) -> int:
        """An upper bound on the work for a value with so many parts at each depth."""
        try:
            checks = sum(size * self._checks(self._root, depth) for depth, size in enumerate(sizes))
        except RecursionError:
            raise ValueError("its references go round in a circle, or too deep") from None
        if checks > _FREE_CHECKS + _CHECKS_PER_VALUE * sum(sizes):
            raise ValueError("its references and alternatives multiply too far")
        return checks

    def _checks(self, node: Any, depth: int) -> int:
        """How many checks a subschema can make on one part that lies `depth` below its value."""
        if not isinstance(node, dict):
            return int(depth == 0)
        if (known := self._known.get((id(node), depth))) is not None:
            return known
        alike = [*_under(node, _FOR_ITSELF), *_named(node, _FOR_ITSELF_BY_NAME)]
        alike += map(self._target, _under(node, _REFERENCES))
        checks = sum(self._checks(each, depth) for each in alike)
        if not node.keys().isdisjoint(_UNEVALUATED):
            checks *= 3  # these go through the others again
        if depth:
            parts = [*_under(node, _FOR_EACH_PART), *_named(node, ["patternProperties"])]
            checks += sum(self._checks(each, depth - 1) for each in parts)
            fields = _named(node, ["properties"])
            checks += max((self._checks(each, depth - 1) for each in fields), default=0)
        else:
            checks += 1 + sum(1 for _ in _under(node, ["enum", "required"])) // 16
        self._known[id(node), depth] = checks
        return checks

    def _target(self, pointer: Any) -> Any:
        if str(pointer).partition("/")[0] != "#":
            _refuse(pointer)
        target: Any = self._root
        try:
            for part in unquote(pointer).split("/")[1:]:
                name = part.replace("~1", "/").replace("~0", "~")
                target = target[int(name)] if isinstance(target, list) else target[name]
        except (LookupError, TypeError):
            raise ValueError(f"the reference {pointer} leads nowhere") from None
        return target


def _usable(schema: dict[str, Any]) -> _Schema:
    try:
        document = msgspec.json.encode(schema)
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if len(document) > _MAX_SCHEMA_BYTES:
        raise ValueError(f"it is larger than {_MAX_SCHEMA_BYTES >> 10} KiB")
    if isinstance(compiled := _compiled(document), str):
        raise ValueError(compiled)
    return compiled


@functools.lru_cache(maxsize=512)
def _compiled(document: bytes) -> _Schema | str:
    """The schema, or why it is of no use."""
    if len(set(_PATTERN.findall(document))) > _MAX_PATTERNS:
        return f"it has more than {_MAX_PATTERNS} patterns"
    # Zod writes such a pattern for every e-mail address, and the rest of its schema is still good.
    document = _PATTERN.sub(
        lambda at: b'"pattern":""' if _BACKTRACKS.search(at[0]) else at[0], document
    )
    try:
        return _Schema(msgspec.json.decode(document))
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        return str(error).partition("\n")[0]


def _refuse(uri: str) -> NoReturn:
    raise ValueError("only references within the schema, such as #/$defs/name, are followed")


def _under(node: dict[str, Any], keywords: Iterable[str]) -> Iterator[Any]:
    for keyword in keywords:
        if (found := node.get(keyword)) is not None:
            yield from found if isinstance(found, list) else [found]


def _named(node: dict[str, Any], keywords: Iterable[str]) -> list[Any]:
    tables = (table for table in _under(node, keywords) if isinstance(table, dict))
    return [each for table in tables for each in table.values()]


def _keywords(errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[str]:
    for error in errors:
        yield str(error.schema_path[-1]) if error.schema_path else "false"
        # An optional field is an anyOf, with the real cause inside.
        for branch in getattr(error.kind, "context", ()):
            yield from _keywords(branch)
