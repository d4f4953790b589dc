"""Injection into manifest files, with no cluster."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

import yaml

from sidecar.core.errors import Refusal
from sidecar.fleet.stamp import Snapshot
from sidecar.injector import names, pods
from sidecar.injector.names import Json
from sidecar.injector.patch import inject
from sidecar.injector.pods import items, section
from sidecar.injector.settings import Settings

_WORKLOADS = (
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
    "Job",
)
_TEMPLATE_PATHS: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(_WORKLOADS, ("spec", "template")),
}
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Reads as kubectl does: dates, `=` and `22:22` are text."""

    bool_values: ClassVar[dict[str, bool]] = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [
            (tag, re.compile("(?!.*:)" + pattern.pattern, pattern.flags))
            for tag, pattern in pairs
            if not tag.endswith((":timestamp", ":value"))
        ]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# These are booleans and numbers to kubectl, and not to PyYAML. As text, they need quotes.
for _each in (_Loader, _Dumper):
    _each.add_implicit_resolver(_TAG + "bool", re.compile(r"[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?(0o)?[\d_.]+([eE][-+]?\d+)?$"), None
)


class Manifests:
    def __init__(
        self, namespace: str, settings: Settings, known: Snapshot, report: Callable[[str], None]
    ) -> None:
        self._namespace = namespace
        self._settings = settings
        self._known = known
        self._report = report

    def inject(self, text: bytes) -> str:
        """All of the documents, those without Pods unchanged."""
        try:
            documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
        except yaml.YAMLError as error:
            raise Refusal(f"this is not YAML: {' '.join(str(error).split())}") from error
        if not documents:
            raise Refusal("there is no manifest in it")
        injected = list(map(self._object, documents))
        return yaml.dump_all(injected, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

    def _object(self, document: Any) -> Json:
        if not (isinstance(document, dict) and isinstance(kind := document.get("kind"), str)):
            raise Refusal("each document must be a Kubernetes object, with a `kind`")
        if kind.endswith("List") and "items" in document:
            return document | {"items": list(map(self._object, items(document, "items")))}
        if kind not in _TEMPLATE_PATHS:
            return document
        title = kind
        try:
            metadata = section(document, "metadata")
            name = metadata.get("name") or metadata.get("generateName", "unnamed").rstrip("-")
            title, namespace = f"{kind} {name}", metadata.get("namespace") or self._namespace
            return _changed_at(
                document, _TEMPLATE_PATHS[kind], lambda pod: self._pod(pod, namespace, name, title)
            )
        except Refusal as refusal:
            raise Refusal(f"{title}: {refusal}") from refusal
        except (AttributeError, KeyError, TypeError) as error:  # the API server has not checked it
            raise Refusal(
                f"{title} has no valid Pod; `kubectl apply --dry-run=server` says what is wrong"
            ) from error

    def _pod(self, pod: Json, namespace: str, workload: str, title: str) -> Json:
        if not items(section(pod, "spec"), "containers"):
            raise Refusal("it has no containers")
        metadata = section(pod, "metadata")
        # The label makes the controller write the namespace's Secret.
        marks = {
            "labels": {names.INJECT: "enabled"} | section(metadata, "labels"),
            "annotations": {names.WORKLOAD: workload} | section(metadata, "annotations"),
        }
        marked = pod | {"metadata": metadata | marks}
        done = inject(marked, namespace, self._settings, self._known)
        outcome = f"skipped, as {pods.SKIPS[done.skipped]}" if done.skipped else "injected"
        for line in (outcome, *done.warnings):
            self._report(f"{title}: {line}")
        return pod if done.skipped else done.pod


def _changed_at(parent: Json, path: tuple[str, ...], change: Callable[[Json], Json]) -> Json:
    if not path:
        return change(parent)
    return parent | {path[0]: _changed_at(parent[path[0]], path[1:], change)}
