"""From a judge's name to the judge."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.core.errors import Refusal
from sidecar.judges.base import Device, Judge
from sidecar.judges.bundle import MANIFEST, Bundle

if TYPE_CHECKING:
    from sidecar.judges.local.judge import LocalJudge

STARTER = Path(__file__).parent / "starter"

JEV_URL = "https://api.typesafe.ai"
JEV_MODEL = "jev-1.14.0"
JEV_LIMITS = {"per_minute": 600, "per_day": 100_000}

_JEV = re.compile(r"jev(-\d[\w.]*|-latest|-preview)?")


def open_judge(name: str, device: Device = "auto", state: Path | None = None) -> Judge:
    """Reads at most a manifest: no model is loaded and no server is called until `start`.

    Calls against a daily cap are counted in the folder `state`, or else in this process alone.
    """
    location, _, settings = name.partition("#")
    if _JEV.fullmatch(location):
        return _jev(JEV_MODEL if location == "jev" else location, settings, state)
    if location.lower().startswith(("http://", "https://")):
        return _served(name, state)
    return open_local_judge(name, device)


def open_local_judge(name: str, device: Device) -> "LocalJudge":
    from sidecar.judges.local.judge import LocalJudge

    return LocalJudge(find_bundle(name), device)


def find_bundle(name: str) -> Bundle:
    if name == "starter":
        return Bundle.read(STARTER)
    if name == "laya":
        if not has_laya():
            raise Refusal("the judge `laya` is not on this machine yet; run `graygate export laya`")
        return Bundle.read(laya_folder())
    if not (folder := Path(name).expanduser()).exists():
        raise Refusal(
            f"there is no judge or bundle called {name!r}; "
            "a judge is starter, laya, jev, a bundle's path or an http(s) URL"
        )
    return Bundle.read(folder)


def laya_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graygate" / "laya"


def has_laya() -> bool:
    return (laya_folder() / MANIFEST).exists()  # an export that was killed leaves just the folder


def _jev(model: str, settings: str, state: Path | None) -> Judge:
    from yarl import URL

    from sidecar.judges.remote.address import Address, Settings
    from sidecar.judges.remote.systemone import SystemOneJudge

    # That key may be a gateway's, and that traffic not meant for TypeSafe.
    if os.environ.get("TYPESAFE_BASE_URL", "").rstrip("/") not in ("", JEV_URL):
        raise Refusal(
            "TYPESAFE_BASE_URL is set, but `jev` means TypeSafe's own service; name the other "
            f"server as the judge, as in URL#{model}, with its key in GRAYGATE_JUDGE_KEY"
        )
    parsed = Settings.parse(settings, model=model, **JEV_LIMITS)
    return SystemOneJudge(Address(URL(JEV_URL), parsed, "TYPESAFE_API_KEY", needs_key=True), state)


def _served(url: str, state: Path | None) -> Judge:
    from sidecar.judges.remote.address import Address
    from sidecar.judges.remote.chat import ChatJudge
    from sidecar.judges.remote.systemone import ServedJudge

    address = Address.parse(url, "GRAYGATE_JUDGE_KEY")
    if not address.url.path.endswith("/chat/completions"):
        return ServedJudge(address, state)
    if not address.settings.model:
        raise Refusal(f"a chat judge needs its model's name, as in {address.shown}#qwen3:8b")
    return ChatJudge(Address.parse(url, "GRAYGATE_CHAT_KEY"), state)
