"""From a Pod to the same Pod with its sidecar, and the JSON Patch between the two. Pure."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from sidecar.core.errors import Refusal
from sidecar.fleet.stamp import Snapshot
from sidecar.injector import agent, containers, names, pods
from sidecar.injector.names import Json
from sidecar.injector.pods import items, section
from sidecar.injector.settings import Settings, Tuning

# The cluster autoscaler keeps a node for any `emptyDir` that is not listed here.
_EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


class Injection(NamedTuple):
    pod: Json
    patch: list[Json]
    skipped: str | None  # a key of `pods.SKIPS`
    warnings: list[str]


def inject(pod: Json, namespace: str, settings: Settings, known: Snapshot) -> Injection:
    """A Pod that cannot work with a sidecar, or whose annotations are wrong, is a `Refusal`."""
    metadata, spec, warnings = section(pod, "metadata"), section(pod, "spec"), list[str]()
    annotations = section(metadata, "annotations")
    if skipped := pods.reason_to_skip(pod, namespace, settings):
        status = f"skipped: {pods.SKIPS[skipped]}"
    else:
        status = "injected"
        tuning, workload = settings.defaults.annotated(annotations), pods.workload_of(pod)
        if problems := list(pods.conflicts(spec, tuning)):
            raise Refusal("; ".join(problems))
        stamp = _stamp(known, tuning.policies, f"{namespace}/{workload}")
        spec = _each_container(spec, agent.disconnected)
        tuning, warnings = _fitted(tuning, spec, annotations)
        spec = _with_sidecar(spec, settings, tuning, workload, stamp)
        metadata = metadata | {"labels": section(metadata, "labels") | {names.INJECTED: "true"}}
        evictable = [*annotations.get(_EVICTABLE, "").split(","), names.STATE, names.TRUST]
        annotations = annotations | {_EVICTABLE: ",".join(filter(None, dict.fromkeys(evictable)))}
    metadata = metadata | {"annotations": annotations | {names.STATUS: status}}
    injected = pod | {"metadata": metadata, "spec": spec}
    return Injection(injected, list(_differences(pod, injected, "")), skipped, warnings)


def _stamp(known: Snapshot, policy_set: str, scope: str) -> str:
    if not known.sets:
        return ""
    if policy_set not in known.sets:
        raise Refusal(f"there is no policy set {policy_set}; use one of {', '.join(known.sets)}")
    return known.stamp(policy_set, scope)


def _agents(spec: Json, tuning: Tuning) -> list[Json]:
    theirs = pods.users_containers(spec)
    return [each for each in theirs if not tuning.containers or each["name"] in tuning.containers]


def _fitted(tuning: Tuning, spec: Json, annotations: Json) -> tuple[Tuning, list[str]]:
    """The settings, changed where they would change how this Pod behaves."""
    agents, warnings = _agents(spec, tuning), []
    if re.match(r"(?!http:)\w+://", tuning.via or agent.own_proxy(agents), re.IGNORECASE):
        raise Refusal(
            "the sidecar can send traffic on only through an http:// proxy; name one in the "
            f"annotation {names.PREFIX}via, or label the Pod {names.INJECT}: disabled"
        )
    if pods.is_guaranteed(spec):
        limits = {"cpu_request": tuning.cpu_limit, "memory_request": tuning.memory_limit}
        tuning = structs.replace(tuning, **limits)
    unread = agent.own_roots(agents, spec).out_of_reach
    if unread and tuning.open_hosts and names.PREFIX + "open-hosts" not in annotations:
        tuning = structs.replace(tuning, open_hosts=())
        warnings.append(
            f"HTTPS passes unseen, because {unread[0]} names a file that the sidecar cannot read; "
            f"mount it from a ConfigMap, or annotate {names.PREFIX}open-hosts to replace it"
        )
    bypassed = dict.fromkeys(host for each in agents for host in agent.own_bypass(each))
    if bypassed and tuning.intercept != "redirect":
        warnings.append(f"calls to the hosts in NO_PROXY pass unseen: {', '.join(bypassed)}")
    return tuning, warnings


def _with_sidecar(
    spec: Json, settings: Settings, tuning: Tuning, workload: str, stamp: str
) -> Json:
    agents = _agents(spec, tuning)
    roots = agent.own_roots(agents, spec)
    ours = [containers.roots_merger(settings, roots)] if roots.mounted else []
    ours.append(containers.sidecar(settings, tuning, workload, stamp, agent.company_proxy(agents)))
    if tuning.intercept == "redirect":  # after the sidecar, so that it never leads to a dead port
        ours.append(containers.redirect(settings, tuning, pods.exempt_uids(spec)))

    spec = _each_container(
        spec, lambda each: agent.connected(each, settings, tuning) if each in agents else each
    )
    present = items(spec, "initContainers")
    theirs = [each for each in present if not pods.is_ours(each)]
    place = pods.leading_mesh(theirs)
    volumes = items(spec, "volumes")
    spec |= {
        "initContainers": [*theirs[:place], *_kept_if_intact(present, ours), *theirs[place:]],
        "volumes": [
            *_kept_if_intact(volumes, containers.volumes(merging=bool(roots.mounted))),
            *(each for each in volumes if each["name"] not in containers.VOLUME_NAMES),
        ],
    }
    if settings.pull_secrets:
        secrets = items(spec, "imagePullSecrets")
        wanted = ({"name": name} for name in settings.pull_secrets)
        spec["imagePullSecrets"] = secrets + [each for each in wanted if each not in secrets]
    return spec


def _each_container(spec: Json, change: Callable[[Json], Json]) -> Json:
    return spec | {
        key: [each if pods.is_ours(each) else change(each) for each in spec[key]]
        for key in ("initContainers", "containers")
        if spec.get(key)
    }


def _kept_if_intact(present: list[Json], wanted: list[Json]) -> list[Json]:
    """What defaults and other webhooks added to ours stays. What lost anything is replaced."""
    by_name = {each["name"]: each for each in present}
    return [
        found
        if (found := by_name.get(each["name"], {}))
        and _covers(found, each)
        and all(items(found, key) == items(each, key) for key in ("command", "args"))
        else each
        for each in wanted
    ]


def _covers(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_covers(found.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        rest = iter(found or ())
        return all(any(_covers(candidate, each) for candidate in rest) for each in wanted)
    return bool(found == wanted)


def _differences(before: Any, after: Any, path: str) -> Iterator[Json]:
    """Injection removes no key, and `add` replaces a member that is there."""
    if before == after:
        return
    if isinstance(before, dict):
        for key, value in after.items():
            token = key.replace("~", "~0").replace("/", "~1")
            yield from _differences(before.get(key), value, f"{path}/{token}")
    elif path == "/spec/containers":
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from _differences(*pair, f"{path}/{place}")
    else:
        yield {"op": "add", "path": path, "value": after}
