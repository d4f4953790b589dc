"""Templates, and the filters that they use."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from markupsafe import Markup

from sidecar.console.pages import hostile
from sidecar.rollout import words
from sidecar.store.backlog import id_floor

_LONGEST_TEXT = 4000


def _shown(value: Any) -> Any:
    """Every value passes here, so that no template can forget that it may be traffic."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return hostile.visible(hostile.clip(value, _LONGEST_TEXT))
    return "" if value is None else value


def _phrase(text: str) -> Markup:
    """One of our own sentences, whose backticks set off commands."""
    parts = enumerate(map(_shown, text.split("`")))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def utc(at: float, format: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(format)


def _compact(number: float) -> str:
    size, suffix = next(each for each in ((1e6, "M"), (1e3, "k"), (0, "")) if number >= each[0])
    return f"{round(number / (size or 1), 1):g}{suffix}"


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clip": hostile.clip,
        "compact": _compact,
        "excerpt": hostile.excerpt,
        "id_floor": id_floor,
        "indented": hostile.indented,
        "number": "{:,}".format,
        "percent": words.percent,
        "phrase": _phrase,
        "plural": words.plural,
        "traffic": lambda text, length: hostile.as_html(hostile.clip(text, length)),
        "utc": utc,
    }
    return environment


_ENVIRONMENT = _environment()


def render(template: str, /, **values: Any) -> str:
    return _ENVIRONMENT.get_template(f"{template}.html").render(values)
