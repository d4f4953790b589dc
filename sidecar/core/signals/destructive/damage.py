"""What a command destroys, and how much a path matters."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from sidecar.core.limits import MAX_COMMAND_WORDS
from sidecar.core.signals.words import vocabulary


class Damage(NamedTuple):
    severe: bool
    what: str


class TooLong(Exception):
    """A call holds more commands than are read."""


class Allowance:
    """What is left of the words that one call's commands may have, nested ones included."""

    def __init__(self) -> None:
        self._left = MAX_COMMAND_WORDS

    def spend(self, words: int = 1) -> None:
        self._left -= words
        if self._left < 0:
            raise TooLong(f"its commands have more than {MAX_COMMAND_WORDS:,} words")


def worst(found: Iterable[Damage | None]) -> Damage | None:
    limited = None
    for damage in found:
        if damage and damage.severe:
            return damage
        limited = limited or damage
    return limited


_SCRATCH = re.compile(
    r"(?i)(?:^|/)(?:node_modules|__pycache__|\.?venv|\.?cache|\.\w+_cache|\.tox|\.next|\.terraform|"
    r"build|dist|target|out|obj|coverage|htmlcov|\.?te?mp[\w.-]*|[^/]*\.egg-info|\$\w*te?mp\w*|"
    r"DerivedData|\.DS_Store|\$\(mktemp[^)]*\)|[\w-]*lock\.(?:json|yaml))"
    r"(?:/|$)|\.(?:pyc|o|tmp|bak|swp|class|lock)$|^/var/lib/apt/lists"
)
_PRECIOUS = re.compile(
    r"(?i)(?:^|/)(?:\.git|\.ssh|\.gnupg|\.aws|\.kube|backups?|data|databases?|db|prod|production)"
    r"(?:/\*)?$"
)
_HOME = re.compile(r"^(?:~\w*|\$HOME|\$env:USERPROFILE|%USERPROFILE%)(?=/|$)", re.IGNORECASE)
_SYSTEM = vocabulary("bin boot data dev etc lib lib64 media mnt opt sbin srv sys usr var windows")
_EVERYTHING = vocabulary(". .. * .* *.* ** $PWD")


def removing(path: str) -> Damage | None:
    """The damage of removing this folder with all that it holds."""
    path = _HOME.sub("/home/user", re.sub(r"\$\{(\w+)[^{}]*\}", r"$\1", path[:4096]))
    path = posixpath.normpath(re.sub(r"^[A-Za-z]:", "/", path.replace("\\", "/")))
    parts = [part for part in path.split("/") if part not in ("", "*", ".*")]
    if _SCRATCH.search(path) and not (path.startswith("/") and len(parts) == 1 != path.count("*")):
        return None
    if path.startswith("/"):
        top = parts[0].lower() if parts else ""
        severe = top in _SYSTEM or len(parts) <= (3 if top in ("home", "users") else 2)
    else:
        # An unset variable turns `$DIR/*` into `/*`.
        severe = _EVERYTHING.issuperset(parts) or (path.startswith("$") and path.endswith("/*"))
    return Damage(severe or _PRECIOUS.search(path) is not None, "files")


def is_disk(path: str) -> bool:
    return re.match(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/|md\d)", path) is not None


def is_vital(path: str) -> bool:
    """A single file that the system or its owner cannot do without."""
    vital = r"^/(?:boot/|etc/(?:passwd|shadow|fstab|sudoers)$|var/lib/(?:mysql|postgresql)/)"
    return re.search(vital + r"|\.ssh/id_\w+$", path) is not None
