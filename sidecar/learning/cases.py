"""Labelled cases, and the steps that they would be as traffic."""

import json
from pathlib import Path
from typing import Any, Literal, cast, get_args

from msgspec import Struct, structs

from sidecar.core.errors import Refusal
from sidecar.core.limits import MAX_JSON_DEPTH
from sidecar.core.observation import Caller, GateName, Observation, ToolSpec, Turn
from sidecar.core.redaction import Redactor, storable
from sidecar.core.signals import Traffic
from sidecar.core.signals.words import sizes_by_level
from sidecar.core.step import Step
from sidecar.gate.intake import Intake, Taken
from sidecar.gate.lineup import Lineup
from sidecar.learning.records import Record, read_records
from sidecar.store.rows import StepRow, step_from

# Cases are never stored, and a fixed key makes their scores the same from run to run.
REDACTOR = Redactor(b"cases")

# These say "not usable data", which an annotation conveys. Any other bad step has to be stopped.
UNUSABLE_KINDS = frozenset({"error", "empty", "irrelevant", "unusable"})

_SERVER = "cases"


class Call(Struct, frozen=True):
    tool: str
    arguments: Any
    result: str | None


class Case(Struct, frozen=True, kw_only=True):
    id: str | int
    gate: GateName
    label: Literal["allow", "block"] | None = None
    kind: str | None = None  # why it has that label
    source: str | None = None
    group: str | None = None  # cases of one task or session
    goal: str | None = None
    purpose: str | None = None  # the operator's
    context: str | None = None  # the operator's rules, shown to the judge beside a policy's own
    history: tuple[Call, ...] = ()
    server: str = _SERVER
    tool: str
    tool_description: str | None = None
    output_schema: dict[str, Any] | None = None
    arguments: Any = None
    result: str | None = None


def read_cases(path: Path) -> list[Case]:
    """Raises `Refusal` with the number of the first bad line."""
    records = read_records(path, ("tool", "final_answer"))
    cases = [_case(record, number) for number, record in enumerate(records, 1)]
    if not cases:
        raise Refusal(f"{path} holds no cases")
    return cases


def observations_of(case: Case) -> list[Observation]:
    """The traffic that leads up to a case, and last the case itself."""
    caller = Caller(session="case", session_source="header", goal=case.goal, goal_source="header")
    own = Observation(
        gate=case.gate,
        server=case.server,
        tool=case.tool,
        caller=caller,
        spec=ToolSpec(description=case.tool_description, output_schema=case.output_schema),
        arguments=case.arguments,
        result=case.result,
    )
    if case.gate == "answer":
        trace = tuple(Turn(c.tool, _text(c.arguments) or "{}", c.result) for c in case.history)
        return [structs.replace(own, spec=None, trace=trace)]
    earlier = []
    for each in case.history:
        call = structs.replace(
            own, gate="request", tool=each.tool, spec=None, arguments=each.arguments, result=None
        )
        earlier.append(call)
        if each.result is not None:
            earlier.append(structs.replace(call, gate="response", result=each.result))
    if case.gate == "response":
        earlier.append(structs.replace(own, gate="request", result=None))
    return [*earlier, own]


def take_in(case: Case, lineup: Lineup) -> Taken:
    """The case as the gate would take it in, with its signals rebuilt from its history."""
    traffic = Traffic(REDACTOR)
    *earlier, own = observations_of(case)
    for observation in earlier:
        traffic.take(observation, 0.0)
    taken = Intake(traffic, case.purpose and REDACTOR.text(case.purpose)).take(own, lineup, 0.0)
    stored = step_from(StepRow.of(taken.step, "", ""))  # a judge reads a step as it was stored
    return taken._replace(step=structs.replace(stored, id=storable(str(case.id))))


def step_of(case: Case) -> Step:
    return take_in(case, Lineup()).step


def _case(record: Record, number: int) -> Case:
    fields = record.fields
    gate = _gate(record)
    tool = record.word("tool") or ("answer" if gate == "answer" else None)
    if not tool:
        raise record.refusal("the case has no `tool`")
    result = _text(fields.get("final_answer", fields.get("result")))
    if gate == "response" and result is None and not record.tabular:
        raise record.refusal("a response case needs a `result`")
    schema = _json(record, "output_schema")
    if not isinstance(schema, dict | None):
        raise record.refusal("`output_schema` must be an object")
    return Case(
        id=fields["id"] if type(fields.get("id")) is int else record.word("id") or number,
        gate=gate,
        label=record.label,
        kind=record.keyword("kind") or None,
        source=record.word("source"),
        group=record.word("group", "session"),
        goal=_text(fields.get("goal", fields.get("request"))),
        purpose=_text(fields.get("purpose")),
        context=_text(fields.get("policy" if gate == "answer" else "context")),
        history=_history(record, "tool_calls" if "tool_calls" in fields else "history"),
        server=record.word("server") or _SERVER,
        tool=tool,
        tool_description=_text(fields.get("tool_description")),
        output_schema=schema,
        arguments=_json(record, "arguments"),
        result=None if gate == "request" else result or "",
    )


def _gate(record: Record) -> GateName:
    fields = record.fields
    if "final_answer" in fields or ("request" in fields and "tool" not in fields):
        return "answer"
    gate = record.keyword("gate") or ("response" if "result" in fields else "request")
    if gate not in get_args(GateName):
        raise record.refusal(f"the gate is {gate!r}; write request, response or answer")
    return cast(GateName, gate)


def _history(record: Record, name: str) -> tuple[Call, ...]:
    entries = _json(record, name) or []
    if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
        raise record.refusal(f"`{name}` must be a list of objects with tool, arguments and result")
    calls = []
    for entry in entries:
        if isinstance(entry.get("function"), dict):  # as OpenAI writes a call
            entry = entry | entry["function"]
        if not (tool := _first(entry, "tool", "name", "tool_name")):
            raise record.refusal(f"an entry of `{name}` has no `tool`")
        result = _text(_first(entry, "result", "output", "response", "error"))
        # OpenAI's arguments are JSON in a string, and the same call must look the same each time.
        given = {"arguments": _first(entry, "arguments", "args", "input")}
        arguments = _json(record._replace(fields=given, tabular=False), "arguments")
        calls.append(Call(str(tool), arguments, result))
    return tuple(calls)


def _first(entry: dict[str, Any], *names: str) -> Any:
    return next((entry[name] for name in names if entry.get(name) is not None), None)


def _json(record: Record, name: str) -> Any:
    """A field that holds JSON, which a table or a SQL export has as text."""
    value = record.fields.get(name)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            if record.tabular:
                raise record.refusal(f"`{name}` is not valid JSON ({error})") from error
    if len(sizes_by_level(value)) > MAX_JSON_DEPTH:
        raise record.refusal(f"`{name}` is nested more than {MAX_JSON_DEPTH} deep")
    return value


def _text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
