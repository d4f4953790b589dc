"""Runs a stored Pod's containers as processes, with their own command, environment and mounts.

Each gets its uid, a read-only root and private mounts. The image is this machine.
"""

import base64
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.programs import eventually, need

_REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")


def need_root():
    for program in ("ip", "setpriv", "unshare", "curl"):
        need(program)
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("this needs root, for mount and network namespaces")


def expand(text, variables):
    return _REFERENCE.sub(
        lambda found: variables.get(found[1], found[0]) if found[1] else "$", text
    )


class RunningPod:
    """In the network namespace `network`, or else on loopback, at the address `address`."""

    def __init__(
        self, cluster, pod, folder, *, hosts, network=None, address="127.0.0.1", claims=None
    ):
        self.cluster, self.pod, self.spec = cluster, pod, pod["spec"]
        self.name, self.namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.folder, self.address, self._claims = folder, address, claims
        self._enter = ["ip", "netns", "exec", network] if network else []
        self.processes = {}
        self.containers = {
            each["name"]: each
            for each in self.spec.get("initContainers", []) + self.spec["containers"]
        }
        folder.mkdir(parents=True)
        entries = {"localhost": "127.0.0.1"} | hosts
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in entries.items()))
        self.sync_volumes()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _data(self, resource, name):
        found = eventually(lambda: self.cluster.get(self.namespace, resource, name)).get("data", {})
        if resource == "secrets":
            return {key: base64.b64decode(value).decode() for key, value in found.items()}
        return found

    def sync_volumes(self):
        for volume in self.spec.get("volumes", []):
            place, files = self.folder / volume["name"], {}
            if "persistentVolumeClaim" in volume:
                if not place.exists():
                    place.symlink_to(self._claims)
                continue
            if "secret" in volume:
                files = self._data("secrets", volume["secret"]["secretName"])
            elif "configMap" in volume:
                files = self._data("configmaps", volume["configMap"]["name"])
            elif "projected" in volume:
                files = self._data("configmaps", "kube-root-ca.crt") | {"token": self._token()}
            place.mkdir(exist_ok=True)
            place.chmod(0o777)
            for name, text in files.items():
                (place / ".draft").write_text(text)
                (place / ".draft").replace(place / name)

    def _token(self):
        path = self.cluster.path(self.namespace, "serviceaccounts", self.spec["serviceAccountName"])
        asked = self.cluster.api.post(f"{path}/token", json={"spec": {}}).raise_for_status()
        return asked.json()["status"]["token"]

    def environment(self, name):
        container = self.containers[name]
        variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.cluster.port),
        }
        for source in container.get("envFrom", []):
            resource, key = (
                ("secrets", "secretRef")
                if "secretRef" in source
                else ("configmaps", "configMapRef")
            )
            values = self._data(resource, source[key]["name"])
            variables |= {source.get("prefix", "") + each: values[each] for each in values}
        for variable in container.get("env", []):
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable.get("value", ""), variables)
                case {"fieldRef": {"fieldPath": path}}:
                    value = self.pod["metadata"][path.removeprefix("metadata.")]
                case {"secretKeyRef": {"name": secret, "key": key}}:
                    value = self._data("secrets", secret)[key]
            variables[variable["name"]] = value
        return variables

    def _spawn(self, name, command=None, **options):
        container, variables = self.containers[name], self.environment(name)
        own = [
            expand(each, variables)
            for each in container.get("command", []) + container.get("args", [])
        ]
        # A Pod on loopback has one address, so that its ports are its own.
        own = own if self._enter else [each.replace("0.0.0.0", self.address) for each in own]
        security = self.spec.get("securityContext", {}) | container.get("securityContext", {})
        script = ["mount -t tmpfs run /run", f"mount --bind {self.folder / 'hosts'} /etc/hosts"]
        for mount in container.get("volumeMounts", []):
            source, target = self.folder / mount["name"], mount["mountPath"]
            assert target.startswith("/var/run/"), "any other mount point would outlast the test"
            rights = "ro" if mount.get("readOnly") else "rw"
            script += [
                f"mkdir -p {target}",
                f"mount --bind {source} {target}",
                f"mount -o remount,bind,{rights} {target}",
            ]
        if security.get("readOnlyRootFilesystem"):
            script += ["mount -o remount,bind,ro /"]
        # It may read anything, because the interpreter can be under root's home.
        added = ["dac_read_search", *security.get("capabilities", {}).get("add", [])]
        rights = ",".join(["-all", *(f"+{each.lower()}" for each in added)])
        uid = security["runAsUser"]
        drop = f"setpriv --reuid {uid} --regid {uid} --clear-groups"
        drop += f" --inh-caps {rights} --ambient-caps {rights} --bounding-set {rights}"
        script += [f"exec {drop} {shlex.join(command or own)}"]
        path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        return subprocess.Popen(
            [*self._enter, "unshare", "--mount", "sh", "-ec", "\n".join(script)],
            env={"PATH": path, "OMP_NUM_THREADS": "1"} | variables,
            cwd="/",
            start_new_session=True,
            text=True,
            **options,
        )

    def start(self, name):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = self._spawn(name, stdout=log, stderr=log)

    def finish(self, name):
        self.start(name)
        assert self.processes[name].wait(120) == 0, self.log(name)

    def wait_until_started(self, name):
        container = self.containers[name]
        probe = container["startupProbe"]["httpGet"]
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        url = f"http://{self.address}:{ports.get(probe['port'], probe['port'])}{probe['path']}"
        command = [*self._enter, "curl", "--silent", "--fail", "--noproxy", "*", url]

        def answers():
            assert self.processes[name].poll() is None, self.log(name)
            time.sleep(0.2)
            return subprocess.run(command, capture_output=True).returncode == 0

        eventually(answers, 120)

    def initialise(self):
        """The init containers in turn. A native sidecar stays, once its startup probe passes."""
        for container in self.spec.get("initContainers", []):
            if container.get("restartPolicy") == "Always":
                self.start(container["name"])
                self.wait_until_started(container["name"])
            else:
                self.finish(container["name"])
        return self

    def execute(self, name, *command):
        """Like `kubectl exec`, or with no command, the container's own. Gives its output."""
        process = self._spawn(name, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output

    def stop(self, name):
        self.processes[name].terminate()
        code = self.processes[name].wait(self.spec["terminationGracePeriodSeconds"])
        assert code == 0, self.log(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()
