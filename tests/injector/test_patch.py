"""The pure function. `UPDATE_GOLDEN=1` rewrites the expected patches."""

import copy
import json
import os
import random
from pathlib import Path

import pytest
import yaml

from sidecar.core.errors import Refusal
from sidecar.core.policy_text import parse_policy
from sidecar.fleet.stamp import Snapshot, Stamp, unpack
from sidecar.injector.patch import inject
from sidecar.injector.settings import Settings
from tests.support.fleet import NO_REFUNDS
from tests.support.kubelet import expand

jsonpatch = pytest.importorskip("jsonpatch")

GOLDEN = Path(__file__).parent / "golden"
NAMES = ["plain", "company", "mesh"]
SETTINGS = Settings(image="registry.test/graygate:1", no_proxy=("metadata.test",))


def golden(name):
    return yaml.safe_load((GOLDEN / f"{name}.yaml").read_text())


def pod(annotations=(), labels=(), container=(), **spec):
    metadata = {"name": "one", "labels": dict(labels)}
    metadata["annotations"] = {
        f"graygate.io/{key}": value for key, value in dict(annotations).items()
    }
    agent = {"name": "agent", "image": "agent", **dict(container)}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [agent], **spec}}


def injection(pod, namespace="shop", known=None):
    return inject(pod, namespace, SETTINGS, known or Snapshot())


def container(pod, name):
    spec = pod["spec"]
    [found] = (each for each in spec["containers"] + spec["initContainers"] if each["name"] == name)
    return found


def environment(pod, name, **inherited):
    variables = {"KUBERNETES_SERVICE_HOST": "10.96.0.1", **inherited}
    for each in container(pod, name).get("env", []):
        given = expand(each["value"], variables) if "value" in each else f"<{each['name']}>"
        variables[each["name"]] = given
    return variables


def init_names(pod):
    return [each["name"] for each in pod["spec"]["initContainers"]]


@pytest.mark.parametrize("name", NAMES)
def test_golden_patch(name):
    before = golden(name)
    done = injection(before)
    expected = GOLDEN / f"{name}.patch.yaml"
    if os.environ.get("UPDATE_GOLDEN"):
        plain = json.loads(json.dumps(done.patch))
        expected.write_text(yaml.dump(plain, sort_keys=False, default_flow_style=None, width=100))
    assert done.patch == yaml.safe_load(expected.read_text())
    assert before == golden(name)
    assert jsonpatch.apply_patch(json.loads(json.dumps(before)), done.patch) == done.pod


@pytest.mark.parametrize("name", NAMES)
def test_injecting_twice_equals_injecting_once(name):
    assert injection(injection(golden(name)).pod).patch == []


def test_unknown_fields_survive():
    before = pod(
        container={"new": 1, "env": [{"name": "NO_PROXY", "new": 2}]},
        volumes=[{"name": "v", "new": 3}],
        new=4,
    )
    after = injection(before | {"new": 5}).pod
    agent = container(after, "agent")
    kept = [
        agent["new"],
        *(each["new"] for each in agent["env"] if "new" in each),
        after["spec"]["volumes"][-1]["new"],
        after["spec"]["new"],
        after["new"],
    ]
    assert kept == [1, 2, 3, 4, 5]


def test_a_second_call_keeps_what_others_did_and_reaches_their_containers():
    once = copy.deepcopy(injection(pod(securityContext={"runAsUser": 1000, "runAsGroup": 7})).pod)
    container(once, "graygate")["env"].append({"name": "AWS_ROLE_ARN", "value": "role"})
    container(once, "agent")["env"].append({"name": "LATER", "value": "1"})
    once["spec"]["containers"].append({"name": "late", "image": "late"})
    twice = injection(once)
    assert {each["path"].rpartition("/")[0] for each in twice.patch} == {"/spec/containers/1"}
    assert twice.pod["spec"]["securityContext"] == {"runAsUser": 1000, "runAsGroup": 7}


@pytest.mark.parametrize(
    "damage", [{"restartPolicy": None}, {"command": ["sleep", "graygate", "run"]}, {"env": []}]
)
def test_a_damaged_or_faked_sidecar_is_replaced(damage):
    once = injection(pod()).pod
    damaged = copy.deepcopy(once)
    container(damaged, "graygate").update(damage)
    assert injection(damaged).pod == once


def test_a_status_annotation_is_no_proof():
    assert init_names(injection(pod({"status": "injected"})).pod) == ["graygate"]


def test_the_sidecar_is_native_and_listens_before_any_redirect_or_init_container():
    after = injection(golden("mesh")).pod
    assert init_names(after) == [
        "istio-init",
        "istio-proxy",
        "graygate",
        "graygate-redirect",
        "fetch",
    ]
    assert container(after, "graygate")["restartPolicy"] == "Always"
    assert "--exempt-uids=1555,1337" in container(after, "graygate-redirect")["args"]
    assert "env" not in container(after, "istio-proxy")


def test_a_mesh_that_comes_later_is_exempted_on_the_second_call():
    once = copy.deepcopy(injection(pod({"intercept": "redirect"})).pod)
    once["spec"]["containers"].append(
        {"name": "linkerd-proxy", "securityContext": {"runAsUser": 9}}
    )
    assert "--exempt-uids=1555,9" in container(injection(once).pod, "graygate-redirect")["args"]


def test_the_agents_proxy_settings_move_to_the_sidecar():
    done = injection(golden("company"))
    agent, sidecar = environment(done.pod, "agent"), environment(done.pod, "graygate")
    assert agent["HTTPS_PROXY"] == agent["http_proxy"] == "http://127.0.0.1:8700"
    assert agent["NO_PROXY"] == agent["no_proxy"]
    assert {".corp", "10.0.0.0/8", "10.96.0.1", "metadata.test"} < set(agent["NO_PROXY"].split(","))
    assert sidecar["GRAYGATE_VIA"] == "http://<AGENT_LOGIN>@proxy.corp:3128"
    assert sidecar["GRAYGATE_NO_VIA"] == ".corp, 10.0.0.0/8"
    assert "not-for-the-sidecar" not in str(sidecar)
    assert done.warnings == ["calls to the hosts in NO_PROXY pass unseen: .corp, 10.0.0.0/8"]
    assert "env" not in container(done.pod, "logs")


def given(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def test_the_agents_other_variables_can_still_refer_to_its_proxy():
    env = given(HTTPS_PROXY="corp:3128", FLAGS="--proxy=$(HTTPS_PROXY)", NO_PROXY=".corp")
    flags = environment(injection(pod(container=env)).pod, "agent")["FLAGS"]
    assert flags == "--proxy=http://127.0.0.1:8700"


def test_an_agents_variables_under_our_names_survive_a_second_call():
    once = injection(pod(container=given(GRAYGATE_URL="old", GRAYGATE_OWN_NOTE="kept"))).pod
    assert injection(once).patch == []
    assert environment(once, "agent")["GRAYGATE_URL"].endswith(":8701")


def test_the_sidecars_volumes_keep_no_node_from_being_removed():
    key, before = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", pod()
    before["metadata"]["annotations"][key] = "cache"
    listed = injection(before).pod["metadata"]["annotations"][key]
    assert listed == "cache,graygate-state,graygate-trust"


def test_a_no_proxy_from_a_config_map_is_merged_too():
    source = {"configMapKeyRef": {"name": "net", "key": "direct"}}
    after = injection(pod(container={"env": [{"name": "NO_PROXY", "valueFrom": source}]})).pod
    assert environment(after, "agent")["no_proxy"].startswith("<GRAYGATE_OWN_NO_PROXY>,10.96.0.1,")


@pytest.mark.parametrize(
    ("path", "annotations", "opened"),
    [
        ("/app/corp.pem", {}, False),
        ("/app/corp.pem", {"open-hosts": "*"}, True),
        ("/etc/ssl/certs/ca-certificates.crt", {}, True),
    ],
)
def test_a_ca_file_in_the_image_is_not_replaced_unasked(path, annotations, opened):
    done = injection(
        pod(annotations, container={"env": [{"name": "SSL_CERT_FILE", "value": path}]})
    )
    assert ("GRAYGATE_OPEN_HOSTS" in environment(done.pod, "graygate")) == opened
    assert (environment(done.pod, "agent")["SSL_CERT_FILE"] != path) == opened
    assert bool(done.warnings) != opened
    assert injection(done.pod).patch == []


@pytest.mark.parametrize("source", [{"emptyDir": {}}, {"secret": {"defaultMode": 0o400}}])
def test_a_ca_file_that_the_sidecar_could_not_read_is_left_alone(source):
    before = golden("company")
    before["spec"]["volumes"] = [{"name": "corp", **source}]
    del before["metadata"]["annotations"]["graygate.io/open-hosts"]
    after = injection(before).pod
    assert init_names(after) == ["graygate"]
    assert environment(after, "agent")["REQUESTS_CA_BUNDLE"] == "/etc/corp/ca.pem"


@pytest.mark.parametrize("annotation", ["purpose", "request-judge", "pass-hosts", "via", "no-via"])
def test_an_annotation_cannot_quote_the_sidecars_secrets(annotation):
    after = injection(pod({annotation: "http://$(GRAYGATE_DB)"})).pod
    variables = environment(after, "graygate", GRAYGATE_DB="the password")
    assert variables["GRAYGATE_" + annotation.upper().replace("-", "_")].endswith("$(GRAYGATE_DB)")


def test_an_owners_name_cannot_quote_them_either():
    before = pod()
    before["metadata"]["ownerReferences"] = [{"controller": True, "name": "$(GRAYGATE_DB)"}]
    variables = environment(injection(before).pod, "graygate", GRAYGATE_DB="the password")
    assert variables["GRAYGATE_SCOPE"].endswith("/$(GRAYGATE_DB)")


@pytest.mark.parametrize(
    ("before", "namespace", "reason"),
    [
        (pod(labels={"graygate.io/inject": "disabled"}), "shop", "opted-out"),
        (pod(), "kube-system", "system-namespace"),
        (pod(), "graygate", "system-namespace"),
        (pod(hostNetwork=True), "shop", "host-network"),
        (pod(os={"name": "windows"}), "shop", "windows"),
        (pod(nodeSelector={"kubernetes.io/os": "windows"}), "shop", "windows"),
    ],
)
def test_a_skip_states_its_reason_and_changes_nothing_else(before, namespace, reason):
    done = injection(before, namespace)
    assert done.skipped == reason
    assert [each["path"] for each in done.patch] == ["/metadata/annotations/graygate.io~1status"]
    assert done.patch[0]["value"].startswith("skipped: ")


def secret_variable(key):
    source = {"secretKeyRef": {"name": "graygate-sidecar", "key": key}}
    return {"env": [{"name": "X", "valueFrom": source}]}


MOUNTING = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
PROJECTED = {"sources": [{"secret": {"name": "graygate-ca"}}]}


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (pod(labels={"graygate.io/inject": "false"}), "use enabled or disabled"),
        (pod({"open-host": "a"}), "did you mean graygate.io/open-hosts"),
        (pod({"inject": "disabled"}), "it is a label"),
        (pod({"cpu-limit": "lots"}), "graygate.io/cpu-limit: 'lots'"),
        (pod({"exclude-ports": "80,http"}), "graygate.io/exclude-ports"),
        (pod({"workload": "../other"}), "graygate.io/workload"),
        (pod({"request-judge": "stater"}), "graygate.io/request-judge: 'stater'"),
        (pod(container=given(HTTPS_PROXY="socks5://corp:1080")), "only through an http:// proxy"),
        (pod(shareProcessNamespace=True), "set runAsNonRoot"),
        (pod({"containers": "agnet"}), "no container agnet"),
        (pod(securityContext={"runAsUser": 1555}), "runs as uid 1555"),
        (pod(container={"securityContext": {"runAsUser": 1555}}), "runs as uid 1555"),
        (pod(container={"ports": [{"containerPort": 8701}]}), "graygate.io/first-port"),
        (pod(container={"name": "graygate"}), "rename yours"),
        (pod(container=secret_variable("GRAYGATE_DB")), "credentials"),
        (pod(container={"envFrom": [{"secretRef": {"name": "graygate-sidecar"}}]}), "credentials"),
        (pod(container={"volumeMounts": [{"name": "graygate-ca"}]}), "credentials"),
        (pod(container=MOUNTING, volumes=[{"name": "v", "projected": PROJECTED}]), "credentials"),
    ],
)
def test_a_pod_that_cannot_work_is_refused_with_the_remedy(before, message):
    with pytest.raises(Refusal, match=message):
        injection(before)


def test_an_agent_that_is_not_root_may_share_processes():
    assert not injection(pod(shareProcessNamespace=True, securityContext={"runAsUser": 7})).skipped


def test_an_agent_may_have_the_check_token():
    assert not injection(pod(container=secret_variable("GRAYGATE_CHECK_TOKEN"))).skipped


@pytest.mark.parametrize(
    ("name", "workload"), [("plain", "refunds"), ("company", "reports"), ("mesh", "nightly")]
)
def test_the_scope_names_the_workload(name, workload):
    scope = environment(injection(golden(name)).pod, "graygate")["GRAYGATE_SCOPE"]
    assert scope == f"<POD_NAMESPACE>/{workload}"


def test_a_large_stamp_is_cut_into_arguments_that_linux_takes():
    say = random.Random(0).randbytes(200_000).hex()
    policy = parse_policy(f"{NO_REFUNDS}say: x{say}")
    known = Snapshot(sets={"default": [policy]})
    arguments = container(injection(pod(), known=known).pod, "graygate")["args"]
    assert max(map(len, arguments)) < 2**17 < sum(map(len, arguments))
    packed = "".join(each.removeprefix("--stamp=") for each in arguments)
    assert unpack(packed, Stamp).policies == [policy]
    with pytest.raises(Refusal, match="no policy set strict; use one of default"):
        injection(pod({"policies": "strict"}), known=known)
