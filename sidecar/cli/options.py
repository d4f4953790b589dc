"""Options that several commands share."""

import dataclasses
import functools
import getpass
import inspect
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

if TYPE_CHECKING:
    from sidecar.gate.judges import Judges

DEFAULT_DB = "sqlite:///graygate.db"


def option(name: str, help: str, **settings: Any) -> Any:
    """The option `--some-name`, which `GRAYGATE_SOME_NAME` sets too."""
    variable = "GRAYGATE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=help, envvar=variable, **settings)


class Address(NamedTuple):
    host: str
    port: int


def parse_address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8700")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


Db = Annotated[str, option("db", "The log, as a SQLAlchemy URL.", metavar="URL")]
Policies = Annotated[
    Path | None,
    option("policies", "A folder of policies.", metavar="DIR", show_default="the default set"),
]
RequestJudge = Annotated[
    str, option("request-judge", "starter, laya, jev, a bundle's path or a URL.", metavar="JUDGE")
]
ResponseJudge = Annotated[
    str, option("response-judge", "The same, for results and final answers.", metavar="JUDGE")
]
DeviceName = Annotated[
    Literal["auto", "cuda", "cpu"],
    option("device", "Where local judges run. `cuda` fails rather than fall back."),
]


@dataclasses.dataclass(frozen=True)
class Judging:
    """Which policies apply, and who answers their questions."""

    policies: Policies = None
    request_judge: RequestJudge = "starter"
    response_judge: ResponseJudge = "starter"
    device: DeviceName = "auto"

    def judges(self, state: Path | None = None) -> "Judges":
        from sidecar.gate.judges import Judges

        return Judges(self.request_judge, self.response_judge, self.device, state)


def operator() -> str:
    """Who is at the keyboard, for the audit trail."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no name
        user = f"uid {os.getuid()}"
    return os.environ.get("GRAYGATE_OPERATOR") or f"{user}@{socket.gethostname()}"


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options as one parameter."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def regroup(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(field.name) for field in dataclasses.fields(group)))
        command(**values)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    regroup.__signature__ = signature  # type: ignore[attr-defined]
    regroup.__annotations__ = {each.name: each.annotation for each in flat}
    return regroup
