"""Figures and traffic as the commands and the report show them."""

from sidecar.core.printable import on_one_line
from sidecar.learning.evaluation import BASELINE, Row
from sidecar.learning.metrics import Rate

COLUMNS = ("Cases", "Accuracy", "False blocks", "Misses", "AUROC", "Miss@4%", "ECE", "p95 ms")
LEGEND = (
    "False blocks: good cases held or blocked. Misses: bad cases let through; a note catches an "
    "unusable result. In brackets, 95% intervals. Miss@4%: misses at the threshold that stops 4% "
    "of good cases. ECE: calibration error. A kind's row sets its bad cases against all good ones."
)


def title_of(row: Row) -> str:
    if row.judge == BASELINE:
        return BASELINE
    if row.part:
        return on_one_line(row.part)
    return f"policy {row.policy}" if row.policy else f"all policies: {row.judge}"


def cells_of(row: Row, *, by_kind: bool) -> list[str]:
    summary = row.summary
    # A kind's row shares its good cases with every other, so it shows only what is its own.
    own = summary.misses if row.part and by_kind else None
    return [
        f"{own.of if own else summary.steps:,}",
        "" if own else percent(summary.accuracy),
        "" if own else percent(summary.false_blocks),
        percent(summary.misses),
        _number(summary.auroc, ".3f"),
        _number(summary.misses_at_4_percent, ".1%"),
        "" if own else _number(summary.calibration_error, ".3f"),
        "" if own or row.judge == BASELINE else _number(summary.p95_ms, ".1f"),
    ]


def percent(rate: Rate | None) -> str:
    return f"{rate.rate:.1%} ({rate.low * 100:.1f}-{rate.high * 100:.1f})" if rate else "-"


def _number(value: float | None, format: str) -> str:
    return "-" if value is None else f"{value:{format}}"
