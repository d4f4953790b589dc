"""A folder of policy files, read whole and watched for edits."""

import asyncio
from importlib.resources import files
from pathlib import Path
from typing import Protocol

from msgspec import structs

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.core.policy_text import parse_policy

DEFAULT_POLICIES = Path(str(files("sidecar.policies")))
MAX_FILE_BYTES = 2**20

_Stamp = list[tuple[Path, int, int, int]]


class PolicySource(Protocol):
    async def load(self) -> list[Policy]:
        """The policies to start with, or a `Refusal`."""

    async def changes(self) -> list[Policy] | None:
        """The whole set if it has changed, else None. A bad set is a `Refusal`, once."""


def policy_files(folder: Path) -> list[Path]:
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise Refusal(f"{folder}: {error.strerror}; name a folder of policy files") from error
    return [
        path for path in found if path.suffix.lower() in (".yaml", ".yml") and path.name[0] != "."
    ]


def read_policies(folder: Path | None) -> list[Policy]:
    """Every policy in a folder, or in the default set. A refusal lists every bad file."""
    folder = folder or DEFAULT_POLICIES
    policies = list(read_policy_files(folder).values())
    if not policies:
        raise Refusal(f"{folder} holds no policy; add a .yaml file, or run `graygate init`")
    return policies


def read_policy_files(folder: Path, also_read: list[Path] | None = None) -> dict[Path, Policy]:
    """Policies by their file. The other files that they name are added to `also_read`."""
    policies: dict[Path, Policy] = {}
    problems = []
    for path in policy_files(folder):
        try:
            policy = _read_policy(path, [] if also_read is None else also_read)
        except Refusal as refusal:
            problems.append(f"{path}: {refusal}")
            continue
        problems += [
            f"{path}: name: `{policy.name}` is taken by {other.name}; rename one of them"
            for other in policies
            if policies[other].name == policy.name
        ]
        policies[path] = policy
    if problems:
        raise Refusal("\n".join(problems))
    return policies


def _read_policy(path: Path, also_read: list[Path]) -> Policy:
    policy = parse_policy(_read(path, ""))
    if policy.context is None:
        return policy
    also_read.append(path.parent / policy.context)
    try:
        text = _read(also_read[-1], f"context: {policy.context}: ").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f"context: {policy.context} is not UTF-8 text; save it as UTF-8") from error
    return structs.replace(policy, context="\n".join(text.strip().splitlines()))


def _read(path: Path, prefix: str) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"{prefix}larger than {MAX_FILE_BYTES // 2**20} MiB; shorten it")
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"{prefix}{error.strerror}; check the file's name and rights") from error


class PolicyFolder:
    """Polls, because a watch goes stale when Kubernetes swaps a ConfigMap's link."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or DEFAULT_POLICIES
        self._named: list[Path] = []
        self._loaded: _Stamp | None = None
        self._seen: _Stamp | None = None

    async def load(self) -> list[Policy]:
        return read_policies(self._folder)

    async def changes(self) -> list[Policy] | None:
        return await asyncio.to_thread(self._changes)

    def _changes(self) -> list[Policy] | None:
        # An editor may remove a file while saving it, so a change counts once it has settled.
        before, self._seen = self._seen, self._stamp()
        if self._seen != before or self._seen == self._loaded:
            return None
        self._loaded, self._named = self._seen, []
        policies = read_policy_files(self._folder, self._named)
        return list(policies.values()) if self._stamp() == self._loaded else None

    def _stamp(self) -> _Stamp:
        stamps = []
        for path in (*(policy_files(self._folder) if self._folder.is_dir() else ()), *self._named):
            try:
                status = path.stat()
            except OSError:
                continue
            stamps.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps
