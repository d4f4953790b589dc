"""Which steps can be taken in at once, and which could hold up an event loop."""

import msgspec

from sidecar.core.observation import Observation
from sidecar.core.redaction.redactor import candidates_in

# Each is what costs a millisecond or two when it is written to be slow.
_ARGUMENT_BYTES = 1024  # parsed as commands, and walked value by value
_CANDIDATES = 192  # places that look like a secret or a personal number
_JSON_VALUES = 1024
_SCHEMA_BYTES = 4096

_encode = msgspec.msgpack.Encoder().encode


def is_quick(observation: Observation) -> bool:
    """For a step of some tens of KiB. Plain text is cheap at that size, and structure is not."""
    spec, result = observation.spec, observation.result or ""
    try:
        arguments = _encode(observation.arguments)
        rest = _encode((result, observation.caller.goal, observation.trace))
        schema = _encode(spec.output_schema) if spec else b""
    except (UnicodeEncodeError, OverflowError, RecursionError):
        return False
    if len(arguments) > _ARGUMENT_BYTES or len(schema) > _SCHEMA_BYTES:
        return False
    if len(rest) <= _ARGUMENT_BYTES:
        return True
    values = result.count(",") if result.startswith(("{", "[")) else 0
    return values <= _JSON_VALUES and candidates_in(rest) <= _CANDIDATES
