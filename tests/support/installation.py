"""The chart, installed on a real control plane, with its Pods run as processes."""

import contextlib
import itertools
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from sqlalchemy import make_url, text

from sidecar.store.database import connect
from tests.support.certificates import Ca
from tests.support.cluster import CHART
from tests.support.fleet import NO_REFUNDS, require_passwords
from tests.support.kubelet import RunningPod
from tests.support.postgres import Postgres
from tests.support.programs import eventually

WORLD = "192.0.2.2"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Installation(contextlib.ExitStack):
    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self.folder = cluster, folder
        self.cas = {name: Ca(folder, name) for name in ("fleet", "team")}
        self._serial = itertools.count()

    def install(self):
        self._start_database()
        self._start_world()
        self.cluster.namespace("graygate", **RESTRICTED)
        values = {
            "database": {"url": self.owner_url},
            "injector": {"replicas": 1, "requireSidecar": "deny"},
            "policies": {"default": {"files": {"no-refunds.yaml": NO_REFUNDS}}},
            "sidecar": {"extraRoots": self.cas["fleet"].cert.read_text()},
        }
        (self.folder / "values.yaml").write_text(yaml.safe_dump(values))
        self.helm("install")
        self.console = self.component("console", "publisher", "console")
        self.injector = self.component("injector", "injector")
        eventually(lambda: self.cluster.get("graygate", "secrets", "graygate-last-known"))
        return self

    def _start_database(self):
        self.postgres = Postgres()
        require_passwords(self.postgres)
        self.enter_context(self.postgres)
        url = make_url(self.postgres.new_database())
        self.engine = connect(url.render_as_string())
        self.callback(self.engine.dispose)
        with self.engine.begin() as connection:
            connection.exec_driver_sql("CREATE ROLE owner LOGIN CREATEROLE PASSWORD 'of-the-owner'")
            connection.exec_driver_sql(f"ALTER DATABASE {url.database} OWNER TO owner")
        self.owner_url = f"postgresql://owner:of-the-owner@db.test:{url.port}/{url.database}"

    def _start_world(self):
        names = self.network, world = [f"graygate-{uuid.uuid4().hex[:8]}" for _ in range(2)]
        for name in names:
            ip(f"netns add {name}")
            self.callback(ip, f"netns delete {name}")
        ip(f"-n {self.network} link add eth0 type veth peer name eth0 netns {world}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev eth0")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set eth0 up")
        port, script = self.postgres.port, Path(__file__).with_name("world.py")
        socket = self.postgres.folder / f".s.PGSQL.{port}"
        command = [
            "ip",
            "netns",
            "exec",
            world,
            sys.executable,
            "-P",
            script,
            self.folder,
            socket,
            str(port),
        ]
        with (self.folder / "world.log").open("w") as log:
            process = self.enter_context(subprocess.Popen(command, stdout=log))
        self.callback(process.kill)
        eventually(self.reached)

    def reached(self):
        """The requests that have arrived outside the Pods."""
        return (self.folder / "world.log").read_text().splitlines()

    def helm(self, verb, *options):
        """Helm waits for the migration hook, whose Pod is run here."""
        arguments = [verb, "graygate", CHART, "-n", "graygate", "-f", self.folder / "values.yaml"]
        with ThreadPoolExecutor() as threads:
            helm = threads.submit(self.cluster.run, "helm", *arguments, "--timeout=3m", *options)
            eventually(
                lambda: helm.done() or self.cluster.get("graygate", "jobs", "graygate-migration")
            )
            assert not helm.done() or helm.result()
            job = self.cluster.get("graygate", "jobs", "graygate-migration")
            pod = self.cluster.pod("graygate", f"controller-uid={job['metadata']['uid']}")
            with self.on_loopback(pod) as running:
                running.finish("migration")
            done = {"status": {"phase": "Succeeded"}}
            self.cluster.patch("graygate", "pods", f"{running.name}/status", done)
            helm.result()

    def on_loopback(self, pod, **options):
        hosts = {"db.test": "127.0.0.1"}
        return RunningPod(self.cluster, pod, self._new_folder(), hosts=hosts, **options)

    def component(self, name, *containers):
        """At its Service's address."""
        address = self.cluster.get("graygate", "services", f"graygate-{name}")["spec"]["clusterIP"]
        if address == "None":
            address = self.injector.address.rpartition(".")[0] + ".255"
        pod = self.cluster.pod("graygate", f"app.kubernetes.io/component={name}")
        running = self.enter_context(self.on_loopback(pod, address=address))
        for container in containers:
            running.start(container)
        for container in containers:
            running.wait_until_started(container)
        return running

    def in_network(self, pod, **options):
        hosts = dict.fromkeys(("db.test", "shop.test", "proxy.test"), WORLD)
        return RunningPod(
            self.cluster, pod, self._new_folder(), hosts=hosts, network=self.network, **options
        )

    def _new_folder(self):
        return self.folder / f"pod-{next(self._serial)}"

    def graygate(self, *arguments):
        """As the chart's notes tell an operator to."""
        return self.console.execute("console", "graygate", *arguments)

    def rows(self, query):
        with self.engine.connect() as connection:
            return connection.execute(text(query)).all()
