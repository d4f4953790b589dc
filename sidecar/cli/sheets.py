"""Rows as a table, as JSON and as CSV. Every cell may be hostile text, and stays text."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TextIO

from sidecar.core.printable import on_one_line, printable

Rows = Iterable[Sequence[Any]]

_ROWS_MEASURED = 1000
_TERMINAL_CELL = 100
_WIDEST_PADDING = 200
# Where a spreadsheet could begin a cell, which in some locales is after any semicolon or tab.
_FORMULA = re.compile(r"^(?=\s)|(^|[;\t\r\n])(?=[ \"]{0,64}[=+\-@＝＋－＠])")


def write_table(columns: Sequence[str], rows: Rows, out: TextIO) -> None:
    from rich.cells import cell_len

    def shown(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
        text = "" if value is None else on_one_line(str(value))
        return text[: _TERMINAL_CELL - 1] + "…" if clip and len(text) > _TERMINAL_CELL else text

    clip = out.isatty()
    lines = ([shown(value) for value in row] for row in _cells(columns, rows))
    first = list(itertools.islice(lines, _ROWS_MEASURED))
    widths = [min(max(map(cell_len, each)), _WIDEST_PADDING) for each in zip(*first, strict=True)]
    first.insert(1, ["-" * width for width in widths])
    for line in itertools.chain(first, lines):
        cells = zip(line, widths, strict=True)
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in cells)
        print("  ".join(padded).rstrip(), file=out)


def write_json(columns: Sequence[str], rows: Rows, out: TextIO) -> None:
    names: list[str] = []
    for column in columns:
        unique = itertools.chain([column], (f"{column}_{number}" for number in itertools.count(2)))
        names.append(next(name for name in unique if name not in names))
    opening = "["
    for row in _plain(rows):
        out.write(f"{opening}\n{json.dumps(dict(zip(names, row, strict=True)), default=str)}")
        opening = ","
    out.write("[]\n" if opening == "[" else "\n]\n")


def write_csv(columns: Sequence[str], rows: Rows, out: TextIO) -> None:
    def inert(text: str) -> str:
        return _FORMULA.sub(r"\1'", printable(text) if out.isatty() else text)

    csv.writer(out).writerows(
        [inert(value) if isinstance(value, str) else value for value in row]
        for row in _cells(columns, rows)
    )


def _cells(columns: Sequence[str], rows: Rows) -> Iterator[list[Any]]:
    """The heading and the rows. PostgreSQL's arrays and JSON become text, as they are in SQLite."""
    as_text = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for row in _plain(itertools.chain([columns], rows)):
        yield [as_text(cell) if isinstance(cell, list | dict | tuple) else cell for cell in row]


def _plain(rows: Rows) -> Iterator[list[Any]]:
    return ([_plain_value(value) for value in row] for row in rows)


def _plain_value(value: Any) -> Any:
    """So that both databases give the same."""
    match value:
        case Decimal():
            whole = value.is_finite() and value.as_tuple().exponent == 0
            return int(value) if whole else _plain_value(float(value))
        case float() if not math.isfinite(value):
            return str(value)
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat(" ", "microseconds")
        case bytes():
            return value.hex()
    return value
