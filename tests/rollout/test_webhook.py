import base64
import json
import time

import openai
import pytest
from aiohttp import web

from sidecar.core.errors import Refusal
from sidecar.rollout import webhook
from sidecar.rollout.webhook import Webhook
from sidecar.store import audit, outbox
from sidecar.store.lane import Lane
from sidecar.store.tasks import in_background
from tests.support.gates import until

SECRET = "whsec_" + base64.b64encode(b"twenty-four bytes of key").decode()


def happen(log, why, ago=0):
    fields = {"event": "alert", "scope": "default", "policy": "guard", "who": "test", "why": why}
    log.run(audit.record, audit.Event(created_at=time.time() - ago, **fields))


@pytest.fixture
async def receiver(aiohttp_server, monkeypatch):
    """It checks each signature, and refuses the events whose `why` is in `refusing`."""
    monkeypatch.setattr(webhook, "POLL_SECONDS", 0.02)
    # OpenAI's webhooks follow the same specification, so its SDK is an independent check.
    verifier = openai.OpenAI(api_key="unused", webhook_secret=SECRET).webhooks

    async def receive(request):
        body = await request.read()
        verifier.verify_signature(body, request.headers)
        event = json.loads(body)
        if event["data"]["why"] in server.refusing:
            return web.Response(status=500)
        server.taken.append(event)
        return web.Response(status=204)

    app = web.Application()
    app.router.add_post("/hook", receive)
    server = await aiohttp_server(app)
    server.taken, server.refusing = [], set()
    return server


def sender(log, receiver):
    return Webhook(Lane(log.engine), str(receiver.make_url("/hook")), SECRET).run


def whys(receiver):
    return [event["data"]["why"] for event in receiver.taken]


async def test_two_processes_send_each_event_once(any_log, receiver):
    happen(any_log, "long before there was a webhook", ago=86400)
    async with in_background(sender(any_log, receiver), sender(any_log, receiver)):
        for number in range(30):
            happen(any_log, f"{number:02}")
        await until(lambda: len(any_log.rows("SELECT 1 FROM events WHERE sent_at IS NULL")) == 1)
    assert sorted(whys(receiver)) == [f"{number:02}" for number in range(30)]


async def test_a_refused_event_is_sent_again_and_holds_up_no_other(log, receiver):
    receiver.refusing.add("first")
    happen(log, "first")
    happen(log, "<!channel>")
    async with in_background(sender(log, receiver)):
        await until(lambda: receiver.taken)
        receiver.refusing.clear()
        await until(lambda: len(receiver.taken) == 2)
    assert whys(receiver) == ["<!channel>", "first"]
    assert receiver.taken[0]["type"] == "alert"
    assert "<" not in receiver.taken[0]["text"]


def test_an_event_whose_sender_died_goes_to_another_after_the_lease(any_log):
    happen(any_log, "once")
    now = time.time()
    id, _ = any_log.run(outbox.claim, 0, now, now + 60)
    assert any_log.run(outbox.claim, 0, now + 59, now + 119) is None
    assert any_log.run(outbox.claim, 0, now + 61, now + 121)[0] == id


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("http://127.0.0.1/hook", None, "needs a secret"),
        ("http://127.0.0.1/hook", "whsec_", "base64"),
        ("127.0.0.1/hook", SECRET, "takes an http"),
    ],
)
def test_bad_settings_are_refused(url, secret, message):
    with pytest.raises(Refusal, match=message):
        Webhook(None, url, secret)
