import pytest

from sidecar.core.errors import Refusal
from sidecar.judges.registry import laya_folder, open_judge
from tests.support.judges import tiny_bundle

HOST = "http://127.0.0.1:8800"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in "TYPESAFE_API_KEY", "TYPESAFE_BASE_URL":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("name", "model", "remote"),
    [
        ("jev", "jev-1.14.0", True),
        ("jev-1.13.0#per_day=50", "jev-1.13.0", True),
        (f"{HOST}/?api-version=2", HOST, True),
        (f"{HOST}#model=decider&local=true", "decider", False),
        (f"{HOST}/v1/chat/completions#qwen3:8b", "qwen3:8b", True),
    ],
)
def test_a_remote_judge_knows_its_model_without_a_call(name, model, remote):
    judge = open_judge(name, "auto")
    assert (judge.model, judge.remote, judge.questions) == (model, remote, None)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("stater", "starter, laya, jev"),
        ("laya", "graygate export laya"),
        (".", "not a bundle"),
        ("jev#per_day=none", "per_day"),
        (f"{HOST}#modle=x", "unknown field `modle`"),
        (f"{HOST}/v1/chat/completions", "needs its model's name"),
        ("http://user:hunter2@127.0.0.1", "GRAYGATE_JUDGE_KEY"),
        (f"{HOST}?token=hunter2", "GRAYGATE_JUDGE_KEY"),
        (f"{HOST}#key=hunter2", "unknown field `key`"),
        ("http://", "needs a host"),
        ("http://127.0.0.1:port", "not valid"),
    ],
)
def test_a_bad_name_is_refused_with_the_remedy(name, remedy):
    with pytest.raises(Refusal, match=remedy) as refusal:
        open_judge(name, "auto")
    assert "hunter2" not in str(refusal.value)


async def test_jev_does_not_start_without_a_key():
    with pytest.raises(Refusal, match="TYPESAFE_API_KEY"):
        await open_judge("jev", "auto").start()


def test_jev_is_refused_where_the_key_is_meant_for_another_server(monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", HOST)
    with pytest.raises(Refusal, match="name the other server as the judge"):
        open_judge("jev", "auto")


def test_an_export_that_was_killed_does_not_count_as_laya():
    (laya_folder() / ".scratch").mkdir(parents=True)
    with pytest.raises(Refusal, match="not on this machine yet"):
        open_judge("laya", "auto")


def test_laya_is_the_bundle_in_the_cache_folder(tmp_path):
    laya_folder().parent.mkdir()
    tiny_bundle(tmp_path).rename(laya_folder())
    judge = open_judge("laya", "auto")
    assert judge.model.startswith("tiny@")
    assert not judge.remote
