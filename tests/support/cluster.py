"""A real Kubernetes control plane on loopback. With no kubelet, no container runs by itself."""

import os
import ssl
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.programs import eventually, free_port, need

CHART = Path(__file__).parents[2] / "k8s"
_CONTROLLERS = "deployment,job,replicaset,root-ca-cert-publisher,serviceaccount"


class Cluster:
    def __init__(self, folder):
        for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"):
            need(program)
        self.folder, self.port = folder, free_port()
        self._processes = []

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self):
        server = f"https://127.0.0.1:{self.port}"
        self._openssl("-keyout server.key -out server.crt -addext subjectAltName=IP:127.0.0.1")
        (self.folder / "tokens").write_text('admin-token,admin,1,"system:masters"\n')
        cluster = {"server": server, "certificate-authority": "server.crt"}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": "admin-token"}}],
        }
        (self.folder / "kubeconfig").write_text(yaml.safe_dump(config))
        (self.folder / "kubeconfig").chmod(0o600)

        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._launch(
            f"etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd}"
            f" --advertise-client-urls {etcd} --listen-peer-urls {peer}"
            f" --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )
        # Services get loopback addresses, so that a process can stand behind one.
        self._launch(
            f"kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1"
            f" --secure-port {self.port} --advertise-address 127.0.0.1"
            f" --service-cluster-ip-range 127.{1 + self.port // 256 % 250}.{self.port % 256}.0/24"
            " --endpoint-reconciler-type none --tls-cert-file server.crt"
            " --tls-private-key-file server.key --token-auth-file tokens --authorization-mode RBAC"
            f" --service-account-issuer {server} --service-account-key-file server.crt"
            " --service-account-signing-key-file server.key"
        )
        self.api = httpx.Client(
            base_url=server,
            verify=ssl.create_default_context(cafile=self.folder / "server.crt"),
            headers={"Authorization": "Bearer admin-token"},
            timeout=60,
            trust_env=False,
        )
        eventually(self._is_ready, 120)
        self._launch(
            "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false"
            " --root-ca-file server.crt --flex-volume-plugin-dir plugins"
            f" --controllers {_CONTROLLERS}"
        )

    def _openssl(self, arguments):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=api"
        command = [need("openssl"), *request.split(), *arguments.split()]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def _launch(self, command):
        with (self.folder / f"{command.split()[0]}.log").open("w") as log:
            process = subprocess.Popen(command.split(), cwd=self.folder, stdout=log, stderr=log)
        self._processes.append(process)

    def _is_ready(self):
        assert all(each.poll() is None for each in self._processes), f"see {self.folder}"
        try:
            return self.api.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def command(self, program, *arguments):
        """kubectl or helm."""
        return [program, "--kubeconfig", self.folder / "kubeconfig", *arguments]

    def run(self, program, *arguments, check=True, input=None):
        environment = os.environ | {"HOME": str(self.folder)}  # for their caches
        done = subprocess.run(
            self.command(program, *arguments),
            input=input,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def path(self, namespace, resource, name=""):
        group = {
            "deployments": "apis/apps/v1",
            "jobs": "apis/batch/v1",
        }
        scope = f"namespaces/{namespace}/" if namespace else ""
        return f"/{group.get(resource, 'api/v1')}/{scope}{resource}/{name}".rstrip("/")

    def get(self, namespace, resource, name):
        response = self.api.get(self.path(namespace, resource, name))
        return None if response.status_code == 404 else response.raise_for_status().json()

    def post(self, namespace, body, **params):
        return self.api.post(
            self.path(namespace, body["kind"].lower() + "s"), json=body, params=params
        )

    def create(self, namespace, body, **params):
        response = self.post(namespace, body, **params)
        assert response.is_success, response.text
        return response.json()

    def patch(self, namespace, resource, name, body):
        headers = {"Content-Type": "application/merge-patch+json"}
        response = self.api.patch(self.path(namespace, resource, name), json=body, headers=headers)
        assert response.is_success, response.text

    def namespace(self, name, **labels):
        self.create(
            None,
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
        )
        eventually(lambda: self.get(name, "serviceaccounts", "default"))
        return name

    def pod(self, namespace, selector):
        """The newest Pod with these labels, once a controller has made one."""
        query = {"labelSelector": selector}
        found = eventually(
            lambda: self.api.get(self.path(namespace, "pods"), params=query).json()["items"]
        )
        return max(found, key=lambda each: int(each["metadata"]["resourceVersion"]))
