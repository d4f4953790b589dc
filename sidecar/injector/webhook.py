"""The mutating admission webhook."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec
import structlog
from aiohttp import web
from msgspec import Struct
from prometheus_client import Counter, Histogram

from sidecar.core.errors import Refusal
from sidecar.fleet.stamp import Snapshot
from sidecar.injector.names import Json
from sidecar.injector.patch import inject
from sidecar.injector.pods import SKIPS, section
from sidecar.injector.settings import Settings
from sidecar.store.tasks import in_background

_MAX_REVIEW_BYTES = 7 * 2**20  # two objects of the API server's largest size
_RELOAD_SECONDS = 1.0

ADMISSIONS = Counter("graygate_admissions", "Pods reviewed, by outcome.", ["outcome"])
SECONDS = Histogram(
    "graygate_admission_seconds", "Time to review a Pod.", buckets=(0.001, 0.0025, 0.005, 0.01, 0.1)
)

log = structlog.get_logger()


class _Request(Struct):
    uid: str
    kind: Json
    operation: str
    namespace: str = ""
    object: Json | None = None


class _Review(Struct):
    request: _Request


def _respond(request: _Request, settings: Settings, known: Snapshot) -> Json:
    pod = request.object
    if pod is None or request.operation != "CREATE" or request.kind.get("kind") != "Pod":
        return {"allowed": True}
    metadata = section(pod, "metadata")
    place = {
        "namespace": request.namespace,
        "pod": metadata.get("name") or metadata.get("generateName"),
    }
    try:
        done = inject(pod, request.namespace, settings, known)
    except Refusal as refusal:
        ADMISSIONS.labels("refused").inc()
        log.warning("refused a Pod", **place, reason=str(refusal))
        return {"allowed": False, "status": {"code": 400, "message": str(refusal)}}
    if not done.patch:  # the second call, which the API server makes for every Pod
        return {"allowed": True}
    ADMISSIONS.labels(done.skipped or "injected").inc()
    warnings = [f"no sidecar: {SKIPS[done.skipped]}"] if done.skipped else done.warnings
    log.info("skipped a Pod" if done.skipped else "injected", **place, warnings=warnings)
    return {
        "allowed": True,
        "patchType": "JSONPatch",
        "patch": msgspec.json.encode(done.patch),  # bytes go out as base64
        "warnings": []
        if done.skipped == "opted-out"
        else [f"graygate: {each}" for each in warnings],
    }


def application(settings: Settings, known: Callable[[], Snapshot]) -> web.Application:
    async def review(request: web.Request) -> web.Response:
        body = await request.read()
        with SECONDS.time():
            try:
                asked = msgspec.json.decode(body, type=_Review).request
            except msgspec.DecodeError as error:
                raise web.HTTPBadRequest(text=f"this is no AdmissionReview: {error}") from error
            answer = {
                "apiVersion": "admission.k8s.io/v1",
                "kind": "AdmissionReview",
                "response": {"uid": asked.uid} | _respond(asked, settings, known()),
            }
            return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/inject", review)
    return app


class Certificate:
    """A mounted TLS Secret. New connections get a renewed one, and a broken one is ignored."""

    def __init__(self, folder: Path) -> None:
        self._files = folder / "tls.crt", folder / "tls.key"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._seen: list[bytes] = []
        try:
            self._reload()
        except OSError as error:
            raise Refusal(f"{folder} needs a matching tls.crt and tls.key: {error}") from error

    def _reload(self) -> bool:
        before, self._seen = self._seen, [file.read_bytes() for file in self._files]
        if self._seen != before:
            # A failed load leaves a context with half of the pair, so a spare one tries first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(*self._files)
        return self._seen != before

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                if self._reload():
                    log.info("certificate reloaded")
            except OSError as error:
                log.error("keeping the last good certificate", cause=str(error))


@contextlib.asynccontextmanager
async def serving(app: web.Application, host: str, port: int, tls: Path) -> AsyncIterator[None]:
    certificate = Certificate(tls)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=certificate.context).start()
        except OSError as error:
            raise Refusal(f"cannot listen on {host}:{port}: {error.strerror}") from error
        log.info("webhook listening", address="{}:{}".format(*runner.addresses[0]))
        async with in_background(certificate.follow):
            yield
    finally:
        await runner.cleanup()
