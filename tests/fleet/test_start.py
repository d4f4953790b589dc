"""`helm install --wait` runs the migration hook only once every component is ready."""

import contextlib
import os
import socket
import subprocess

import httpx
import psycopg
import pytest
from aiohttp import web
from sqlalchemy import make_url

from sidecar.console.admin import probes, serve
from tests.support.fleet import require_passwords
from tests.support.postgres import Postgres
from tests.support.programs import GRAYGATE, eventually, free_port

PASSWORD = "n@t/fit%20for a URL"


def healthy(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success


@contextlib.contextmanager
def running(arguments, variables):
    with subprocess.Popen([*GRAYGATE, *arguments], env=os.environ | variables) as process:
        try:
            yield process
        finally:
            process.kill()


def test_components_are_ready_before_the_built_in_database_and_then_fill_it(tmp_path):
    postgres = Postgres()
    require_passwords(postgres)
    with postgres, contextlib.ExitStack() as stack:
        admin = make_url(postgres.new_database())
        variables = {
            "GRAYGATE_DB": f"postgresql://graygate@127.0.0.1:{admin.port}/graygate\n",
            "GRAYGATE_STATE": str(tmp_path),
            "PGPASSWORD": PASSWORD,
        }
        processes = []
        for command in ("publish --watch --admin", "console --listen", "worker --admin"):
            port = free_port()
            arguments = [*command.split(), f"127.0.0.1:{port}"]
            processes.append(stack.enter_context(running(arguments, variables)))
            eventually(lambda: healthy(port))  # noqa: B023

        with psycopg.connect(admin.render_as_string(), autocommit=True) as superuser:
            superuser.execute(f"CREATE ROLE graygate LOGIN PASSWORD '{PASSWORD}'")
            superuser.execute("CREATE DATABASE graygate OWNER graygate")

        def published():
            url = admin.set(database="graygate").render_as_string()
            with psycopg.connect(url) as log, contextlib.suppress(psycopg.errors.UndefinedTable):
                return log.execute("SELECT name FROM policy_sets").fetchall()

        assert eventually(published) == [("default",)]
        assert [each.poll() for each in processes] == [None] * 3


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
async def test_in_an_ipv6_pod_the_admin_port_still_answers_on_ipv4_loopback():
    app = web.Application()
    app.add_routes(probes())
    async with serve(app, "::", 0) as (_, port), httpx.AsyncClient(trust_env=False) as client:
        for host in ("127.0.0.1", "[::1]"):
            assert (await client.get(f"http://{host}:{port}/healthz")).is_success
