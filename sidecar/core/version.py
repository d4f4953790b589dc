"""A policy version: all that can change a verdict, under one hash."""

import functools
import hashlib

import msgspec
from msgspec import Struct, structs

from sidecar.core.policy import Policy, Rollout
from sidecar.core.questions import Question


class JudgeRef(Struct, frozen=True):
    name: str  # as an operator writes it
    model: str


class Panel(Struct, frozen=True, omit_defaults=True):
    """Who gives the first opinion, and who the second."""

    first: JudgeRef | None = None
    second: JudgeRef | None = None


def deciding_part(policy: Policy) -> Policy:
    return structs.replace(policy, description=None, mode=None, rollout=Rollout())


class Version(Struct, frozen=True, omit_defaults=True, dict=True):
    policy: Policy
    panel: Panel = Panel()
    sensitive_panel: Panel = Panel()  # for steps that must not leave the machine

    @functools.cached_property
    def id(self) -> str:
        document = msgspec.json.encode(structs.replace(self, policy=deciding_part(self.policy)))
        return hashlib.sha256(document).hexdigest()[:16]

    @functools.cached_property
    def judges(self) -> frozenset[JudgeRef]:
        panels = (self.panel, self.sensitive_panel)
        return frozenset(ref for each in panels for ref in (each.first, each.second) if ref)

    @functools.cached_property
    def questions(self) -> dict[str, Question]:
        return {name: each.question for name, each in self.policy.questions.items()}

    @functools.cached_property
    def fine_options(self) -> dict[str, tuple[int, ...]]:
        return {name: each.fine_options for name, each in self.policy.questions.items()}

    def panel_for(self, sensitive: bool) -> Panel:
        return self.sensitive_panel if sensitive else self.panel
