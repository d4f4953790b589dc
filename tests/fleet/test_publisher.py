import base64
import random

import pytest

from sidecar.core.errors import Refusal
from sidecar.fleet.publisher import Publisher, parse_sources
from sidecar.gate.folder import read_policies
from sidecar.gate.judges import Judges
from sidecar.store.case_runs import read_file
from sidecar.store.lane import Lane
from sidecar.store.tasks import in_background
from tests.support.fleet import ASKING, NO_REFUNDS
from tests.support.gates import until
from tests.support.programs import graygate


def folder_of(path, **files):
    path.mkdir(exist_ok=True)
    for name, text in files.items():
        (path / name.replace("_", ".")).write_text(text)
    return path


def publisher(fleet, *sources):
    sets = parse_sources(list(map(str, sources)))
    return Publisher(sets, lambda: Judges("starter", "starter"), Lane(fleet.engine), "test")


def published(fleet):
    return {
        name: {each.name: each for each in found} for name, found in fleet.snapshot().sets.items()
    }


def test_a_set_is_its_folders_with_the_later_one_winning(fleet, tmp_path):
    own = NO_REFUNDS.replace("no-refunds", "loops") + "rollout: {cases: bad.jsonl}"
    folder = folder_of(tmp_path / "own", a_yaml=own, bad_jsonl="{}")
    graygate("publish", "@default", folder, f"small={folder}", "--db", fleet.url)
    sets = published(fleet)
    assert set(sets["default"]) == {each.name for each in read_policies(None)}
    assert sets["default"]["loops"] == sets["small"]["loops"]
    assert fleet.run(read_file, "loops", "bad.jsonl") == b"{}"
    assert len(fleet.rows("SELECT * FROM audit WHERE event = 'published'")) == 2


async def test_a_bad_edit_keeps_the_last_good_set(fleet, tmp_path, capsys):
    folder = folder_of(tmp_path / "policies", a_yaml=NO_REFUNDS)
    async with in_background(publisher(fleet, folder).watch):
        before = await until(lambda: published(fleet))
        folder_of(folder, b_yaml="name: b\ngate: nowhere")
        await until(lambda: "keeping the last good" in "".join(capsys.readouterr()))
        assert published(fleet) == before
        folder_of(folder, b_yaml=NO_REFUNDS.replace("no-refunds", "b"))
        await until(lambda: "b" in published(fleet)["default"])
    assert len(fleet.rows("SELECT * FROM audit WHERE event = 'published'")) == 2


async def test_a_set_that_its_judge_cannot_run_is_not_published(fleet, tmp_path):
    good = folder_of(tmp_path / "good", a_yaml=NO_REFUNDS)
    bad = folder_of(tmp_path / "bad", a_yaml=ASKING)
    with pytest.raises(Refusal, match="not tuned for this question"):
        await publisher(fleet, good, f"bad={bad}").publish_once()
    assert not published(fleet)


async def test_a_set_too_large_for_a_pod_is_refused(fleet, tmp_path):
    noise = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
    folder = folder_of(tmp_path / "large", a_yaml=ASKING + "context: terms.md", terms_md=noise)
    with pytest.raises(Refusal, match="a Pod carries at most 256"):
        await publisher(fleet, folder).publish_once()


def test_an_unknown_preset_is_refused_with_the_known_ones():
    with pytest.raises(Refusal, match=r"no preset @laya; .*laya-jev"):
        parse_sources(["@laya"])
