"""CEL conditions, and the facts of a step that they read."""

import json
import math
import re
from typing import Any, get_args

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from msgspec import structs

from sidecar.core.observation import Observation
from sidecar.core.signals import Signals
from sidecar.core.step import Step

_SCALARS = {bool: cel.Type.BOOL, int: cel.Type.INT, float: cel.Type.DYN, str: cel.Type.STRING}
_SIGNAL_DEFAULTS = structs.asdict(Signals())

# Declaring each signal by its full name makes a misspelt one a compile error.
_VARIABLES = {
    **dict.fromkeys(("tool", "server", "kind", "goal", "result"), cel.Type.STRING),
    "args": cel.Type.DYN,
    "session.id": cel.Type.STRING,
    "session.source": cel.Type.STRING,
    "session.calls": cel.Type.INT,
    **{
        f"signals.{each.name}": (
            cel.Type.List(cel.Type.STRING) if get_args(each.type) else _SCALARS[each.type]
        )
        for each in structs.fields(Signals)
    },
}
VARIABLE_NAMES = tuple(_VARIABLES)
CONTENT = frozenset({"args", "goal", "result", "result as JSON"})  # the facts that get redacted

_EXTENSIONS = [ext_strings.ExtStrings()]
_RESULT_AS_TEXT = cel.NewEnv(variables=_VARIABLES, extensions=_EXTENSIONS)
_RESULT_AS_JSON = cel.NewEnv(
    variables=_VARIABLES | {"result": cel.Type.DYN}, extensions=_EXTENSIONS
)
_WORD = re.compile(r"\b(?:(?:signals|session)\s*\.\s*)?\w+")
_PATTERN = re.compile(r"""\.matches\(\s*([rR]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\s*\)""")
_STATUS = re.compile(r"^[A-Z_]+: ")
_UNREADABLE = re.compile("[\0\ud800-\udfff]")


class ConditionFailure(Exception):
    """A condition has no answer for this step."""


class Facts(dict[str, Any]):
    """What conditions read, worked out on first use: the raw traffic if given, else the step."""

    def __init__(self, step: Step, raw: Observation | None = None) -> None:
        self.step = step
        self.raw = raw

    def __missing__(self, name: str) -> Any:
        self[name] = value = self._work_out(name)
        return value

    def _work_out(self, name: str) -> Any:
        step, source = self.step, self.raw or self.step
        if name.startswith("signals."):
            signal = name.removeprefix("signals.")
            return step.signals.get(signal, _SIGNAL_DEFAULTS[signal])
        match name:
            case "args":
                return {} if source.arguments is None else _readable(source.arguments)
            case "result":
                return _readable(source.result or "")
            case "result as JSON":
                structured = self.raw and self.raw.structured
                return _readable(_parsed(source.result) if structured is None else structured)
            case "goal":
                return _readable((self.raw and self.raw.caller.goal) or step.goal or "")
            case "session.id":
                return step.session
            case "session.source":
                return step.session_source or ""
            case "session.calls":
                return step.session_calls
        return getattr(step, name)


class Condition:
    """One compiled expression. `result` is text, unless the expression reaches into it."""

    def __init__(self, source: str) -> None:
        self._words = {"".join(word.split()) for word in _WORD.findall(source)}
        names = _RESULT_AS_TEXT if _compiles(_RESULT_AS_TEXT, source) else _RESULT_AS_JSON
        try:
            self._program = names.compile(source)
        except RuntimeError as error:
            problem = re.sub(r"\S*INVALID_ARGUMENT\S*|ERROR: <input>:\d+:\d+:", "", str(error))
            raise ValueError(problem.strip()) from error
        if self._program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError("this is neither true nor false; compare it with something")
        for pattern in _PATTERN.findall(source):  # CEL would find a bad one only in use
            tried = names.compile(f"''.matches({pattern})").eval(data={}).value()
            if isinstance(tried, str):
                raise ValueError(tried.removeprefix("INVALID_ARGUMENT: "))

        # Renaming a word breaks the expression if it is a variable, and not if it is a field.
        self.reads = {
            name: name
            for name in self._words.intersection(VARIABLE_NAMES)
            if "." in name or not _compiles(names, re.sub(rf"\b{name}\b", f"{name}_", source))
        }
        if names is _RESULT_AS_JSON:
            self.reads["result"] = "result as JSON"

    def holds(self, facts: Facts) -> bool:
        try:
            outcome = self._program.eval(data={name: facts[to] for name, to in self.reads.items()})
        except RecursionError:
            raise ConditionFailure("the JSON is nested too deeply") from None
        except RuntimeError as error:
            raise ConditionFailure(self._without_values(str(error))) from None
        if isinstance(value := outcome.value(), bool):
            return value
        if outcome.type() == cel.Type.ERROR:
            raise ConditionFailure(self._without_values(value))
        raise ConditionFailure("neither true nor false")

    def _without_values(self, message: str) -> str:
        """CEL names the value at fault after a colon, bare, where redaction could not tell it."""
        message = _STATUS.sub("", message)
        cause, _, detail = message.partition(":")
        harmless = cause.startswith("No matching overloads") or detail.strip(' "') in self._words
        return message if harmless else cause.strip()


def _compiles(names: cel.Env, source: str) -> bool:
    try:
        names.compile(source)
    except RuntimeError:
        return False
    return True


def _parsed(text: str | None) -> Any:
    """Text that is not JSON has no fields, so `has(result.x)` is false for it."""
    try:
        return json.loads(text or "")
    except json.JSONDecodeError:
        return {}
    except ValueError:
        raise ConditionFailure("a number in the JSON is too long") from None


def _readable(value: Any) -> Any:
    """CEL stops reading text at a NUL, refuses huge integers and finds NaN below every limit."""
    if isinstance(value, str):
        return _UNREADABLE.sub("", value)
    if isinstance(value, dict):
        fields = {_readable(key): _readable(each) for key, each in value.items()}
        if len(fields) < len(value):
            raise ConditionFailure("two keys differ only in characters that cannot be read")
        return fields
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(str(value))
    return None if isinstance(value, float) and math.isnan(value) else value
