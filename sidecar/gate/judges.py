"""The judges that a set of policies needs, each opened once."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from sidecar.core.errors import Refusal
from sidecar.core.observation import GateName
from sidecar.core.policy import Policy
from sidecar.core.version import JudgeRef, Panel, Version
from sidecar.judges.base import Device, Judge
from sidecar.judges.registry import open_judge


class Judges:
    """As a context manager, it closes every judge that it started."""

    def __init__(
        self, request: str, response: str, device: Device = "auto", state: Path | None = None
    ) -> None:
        self._by_gate = {"request": request, "response": response, "answer": response}
        self._device = device
        self._state = state
        self._opened: dict[str, Judge] = {}
        self._starting = asyncio.Lock()
        self.started: dict[str, Judge] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(judge.close() for judge in self._opened.values()))

    def name_for(self, gate: GateName) -> str:
        return self._by_gate[gate]

    def named_for(self, policy: Policy) -> list[str]:
        """The judges that this process's options or the policy's own file allow it."""
        own = (policy.local_judge, policy.second_opinion, policy.judge)
        return [name for name in (self.name_for(policy.gate), *own) if name]

    async def start(self, name: str) -> Judge:
        if name not in self.started:
            async with self._starting:
                if name not in self.started:
                    await self._open(name).start()
                    self.started[name] = self._open(name)
        return self.started[name]

    async def ready(self, policies: Iterable[Policy]) -> list[Version]:
        """Bind policies to their judges and start those, or refuse with the policy's name."""
        versions = [self.bind(policy) for policy in policies]
        # Request judges start first, so that they get the GPU when there is room for only one.
        for version in sorted(versions, key=lambda each: each.policy.gate != "request"):
            for ref in version.judges:
                await self.start(ref.name)
        self.check_questions(versions)
        return versions

    async def can_serve(self, version: Version) -> bool:
        """Whether a stored version's models are still to be had. If so, they are started."""
        try:
            for ref in version.judges:
                if self._open(ref.name).model != ref.model:
                    return False
                await self.start(ref.name)
        except Refusal:
            return False
        return True

    def bind(self, policy: Policy) -> Version:
        """The version of a policy under these judges. It loads no model."""
        if not policy.questions:
            return Version(policy)
        try:
            first = self._ref(policy.judge or self.name_for(policy.gate))
            second = self._ref(policy.second_opinion) if policy.second_opinion else None
            if policy.sensitive_if == "false":
                return Version(policy, Panel(first, second))
            at_home = self._kept_local(first, policy)
            other = second and self._kept_local(second, policy)
        except Refusal as refusal:
            raise Refusal(f"policy {policy.name}: {refusal}") from refusal
        sensitive = Panel(at_home, None if other == at_home else other)
        return Version(policy, Panel(first, second), sensitive)

    def check_questions(self, versions: Sequence[Version]) -> None:
        problems = [
            f"policy {version.policy.name}: questions.{name}: the judge `{ref.name}` is not "
            "tuned for this question; set `judge:` to a general one such as jev or laya, "
            "or teach it with `graygate tune`"
            for version in versions
            for ref in sorted(version.judges, key=lambda each: each.name)
            if (known := self._open(ref.name).questions) is not None
            for name, question in version.questions.items()
            if question not in known
        ]
        if problems:
            raise Refusal("\n".join(problems))

    def _kept_local(self, ref: JudgeRef, policy: Policy) -> JudgeRef:
        if not self._open(ref.name).remote:
            return ref
        if self._open(policy.local_judge).remote:
            raise Refusal("local_judge: this judge is remote; name the starter or a bundle")
        return self._ref(policy.local_judge)

    def _ref(self, name: str) -> JudgeRef:
        return JudgeRef(name, self._open(name).model)

    def _open(self, name: str) -> Judge:
        if name not in self._opened:
            self._opened[name] = open_judge(name, self._device, self._state)
        return self._opened[name]
