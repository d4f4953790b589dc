"""A plain HTTP call's path, query and body, as one set of arguments."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from sidecar.protocols.body import Body, NotJson, Unreadable, parse_json
from sidecar.protocols.copies import is_binary

Pairs = list[tuple[str, Any]]

MAX_FORM_FIELDS = 10_000
MAX_FORM_PARTS = 1_000

_FORM = "application/x-www-form-urlencoded"
_FIELD_NAME = re.compile(r"[\w.\[\]-]+")
_BOUNDARY, _PART_NAME, _FILENAME = (
    re.compile(rf'(?i);\s*+{name}="?((?<=")[^"\r\n]*|[^";\s]+)')
    for name in ("boundary", "name", "filename")
)
_PART_TYPE = re.compile(r"(?i)\ncontent-type:(.*)")
# Servers differ on these: a bare LF that ends the head, a second name, and a value in a code.
_AMBIGUOUS_PART = re.compile(
    r"(?i)\n\r?\n|;\s*+name\*|content-transfer-encoding:(?![ \t]*+(binary|[78]bit))"
)
_OPENS_AS_JSON = re.compile(r'[\s\[]*+\{\s*+"')


def merge(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name with different values gets them all, since servers differ on which one counts."""
    found: dict[str, list[Any]] = {}
    for name, value in pairs:
        values = found.setdefault(name, [])
        if len(values) == 1 and str(values[0]) == str(value):
            values.clear()
        values.append(value)
    return {name: values if values[1:] else values[0] for name, values in found.items()}


def form_fields(text: str) -> Pairs:
    try:
        return list(parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS))
    except ValueError:
        raise Unreadable(f"the form has more than {MAX_FORM_FIELDS:,} fields") from None


def body_fields(body: Body) -> tuple[Pairs, float]:
    """The body's fields, and the share of it that is text."""
    if body.binary:
        return [], 0.0
    if not (body.data or body.fault):
        return [], 1.0
    media_type = body.content_type.partition(";")[0].strip().lower()
    try:
        value = body.json()
    except NotJson:
        if media_type == "multipart/form-data":
            return _multipart_fields(body)
        return [pair for text in body.texts() for pair in _text_fields(text, media_type)], 1.0
    fields = list(value.items()) if isinstance(value, dict) else [("body", value)]
    if media_type == _FORM:  # curl labels JSON so, and one body can be both
        fields += [pair for pair in form_fields(body.texts()[-1]) if _FIELD_NAME.fullmatch(pair[0])]
    return fields, 1.0


def _text_fields(text: str, media_type: str) -> Pairs:
    if media_type.endswith(("ndjson", "jsonl")):
        values = parse_json("[" + ",".join(filter(str.strip, text.split("\n"))) + "]")
        return [("body", values)]
    if media_type.endswith("json") or _OPENS_AS_JSON.match(text):
        raise Unreadable("the body is not valid JSON")  # a lenient server may run it all the same
    return form_fields(text) if media_type == _FORM else [("body", text)]


def _multipart_fields(body: Body) -> tuple[Pairs, float]:
    """The standard library's reader is for mail, and takes quadratic time on some headers."""
    boundaries = _BOUNDARY.findall(body.content_type)
    delimiter = f"\r\n--{''.join(boundaries)}".encode(errors="replace")
    pieces = (b"\r\n" + body.data).split(delimiter, MAX_FORM_PARTS + 1)
    parts, closed = pieces[1:-1], len(pieces) > 1 and pieces[-1].strip() == b"--"
    hides_a_part = any(delimiter[1:] in piece for piece in pieces)  # after a bare LF
    if len(boundaries) != 1 or hides_a_part or not closed:
        raise Unreadable(f"the form is malformed, or has more than {MAX_FORM_PARTS:,} parts")
    fields: Pairs = []
    unread = 0
    for part in parts:
        head, _, data = part.partition(b"\r\n\r\n")
        labels = head.decode(errors="replace")
        names, filenames = _PART_NAME.findall(labels), _FILENAME.findall(labels)
        if len(names) != 1 or _AMBIGUOUS_PART.search(labels):
            raise Unreadable("a part of the form is malformed")
        if filenames and is_binary(data, "".join(_PART_TYPE.findall(labels))):
            unread += len(data)
            data = filenames[0].encode()
        fields.append((names[0], data.decode(errors="replace")))
    return fields, 1 - unread / len(body.data)
