"""Sends every audit event to a URL, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import contextlib
import hmac
import time
from datetime import UTC, datetime

import aiohttp
import msgspec
import structlog
from yarl import URL

from sidecar.core.errors import Refusal
from sidecar.store import outbox
from sidecar.store.audit import Event
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage

SECRET_VARIABLE = "GRAYGATE_WEBHOOK_SECRET"
POLL_SECONDS = 0.5
_SEND_SECONDS = 10.0
_LEASE_SECONDS = 60.0
_LONGEST_RETRY_SECONDS = 300.0

log = structlog.get_logger()


def key_of(secret: str | None) -> bytes:
    secret = (secret or "").strip()
    if not secret:
        raise Refusal(f"a webhook is signed, so it needs a secret in {SECRET_VARIABLE}")
    if not secret.startswith("whsec_"):
        return secret.encode(errors="surrogateescape")
    with contextlib.suppress(ValueError):
        if key := base64.b64decode(secret.removeprefix("whsec_") + "=="):
            return key
    raise Refusal(f"{SECRET_VARIABLE} must hold base64 after `whsec_`")


def message(id: int, event: Event, key: bytes, now: float) -> tuple[bytes, dict[str, str]]:
    """The body and its headers. `text` is there so that a chat's webhook can show it as it is."""
    subject = f"{event.policy} in {event.scope}" if event.policy else event.scope
    text = f"Graygate, {event.event} ({subject}, by {event.who}): {event.why}"
    data = ("scope", "policy", "policy_version", "who", "why")
    body = msgspec.json.encode(
        {
            "type": event.event,
            "timestamp": datetime.fromtimestamp(event.created_at, UTC),
            "data": {"id": id} | {name: getattr(event, name) for name in data},
            "text": text.replace("<", "‹").replace(">", "›"),  # which a chat would read as markup
        }
    )
    name, sent = f"evt_{event.created_at:.0f}_{id}", f"{now:.0f}"
    signature = hmac.digest(key, f"{name}.{sent}.".encode() + body, "sha256")
    return body, {
        "Content-Type": "application/json",
        "webhook-id": name,
        "webhook-timestamp": sent,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


class Webhook:
    """A URL often holds a secret, so it appears in no message."""

    def __init__(self, lane: Lane, url: str, secret: str | None) -> None:
        try:
            self._url = URL(url.strip())
        except ValueError:
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise Refusal("--webhook takes an http:// or https:// URL")
        self._lane = lane
        self._key = key_of(secret)

    async def run(self) -> None:
        outage, since = Outage("sending events"), 0.0
        timeout = aiohttp.ClientTimeout(total=_SEND_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout) as client:
            while True:
                with outage:
                    since = since or await self._lane.run(outbox.subscribe, time.time())
                    while await self._send_next(client, since):
                        pass
                await asyncio.sleep(POLL_SECONDS)

    async def _send_next(self, client: aiohttp.ClientSession, since: float) -> bool:
        now = time.time()
        if not (claimed := await self._lane.run(outbox.claim, since, now, now + _LEASE_SECONDS)):
            return False
        id, event = claimed
        if failure := await self._post(client, id, event):
            # Later events go ahead, so one that the receiver always refuses holds up no other.
            wait = min(max((now - event.created_at) / 2, 1), _LONGEST_RETRY_SECONDS)
            log.warning("the webhook failed", cause=failure, id=id, retry_seconds=round(wait))
            await self._lane.run(outbox.put_off, id, time.time() + wait)
            return False
        await self._lane.run(outbox.mark_sent, id, time.time())
        return True

    async def _post(self, client: aiohttp.ClientSession, id: int, event: Event) -> str | None:
        body, headers = message(id, event, self._key, time.time())
        try:
            posting = client.post(self._url, data=body, headers=headers, allow_redirects=False)
            async with posting as response:
                return None if response.status // 100 == 2 else f"status {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__
