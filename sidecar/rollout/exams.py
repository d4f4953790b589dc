"""Putting each policy version to its file of known-bad cases, and again every day."""

import asyncio
import hashlib
import importlib
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from sidecar.core.errors import Refusal
from sidecar.core.version import Version
from sidecar.gate.judges import Judges
from sidecar.rollout.appraisal import Dossier, Status
from sidecar.store import case_runs
from sidecar.store.case_runs import CaseRun
from sidecar.store.lane import Lane
from sidecar.store.outage import Outage

REPEAT_SECONDS = 86400.0  # a remote judge can go blind under an unchanged name
RETRY_SECONDS = 300.0
MAX_FILE_BYTES = 8 * 2**20


class Exams:
    """Without a folder of policies, it takes the files that were published to the log."""

    def __init__(self, lane: Lane, judges: Judges, folder: Path | None) -> None:
        self._lane = lane
        self._judges = judges
        self._folder = folder
        self._candidates: dict[tuple[str, str], Dossier] = {}
        self._news = asyncio.Event()
        self._tried: dict[tuple[str, str], tuple[str, float]] = {}

    def consider(self, appraised: Iterable[tuple[Dossier, Status]]) -> None:
        """Cases cost judge calls, so they wait until a version has its verdicts or enforces."""
        self._candidates = {
            (status.version, rollout.cases): dossier
            for dossier, status in appraised
            if (rollout := dossier.deployment.rollout).cases and status.mode != "off"
            if status.percent or status.evidence.verdicts >= rollout.min_verdicts
        }
        self._news.set()

    async def run(self) -> None:
        outage = Outage("running known-bad cases")
        while True:
            await self._news.wait()
            self._news.clear()
            for (id, file), dossier in self._candidates.items():
                with outage:
                    await self._sit(dossier.versions[id], file, dossier.run)

    async def _sit(self, version: Version, file: str, last: CaseRun | None) -> None:
        run = CaseRun(version=version.id, file=file, created_at=time.time(), digest="")
        try:
            if (content := await self._read(version, file)) is None:
                return
            run = structs.replace(run, digest=hashlib.sha256(content).hexdigest())
            if not self._is_due(run, last):
                return
            cases, missed = await self._judge(version, file, content)
            run = structs.replace(run, cases=cases, missed=missed)
        except Refusal as refusal:
            run = structs.replace(run, problem=str(refusal))
            # A judge that is down for now takes nothing from what it showed before.
            if last and last.digest == run.digest and last.problem in (None, run.problem):
                return
        await self._lane.run(case_runs.record_run, run)

    def _is_due(self, run: CaseRun, last: CaseRun | None) -> bool:
        now, key = run.created_at, (run.version, run.file)
        good = last and last.digest == run.digest and not last.problem
        if last and good and now - last.created_at < REPEAT_SECONDS:
            return False
        digest, at = self._tried.get(key, ("", 0.0))
        if digest == run.digest and now - at < RETRY_SECONDS and not (last and not last.digest):
            return False
        self._tried[key] = (run.digest, now)
        return True

    async def _read(self, version: Version, file: str) -> bytes | None:
        if self._folder is None:
            return await self._lane.run(case_runs.read_file, version.policy.name, file)
        return await asyncio.to_thread(_read_file, self._folder, file)

    async def _judge(self, version: Version, file: str, content: bytes) -> tuple[int, int]:
        # The import takes long enough for traffic to feel it.
        await asyncio.to_thread(importlib.import_module, "sidecar.learning.known_bad")
        from sidecar.learning.known_bad import count_misses

        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, Path(file).name)
            await asyncio.to_thread(copy.write_bytes, content)
            try:
                return await count_misses(self._judges, version, copy)
            except Refusal as refusal:
                raise Refusal(str(refusal).replace(str(copy), file)) from refusal


def _read_file(folder: Path, file: str) -> bytes:
    try:
        if (folder / file).stat().st_size > MAX_FILE_BYTES:
            raise Refusal(f"{file} is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return (folder / file).read_bytes()
    except OSError as error:
        raise Refusal(f"{file}: {error.strerror}") from error
