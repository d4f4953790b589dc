"""The agent's side: proxy and CA variables, merged with those that it had."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from sidecar.injector import names
from sidecar.injector.names import Json
from sidecar.injector.pods import items, section
from sidecar.injector.settings import Settings, Tuning

PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
BYPASS_VARIABLES = ("NO_PROXY", "no_proxy")
CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
)
# Its clients trust the cluster's CA and no other.
API_SERVER = (
    "$(KUBERNETES_SERVICE_HOST)",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)

# The admin port under an address of its own, since curl and requests take no port in NO_PROXY.
_ADMIN_HOST = "127.0.0.87"

_SET_BY_US = (
    *PROXY_VARIABLES,
    *BYPASS_VARIABLES,
    *CA_VARIABLES,
    "NODE_USE_ENV_PROXY",
    "GRAYGATE_URL",
)
_SET_ASIDE = "GRAYGATE_OWN_"
_ASIDE = {name: _SET_ASIDE + name for name in _SET_BY_US}
_BACK = {aside: name for name, aside in _ASIDE.items()}
_SYSTEM_BUNDLES = (
    names.TRUST_BUNDLE,
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
)
# A Service's address is in every container's environment, under the same name.
_REFERENCE = re.compile(r"\$\((?!\w+_SERVICE_)([\w.-]+)\)")


def disconnected(container: Json) -> Json:
    """The container as its author wrote it. Injection starts from this, so twice equals once."""
    mounts = items(container, "volumeMounts")
    if not any(each["name"] == names.TRUST for each in mounts):
        return container
    env = items(container, "env")
    if any(each["name"] == "GRAYGATE_URL" for each in env):
        env = _renamed([each for each in env if each["name"] not in _SET_BY_US], _BACK)
    return container | {
        "env": env,
        "volumeMounts": [each for each in mounts if each["name"] != names.TRUST],
    }


def connected(container: Json, settings: Settings, tuning: Tuning) -> Json:
    """The agent's own settings stay under other names, since one may come from a Secret."""
    env, port = _renamed(items(container, "env"), _ASIDE), tuning.admin_port
    admin = (_ADMIN_HOST, f"127.0.0.1:{port}")
    bypass = [*own_bypass(container, _SET_ASIDE), *API_SERVER, *settings.no_proxy, *admin]
    ours = dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{tuning.first_port}")
    ours |= dict.fromkeys(BYPASS_VARIABLES, ",".join(dict.fromkeys(bypass)))
    ours |= {"NODE_USE_ENV_PROXY": "1", "GRAYGATE_URL": f"http://{_ADMIN_HOST}:{port}"}
    if tuning.open_hosts:
        ours |= dict.fromkeys(CA_VARIABLES, names.TRUST_BUNDLE)
    else:
        kept = (each for each in items(container, "env") if each["name"] in CA_VARIABLES)
        ours |= {each["name"]: f"$({_SET_ASIDE}{each['name']})" for each in kept}
    # A variable can refer only to earlier ones, so each of ours follows those that it replaces.
    for variable in reversed(variables(ours)):
        group = BYPASS_VARIABLES if variable["name"] in BYPASS_VARIABLES else (variable["name"],)
        places = (at for at, each in enumerate(env, 1) if _BACK.get(each["name"]) in group)
        env.insert(max(places, default=0), variable)
    mount = {"name": names.TRUST, "mountPath": names.TRUST_FOLDER, "readOnly": True}
    return container | {"env": env, "volumeMounts": [mount, *items(container, "volumeMounts")]}


def _renamed(env: list[Json], new_names: dict[str, str]) -> list[Json]:
    return [each | {"name": new_names.get(each["name"], each["name"])} for each in env]


def variables(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items() if value]


def _given(container: Json, wanted: tuple[str, ...]) -> list[Json]:
    env = {each["name"]: each for each in items(container, "env")}
    found = (env[name] for name in wanted if name in env)
    return [each for each in found if each.get("value") or each.get("valueFrom")]


def own_bypass(container: Json, prefix: str = "") -> list[str]:
    """The hosts in its NO_PROXY, or a reference to a value that only the kubelet will know."""
    texts = (
        each.get("value") or f"$({prefix}{each['name']})"
        for each in _given(container, BYPASS_VARIABLES)
    )
    return list(dict.fromkeys(host for text in texts for host in text.replace(",", " ").split()))


def own_proxy(agents: list[Json]) -> str:
    """The first that an agent names, unless only the kubelet will know it."""
    given = (each for agent in agents for each in _given(agent, PROXY_VARIABLES))
    return str(next(given, {}).get("value", ""))


class CompanyProxy(NamedTuple):
    """How the sidecar comes by the proxy that the agent was told to use."""

    via: str = ""
    no_via: str = ""
    env: tuple[Json, ...] = ()
    env_from: tuple[Json, ...] = ()


def company_proxy(agents: list[Json]) -> CompanyProxy:
    named = (each for each in agents if _given(each, PROXY_VARIABLES))
    possible = (each for each in agents if items(each, "envFrom"))
    if (agent := next(named, None) or next(possible, None)) is None:
        return CompanyProxy()
    # Where nothing sets these two, the namespace's Secret makes them empty.
    via, no_via = (
        next((each["name"] for each in _given(agent, choices)), choices[0])
        for choices in (PROXY_VARIABLES, BYPASS_VARIABLES)
    )
    wanted, borrowed = {via, no_via}, list[Json]()
    for each in reversed(items(agent, "env")):
        if each["name"] in wanted:
            copy = each | {"name": names.BORROWED + each["name"]}
            if each.get("value"):
                wanted.update(_REFERENCE.findall(each["value"]))
                copy["value"] = _REFERENCE.sub(rf"$({names.BORROWED}\1)", each["value"])
            borrowed.insert(0, copy)
    sources = items(agent, "envFrom")
    return CompanyProxy(
        f"$({names.BORROWED}{via})",
        f"$({names.BORROWED}{no_via})",
        tuple(borrowed),
        tuple(each | {"prefix": names.BORROWED + each.get("prefix", "")} for each in sources),
    )


class Roots(NamedTuple):
    """The agents' own CA bundles."""

    mounted: list[tuple[Json, PurePosixPath]]  # a mount, and the file's path inside it
    out_of_reach: list[str]


def _is_readable(volume: Json, spec: Json) -> bool:
    """By another uid, before the agent's init containers have run."""
    source = volume.get("configMap") or volume.get("secret") or volume.get("projected")
    if not source:
        return "hostPath" in volume or "csi" in volume
    return bool(source.get("defaultMode", 0o644) & 0o004) or "fsGroup" in section(
        spec, "securityContext"
    )


def own_roots(agents: list[Json], spec: Json) -> Roots:
    roots = Roots([], [])
    readable = {each["name"] for each in items(spec, "volumes") if _is_readable(each, spec)}
    for agent in agents:
        mounts = sorted(items(agent, "volumeMounts"), key=lambda each: -len(each["mountPath"]))
        for variable in _given(agent, CA_VARIABLES):
            path = PurePosixPath(variable.get("value", ""))
            mount = next((each for each in mounts if path.is_relative_to(each["mountPath"])), None)
            if (
                mount
                and mount["name"] in readable
                and "$(" not in str(path)
                and "subPathExpr" not in mount
            ):
                found = (mount, path.relative_to(mount["mountPath"]))
                roots.mounted.extend([] if found in roots.mounted else [found])
            elif str(path) not in _SYSTEM_BUNDLES:
                roots.out_of_reach.append(f"{variable['name']} of container {agent['name']}")
    return roots
