"""Saved queries: files of SQL that runs on both databases.

A file opens with a comment that asks its question, and then one for each parameter, such as
`-- since = 7d`. A parameter without a default is required.
"""

import functools
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

from sidecar.core.errors import Refusal
from sidecar.core.policy import seconds

_PARAMETER = re.compile(r"^-- (\w+) =[ ]?(.*)$", re.MULTILINE)


class SavedQuery(NamedTuple):
    name: str
    sql: str

    @property
    def question(self) -> str:
        return self.sql.partition("\n")[0].removeprefix("-- ")

    @property
    def defaults(self) -> dict[str, str]:
        return dict(_PARAMETER.findall(self.sql))

    @property
    def usage(self) -> str:
        return " ".join(f"{key}={value or key.upper()}" for key, value in self.defaults.items())

    def bind(self, given: Sequence[str]) -> dict[str, str]:
        """From `key=value` pairs. A bare value, such as a session's id, goes to the first."""
        values = self.defaults
        for each in given:
            key, named, value = each.partition("=")
            if not named or (key not in values and not all(self.defaults.values())):
                key, value = next(iter(values), ""), each
            if key not in values:
                raise Refusal(
                    f"{self.name} cannot take {each!r}; it takes {self.usage or 'nothing'}"
                )
            values[key] = value
        if missing := [key for key, value in values.items() if not value]:
            raise Refusal(f"{self.name} needs {missing[0]}={missing[0].upper()}")
        if "since" in values:
            values["since"] = _moment(values["since"])
        return values


@functools.cache
def saved_queries() -> dict[str, SavedQuery]:
    found = sorted((files("sidecar.store") / "queries").iterdir(), key=lambda each: each.name)
    queries = (
        SavedQuery(each.name.removesuffix(".sql"), each.read_text("utf-8")) for each in found
    )
    return {each.name: each for each in queries}


def _moment(text: str) -> str:
    from sidecar.store.tables import stamp

    try:
        if re.fullmatch(r"\d+(\.\d+)?[smhdw]", text):
            return stamp(max(time.time() - seconds(text), 0))
        moment = datetime.fromisoformat(text)
        return stamp((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    except ValueError as error:
        raise Refusal("`since` takes a duration such as 12h or 7d, or a date") from error
