"""One HTTP call to a remote judge, with its key, its deadline and its retries.

A server's error text can echo the state, so none of it goes into our messages.
"""

import asyncio
import contextlib
import hashlib
import random
import time
import urllib.request
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
import structlog
from yarl import URL

from sidecar.judges.base import JudgeFailure
from sidecar.judges.remote.address import Address
from sidecar.judges.remote.allowance import Allowance

RETRIES = 2
FIRST_PAUSE_SECONDS = 0.5
MAX_REPLY_BYTES = 64 * 2**20
_CONNECTIONS = 32  # for urgent calls, and as many for the backlog's
_CONNECT_SECONDS = 5

Shape = TypeVar("Shape")

log = structlog.get_logger()


class Terms(NamedTuple):
    deadline: float  # by time.monotonic
    urgent: bool = True
    retries: int = RETRIES

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    sent: float  # by time.monotonic, after any wait for a connection or a retry

    def decode(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, RecursionError):
            raise JudgeFailure("the judge's reply does not follow its API") from None


class Link:
    def __init__(self, address: Address, state: Path | None) -> None:
        self._address = address
        account = hashlib.sha256(f"{address.shown} {address.key_variable}".encode()).hexdigest()
        tallies = state and state / "calls" / account[:16]
        self._allowance = Allowance(address.settings.per_minute, address.settings.per_day, tallies)
        self._lanes = {urgent: asyncio.Semaphore(_CONNECTIONS) for urgent in (True, False)}
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> None:
        key = self._address.read_key()
        self._session = self._session or aiohttp.ClientSession(
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_company_proxy(self._address.url),
        )

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def call(self, url: URL, body: bytes | None, terms: Terms) -> Response:
        """POST the body, or GET. The last response is returned, whatever its status."""
        try:
            async with asyncio.timeout(terms.seconds_left), self._lanes[terms.urgent]:
                return await self._with_retries(url, body, terms)
        except TimeoutError:
            raise JudgeFailure("the judge gave no answer before the deadline") from None
        except aiohttp.ClientError as error:
            cause = type(error).__name__
            raise JudgeFailure(f"cannot reach the judge at {url.host} ({cause})") from None

    def failure(self, response: Response) -> JudgeFailure:
        status = response.status
        if status == 403 and "html" in response.headers.get("Content-Type", ""):
            return JudgeFailure("the judge's firewall refused this step's content (HTTP 403)")
        if status in (401, 403):
            variable = self._address.key_variable
            return JudgeFailure(f"the judge refused our key (HTTP {status}); check {variable}")
        if _transient(status):
            return JudgeFailure(f"the judge is overloaded or down (HTTP {status})")
        return JudgeFailure(f"the judge refused the request (HTTP {status}); check URL and model")

    async def _with_retries(self, url: URL, body: bytes | None, terms: Terms) -> Response:
        for attempt in range(terms.retries):
            pause = FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.75, 1)
            with contextlib.suppress(aiohttp.ClientError):
                response = await self._once(url, body, terms)
                pause = retry_after(response.headers, default=pause)
                if not _transient(response.status) or pause >= terms.seconds_left:
                    return response
            await asyncio.sleep(pause)
        return await self._once(url, body, terms)

    async def _once(self, url: URL, body: bytes | None, terms: Terms) -> Response:
        while body and (wait := self._allowance.take(terms.urgent)):
            if wait >= terms.seconds_left:
                limit = self._address.settings.per_minute
                raise JudgeFailure(f"the judge's rate limit of {limit} calls a minute is reached")
            await asyncio.sleep(wait)
        if not self._session:
            raise JudgeFailure("the judge is not running")
        sent = time.monotonic()
        method = "POST" if body else "GET"
        async with self._session.request(method, url, data=body, allow_redirects=False) as reply:
            received = bytearray()
            async for chunk in reply.content.iter_any():
                received += chunk
                if len(received) > MAX_REPLY_BYTES:
                    raise JudgeFailure("the judge's reply is too large")
        request_id = reply.headers.get("x-typesafe-request-id")
        say = log.warning if body and _transient(reply.status) else log.debug
        say("a remote judge replied", host=url.host, status=reply.status, request_id=request_id)
        return Response(reply.status, reply.headers, bytes(received), sent)


def retry_after(headers: Mapping[str, str], default: float) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["Retry-After"]))
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time())
    return default


def _transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _company_proxy(url: URL) -> str | None:
    """`HTTPS_PROXY` alone: `HTTP_PROXY` often names Graygate, which would judge its own calls."""
    if url.scheme != "https" or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get("https")
