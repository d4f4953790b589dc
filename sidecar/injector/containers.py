"""The containers and volumes that injection adds."""

from pathlib import PurePosixPath

from sidecar.injector import names
from sidecar.injector.agent import API_SERVER, CompanyProxy, Roots, variables
from sidecar.injector.names import Json
from sidecar.injector.settings import Settings, Tuning

_STATE_FOLDER = "/var/run/graygate/state"
_CA_FOLDER = "/var/run/graygate/ca"
_ROOTS_FOLDER = PurePosixPath("/var/run/graygate/roots")
_FLEET_ROOTS = "graygate-fleet-roots"
_ARGUMENT_CHARS = 100_000  # Linux takes 128 KiB
_SMALL = {"cpu": "100m", "memory": "128Mi"}

# The API server mounts the Pod's token into every container that has nothing at this path.
_NO_TOKEN = {
    "name": names.TRUST,
    "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
    "readOnly": True,
}
_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": names.UID,
    "runAsGroup": names.UID,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def sidecar(
    settings: Settings, tuning: Tuning, workload: str, stamp: str, company: CompanyProxy
) -> Json:
    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": tuning.admin_port}, "timeoutSeconds": 5, **timing}

    def field(name: str, path: str) -> Json:
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    chunks = (stamp[at : at + _ARGUMENT_CHARS] for at in range(0, len(stamp), _ARGUMENT_CHARS))
    return _container(names.SIDECAR, settings) | {
        "restartPolicy": "Always",
        "command": ["graygate", "run"],
        "args": [f"--stamp={chunk}" for chunk in chunks],
        "envFrom": [{"secretRef": {"name": names.CREDENTIALS}}, *company.env_from],
        "env": [
            field("POD_NAMESPACE", "metadata.namespace"),
            field("GRAYGATE_INSTANCE", "metadata.name"),
            *company.env,
            *variables(_options(settings, tuning, workload, company)),
        ],
        "ports": [{"name": "graygate-admin", "containerPort": tuning.admin_port}],
        "startupProbe": probe("/readyz", periodSeconds=1, failureThreshold=120),
        "readinessProbe": probe("/readyz", periodSeconds=10),
        "livenessProbe": probe("/healthz", periodSeconds=10, failureThreshold=6),
        "resources": {
            "requests": {"cpu": tuning.cpu_request, "memory": tuning.memory_request},
            "limits": {"cpu": tuning.cpu_limit, "memory": tuning.memory_limit},
        },
        "volumeMounts": [
            {"name": names.STATE, "mountPath": _STATE_FOLDER},
            {"name": names.AUTHORITY, "mountPath": _CA_FOLDER, "readOnly": True},
            {"name": names.TRUST, "mountPath": names.TRUST_FOLDER, "readOnly": True},
            _NO_TOKEN,
        ],
    }


def _options(
    settings: Settings, tuning: Tuning, workload: str, company: CompanyProxy
) -> dict[str, str]:
    def text(*parts: str) -> str:
        return ",".join(parts).replace("$", "$$")  # or the kubelet would fill in our secrets

    options = {
        "SCOPE": f"$(POD_NAMESPACE)/{text(workload)}",
        "POLICY_SET": tuning.policies,
        "PURPOSE": text(tuning.purpose),
        "REQUEST_JUDGE": text(tuning.request_judge),
        "RESPONSE_JUDGE": text(tuning.response_judge),
        "REDACT_PERSONAL": "true" if tuning.redact_personal else "",
        "LISTEN": f"127.0.0.1:{tuning.first_port}",
        "ADMIN": f"{settings.any_address}:{tuning.admin_port}",
        "REDIRECT_PORT": str(tuning.redirect_port) if tuning.intercept == "redirect" else "",
        "OPEN_HOSTS": text(*tuning.open_hosts),
        "PASS_HOSTS": ",".join([*API_SERVER, *map(text, tuning.pass_hosts)]),
        "CA_CERT": f"{_CA_FOLDER}/tls.crt",
        "CA_KEY": f"{_CA_FOLDER}/tls.key",
        "VIA": text(tuning.via) or company.via,
        "NO_VIA": ",".join(filter(None, [text(*tuning.no_via), company.no_via])),
        "STATE": _STATE_FOLDER,
        "DRAIN": "5",
    }
    general = {"SSL_CERT_FILE": names.TRUST_BUNDLE, "TMPDIR": _STATE_FOLDER, "HOME": _STATE_FOLDER}
    return {f"GRAYGATE_{name}": value for name, value in options.items()} | general


def redirect(settings: Settings, tuning: Tuning, exempt_uids: list[int]) -> Json:
    arguments = {
        "redirect-port": [tuning.redirect_port],
        "exempt-uids": exempt_uids,
        "exclude-ports": tuning.exclude_ports,
    }
    as_root = {"runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}
    capabilities = {"capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]}}
    return _container(names.REDIRECT, settings) | {
        "command": ["graygate", "redirect"],
        "args": [f"--{key}={','.join(map(str, each))}" for key, each in arguments.items() if each],
        "securityContext": _RESTRICTED | as_root | capabilities,
        "volumeMounts": [_NO_TOKEN],
    }


def roots_merger(settings: Settings, roots: Roots) -> Json:
    """Writes one bundle from the fleet's and the agent's own."""
    mounts = [{"name": _FLEET_ROOTS}, *(mount for mount, _ in roots.mounted)]
    files = [PurePosixPath(names.BUNDLE), *(path for _, path in roots.mounted)]
    places = [_ROOTS_FOLDER / str(number) for number in range(len(mounts))]
    script = f'for each; do cat "$each"; echo; done > {names.TRUST_BUNDLE}'
    return _container(names.ROOTS, settings) | {
        "command": ["sh", "-c", script, "merge"],
        "args": [str(place / file) for place, file in zip(places, files, strict=True)],
        "volumeMounts": [
            {"name": names.TRUST, "mountPath": names.TRUST_FOLDER},
            *(
                mount | {"mountPath": str(place), "readOnly": True}
                for mount, place in zip(mounts, places, strict=True)
            ),
            _NO_TOKEN,
        ],
    }


def _container(name: str, settings: Settings) -> Json:
    return {
        "name": name,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "securityContext": _RESTRICTED,
        "resources": {"requests": _SMALL, "limits": _SMALL},
    }


VOLUME_NAMES = (names.STATE, names.AUTHORITY, names.TRUST, _FLEET_ROOTS)


def volumes(*, merging: bool) -> list[Json]:
    fleet_roots = {"configMap": {"name": names.TRUST}}
    return [
        {"name": names.STATE, "emptyDir": {"sizeLimit": "1Gi"}},
        {"name": names.AUTHORITY, "secret": {"secretName": names.AUTHORITY}},
        {"name": names.TRUST} | ({"emptyDir": {}} if merging else fleet_roots),
        *([{"name": _FLEET_ROOTS} | fleet_roots] if merging else []),
    ]
