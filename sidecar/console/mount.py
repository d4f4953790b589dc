"""The console's routes. Its code loads at the first visit, so start-up pays nothing for it."""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from sidecar.console.pages.site import Site


class Mount:
    def __init__(self, app: web.Application, url: str, token: str) -> None:
        """Add the app's other routes first, since these take every path of one word."""
        self._url, self._token = url, token
        self._loading: asyncio.Future[Site] | None = None
        page = "/{page:[a-z]*}"
        app.add_routes([web.get(page, self._handle), web.post(page, self._handle)])
        app.add_routes([web.get("/static/{file}", self._handle)])
        app.on_cleanup.append(self._close)

    async def site(self) -> "Site":
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(self._load))
        return await asyncio.shield(self._loading)

    def _load(self) -> "Site":
        from sidecar.console.pages.site import Site

        return Site(self._url, self._token)

    async def _handle(self, request: web.Request) -> web.Response:
        return await (await self.site()).handle(request)

    async def _close(self, _: web.Application) -> None:
        if self._loading:
            (await self._loading).close()
