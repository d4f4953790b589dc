"""Where a remote judge is, and its settings: `URL#model=NAME&per_day=5000`."""

import os
from typing import Annotated, Self
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct
from yarl import URL

from sidecar.core.errors import Refusal

_Count = Annotated[int, Meta(gt=0)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model: str | None = None
    # A suffix, not a variable's name, so that no judge's URL can be given another secret.
    key_suffix: Annotated[str, Meta(pattern=r"^\w+$")] | None = None
    tokens: Annotated[int, Meta(ge=64)] | None = None  # the largest state to send
    timeout: Annotated[float, Meta(gt=0)] | None = None  # seconds, for one passage
    per_minute: _Count | None = None
    per_day: _Count | None = None
    local: bool = False  # the operator's word that this server may see sensitive steps

    @classmethod
    def parse(cls, text: str, **defaults: object) -> Self:
        """`#NAME` is short for `#model=NAME`."""
        given = dict(parse_qsl(text, keep_blank_values=True)) if "=" in text else {"model": text}
        try:
            return msgspec.convert(defaults | (given if text else {}), cls, strict=False)
        except msgspec.ValidationError as error:
            known = ", ".join(cls.__struct_fields__)
            raise Refusal(f"a judge's settings after `#`: {error}; it takes {known}") from None


class Address(Struct, frozen=True):
    url: URL
    settings: Settings
    key_variable: str
    needs_key: bool = False

    @classmethod
    def parse(cls, text: str, key_variable: str) -> Self:
        location, _, fragment = text.partition("#")
        try:
            url = URL(location)
        except ValueError as error:
            raise Refusal(f"a judge's URL is not valid: {error}") from None
        if not url.host:
            raise Refusal("a judge's URL needs a host, as in http://127.0.0.1:8800")
        if url.user or url.password or url.query.keys() - {"api-version"}:
            raise Refusal(
                f"the URL of the judge at {url.host} has a password or a query, and URLs are "
                f"stored; put its key in {key_variable}"
            )
        settings = Settings.parse(fragment)
        if settings.key_suffix:
            variable = f"{key_variable}_{settings.key_suffix.upper()}"
            return cls(url, settings, variable, needs_key=True)
        return cls(url, settings, key_variable)

    @property
    def shown(self) -> str:
        return str(self.url.with_query(None)).rstrip("/")

    def read_key(self) -> str | None:
        key = os.environ.get(self.key_variable, "").strip()
        if self.needs_key and not key:
            raise Refusal(f"the judge at {self.shown} needs a key; set {self.key_variable}")
        if not (key.isascii() and key.isprintable()):
            raise Refusal(f"{self.key_variable} holds characters that no key has")
        return key or None
