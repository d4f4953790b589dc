"""Warnings from the code that runs a model.

A worker only passes them to its parent, and is spared the megabytes of importing structlog.
"""

from collections.abc import Callable
from typing import Any

forward: Callable[[str, dict[str, Any]], None] | None = None  # set in a worker


def warn(event: str, **fields: Any) -> None:
    if forward:
        forward(event, fields)
    else:
        import structlog

        structlog.get_logger().warning(event, **fields)
