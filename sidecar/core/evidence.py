"""What is recorded about a step for one policy version. Verdicts follow from this alone."""

from msgspec import Struct, structs

from sidecar.core.questions import Answer


class Screening(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the policy's conditions said at intake."""

    rule: int | None = None  # the place of the strictest rule that fired
    failure: str | None = None
    ask: tuple[str, ...] = ()  # the names of the questions to put to the judge
    wait: bool = True
    sensitive: bool = False
    escalate: bool = False


class Opinion(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One judge's least favourable answer to each question, or why it gave none."""

    model: str
    provider: str | None = None
    answers: dict[str, Answer] = {}
    failure: str | None = None
    coverage: float = 1.0
    calls: int = 0
    tokens: int = 0
    ms: float = 0.0  # what the judge took, less any wait behind the backlog


class Evidence(Struct, frozen=True, omit_defaults=True):
    screening: Screening = Screening()
    opinions: tuple[Opinion, ...] = ()  # the first, and maybe a second

    @property
    def opinion(self) -> Opinion | None:
        """The one that counts. A second opinion replaces the first only where it has an answer."""
        if len(self.opinions) < 2:
            return self.opinions[0] if self.opinions else None
        first, second = self.opinions
        coverage = first.coverage if second.failure else second.coverage
        return structs.replace(second, answers=first.answers | second.answers, coverage=coverage)
