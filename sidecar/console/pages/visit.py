"""What a page or an action is given, and what it gives back."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
from sqlalchemy import Connection

from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.console.pages.samples import Samples

T = TypeVar("T")

Said = dict[str, Any]  # an action's answer: `said` for the operator, and perhaps where to `go`


class Missing(Refusal):
    """What the address names is not in the log."""


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Visit:
    connection: Connection
    path: str
    fields: Mapping[str, str]  # the query, and an action's form
    who: str
    now: float
    samples: "Samples"

    @property
    def scope(self) -> str | None:
        return self.fields.get("scope")

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise Refusal(str(error).replace("`$.", "`")) from error

    def link(self, path: str, /, **fields: object) -> str:
        """Relative, so that the console works under any prefix. The scope carries over."""
        given = {"scope": self.scope} | fields
        query = urlencode({name: value for name, value in given.items() if value})
        return (path or "./") + (f"?{query}" if query else "")

    def here(self, /, **changes: object) -> str:
        return self.link(self.path, **{**self.fields, **changes})
