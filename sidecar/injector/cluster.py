"""The little of the Kubernetes API that the injector uses, as its service account."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from sidecar.core.errors import Refusal
from sidecar.injector.names import Json

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_WATCH_SECONDS = 300
_ONLY_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class ClusterFault(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def get(self, namespace: str, resource: str, name: str) -> Json | None:
        try:
            return await self._ask("GET", f"namespaces/{namespace}/{resource}/{name}")
        except ClusterFault as fault:
            if fault.status != 404:
                raise
            return None

    async def apply(self, namespace: str, body: Json) -> None:
        """Server-side, so that RBAC can name the objects that may be created."""
        await self._ask(
            "PATCH",
            f"namespaces/{namespace}/{body['kind'].lower()}s/{body['metadata']['name']}",
            params={"fieldManager": "graygate", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            data=msgspec.json.encode(body),
        )

    async def list(self, resource: str, selector: str = "") -> list[Json]:
        """The metadata of each."""
        accept = {"Accept": _ONLY_METADATA.format("List")}
        found = await self._ask("GET", resource, params={"labelSelector": selector}, headers=accept)
        return [each["metadata"] for each in found["items"] or ()]

    async def watch(self, resource: str, selector: str = "") -> AsyncIterator[Json]:
        """The metadata of what there is and of each change, for a few minutes."""
        async with self._request(
            "GET",
            resource,
            params={"labelSelector": selector, "watch": "true", "timeoutSeconds": _WATCH_SECONDS},
            headers={"Accept": _ONLY_METADATA.format("")},
            timeout=aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30),
        ) as response:
            async for line in response.content:
                if (event := msgspec.json.decode(line))["type"] != "ERROR":
                    yield event["object"]["metadata"]

    async def _ask(self, method: str, path: str, **details: Any) -> Json:
        async with self._request(method, path, **details) as response:
            return msgspec.json.decode(await response.read(), type=Json)

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, headers: dict[str, str] | None = None, **details: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        token = (_ACCOUNT / "token").read_text()  # the kubelet renews it
        headers = {"Authorization": f"Bearer {token.strip()}", **(headers or {})}
        try:
            async with self._session.request(method, path, headers=headers, **details) as response:
                if not response.ok:
                    # A 403 names the quota or the right. Other answers may quote a Secret.
                    why = await response.text() if response.status == 403 else response.reason
                    raise ClusterFault(f"{method} {path}: {why}", response.status)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ClusterFault(f"{method} {path}: {str(error) or 'timed out'}") from error


@contextlib.asynccontextmanager
async def open_cluster() -> AsyncIterator[Cluster]:
    try:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    except (KeyError, OSError) as error:
        raise Refusal(
            "the injector runs in a Pod with a service account; install the chart in k8s/, "
            "or use `graygate inject FILE`"
        ) from error
    async with aiohttp.ClientSession(
        URL.build(scheme="https", host=host, port=int(port), path="/api/v1/"),
        connector=aiohttp.TCPConnector(ssl=tls),
        timeout=aiohttp.ClientTimeout(total=15),
        read_bufsize=2**19,  # bounds a line, and an object's annotations can take 256 KiB
    ) as session:
        yield Cluster(session)
