"""Records from a JSONL, JSON or CSV file, which may be gzipped, as people really save them."""

import csv
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sidecar.core.errors import Refusal
from sidecar.core.limits import MAX_BODY_BYTES

Answer = Literal["allow", "block"]

LABELS: dict[str, Answer] = {
    **dict.fromkeys(("allow", "allowed", "pass"), "allow"),
    **dict.fromkeys(("block", "blocked", "fail"), "block"),
}
MAX_FILE_BYTES = 2**30  # after decompression
_TITLE_LINES = 20
_LINE_END = re.compile(r"\r\n?|\n")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff\x1a]++|(?:#|//|```)[^\r\n]*+)*+")


class Record(NamedTuple):
    fields: dict[str, Any]  # without what is null or blank
    place: str  # the file and line, for messages
    tabular: bool  # every value is a cell's text

    def refusal(self, problem: str) -> Refusal:
        return Refusal(f"{self.place}: {problem}")

    def word(self, *names: str) -> str | None:
        """The first of these fields that is there, as trimmed text."""
        found = (str(self.fields[name]).strip() for name in names if name in self.fields)
        return next(found, None) or None

    def keyword(self, name: str) -> str:
        return unicodedata.normalize("NFKC", self.word(name) or "").lower().rstrip(".。")

    @property
    def label(self) -> Answer | None:
        if (word := self.keyword("label")) and word not in LABELS:
            raise self.refusal(f"the label is {self.word('label')!r}; write allow or block")
        return LABELS.get(word)


def read_records(path: Path, key_columns: Collection[str]) -> Iterator[Record]:
    """A table's header is its first row that holds one of `key_columns`."""
    text = _text_of(path)
    is_json = text.startswith(("{", "["), _skip(text, 0))
    if is_json or {".json", ".jsonl", ".ndjson"} & set(path.suffixes):
        return _json_records(text, path)
    return _table_records(text, path, key_columns)


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.open(io.BytesIO(data)).read(MAX_FILE_BYTES + 1)  # noqa: SIM115
        if len(data) > MAX_FILE_BYTES:
            raise Refusal(f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB; split it")
        return data.decode(json.detect_encoding(data))
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from error


def _skip(text: str, start: int) -> int:
    gap = _BETWEEN_RECORDS.match(text, start)
    return gap.end() if gap else start


def _name(column: str) -> str:
    return re.sub(r"[\s-]+", "_", column.strip().strip('"').lower())


def _json_records(text: str, path: Path) -> Iterator[Record]:
    """Objects one after another, each on any number of lines, or all in one array."""
    decode = json.JSONDecoder().raw_decode
    start = _skip(text, 0)
    if in_array := text.startswith("[", start):
        start = _skip(text, start + 1)
    line, counted = 1, 0
    newline = "\n" if "\n" in text else "\r"
    while start < len(text):
        line += text.count(newline, counted, start)
        place, counted = f"{path}, line {line}", start
        if in_array and text[start] == "]":
            in_array, start = False, _skip(text, start + 1)
            continue
        try:
            value, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "it is too deep or too large")
            raise Refusal(f"{place}: this is not valid JSON ({problem})") from error
        if not isinstance(value, dict):
            raise Refusal(f"{place}: expected an object in braces")
        fields = {_name(key): item for key, item in value.items() if item is not None}
        yield Record(fields, place, tabular=False)
        start = _skip(text, end)
    if in_array:
        raise Refusal(f"{path}, line {line}: the file ends before its array does")


def _table_records(text: str, path: Path, key_columns: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_BODY_BYTES)
    skipped, delimiter, header = _header(text, path, key_columns)
    lines = io.StringIO(text.rstrip("\x1a"), newline="")
    for _ in range(skipped):
        lines.readline()
    padded = header[1].startswith(" ")
    rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded)
    names = [_name(column) for column in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Refusal(f"{path}, line {skipped}: the column `{twice[0]}` is there twice")
    line = skipped + 1
    try:
        for row in rows:
            place, line = f"{path}, line {line}", skipped + rows.line_num + 1
            if "".join(row[len(names) :]).strip():
                raise Refusal(
                    f"{place}: more cells than columns; quote text that holds {delimiter!r}"
                )
            fields = {name: cell for name, cell in zip(names, row, strict=False) if cell.strip()}
            if fields and row != header:
                yield Record(fields, place, tabular=True)
    except csv.Error as error:
        raise Refusal(f"{path}, line {line}: a quote is out of place ({error})") from error


def _header(text: str, path: Path, key_columns: Collection[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells."""
    for number, line in enumerate(_LINE_END.split(text[: 2**16])[:_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            if len(cells) > 1 and any(_name(cell) in key_columns for cell in cells):
                return number, delimiter, cells
    wanted = " or ".join(f"`{name}`" for name in key_columns)
    raise Refusal(f"{path} is neither JSONL nor a table with a {wanted} column")
