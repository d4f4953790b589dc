"""`graygate inject`."""

import json

import pytest
import yaml

from sidecar.core.errors import Refusal
from sidecar.fleet.stamp import Snapshot
from sidecar.injector.manifests import Manifests
from sidecar.injector.settings import Settings
from tests.support.cluster import CHART
from tests.support.programs import graygate

EXAMPLE = (CHART / "examples" / "agent.yaml").read_text()
TEMPLATE = {"spec": {"containers": [{"name": "agent", "image": "agent"}]}}


def inject(text, report=lambda line: None):
    data = text if isinstance(text, bytes) else text.encode()
    return Manifests("default", Settings(), Snapshot(), report).inject(data)


def test_the_command_reads_stdin_and_reports_on_stderr():
    done = graygate("inject", "-", "--image", "registry.test/g:1", input=EXAMPLE)
    namespace, deployment = yaml.safe_load_all(done.stdout)
    assert namespace == next(yaml.safe_load_all(EXAMPLE))
    template = deployment["spec"]["template"]
    assert template["spec"]["initContainers"][0]["image"] == "registry.test/g:1"
    assert template["metadata"]["annotations"]["graygate.io/workload"] == "refunds"
    assert done.stderr == "Deployment refunds: injected\n"


def test_its_output_is_a_fixed_point():
    assert inject(inject(EXAMPLE)) == inject(EXAMPLE)


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "\r\n").encode(),
        f"---\n{EXAMPLE}\n---\n# nothing more\n".encode(),
    ],
    ids=["bom", "utf-16", "crlf", "empty documents"],
)
def test_a_file_as_people_save_it(saved):
    assert inject(saved) == inject(EXAMPLE)


def test_a_json_list_with_a_cron_job_and_a_pod_that_opted_out():
    job = {"kind": "CronJob", "metadata": {"name": "nightly"}}
    job["spec"] = {"jobTemplate": {"spec": {"template": TEMPLATE}}}
    out = {"kind": "Pod", "metadata": {"name": "out", "labels": {"graygate.io/inject": "disabled"}}}
    lines, listed = [], {"kind": "List", "items": [job, out | TEMPLATE]}
    first, second = yaml.safe_load(inject(json.dumps(listed, indent="\t"), lines.append))["items"]
    assert first["spec"]["jobTemplate"]["spec"]["template"]["spec"]["initContainers"]
    assert second == out | TEMPLATE
    assert lines[1] == "Pod out: skipped, as the Pod has the label graygate.io/inject: disabled"


def test_values_mean_to_kubectl_what_they_meant_before():
    values = "a: 'y'\nb: '1e3'\nc: 22:22\nd: 2024-01-01\ne: =\nf: 0644\ng: 中文\nh: y\n"
    written = inject("kind: ConfigMap\n" + values)
    expected = "a: 'y'\nb: '1e3'\nc: '22:22'\nd: '2024-01-01'\ne: '='\nf: 420\ng: 中文\nh: true\n"
    assert written == "kind: ConfigMap\n" + expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no manifest"),
        ("a: [", "not YAML.*line"),
        ("- 1", "must be a Kubernetes object"),
        ("kind: Job\nmetadata: {name: j}", "Job j has no valid Pod"),
        ("kind: Pod\nspec: {containers: [a]}", "no valid Pod"),
        ("kind: Pod\nmetadata: {name: p}", "Pod p: it has no containers"),
        (EXAMPLE.replace("768Mi", "a lot"), "Deployment refunds: annotation graygate.io/memory"),
    ],
)
def test_bad_input_is_refused_by_name(text, message):
    with pytest.raises(Refusal, match=message):
        inject(text)
