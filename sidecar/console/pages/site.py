"""A request's way through the console. All that reads or writes the log runs off the event loop."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath
from urllib.parse import quote, urlencode

from aiohttp import web
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import SQLAlchemyError

from sidecar.console.admin import bears
from sidecar.console.pages import log, policies, reviewing, thresholds
from sidecar.console.pages.access import SIGNED_IN_SECONDS, Access, same
from sidecar.console.pages.hostile import visible
from sidecar.console.pages.rendering import render
from sidecar.console.pages.samples import Samples
from sidecar.console.pages.visit import Missing, Page, Said, Visit
from sidecar.core.errors import Refusal
from sidecar.core.redaction import storable
from sidecar.rollout.toggle import Unproven
from sidecar.store import schema
from sidecar.store.database import cause_of, connect
from sidecar.store.holds import count_waiting
from sidecar.store.lane import Lane
from sidecar.store.overview import read_names

PAGES: dict[str, Callable[[Visit], Page]] = {
    "": policies.overview,
    "policy": policies.policy,
    "thresholds": thresholds.thresholds,
    "log": log.log,
    "session": log.session,
    "step": log.step,
    "audit": log.audit,
    "label": reviewing.labelling,
    "holds": reviewing.held_calls,
}
ACTIONS: dict[str, Callable[[Visit], Said]] = {
    "mode": policies.change_mode,
    "sample": reviewing.draw_sample,
    "label": reviewing.give_label,
    "holds": reviewing.decide_hold,
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
PATIENCE_SECONDS = 20

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_OWN_PAGE = re.compile(r"[a-z]*(\?[!-~]*)?")
_FORCE_ADVICE = re.compile(r"[;\s]+add --force.*", re.IGNORECASE)  # for the command line
_NAME_CHARS = 60


class Site:
    """With connections and threads of its own, so that a slow page delays no gate."""

    def __init__(self, url: str, token: str) -> None:
        self.access = Access(token)
        self._engine = connect(url, connections=5)
        # A held call or the kill switch must not wait behind a slow page.
        self._lanes = self._pages, self._urgent, drawing = [Lane(self._engine) for _ in range(3)]
        self._samples = Samples(drawing)
        self._migrated = False
        static = files(__package__).joinpath("static").iterdir()
        self._static = {f"static/{each.name}": each.read_bytes() for each in static}

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()
        self._engine.dispose()

    async def handle(self, request: web.Request) -> web.Response:
        try:
            response = await self._route(request, request.path[1:])
        except _BadForm:
            response = _trouble(True, 400, "The form is malformed or too large.")
        response.headers.update(HEADERS)
        return response

    async def _route(self, request: web.Request, path: str) -> web.Response:
        acts = request.method == "POST"
        if path in self._static and not acts:
            kind = _TYPES[PurePath(path).suffix]
            return web.Response(body=self._static[path], content_type=kind, charset="utf-8")
        if path == "login":
            return await self._sign_in(request) if acts else _html(render("login", wrong=False))
        if path not in ([*ACTIONS, "logout"] if acts else PAGES):
            return _trouble(acts, 404, "There is no such page.")

        cookie = request.cookies.get(_cookie_name(request), "")
        name, csrf = self.access.name_in(cookie, time.time()), self.access.csrf_token(cookie)
        if not bears(request, self.access.token):
            if name is None:
                return _ask_to_sign_in(request)
            if acts and not same(request.headers.get("X-CSRF-Token", ""), csrf):
                error = {"error": "this needs the CSRF token of this sign-in", "leave": "login"}
                return web.json_response(error, status=403)
        if path == "logout":
            response = web.json_response({"leave": "login"})
            response.del_cookie(_cookie_name(request))
            return response

        lane = self._urgent if acts or path == "holds" else self._pages
        who = f"{name} (console)" if name else "console"
        fields = await _fields_of(request)
        return await _answer(acts, lane.run(self._visit, path, fields, who, acts))

    async def _sign_in(self, request: web.Request) -> web.Response:
        fields, now = await _fields_of(request), time.time()
        if not self.access.admits(fields.get("token", ""), now):
            return _html(render("login", wrong=True), 401)
        next = fields.get("next", "")
        place = "./" + (next if _OWN_PAGE.fullmatch(next) else "")
        cookie = self.access.cookie_for(visible(fields.get("name", "").strip())[:_NAME_CHARS], now)
        # Every port of this host is sent the cookie, so the CSRF token is in no page that it opens.
        location = f"{place.partition('#')[0]}#csrf={self.access.csrf_token(cookie)}"
        response = web.Response(status=303, headers={"Location": location})
        response.set_cookie(
            _cookie_name(request),
            cookie,
            max_age=SIGNED_IN_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.secure or request.headers.get("X-Forwarded-Proto") == "https",
        )
        return response

    def _visit(
        self, connection: Connection, path: str, fields: dict[str, str], who: str, acts: bool
    ) -> str | Said:
        if connection.dialect.name == "postgresql":
            limit = func.set_config("statement_timeout", f"{PATIENCE_SECONDS}s", True)
            connection.execute(select(limit, func.set_config("jit", "off", True)))
        if not self._migrated and schema.revision_of(connection) < schema.newest_revision():
            raise _Unmigrated
        self._migrated = True
        visit = Visit(connection, path, fields, who, time.time(), self._samples)
        if acts:
            return ACTIONS[path](visit)
        page = PAGES[path](visit)
        scopes, waiting = read_names(connection, "scope"), count_waiting(connection, visit.now)
        frame = {"visit": visit, "scopes": scopes, "waiting": waiting}
        return render(page.template, **frame, **page.values)


class _Unmigrated(Exception):
    pass


class _BadForm(Exception):
    pass


async def _answer(acts: bool, work: Awaitable[str | Said]) -> web.Response:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            answer = await work
    except Unproven as refusal:
        lacking = _FORCE_ADVICE.sub("", str(refusal))
        return web.json_response({"error": lacking, "unproven": True}, status=409)
    except Refusal as refusal:
        return _trouble(acts, 404 if isinstance(refusal, Missing) else 400, str(refusal))
    except _Unmigrated:
        return _trouble(acts, 503, "Its tables are missing or old. Run `graygate db upgrade`.")
    except SQLAlchemyError as error:
        return _trouble(acts, 503, f"The database says: {cause_of(error)}")
    except TimeoutError:
        return _trouble(acts, 503, f"The database gave no answer in {PATIENCE_SECONDS} seconds.")
    return _html(answer) if isinstance(answer, str) else web.json_response(answer)


async def _fields_of(request: web.Request) -> dict[str, str]:
    """An empty field counts as absent."""
    try:
        form = await request.post()
    except Exception as error:  # aiohttp's parsers raise half a dozen kinds, with no common base
        raise _BadForm from error
    pairs = (*request.query.items(), *form.items())
    return {name: storable(value) for name, value in pairs if value and isinstance(value, str)}


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies between a host's ports, and each port may have its own token."""
    port = request.host.rpartition(":")[2]
    return f"graygate-{port}" if port.isascii() and port.isdecimal() else "graygate"


def _ask_to_sign_in(request: web.Request) -> web.Response:
    if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
        query = urlencode({"next": request.raw_path[1:]}, quote_via=quote, errors="replace")
        return web.Response(status=303, headers={"Location": f"login?{query}"})
    error = {"error": "sign in, or send GRAYGATE_ADMIN_TOKEN as a bearer token"}
    return web.json_response(error, status=401, headers={"WWW-Authenticate": "Bearer"})


def _trouble(acts: bool, status: int, text: str) -> web.Response:
    if acts:
        return web.json_response({"error": text}, status=status)
    return _html(render("trouble", status=status, text=text), status)


def _html(text: str, status: int = 200) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html")
