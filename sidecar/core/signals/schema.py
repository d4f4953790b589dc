"""A result against its JSON Schema."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import jsonschema_rs
import msgspec

_MISSING = {"required", "dependentRequired"}
_RANGE = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum", "const"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
_MAX_EXPANDED_NODES = 100_000
_LIST_ERRORS_BELOW_CHARS = 2**16  # a longer result is classed by its first error


def check_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError for a schema that is invalid or refers to another document."""
    if isinstance(problem := _validator(schema), str):
        raise ValueError(problem)


def schema_signals(
    schema: dict[str, Any], text: str | None, structured: Any = None
) -> dict[str, bool]:
    """All three schema signals. A server's schema that is of no use raises none of them."""
    validator = _validator(schema)
    broken = set() if isinstance(validator, str) else _broken(validator, text or "", structured)
    return {
        "schema_invalid": bool(broken),
        "missing_field": not _MISSING.isdisjoint(broken),
        "out_of_range": not _RANGE.isdisjoint(broken),
    }


def _broken(validator: jsonschema_rs.Validator, text: str, value: Any) -> set[str]:
    """The keywords that the result breaks."""
    try:
        value = msgspec.json.decode(text) if value is None else value
    except (ValueError, RecursionError):
        value = text
    try:
        if validator.is_valid(value):
            return set()
        if len(text) < _LIST_ERRORS_BELOW_CHARS:
            return set(_keywords(validator.iter_errors(value)))
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return set(_keywords([error]))
    except ValueError:  # what JSON cannot hold, such as a lone surrogate
        pass
    return {"type"}


def _validator(schema: dict[str, Any]) -> jsonschema_rs.Validator | str:
    """A validator, or why there is none."""
    try:
        return _compiled(msgspec.json.encode(schema))
    except (ValueError, TypeError, RecursionError) as error:
        return str(error)


@functools.lru_cache(maxsize=512)
def _compiled(document: bytes) -> jsonschema_rs.Validator | str:
    schema = msgspec.json.decode(document)
    if _expanded_size(schema, schema, {}) > _MAX_EXPANDED_NODES:
        return f"its references expand to over {_MAX_EXPANDED_NODES:,} nodes"
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000)
    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse, pattern_options=patterns)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).partition("\n")[0]


def _refuse(uri: str) -> NoReturn:
    raise ValueError("only references within the schema are followed")


def _keywords(errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[str]:
    for error in errors:
        yield str(error.schema_path[-1]) if error.schema_path else "false"
        # An optional field is an anyOf, with the real cause inside.
        for branch in getattr(error.kind, "context", ()):
            yield from _keywords(branch)


def _expanded_size(node: Any, root: Any, sizes: dict[str, int]) -> int:
    """A few references that each double the last would keep a validator busy for years."""
    if isinstance(node, list):
        return 1 + sum(_expanded_size(item, root, sizes) for item in node)
    if not isinstance(node, dict):
        return 1
    size = 1 + sum(_expanded_size(item, root, sizes) for item in node.values())
    if isinstance(pointer := node.get("$ref"), str):
        if pointer not in sizes:
            sizes[pointer] = 1
            target = root
            for part in pointer.split("/")[1:]:
                target = target.get(part) if isinstance(target, dict) else None
            sizes[pointer] = _expanded_size(target, root, sizes)
        size += sizes[pointer]
    return size
