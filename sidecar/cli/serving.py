"""What `run` and `wrap` share: the gate, the admin port and their options."""

import contextlib
import dataclasses
import functools
import os
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from sidecar.cli.controlling import Controlling, open_controller
from sidecar.cli.judge import export_laya_on_first_use
from sidecar.cli.logs import LogFormat, set_up_logging
from sidecar.cli.options import DEFAULT_DB, Db, Judging, option, parse_address
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.core.ruling import Screen
    from sidecar.gate.folder import PolicySource
    from sidecar.gate.known import Known
    from sidecar.store.logbook import Logbook

DEFAULT_ADMIN = "127.0.0.1:8701"
DEFAULT_STATE = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "graygate"

State = Annotated[Path, option("state", "A folder for the key and the spool.", metavar="DIR")]
Admin = Annotated[
    str | None,
    option("admin", "Probes, metrics and the console, or `off`.", metavar="HOST:PORT"),
]


@dataclasses.dataclass(frozen=True)
class Serving(Controlling):
    db: Db = DEFAULT_DB
    scope: Annotated[str, option("scope", "The name that modes are kept under.")] = "default"
    purpose: Annotated[str | None, option("purpose", "What this agent is for.")] = None
    redact_personal: Annotated[
        bool, option("redact-personal", "Redact personal data as well as secrets.")
    ] = False
    policy_set: Annotated[
        str | None, option("policy-set", "In a fleet: run this published set.", metavar="NAME")
    ] = None
    stamp: Annotated[
        list[str] | None, option("stamp", "In a fleet: the last known state, from the injector.")
    ] = None
    instance: Annotated[
        str | None, option("instance", "This proxy in the log.", show_default="the host's name")
    ] = None
    state: State = DEFAULT_STATE
    log_format: LogFormat = "auto"


class Sidecar(NamedTuple):
    screen: "Screen"
    admin_address: tuple[str, int] | None


def _policies_of(
    judging: Judging, serving: Serving
) -> "tuple[PolicySource | Callable[[Logbook], PolicySource], Known | None]":
    from sidecar.gate.folder import PolicyFolder

    if serving.policy_set is None:
        return PolicyFolder(judging.policies), None
    if judging.policies or serving.db.startswith("sqlite"):
        raise Refusal("--policy-set takes the place of --policies, and needs a PostgreSQL --db")
    from sidecar.fleet.source import PublishedSet
    from sidecar.fleet.stamp import Stamp, unpack
    from sidecar.store.logbook import state_file

    stamp = unpack("".join(serving.stamp), Stamp) if serving.stamp else Stamp()
    copy = state_file(serving.state.expanduser(), serving.db, serving.policy_set, ".set")
    return functools.partial(PublishedSet, serving.policy_set, copy, stamp.policies), stamp.known


@contextlib.asynccontextmanager
async def open_sidecar(
    judging: Judging, serving: Serving, admin: str | None
) -> AsyncIterator[Sidecar]:
    import structlog
    from aiohttp import web

    from sidecar.console.admin import TOKEN_VARIABLE, admin_routes, serve, token_in
    from sidecar.console.checks import check_routes
    from sidecar.console.mount import Mount
    from sidecar.gate.control import Place
    from sidecar.gate.conversations import Conversations
    from sidecar.gate.folder import DEFAULT_POLICIES
    from sidecar.gate.opening import open_gate

    set_up_logging(serving.log_format)
    export_laya_on_first_use(judging.request_judge, judging.response_judge)
    admin_address = None if admin in (None, "off") else parse_address(str(admin))
    source, stamp = _policies_of(judging, serving)
    async with contextlib.AsyncExitStack() as stack:
        gate = await stack.enter_async_context(
            open_gate(
                Place(serving.scope, serving.instance or socket.gethostname()),
                source,
                judging.judges(serving.state.expanduser()),
                db=serving.db,
                state=serving.state.expanduser(),
                purpose=serving.purpose,
                redact_personal=serving.redact_personal,
                stamp=stamp,
            )
        )
        if serving.policy_set is None:  # in a fleet, the console runs every scope's rollout
            queries, folder = gate.logbook.queries, judging.policies or DEFAULT_POLICIES
            await stack.enter_async_context(
                open_controller(serving, queries, gate.judges, serving.scope, folder)
            )
        bound = None
        if admin_address:
            app = web.Application()
            app.add_routes([*admin_routes(gate), *check_routes(gate)])
            if (token := token_in(TOKEN_VARIABLE)) and serving.policy_set is None:
                Mount(app, serving.db, token)
            bound = await stack.enter_async_context(serve(app, *admin_address))
            structlog.get_logger().info("admin port open", address="{}:{}".format(*bound))
        yield Sidecar(Conversations(gate), bound)
