"""Each shape of the chart, as a real API server sees it. `test_cluster.py` runs one of them."""

import json
import re
import subprocess
import tomllib

import msgspec
import pytest
import yaml

from onnx_export.source import PINS
from sidecar.injector.settings import Settings, Tuning
from tests.support.cluster import CHART
from tests.support.programs import need

LAYA_JEV = ["-f", CHART / "values-laya-jev.yaml"]
LOCAL = [*LAYA_JEV, f"--set=judges.response.checkpoint=a/b,judges.response.revision={'c' * 40}"]
SHAPES = {
    "trial": [],
    "production": ["-f", CHART / "examples/values-production.yaml"],
    "hosted jev": LAYA_JEV,
    "shared gpu": LOCAL,
    "split": [*LOCAL, "--set=judges.serving.topology=split,judges.volume.accessMode=ReadWriteMany"],
    "own parts": [
        "--set=ipv6=true,image.pullSecrets={registry},database.url=postgresql://db/log",
        "--set=policies.default.configMap=mine,sidecar.defaults.cpuLimit=2",
        "--set=injector.certificate.source=secret,injector.certificate.secret=mine",
        "--set=injector.certificate.caBundle=PEM,monitoring.enabled=true,monitoring.labels.a=b",
    ],
}
ADD_ONS = ("cert-manager.io/v1", "monitoring.coreos.com/v1")


def template(*options):
    command = [need("helm"), "template", "graygate", CHART, "-n", "shapes", *options]
    return subprocess.run(command, capture_output=True, text=True)


def render(*options):
    done = template(*options)
    assert done.returncode == 0, done.stderr
    found = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def settings_of(objects):
    return msgspec.json.decode(
        objects["ConfigMap", "graygate-injector"]["data"]["settings"], type=Settings
    )


def judge_pods(objects):
    judges = (
        each for (kind, name), each in objects.items() if kind == "Deployment" and "judge" in name
    )
    return [each["spec"]["template"]["spec"] for each in judges]


@pytest.fixture(scope="module")
def namespace(cluster):
    return cluster.namespace("shapes", **{"pod-security.kubernetes.io/warn": "restricted"})


@pytest.mark.parametrize("shape", SHAPES)
def test_the_api_server_takes_it_as_restricted(cluster, namespace, shape):
    objects = render(*SHAPES[shape])
    settings_of(objects)
    built_in = [each for each in objects.values() if each["apiVersion"] not in ADD_ONS]
    for each in built_in:  # another test may have installed the chart
        if "namespace" not in each["metadata"]:
            each["metadata"]["name"] += "-shape"
    arguments = ["create", "--dry-run=server", "--warnings-as-errors", "-f", "-"]
    cluster.run(
        "kubectl",
        *arguments,
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": built_in}),
    )


def test_the_chart_and_the_code_have_the_same_defaults():
    version = tomllib.loads((CHART.parent / "pyproject.toml").read_text())["project"]["version"]
    settings = settings_of(render())
    assert settings.defaults == Tuning()
    assert settings.image == f"graygate:{version}"


def test_laya_is_pinned_and_on_cuda_and_jev_has_its_key():
    objects = render(*LAYA_JEV)
    pin = PINS["convaiinnovations/laya"]
    [export] = (each for (kind, name), each in objects.items() if "export" in name)
    assert f"--revision={pin}" in export["spec"]["template"]["spec"]["containers"][0]["args"]
    [pod] = judge_pods(objects)
    assert "--device=cuda" in pod["containers"][0]["command"]
    defaults = settings_of(objects).defaults
    assert defaults.request_judge.endswith(f"#model=laya-{pin[:12]}&local=true")
    assert defaults.response_judge == "jev"
    for name in ("injector", "worker", "console"):
        for container in objects["Deployment", f"graygate-{name}"]["spec"]["template"]["spec"][
            "containers"
        ]:
            assert {"secretRef": {"name": "graygate-jev"}} in container["envFrom"]


@pytest.mark.parametrize(("shape", "gpus", "scalers"), [("shared gpu", 1, 0), ("split", 2, 2)])
def test_two_judges_share_a_gpu_or_scale_apart(shape, gpus, scalers):
    objects = render(*SHAPES[shape])
    limits = [
        each["resources"]["limits"] for pod in judge_pods(objects) for each in pod["containers"]
    ]
    assert [each["nvidia.com/gpu"] for each in limits] == [1] * gpus
    assert [kind for kind, _ in objects].count("HorizontalPodAutoscaler") == scalers


def test_cert_manager_supplies_the_certificate_and_the_bundle():
    objects = render(*SHAPES["production"])
    registration = objects["MutatingWebhookConfiguration", "graygate"]
    source = registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    certificate = objects["Certificate", source.removeprefix("shapes/")]["spec"]
    assert certificate["dnsNames"] == ["graygate-injector.shapes.svc"]
    volumes = objects["Deployment", "graygate-injector"]["spec"]["template"]["spec"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in volumes
    assert "caBundle" not in str(registration)


def test_an_export_follows_its_judge_to_the_gpus_node():
    objects = render(*LAYA_JEV)
    [export] = (each["spec"]["template"] for (_, name), each in objects.items() if "export" in name)
    judge = objects["Deployment", "graygate-judge"]["spec"]["template"]

    def may_join(pod, other):
        [term] = pod["spec"]["affinity"]["podAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        [wanted] = term["labelSelector"]["matchExpressions"]
        return other["metadata"]["labels"][wanted["key"]] in wanted["values"]

    # The scheduler lets a Pod go first only if it would join itself.
    assert may_join(judge, judge)
    assert not may_join(export, export)
    assert may_join(export, judge)
    assert may_join(judge, export)


@pytest.mark.parametrize(("shape", "when"), [("trial", "post"), ("production", "pre")])
def test_the_migration_waits_for_no_database_that_is_yet_to_be_applied(shape, when):
    annotations = render(*SHAPES[shape])["Job", "graygate-migration"]["metadata"]["annotations"]
    assert annotations["helm.sh/hook"] == f"{when}-install,{when}-upgrade"


def test_names_that_look_like_numbers_stay_text():
    names = [
        *("existingSecret", "image.pullSecrets[0]", "database.builtin.storageClass"),
        *("policies.default.configMap", "judges.keysSecret", "judges.export.hubSecret"),
        *("judges.volume.existingClaim", "injector.certificate.secret"),
    ]
    options = [
        *LAYA_JEV,
        "--set=injector.certificate.source=secret,injector.certificate.caBundle=PEM",
    ]
    options += [f"--set-string={name}=2468" for name in names]
    rendered = json.dumps(list(render(*options, "-n", "2468").values()))
    assert '"2468"' in rendered
    assert not re.search(r"[ \[]2468[,\]}]", rendered)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("injector.failurPolicy=Fail", "failurPolicy"),
        ("database.url=mysql://db", "/database/url"),
        ("judges.request.checkpoint=a/b", "pin the checkpoint a/b"),
        ("judges.request.name=laya", "/judges/request/name"),
        ("judges.request.revision=main", "/judges/request/revision"),
        ("injector.certificate.source=secret", "injector.certificate"),
    ],
)
def test_bad_values_are_refused_by_name(setting, message):
    assert message in template(f"--set={setting}").stderr
