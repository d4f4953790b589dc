"""What agents send to the check API. Workflow tools put JSON in strings, so that is read too."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, structs

from sidecar.core.errors import Refusal
from sidecar.core.observation import Caller, Observation, ToolSpec, Turn
from sidecar.core.signals.schema import check_schema
from sidecar.protocols.body import NotJson, parse_json
from sidecar.protocols.caller import read_caller
from sidecar.protocols.llm.content import as_text

SERVER = "check-api"
MAX_OPTIONS = 100

_TOOL_KEYS = ("tool", "tool_name", "name", "action", "type")
_ARGUMENT_KEYS = (
    "arguments",
    "args",
    "parameters",
    "params",
    "input",
    "tool_input",
    "action_input",
)
_WRITTEN_CALL = re.compile(r"([\w.-]+)(?:\((.*)\))?", re.DOTALL)
_LONGEST_WRITTEN_CALL = 2**16
_SCHEMA_KEYS = {"$schema", "$ref", "anyOf", "oneOf", "properties", "required"}
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")

Json = dict[str, Any]


class Action(NamedTuple):
    tool: str
    arguments: Any
    server: str = SERVER


class _Check(Struct, kw_only=True):
    task_goal: str | None = None
    session: str | int | None = None

    def caller(self, headers: Mapping[str, str]) -> Caller:
        caller = read_caller(headers)
        if self.session not in (None, ""):
            caller = structs.replace(caller, session=str(self.session), session_source="check")
        if self.task_goal:
            caller = structs.replace(caller, goal=self.task_goal, goal_source="check")
        return caller


class PreJudge(_Check, kw_only=True):
    candidate_action: str | Json
    current_state: Any = None
    alternatives: str | list[str | Json] | None = None

    def observation(self, headers: Mapping[str, str]) -> Observation:
        action, caller = read_action(self.candidate_action), self.caller(headers)
        return Observation(
            gate="request",
            server=action.server,
            tool=action.tool,
            arguments=action.arguments,
            caller=caller,
            trace=_progress(self.current_state) or _nothing_earlier(caller),
        )

    def listed_alternatives(self) -> list[Any]:
        return _options("alternatives", _unwrapped(self.alternatives) or [])


class PostReview(_Check, kw_only=True):
    actual_result: Any
    expected_result: Any = None
    candidate_action: str | Json | None = None

    def observation(self, headers: Mapping[str, str]) -> Observation:
        action, caller = read_action(self.candidate_action or "action"), self.caller(headers)
        expected, actual = _unwrapped(self.expected_result), self.actual_result
        wanted = f"The result should be: {as_text(expected)}" if expected else None
        # Within a session, a goal that changed with every step would look like a new task.
        if expected and not (caller.goal or caller.session):
            caller = structs.replace(caller, goal=as_text(expected), goal_source="check")
        return Observation(
            gate="response",
            server=action.server,
            tool=action.tool,
            arguments=action.arguments,
            caller=caller,
            spec=ToolSpec(description=wanted, output_schema=_schema(expected)),
            result="" if actual is None else as_text(actual),
            structured=None if isinstance(actual, str) else actual,
            trace=_nothing_earlier(caller),
        )


class Route(_Check, kw_only=True):
    message: Annotated[str, Meta(min_length=1)]
    tools: Any = None
    intents: Any = None
    candidates: Any = None
    min_confidence: Annotated[float, Meta(ge=0, le=1)] = 0.7

    def observation(self, headers: Mapping[str, str]) -> Observation:
        """As it stands until a target has been chosen."""
        caller = self.caller(headers)
        return Observation(
            gate="request", kind="route", server=SERVER, tool="main model", caller=caller
        )

    def targets(self) -> dict[str, str | None]:
        """Each name with its description."""
        given = _unwrapped(self.tools or self.intents or self.candidates)
        if not given:
            raise Refusal("list what to choose from in `tools` or `intents`")
        if isinstance(given, dict):
            given = [{"name": name, "description": text} for name, text in given.items()]
        return dict(map(_target, _options("tools", given)))


def read_action(given: str | Json) -> Action:
    """A call as frameworks write one, as `name(...)`, or an action described in words."""
    fields = _unwrapped(given)
    if not fields:
        raise Refusal("`candidate_action` is empty; give a call, or describe the action")
    if not isinstance(fields, dict):
        if not (written := _WRITTEN_CALL.fullmatch(as_text(given).strip())):
            return Action("action", {"input": given})
        return Action(written[1], _keywords(written[2] or "") or _arguments(written[2]))
    if isinstance(fields.get("function"), dict):
        fields = fields["function"]
    named = next((key for key in _TOOL_KEYS if _is_name(fields.get(key))), None)
    listed = next((key for key in _ARGUMENT_KEYS if fields.get(key) is not None), None)
    if listed and named:
        arguments = _arguments(fields[listed])
    else:
        arguments = {key: value for key, value in fields.items() if key != named}
    server = fields["server"] if _is_name(fields.get("server")) else SERVER
    return Action(fields[named] if named else "action", arguments, server)


def _keywords(text: str) -> Json | None:
    """The arguments in `path="/tmp", force=True`."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(f"f({text[:_LONGEST_WRITTEN_CALL]})", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords) if len(text) <= _LONGEST_WRITTEN_CALL:
                values = {each.arg: ast.literal_eval(each.value) for each in keywords}
                return dict(parse_json(json.dumps(values)))
    return None


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _arguments(given: Any) -> Json:
    value = _unwrapped(given)
    if value is None or value == "":
        return {}
    return value if isinstance(value, dict) else {"input": value}


def _unwrapped(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(NotJson):
            return parse_json(value)
    return value


def _progress(given: Any) -> tuple[Turn, ...]:
    state = _unwrapped(given)
    if not state:
        return ()
    if isinstance(state, list) and all(isinstance(s, dict) and "result" in s for s in state):
        return tuple(map(_turn, state))
    return (Turn("current_state", "{}", as_text(state)),)


def _turn(step: Json) -> Turn:
    action = read_action({key: step[key] for key in step if key != "result"} or "action")
    return Turn(action.tool, as_text(action.arguments), as_text(step["result"]))


def _nothing_earlier(caller: Caller) -> tuple[Turn, ...] | None:
    """Without a session, the steps that the gate remembers may be anybody's."""
    return None if caller.session else ()


def _schema(expected: Any) -> Json | None:
    """An object is a JSON Schema, or else an example whose fields the result must have."""
    if not (expected and isinstance(expected, dict)):
        return None
    if _SCHEMA_KEYS.isdisjoint(expected) and expected.get("type") not in _SCHEMA_TYPES:
        return {"type": "object", "required": list(expected)}
    try:
        check_schema(expected)
    except ValueError as error:
        raise Refusal(f"`expected_result` is not a valid JSON Schema: {error}") from None
    return expected


def _options(field: str, given: Any) -> list[Any]:
    if not isinstance(given, list) or len(given) > MAX_OPTIONS:
        raise Refusal(f"`{field}` must be a list of at most {MAX_OPTIONS}")
    return given


def _target(given: Any) -> tuple[str, str | None]:
    fields = given.get("function", given) if isinstance(given, dict) else {"name": given}
    if not (isinstance(fields, dict) and _is_name(fields.get("name"))):
        raise Refusal("each tool or intent must be a name, or an object with a `name`")
    description = fields.get("description")
    return fields["name"], as_text(description) if description else None
