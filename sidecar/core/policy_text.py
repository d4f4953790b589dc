"""YAML to a policy, with mistakes explained by key and remedy."""

import difflib
import re
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
import yaml
from msgspec import inspect

from sidecar.core.conditions import VARIABLE_NAMES, Condition
from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy, PolicyQuestion
from sidecar.core.signals.schema import check_schema

_BOOL, _FLOAT = "tag:yaml.org,2002:bool", "tag:yaml.org,2002:float"
_NOT_TEXT = re.compile(r"Expected `str.*`, got `(int|float|bool)`")
_CONDITION_KEY = re.compile(r"match|(\w+_)?if")


class _Loader(yaml.CSafeLoader):
    """Reads as people expect: `off`, `no` and dates are text, and so is every key."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [pair for pair in pairs if not pair[0].endswith((":bool", ":timestamp"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a key must be plain text", key.start_mark)
            if key.value in seen:
                problem = f"`{key.value}` is given twice; keep one"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


_Loader.add_implicit_resolver(_BOOL, re.compile(r"^(?i:true|false)$"), list("tTfF"))
_Loader.add_implicit_resolver(_FLOAT, re.compile(r"^\d+[eE][-+]?\d+$"), list("0123456789"))


def parse_policy(text: bytes | str) -> Policy:
    document = _load(text)
    for section in (document, *_as_list(document.get("rules"))):
        _spell_out_constants(section)
    if isinstance(document.get("questions"), dict):
        # One by one first, because an error inside a mapping does not name its key.
        for name, question in document["questions"].items():
            _convert(question, PolicyQuestion, f"questions.{name}")
    policy: Policy = _convert(document, Policy, "")
    for key, expression in policy.conditions.items():
        if "result" in _compile(key, expression).reads and policy.gate == "request":
            raise Refusal(
                f"{key}: a call has no `result` yet; read `args`, or use `gate: response`"
            )
    if policy.schema is not None:
        try:
            check_schema(policy.schema)
        except ValueError as error:
            raise Refusal(f"schema: {error}; write a self-contained JSON Schema") from error
    return policy


def _load(text: bytes | str) -> dict[str, Any]:
    try:
        _refuse_tags(text)
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        remedy = "Indent with spaces, and quote a value that starts with a symbol or holds `: `"
        if "\xa0" in (text if isinstance(text, str) else text.decode(errors="replace")):
            remedy = "The file has a no-break space, as pasted text may; make it a plain one"
        raise Refusal(f"line {_line(error.problem_mark)}: {error.problem}. {remedy}") from error
    except yaml.YAMLError as error:
        raise Refusal("this is not UTF-8 text; save the file as UTF-8") from error
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise Refusal("expected one policy, starting with `name:` and `gate:`")
    return {key: value for key, value in documents[0].items() if value is not None}


def _refuse_tags(text: bytes | str) -> None:
    """YAML would read `! signals.loop` as `signals.loop`, which means the opposite."""
    for event in yaml.parse(text, _Loader):
        if getattr(event, "tag", None):
            line = _line(event.start_mark)
            raise Refusal(f"line {line}: this value starts with `!`; put all of it in quotes")


def _line(mark: Any) -> int:
    return int(mark.line) + 1 if mark else 1


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _spell_out_constants(section: Any) -> None:
    """YAML reads `ask_if: false` as a boolean, but a condition is text."""
    if isinstance(section, dict):
        for key, value in section.items():
            if isinstance(value, bool) and _CONDITION_KEY.fullmatch(key):
                section[key] = str(value).lower()


def _compile(key: str, expression: str) -> Condition:
    try:
        return Condition(expression)
    except ValueError as error:
        unknown = re.search(r"undeclared reference to '(.+?)'", str(error))
        if unknown:
            remedy = _suggest(unknown[1], VARIABLE_NAMES)
            raise Refusal(f"{key}: unknown name `{unknown[1]}`; {remedy}") from error
        raise Refusal(f"{key}: {error}") from error


def _convert(value: Any, shape: type, prefix: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = place.rstrip("`")
        key = f"{prefix}{place}".lstrip(".")
        explained = _explain(problem, _expected_at(inspect.type_info(shape), place))
        raise Refusal(f"{key}: {explained}" if key else explained) from error


def _expected_at(expected: inspect.Type, place: str) -> inspect.Type:
    for name in re.findall(r"\.(\w+)|\[.*?\]", place):
        if isinstance(expected, inspect.StructType):
            expected = next(each.type for each in expected.fields if each.encode_name == name)
            continue
        listed = expected.type if isinstance(expected, inspect.Metadata) else expected
        if isinstance(listed, inspect.CollectionType):
            expected = listed.item_type
    return expected


def _explain(problem: str, expected: inspect.Type) -> str:
    named = re.search(r"(unknown|required) field `(.*)`", problem)
    if named and named[1] == "required":
        return f"`{named[2]}` is missing; add it"
    if named and isinstance(expected, inspect.StructType):
        keys = [each.encode_name for each in expected.fields]
        return f"unknown key `{named[2]}`; {_suggest(named[2], keys)}"
    for each in expected.types if isinstance(expected, inspect.UnionType) else [expected]:
        if isinstance(each, inspect.LiteralType):
            return f"{problem}; use one of {', '.join(map(str, each.values))}"
        if isinstance(each, inspect.Metadata) and each.extra_json_schema:
            return f"not valid; write {each.extra_json_schema['description']}"
    if problem.startswith("Expected `array`"):
        return f"{problem}; write a list, in square brackets or with a dash before each item"
    return f"{problem}; put it in quotes" if _NOT_TEXT.fullmatch(problem) else problem


def _suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.75)
    return f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(known)}"
