"""Diagnostics: structlog, on standard error."""

import logging
import sys
from typing import TYPE_CHECKING, Annotated, Literal

from sidecar.cli.options import option

if TYPE_CHECKING:
    from structlog.typing import EventDict, Processor

LogFormat = Annotated[
    Literal["auto", "text", "json"],
    option("log-format", "`auto` is text on a terminal and JSON elsewhere."),
]


def set_up_logging(format: LogFormat = "auto") -> None:
    import structlog

    on_terminal = sys.stderr.isatty()
    as_text = format == "text" or (format == "auto" and on_terminal)
    labels: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _without_messages,
    ]
    render = (
        structlog.dev.ConsoleRenderer(colors=on_terminal, pad_event_to=0)
        if as_text
        else structlog.processors.JSONRenderer(ensure_ascii=False)
    )
    # Through the standard library, whose handlers outlast a full disk and carry aiohttp's lines.
    structlog.configure(
        processors=[*labels, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: logging.getLogger("graygate"),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=labels, processor=render)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("graygate").setLevel(logging.INFO)


def _without_messages(_: object, __: str, event: "EventDict") -> "EventDict":
    """An exception as its type and frames. Its message may quote traffic, secrets included."""
    raised = event.pop("exc_info", None)
    error = sys.exception() if raised is True else raised
    if isinstance(error, tuple):
        error = error[1]
    if isinstance(error, BaseException):
        event["event"] = str(event["event"]).partition("\n")[0]  # asyncio adds the message below
        event["exception"] = _trace(error)
    return event


def _trace(error: BaseException) -> str:
    import traceback

    own = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return "\n".join([own, *map(_trace, inner)])
