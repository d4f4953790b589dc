"""From folders of policies to the sets in the database."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from sidecar.core.errors import Refusal
from sidecar.core.policy import Policy
from sidecar.fleet.stamp import pack
from sidecar.gate import metrics
from sidecar.gate.folder import DEFAULT_POLICIES, PolicyFolder, read_policy_files
from sidecar.gate.judges import Judges
from sidecar.store import schema
from sidecar.store.case_runs import store_file
from sidecar.store.catalogue import publish
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage

DEFAULT_SET = "default"
MAX_PACKED_BYTES = 256 * 2**10  # every Pod carries its set, and etcd bounds a Pod
_POLL_SECONDS = 0.5

log = structlog.get_logger()


def parse_sources(sources: Sequence[str]) -> dict[str, list[Path]]:
    """Each is `[SET=]FOLDER`, where the folder may be `@default` or a preset's `@NAME`."""
    sets: dict[str, list[Path]] = {}
    for source in sources:
        named = re.fullmatch(r"([\w.-]+)=(.+)", source)
        name, place = named.groups() if named else (DEFAULT_SET, source)
        sets.setdefault(name, []).append(_shipped(place[1:]) if place[:1] == "@" else Path(place))
    return sets


def _shipped(name: str) -> Path:
    presets = {each.name: each for each in (DEFAULT_POLICIES / "presets").iterdir()}
    shipped = {DEFAULT_SET: DEFAULT_POLICIES} | presets
    if name not in shipped:
        raise Refusal(f"there is no preset @{name}; use one of {', '.join(sorted(shipped))}")
    return shipped[name]


class _Set(NamedTuple):
    policies: list[Policy]
    cases: dict[tuple[str, str], bytes]  # by policy and file, for the rollout controller


def _read_set(name: str, folders: Sequence[Path]) -> _Set:
    """A later folder's policy replaces an earlier one's of the same name."""
    files = (pair for folder in folders for pair in read_policy_files(folder).items())
    chosen = {policy.name: (path, policy) for path, policy in files}.values()
    found = _Set([policy for _, policy in chosen], {})
    if (size := len(pack(found.policies))) > MAX_PACKED_BYTES:
        raise Refusal(
            f"policy set {name} packs to {size // 2**10} KiB, and a Pod carries at most "
            f"{MAX_PACKED_BYTES // 2**10}; shorten its `context` files, or split it"
        )
    for path, policy in chosen:
        if file := policy.rollout.cases:
            try:
                found.cases[policy.name, file] = (path.parent / file).read_bytes()
            except OSError as error:
                log.warning("no known-bad cases", policy=policy.name, cause=str(error))
    return found


class Publisher:
    def __init__(
        self, sets: dict[str, list[Path]], judges: Callable[[], Judges], lane: Lane, who: str
    ) -> None:
        self._folders = sets
        self._judges = judges
        self._lane = lane
        self._who = who
        self._good: dict[str, _Set] = {}
        self._written: dict[str, _Set] = {}

    async def publish_once(self) -> dict[str, list[Policy]]:
        """All the sets or, if one is bad, none."""
        for name in self._folders:
            await self._read(name)
        await self._lane.run(self._write)
        return {name: each.policies for name, each in self._good.items()}

    async def watch(self) -> None:
        """A bad edit leaves the set as it was last published."""
        watches = {name: list(map(PolicyFolder, each)) for name, each in self._folders.items()}
        outage, bad = Outage("publishing"), set[str]()
        while True:
            for name, folders in watches.items():
                try:
                    if any([await each.changes() is not None for each in folders]):
                        await self._read(name)
                        bad.discard(name)
                except Refusal as refusal:
                    log.error("keeping the last good policies", set=name, problem=str(refusal))
                    bad.add(name)
            metrics.POLICIES_VALID.set(not bad)
            with outage:
                if outage.ongoing or not self._written:  # the built-in database starts empty
                    await self._lane.call(lambda: schema.upgrade(self._lane.engine))
                await self._lane.run(self._write)
                self._written = dict(self._good)
            await asyncio.sleep(_POLL_SECONDS)

    async def _read(self, name: str) -> None:
        found = _read_set(name, self._folders[name])
        # A set that its judges cannot run would keep every new Pod from starting.
        async with self._judges() as judges:
            await judges.ready(found.policies)
        self._good[name] = found

    def _write(self, connection: Connection) -> None:
        for name, found in self._good.items():
            if changed := publish(connection, name, found.policies, self._who, time.time()):
                log.info("published", set=name, policies=[each.name for each in found.policies])
            if changed or found is not self._written.get(name):
                for key, content in found.cases.items():
                    store_file(connection, *key, content)
