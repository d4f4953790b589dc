"""What a sidecar is given: the fleet's settings, changed by a Pod's annotations."""

import difflib
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct, structs

from sidecar.core.errors import Refusal
from sidecar.injector.names import PREFIX, STATUS, WORKLOAD

_Quantity = Annotated[str, Meta(pattern=r"^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?\Z")]
_Port = Annotated[int, Meta(ge=1, le=65535)]
_Name = Annotated[str, Meta(pattern=r"^[\w.-]{1,253}\Z")]
# A sidecar that cannot open its judge would keep the agent from starting.
_Judge = Annotated[str, Meta(pattern=r"^(starter$|jev\b|https?://|/)")]


class Tuning(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """Each is also the annotation `graygate.io/its-name`."""

    policies: _Name = "default"
    purpose: str = ""
    request_judge: _Judge = "starter"
    response_judge: _Judge = "starter"
    redact_personal: bool = False
    containers: tuple[str, ...] = ()  # the agents; none means all
    open_hosts: tuple[str, ...] = ("*",)
    pass_hosts: tuple[str, ...] = ()
    via: str = ""
    no_via: tuple[str, ...] = ()
    intercept: Literal["variables", "redirect"] = "variables"
    exclude_ports: tuple[_Port, ...] = ()
    first_port: Annotated[int, Meta(ge=1024, le=65533)] = 8700
    cpu_request: _Quantity = "100m"
    cpu_limit: _Quantity = "1"
    memory_request: _Quantity = "256Mi"
    memory_limit: _Quantity = "512Mi"

    @property
    def admin_port(self) -> int:
        return self.first_port + 1

    @property
    def redirect_port(self) -> int:
        return self.first_port + 2

    def annotated(self, annotations: dict[str, str]) -> Self:
        fields = {PREFIX + each.name.replace("_", "-"): each for each in structs.fields(self)}
        changes = {}
        for key, text in annotations.items():
            if not key.startswith(PREFIX) or key in (STATUS, WORKLOAD):
                continue
            if key not in fields:
                close = difflib.get_close_matches(key, [*fields, WORKLOAD], n=1, cutoff=0.85)
                hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(fields)}"
                if key == PREFIX + "inject":
                    hint = "it is a label"
                raise Refusal(f"there is no annotation {key}; {hint}")
            field = fields[key]
            listed = isinstance(field.default, tuple)
            value = text.replace(",", " ").split() if listed else text.strip()
            try:
                changes[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError as error:
                raise Refusal(f"annotation {key}: {text!r} is not valid: {error}") from error
        return structs.replace(self, **changes)


class Settings(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    image: str = "graygate:latest"
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    any_address: str = "0.0.0.0"
    own_namespace: str = "graygate"
    no_proxy: tuple[str, ...] = ()
    extra_roots: str = ""  # PEM
    defaults: Tuning = Tuning()

    @classmethod
    def read(cls, path: Path | None) -> Self:
        try:
            return msgspec.yaml.decode(path.read_bytes(), type=cls) if path else cls()
        except OSError as error:
            raise Refusal(f"{path}: {error.strerror}") from error
        except msgspec.DecodeError as error:
            raise Refusal(f"{path}: {error}") from error
