"""Reading a Pod: whether it can have a sidecar, and what that sidecar must know of it."""

import re
from collections.abc import Iterator
from itertools import takewhile

from sidecar.core.errors import Refusal
from sidecar.injector import names
from sidecar.injector.names import Json
from sidecar.injector.settings import Settings, Tuning

SKIPS = {
    "opted-out": f"the Pod has the label {names.INJECT}: disabled",
    "system-namespace": "Pods in kube-system and in Graygate's own namespace are left alone",
    "host-network": "the Pod shares the node's network, where a sidecar would take its ports",
    "windows": "the sidecar runs on Linux only",
}

_MESH_PROXIES = {"istio-proxy": 1337, "linkerd-proxy": 2102}
_MESH = {
    *_MESH_PROXIES,
    "istio-init",
    "istio-validation",
    "linkerd-init",
    "linkerd-network-validator",
}
_OURS = (names.SIDECAR, names.REDIRECT, names.ROOTS)


def items(parent: Json, key: str) -> list[Json]:
    """A manifest may leave a list out, or leave it empty, which YAML reads as null."""
    return parent.get(key) or []


def section(parent: Json, *keys: str) -> Json:
    for key in keys:
        parent = parent.get(key) or {}
    return parent


def reason_to_skip(pod: Json, namespace: str, settings: Settings) -> str | None:
    label = section(pod, "metadata", "labels").get(names.INJECT, "enabled")
    if label not in ("enabled", "disabled"):
        raise Refusal(f"the label {names.INJECT} is {label!r}; use enabled or disabled")
    spec = section(pod, "spec")
    systems = (
        section(spec, "os").get("name"),
        section(spec, "nodeSelector").get("kubernetes.io/os"),
    )
    applies = {
        "opted-out": label == "disabled",
        "system-namespace": namespace in ("kube-system", settings.own_namespace),
        "host-network": spec.get("hostNetwork"),
        "windows": "windows" in systems,
    }
    return next((reason for reason in SKIPS if applies[reason]), None)


def workload_of(pod: Json) -> str:
    """A name that outlasts the Pod: its Deployment's, CronJob's or other owner's."""
    metadata = section(pod, "metadata")
    if (given := section(metadata, "annotations").get(names.WORKLOAD)) is not None:
        if not re.fullmatch(r"[\w.-]{1,253}", given, re.ASCII):
            raise Refusal(f"annotation {names.WORKLOAD}: use letters, digits, dots and dashes")
        return str(given)
    owner = next(
        (each for each in items(metadata, "ownerReferences") if each.get("controller")), {}
    )
    name: str = owner.get("name") or metadata.get("name") or metadata.get("generateName") or "pod"
    if owner.get("kind") == "Job":
        return re.sub(r"-\d{8,}$", "", name)  # a CronJob adds the minute
    labels = section(metadata, "labels")
    revision = labels.get("pod-template-hash") or labels.get("rollouts-pod-template-hash")
    return name.removesuffix(f"-{revision}").rstrip("-")


def is_ours(container: Json) -> bool:
    return container["name"] in _OURS


def users_containers(spec: Json) -> list[Json]:
    """Main containers first."""
    containers = (*items(spec, "containers"), *items(spec, "initContainers"))
    return [each for each in containers if not is_ours(each) and each["name"] not in _MESH]


def leading_mesh(init_containers: list[Json]) -> int:
    """How many init containers stay ahead of ours, so that the mesh's network is up first."""
    return len(list(takewhile(lambda each: each["name"] in _MESH, init_containers)))


def exempt_uids(spec: Json) -> list[int]:
    """Without the mesh's uid, the two proxies would hand each call back and forth."""
    containers = (*items(spec, "containers"), *items(spec, "initContainers"))
    return [names.UID] + [
        section(each, "securityContext").get("runAsUser", _MESH_PROXIES[each["name"]])
        for each in containers
        if each["name"] in _MESH_PROXIES
    ]


def is_guaranteed(spec: Json) -> bool:
    """Whether the Pod has the Guaranteed class, which a sidecar that may burst would cost it."""
    return all(
        (limit := section(each, "resources", "limits").get(resource)) is not None
        and section(each, "resources", "requests").get(resource, limit) == limit
        for each in users_containers(spec)
        for resource in ("cpu", "memory")
    )


def conflicts(spec: Json, tuning: Tuning) -> Iterator[str]:
    """What would break the Pod, or hand the sidecar's rights to the agent."""
    containers = users_containers(spec)
    for missing in sorted(set(tuning.containers) - {each["name"] for each in containers}):
        yield f"annotation {names.PREFIX}containers: the Pod has no container {missing}"
    if any(map(is_ours, items(spec, "containers"))):
        yield f"the container names {', '.join(_OURS)} are the sidecar's; rename yours"
    private = _private_volumes(spec)
    reserved = exempt_uids(spec) if tuning.intercept == "redirect" else [names.UID]
    for container in containers:
        name = container["name"]
        context = section(spec, "securityContext") | section(container, "securityContext")
        if (uid := context.get("runAsUser")) in reserved:
            yield f"container {name} runs as uid {uid}, which is a proxy's; choose another"
        if spec.get("shareProcessNamespace") and not (uid or context.get("runAsNonRoot")):
            yield (
                f"container {name} may run as root and sees the sidecar's processes, so it could "
                "read their credentials; set runAsNonRoot, or drop shareProcessNamespace"
            )
        ports = {each["containerPort"] for each in items(container, "ports")}
        for port in sorted(ports & set(range(tuning.first_port, tuning.redirect_port + 1))):
            yield (
                f"container {name} uses port {port}, which is the sidecar's; move the sidecar's "
                f"three ports with the annotation {names.PREFIX}first-port"
            )
        mounted = {each["name"] for each in items(container, "volumeMounts")}
        if mounted & private or _reads_credentials(container):
            yield f"container {name} may not have the sidecar's credentials, CA key or state"


def _private_volumes(spec: Json) -> set[str]:
    def secrets(volume: Json) -> set[str | None]:
        projected = items(section(volume, "projected"), "sources")
        return {
            section(volume, "secret").get("secretName"),
            *(section(each, "secret").get("name") for each in projected),
        }

    theirs = items(spec, "volumes")
    holding = (each for each in theirs if secrets(each) & {names.CREDENTIALS, names.AUTHORITY})
    return {names.AUTHORITY, names.STATE, *(each["name"] for each in holding)}


def _reads_credentials(container: Json) -> bool:
    references = [section(each, "secretRef") for each in items(container, "envFrom")]
    references += [section(each, "valueFrom", "secretKeyRef") for each in items(container, "env")]
    return any(
        each.get("name") in (names.CREDENTIALS, names.AUTHORITY)
        and each.get("key") != names.CHECK_TOKEN
        for each in references
    )
