"""The ways in: `run`, `wrap` and `redirect`."""

import dataclasses
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.loop import run_loop, stop_on_signals
from sidecar.cli.options import Judging, grouped, option, parse_address
from sidecar.cli.serving import DEFAULT_ADMIN, Admin, Serving, open_sidecar
from sidecar.core.errors import Refusal

if TYPE_CHECKING:
    from sidecar.protocols.transcript import Protocols
    from sidecar.proxy.reverse import Reverse
    from sidecar.proxy.tunnels import Interception

commands = typer.Typer()


def _listed(name: str, help: str, metavar: str) -> Any:
    return option(name, f"{help} Separate with commas.", metavar=metavar, show_default=False)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


@dataclasses.dataclass(frozen=True)
class Ways:
    """How traffic comes in, and how it goes on."""

    listen: Annotated[str, option("listen", "The proxy's port.", metavar="HOST:PORT")] = (
        "127.0.0.1:8700"
    )
    upstream: Annotated[
        str | None,
        option("upstream", "The tool's origin. Without it, a forward proxy.", metavar="URL"),
    ] = None
    keep_host: Annotated[bool, option("keep-host", "Send --upstream the agent's Host.")] = False
    allow_hosts: Annotated[str, _listed("allow-hosts", "The proxy's own DNS names.", "HOSTS")] = ""
    redirect_port: Annotated[
        int | None,
        option("redirect-port", "Take what `graygate redirect` sends here.", min=0, max=65535),
    ] = None
    open_hosts: Annotated[str, _listed("open-hosts", "Open TLS to these.", "HOSTS")] = ""
    pass_hosts: Annotated[str, _listed("pass-hosts", "Never open TLS to these.", "HOSTS")] = ""
    ca_cert: Annotated[
        Path | None, option("ca-cert", "The CA that signs for opened hosts.", metavar="FILE")
    ] = None
    ca_key: Annotated[Path | None, option("ca-key", "Its key.", metavar="FILE")] = None
    upstream_ca: Annotated[
        Path | None, option("upstream-ca", "More roots to verify tools by.", metavar="FILE")
    ] = None
    via: Annotated[str | None, option("via", "A company proxy.", metavar="URL")] = None
    no_via: Annotated[str, _listed("no-via", "Reach these directly.", "HOSTS")] = ""
    openapi: Annotated[str, _listed("openapi", "Descriptions of REST tools.", "FILES")] = ""
    mcp_paths: Annotated[str, _listed("mcp-paths", "Unusual paths of MCP servers.", "PATHS")] = ""
    drain: Annotated[
        float, option("drain", "How long calls may finish after SIGTERM.", metavar="SECONDS", min=0)
    ] = 10

    def reverse(self) -> "Reverse | None":
        from sidecar.proxy.hosts import parse_origin
        from sidecar.proxy.reverse import Reverse

        if not self.upstream:
            return None
        if not (route := parse_origin(self.upstream)):
            raise Refusal(
                "--upstream takes an origin such as http://127.0.0.1:9000, with no path or login."
                " Paths pass unchanged, so put the path in the agent's URL."
            )
        return Reverse(route, keep_host=self.keep_host, allowed_hosts=_items(self.allow_hosts))

    def interception(self) -> "Interception | None":
        from sidecar.proxy.hosts import Hosts
        from sidecar.proxy.tunnels import Interception

        if not _items(self.open_hosts):
            return None
        if not (self.ca_cert and self.ca_key):
            raise Refusal("--open-hosts needs --ca-cert and --ca-key, a CA that the agent trusts")
        from sidecar.proxy.authority import Authority

        lists = Hosts(_items(self.open_hosts)), Hosts(_items(self.pass_hosts))
        return Interception(Authority(self.ca_cert, self.ca_key), *lists)

    def protocols(self) -> "Protocols":
        from sidecar.protocols.llm import LlmDialect
        from sidecar.protocols.rest.openapi import load_api
        from sidecar.protocols.transcript import Protocols

        apis = [
            load_api(Path(each), any_server=bool(self.upstream)) for each in _items(self.openapi)
        ]
        return Protocols([LlmDialect(apis)], apis, _items(self.mcp_paths))


@commands.command()
@grouped
def run(ways: Ways, judging: Judging, serving: Serving, admin: Admin = DEFAULT_ADMIN) -> None:
    """Run the proxy: in front of one tool with --upstream, else as a forward proxy."""
    with suppress(ImportError, ValueError):  # each open stream takes two files
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setswitchinterval(0.001)  # by default, traffic could wait 5 ms for the log's thread
    run_loop(_serve(ways, judging, serving, admin))


async def _serve(ways: Ways, judging: Judging, serving: Serving, admin: str | None) -> None:
    import structlog

    from sidecar.proxy.server import Proxy
    from sidecar.proxy.upstreams import CompanyProxy, Upstreams

    stop, listen = stop_on_signals(), parse_address(ways.listen)
    reverse, interception, protocols = ways.reverse(), ways.interception(), ways.protocols()
    via = CompanyProxy.parse(ways.via, _items(ways.no_via)) if ways.via else None
    upstreams = Upstreams(via, ways.upstream_ca)
    async with open_sidecar(judging, serving, admin) as (screen, admin_address):
        upstreams.own_ports += [admin_address] if admin_address else []
        proxy = Proxy(screen, protocols, upstreams, reverse=reverse, interception=interception)
        try:
            facts: dict[str, object] = {"upstream": reverse.upstream.origin} if reverse else {}
            if ways.redirect_port is not None:
                facts["redirect_port"] = await proxy.listen_for_redirects(ways.redirect_port)
            address = await proxy.listen(*listen)
            structlog.get_logger().info("proxy listening", address=address, **facts)
            await stop.wait()
        finally:
            await proxy.close(ways.drain)


@commands.command(context_settings={"allow_interspersed_args": False})
@grouped
def wrap(
    command: Annotated[list[str], typer.Argument(help="The server's command, after `--`.")],
    judging: Judging,
    serving: Serving,
    name: Annotated[
        str | None, option("name", "The server's name in the log.", show_default="its program")
    ] = None,
    admin: Admin = None,
) -> None:
    """Stand between an MCP client and a stdio server: graygate wrap -- COMMAND."""
    from sidecar.proxy import stdio

    pipes = stdio.Pipes()
    # The server is not trusted with the database's password or the admin token.
    environment = {key: value for key, value in os.environ.items() if key[:9] != "GRAYGATE_"}
    server = (name or stdio.server_name(command))[:80]

    async def serve() -> int:
        stop = stop_on_signals()
        async with open_sidecar(judging, serving, admin) as (screen, _):
            return await stdio.wrap(screen, pipes, command, environment, server, stop)

    raise typer.Exit(run_loop(serve()))


@commands.command()
def redirect(
    exempt_uids: Annotated[
        str, _listed("exempt-uids", "The proxy's uid, and a mesh's.", "UIDS")
    ] = "",
    port: Annotated[
        int, option("redirect-port", "The proxy's --redirect-port.", min=1, max=65535)
    ] = 8702,
    exclude_ports: Annotated[str, _listed("exclude-ports", "Leave these alone.", "PORTS")] = "",
    show: Annotated[bool, option("print", "Print the rules and change nothing.")] = False,
    remove: Annotated[bool, option("remove", "Take the rules out.")] = False,
) -> None:
    """Send all outgoing TCP of this network namespace to the proxy, with nftables."""
    from sidecar.proxy.redirect import REMOVAL, apply, rules

    uids = _numbers("--exempt-uids", exempt_uids, 2**32)
    if not (uids or remove):
        raise Refusal("name the proxy's uid in --exempt-uids, or its own traffic comes back to it")
    excluded = _numbers("--exclude-ports", exclude_ports, 2**16)
    script = REMOVAL if remove else rules(port, uids, excluded)
    if show:
        typer.echo(script, nl=False)
    else:
        apply(script)


def _numbers(name: str, text: str, bound: int) -> list[int]:
    for item in _items(text):
        if not (item.isdecimal() and int(item) < bound):
            raise Refusal(f"{name}: {item!r} is not a number below {bound}")
    return list(map(int, _items(text)))
