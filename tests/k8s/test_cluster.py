"""From `helm install` to a blocked call, with a real API server, controllers and PostgreSQL."""

import base64
import contextlib
import json
import socket
import ssl
import subprocess
import sys

import pytest
import yaml
from sqlalchemy import make_url
from yarl import URL

from sidecar.core.modes import Order
from sidecar.core.policy_text import parse_policy
from sidecar.core.version import Version
from sidecar.fleet.stamp import Stamp, unpack
from sidecar.store.orders import give
from tests.support.certificates import Ca
from tests.support.fleet import NO_REFUNDS
from tests.support.installation import RESTRICTED, Installation
from tests.support.kubelet import need_root
from tests.support.laya import tiny_checkpoint
from tests.support.programs import eventually, graygate, need

ENABLED = {"graygate.io/inject": "enabled"}
AGENT = """
import sys, urllib.error, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, b"{}").status)
    except urllib.error.HTTPError as error:
        print(error.status)
"""
CALLS = ["http://shop.test/refund", "https://shop.test/refund", "https://shop.test/orders"]


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    need_root()
    with Installation(cluster, tmp_path_factory.mktemp("fleet")) as installation:
        yield installation.install()


@pytest.fixture(scope="module")
def shop(fleet):
    return fleet.cluster.namespace("shop", **ENABLED, **RESTRICTED)


def template(labels=(), annotations=(), spec=(), **container):
    agent = {
        "name": "agent",
        "image": "agent",
        "command": [sys.executable, "-c", AGENT],
        "args": CALLS,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    annotations = {f"graygate.io/{key}": value for key, value in dict(annotations).items()}
    return {
        "metadata": {"labels": dict(labels), "annotations": annotations},
        "spec": {"securityContext": security, "containers": [agent | container], **dict(spec)},
    }


def pod(name, **details):
    made = template(**details)
    made["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **made}


def deployment(name):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template({"app": name})}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def job(name):
    spec = {"template": template({"app": name}, spec={"restartPolicy": "Never"})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def sidecar_of(pod):
    found = (each for each in pod["spec"].get("initContainers", []) if each["name"] == "graygate")
    return next(found, None)


def stamp_of(pod):
    return unpack(sidecar_of(pod)["args"][0].removeprefix("--stamp="), Stamp)


def secret(cluster, namespace, name):
    data = eventually(lambda: cluster.get(namespace, "secrets", name))["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


@contextlib.contextmanager
def injector_down(fleet):
    fleet.injector.stop("injector")
    try:
        yield
    finally:
        fleet.injector.start("injector")
        fleet.injector.wait_until_started("injector")


def test_an_unchanged_deployment_is_in_shadow_until_a_toggle_blocks_it(cluster, fleet, shop):
    cluster.create(shop, deployment("refunds"))
    with fleet.in_network(cluster.pod(shop, "app=refunds")) as running:
        running.initialise()
        assert running.execute("agent").split() == ["200", "200", "200"]

        mine = "FROM fleet_verdicts WHERE workload = 'refunds'"
        query = f"SELECT namespace, pod, mode, action {mine} AND policy = 'no-refunds'"
        query += " AND would_action = 'blocked'"
        eventually(lambda: len(fleet.rows(query)) == 2)
        assert set(fleet.rows(query)) == {("shop", running.name, "shadow", "passed")}
        judged = f"SELECT DISTINCT gate {mine} AND model LIKE 'starter%' AND score IS NOT NULL"
        eventually(lambda: len(fleet.rows(judged)) == 2)

        fleet.graygate("mode", "no-refunds", "enforce", "--force", "--scope", "shop/refunds")
        eventually(lambda: running.execute("agent").split() == ["403", "403", "200"])
        before = len(fleet.reached())
        running.execute("agent")
        assert fleet.reached()[before:] == ["POST https://shop.test/orders"]

        assert running.execute("agent", "sh", "-c", 'curl -sSf "$GRAYGATE_URL/healthz"') == "ok\n"

        # The agent has none of the sidecar's secrets, in its variables or in its files.
        visible = running.execute("agent", "sh", "-c", "env; find /run -type f -exec cat {} +")
        credentials = secret(cluster, shop, "graygate-sidecar")
        hidden = [
            make_url(credentials["GRAYGATE_DB"]).password,
            "PRIVATE KEY",
            *filter(None, credentials.values()),
        ]
        assert "BEGIN CERTIFICATE" in visible
        assert not [each for each in hidden if each in visible]
        assert not running.execute("graygate", "find", "/run", "-name", "token")
        running.stop("graygate")
        assert '"level": "error"' not in running.log("graygate")
        assert "database unavailable" not in running.log("graygate")
    listed = json.loads(fleet.graygate("status", "--json"))
    modes = {each["name"]: each["mode"] for each in listed if each["scope"] == "shop/refunds"}
    assert (modes["no-refunds"], modes["risky-calls"]) == ("enforce", "shadow")


def test_a_finished_job_loses_no_row_and_a_worker_judges_what_a_killed_pod_left(
    cluster, fleet, shop
):
    cluster.create(shop, job("report"))
    with fleet.in_network(cluster.pod(shop, "app=report")) as running:
        running.initialise().execute("agent")
        running.stop("graygate")
    assert len(fleet.rows("SELECT * FROM steps WHERE scope = 'shop/report'")) == 6

    # The rows as a Pod leaves them when it dies before its judge has answered.
    mine = "scope = 'shop/report' AND model IS NOT NULL"
    with fleet.engine.begin() as connection:
        undo = f"UPDATE verdict_log SET verdict = 'pending', score = NULL WHERE {mine}"
        left = connection.exec_driver_sql(undo).rowcount
    worker = fleet.component("worker", "worker")
    judged = f"SELECT * FROM verdicts WHERE {mine} AND score IS NOT NULL"
    eventually(lambda: len(fleet.rows(judged)) == left > 0)
    worker.stop("worker")


def test_with_the_database_down_a_new_pod_starts_and_enforces(cluster, fleet, shop):
    version = Version(parse_policy(NO_REFUNDS)).id
    order = Order(
        kind="enforce", policy="no-refunds", scope="shop/e*", version=version, who="", at=0
    )
    with fleet.engine.begin() as connection:
        give(connection, order)
    eventually(
        lambda: (
            "shop/e*"
            in str(unpack(secret(cluster, "graygate", "graygate-last-known")["snapshot"], dict))
        )
    )
    with contextlib.ExitStack() as stack:
        fleet.postgres.stop()
        try:
            with injector_down(fleet):
                pass  # it too has to start without the database
            running = stack.enter_context(fleet.in_network(cluster.create(shop, pod("early"))))
            assert running.initialise().execute("agent").split() == ["403", "403", "200"]
            running.execute("graygate", "graygate", "mode", "--all", "--admin=127.0.0.1:8701")
            assert running.execute("agent").split() == ["200", "200", "200"]
        finally:
            fleet.postgres.start()
        blocked = "SELECT * FROM fleet_verdicts WHERE pod = 'early' AND action = 'blocked'"
        eventually(lambda: len(fleet.rows(blocked)) == 2)
        eventually(lambda: fleet.rows("SELECT * FROM audit WHERE why LIKE 'on early only%'"))
        running.stop("graygate")


def test_a_pod_opts_in_with_a_redirect_a_company_proxy_and_its_own_ca(cluster, fleet):
    need("nft")
    team = cluster.namespace("team")
    files = {"ca.pem": fleet.cas["team"].cert.read_text().strip()}
    proxy = {"HTTPS_PROXY": "http://proxy.test:3128"}
    for name, data in {"roots": files, "network": proxy}.items():
        cluster.create(team, {"kind": "ConfigMap", "metadata": {"name": name}, "data": data})
    wish = pod(
        "stubborn",
        labels=ENABLED,
        annotations={"intercept": "redirect"},
        spec={"volumes": [{"name": "roots", "configMap": {"name": "roots"}}]},
        args=["https://shop.test:444/through-the-company"],
        envFrom=[{"configMapRef": {"name": "network"}}],
        env=[{"name": "SSL_CERT_FILE", "value": "/var/run/team/ca.pem"}],
        volumeMounts=[{"name": "roots", "mountPath": "/var/run/team"}],
    )
    with fleet.in_network(cluster.create(team, wish)) as running:
        running.initialise()
        try:
            assert running.execute("agent") == "200\n"
            for url in ("http://shop.test/direct", "https://shop.test/direct-tls"):
                assert "shipped" in running.execute("agent", "curl", "-sS", "--noproxy", "*", url)
        finally:
            running.execute("graygate-redirect", "graygate", "redirect", "--remove")
        running.stop("graygate")
    assert "CONNECT shop.test:444" in fleet.reached()
    tools = {row.tool for row in fleet.rows("SELECT tool FROM steps WHERE scope = 'team/stubborn'")}
    assert tools == {"POST /through-the-company", "GET /direct", "GET /direct-tls"}


def test_who_gets_a_sidecar(cluster, fleet, shop):
    plain, open_ = cluster.namespace("plain"), cluster.namespace("open", **ENABLED)
    untouched = cluster.create(plain, pod("untouched"))
    assert not sidecar_of(untouched)
    assert not untouched["metadata"].get("annotations")
    assert not cluster.get(plain, "secrets", "graygate-sidecar")

    out = cluster.create(shop, pod("out", labels={"graygate.io/inject": "disabled"}))
    assert not sidecar_of(out)
    status = out["metadata"]["annotations"]["graygate.io/status"]
    assert "label graygate.io/inject: disabled" in status

    on_the_node = cluster.post(open_, pod("node", spec={"hostNetwork": True}))
    assert not sidecar_of(on_the_node.raise_for_status().json())
    assert "shares the node's network" in on_the_node.headers["Warning"]

    typo = cluster.post(shop, pod("typo", annotations={"porpose": "x"}))
    assert "did you mean graygate.io/purpose" in typo.json()["message"]
    privileged = cluster.post(shop, pod("privileged", annotations={"intercept": "redirect"}))
    assert "violates PodSecurity" in privileged.json()["message"]

    fixed = {"limits": {"cpu": "500m", "memory": "1Gi"}}
    guaranteed = cluster.create(shop, pod("guaranteed", resources=fixed))
    assert sidecar_of(guaranteed)
    assert guaranteed["status"]["qosClass"] == "Guaranteed"


def test_the_webhook_and_the_offline_command_agree(cluster, fleet, shop):
    settings = fleet.injector.folder / "settings" / "settings"
    wish = pod(
        "same",
        labels=ENABLED,
        annotations={"workload": "same"},
        spec={"automountServiceAccountToken": False},
    )
    offline = graygate("inject", "-", "--settings", settings, input=json.dumps(wish)).stdout
    once, twice = (
        cluster.create(shop, each, dryRun="All") for each in (wish, yaml.safe_load(offline))
    )
    assert once["spec"] == twice["spec"]
    assert stamp_of(twice).policies


def test_a_pod_that_lost_its_sidecar_is_refused(cluster, fleet, shop):
    stripped = cluster.create(shop, pod("stripped"), dryRun="All")
    for key in ("restartPolicy", "startupProbe", "readinessProbe", "livenessProbe"):
        del sidecar_of(stripped)[key]
    with injector_down(fleet):
        for wish in (pod("missed"), stripped):
            assert "has no Graygate sidecar" in cluster.post(shop, wish).json()["message"]
        cluster.create(shop, pod("unaffected", labels={"graygate.io/inject": "disabled"}))
    assert sidecar_of(cluster.create(shop, stripped))["restartPolicy"] == "Always"


def test_an_edited_config_map_reaches_new_pods(cluster, fleet, shop):
    data = {"more.yaml": NO_REFUNDS.replace("no-refunds", "more")}
    cluster.patch("graygate", "configmaps", "graygate-policies-default", {"data": data})
    fleet.console.sync_volumes()

    def stamped():
        return [
            each.name for each in stamp_of(cluster.create(shop, pod("new"), dryRun="All")).policies
        ]

    eventually(lambda: "more" in stamped())


def test_a_namespaces_role_follows_its_rotation_and_its_end(cluster, fleet):
    def logs_in(url):
        address = url.replace("db.test", "127.0.0.1")
        done = subprocess.run([need("psql"), "-w", address, "-c", ""], capture_output=True)
        return done.returncode == 0

    def url():
        return secret(cluster, "brief", "graygate-sidecar")["GRAYGATE_DB"]

    cluster.namespace("brief", **ENABLED)
    first = url()
    assert logs_in(first)
    cluster.patch(
        None, "namespaces", "brief", {"metadata": {"annotations": {"graygate.io/rotation": "2"}}}
    )
    second = eventually(lambda: url() != first and url())
    assert logs_in(second)
    assert not logs_in(first)
    path = cluster.path(None, "namespaces", "brief")
    ending = cluster.api.delete(path).raise_for_status().json()
    cluster.api.put(f"{path}/finalize", json=ending | {"spec": {}}).raise_for_status()
    eventually(lambda: not fleet.rows("SELECT * FROM tenants WHERE namespace = 'brief'"))
    assert not logs_in(second)


def test_the_injector_can_reach_no_other_secret(cluster, fleet, shop):
    account = "--as=system:serviceaccount:graygate:graygate-injector"
    for verb in ("get", "list", "create", "patch"):
        asked = cluster.run(
            "kubectl", "auth", "can-i", verb, "secrets", "-n", shop, account, check=False
        )
        assert asked.stdout.strip() == "no"


def test_an_upgrade_keeps_the_keys_and_a_new_certificate_needs_no_restart(cluster, fleet, shop):
    def kept():
        return [
            secret(cluster, "graygate", name) for name in ("graygate-keys", "graygate-injector-tls")
        ]

    before, new = kept(), Ca(fleet.folder, "renewed")
    fleet.helm("upgrade", "--set-file", f"injector.certificate.caBundle={new.cert}")
    assert kept() == before

    host, tls = "graygate-injector.graygate.svc", fleet.injector.folder / "tls"
    issue = f"req -x509 -noenc -subj /CN=new -addext subjectAltName=DNS:{host}"
    issue += " -addext basicConstraints=CA:FALSE"
    issue += f" -CA {new.cert} -CAkey {new.key} -keyout {tls}/new.key -out {tls}/tls.crt"
    subprocess.run(["openssl", *issue.split()], check=True, capture_output=True)
    eventually(lambda: "keeping the last good certificate" in fleet.injector.log("injector"))

    def handshake(context):
        with (
            contextlib.suppress(ssl.SSLCertVerificationError),
            socket.create_connection((fleet.injector.address, 8443)) as plain,
            context.wrap_socket(plain, server_hostname=host),
        ):
            return True

    assert handshake(ssl.create_default_context(cadata=before[1]["ca.crt"]))
    (tls / "new.key").replace(tls / "tls.key")
    eventually(lambda: handshake(ssl.create_default_context(cafile=new.cert)))
    assert sidecar_of(cluster.create(shop, pod("renewed")))


def test_a_job_exports_the_judges_and_one_pod_serves_both(cluster, fleet, shop, tmp_path):
    options = ["--set=judges.serving.device=cpu"]
    for seed, gate in enumerate(("request", "response")):
        checkpoint = tiny_checkpoint(tmp_path / gate, seed=seed)
        options.append(f"--set=judges.{gate}.checkpoint={checkpoint}")
    fleet.helm("upgrade", *options)
    (models := tmp_path / "models").mkdir()
    models.chmod(0o777)
    listed = cluster.api.get(cluster.path("graygate", "jobs")).json()["items"]
    for name in (
        each["metadata"]["name"] for each in listed if "export" in each["metadata"]["name"]
    ):
        with fleet.on_loopback(
            cluster.pod("graygate", f"job-name={name}"), claims=models
        ) as export:
            export.finish("export")

    settings = json.loads(
        cluster.get("graygate", "configmaps", "graygate-injector")["data"]["settings"]
    )
    key = secret(cluster, "graygate", "graygate-keys")["GRAYGATE_JUDGE_KEY"]
    serving = cluster.pod("graygate", "app.kubernetes.io/component=judge")
    with fleet.in_network(serving, claims=models) as judge:
        judge.initialise().start("judge")
        judge.wait_until_started("judge")
        for gate in ("request", "response"):
            url = URL(settings["defaults"][f"{gate}Judge"])
            service = cluster.get("graygate", "services", url.host.partition(".")[0])["spec"]
            assert service["selector"].items() <= serving["metadata"]["labels"].items()
            assert service["ports"][0]["port"] == url.port
            ask = ["curl", "-sSf", "--oauth2-bearer", key, f"127.0.0.1:{url.port}/v1/models"]
            [model] = json.loads(judge.execute("judge", *ask))["models"]
            assert url.fragment == f"model={model['name'].partition('@')[0]}&local=true"
        judge.stop("judge")
