"""The shape of a policy."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from sidecar.core.observation import GateName, Kind
from sidecar.core.questions import Probabilities, Question, QuestionType
from sidecar.core.ruling import Advice

Mode = Literal["off", "shadow", "enforce"]
Treatment = Literal["pass", "annotate", "hold", "block"]

Name = Annotated[
    str,
    Meta(
        pattern=r"^\w[\w.-]{0,62}\Z",
        description="up to 63 letters, digits, dots, dashes and underscores",
    ),
]
Duration = Annotated[
    str, Meta(pattern=r"^\d+(\.\d+)?[smhdw]\Z", description="a duration such as 45s, 12h or 7d")
]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Percent = Annotated[int, Meta(ge=1, le=100, description="a whole number from 1 to 100")]
Count = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
Expression = Annotated[str, Meta(min_length=1, description="a CEL condition")]
Kinds = Annotated[
    tuple[Kind, ...], Meta(min_length=1, description="a list of one or more, such as [tool]")
]

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def seconds(duration: str) -> float:
    return float(duration[:-1]) * _UNIT_SECONDS[duration[-1]]


class _Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Defaults are left out when stored, so that a new key changes no existing version."""


class Rule(_Section, frozen=True, kw_only=True):
    condition: Expression = field(name="if")
    then: Literal["review", "block"]
    say: str | None = None
    next: Advice | None = None


class PolicyQuestion(_Section, frozen=True, kw_only=True):
    type: QuestionType
    instructions: Annotated[str, Meta(min_length=1, description="the question, as text")]
    criteria: dict[str, str | None] | list[str] | None = None
    fine: bool | int | list[str]
    needs_goal: bool = False
    say: str | None = None

    @property
    def question(self) -> Question:
        return Question.of(self.type, self.instructions, self.criteria)

    @property
    def fine_options(self) -> tuple[int, ...]:
        """The positions of the options that mean the step is fine."""
        labels = self.question.labels
        match self.type, self.fine:
            case "noul", bool(fine):
                return (int(fine),)
            case "choice", list(fine) if fine and set(fine) < set(labels):
                return tuple(place for place, label in enumerate(labels) if label in fine)
            case "score", int(lowest) if lowest is not True and 0 < lowest < len(labels):
                return tuple(range(lowest, len(labels)))
        remedy = {
            "noul": "true or false",
            "choice": f"a list of some, but not all, of {', '.join(labels)}",
            "score": f"the lowest good level, from 1 to {len(labels) - 1}",
        }
        raise ValueError(f"`fine` must be {remedy[self.type]}")

    def __post_init__(self) -> None:
        self.fine_options  # noqa: B018 - raises on criteria or a `fine` that do not fit the type


def probability_fine(probabilities: Probabilities, fine_options: tuple[int, ...]) -> float:
    return min(1.0, sum(probabilities[place] for place in fine_options))


class Rollout(_Section, frozen=True, kw_only=True):
    shadow_for: Duration = "7d"
    min_verdicts: Count = 500
    min_sessions: Count | None = None  # by default, a tenth of `min_verdicts`
    max_false_block: Share = 0.02
    max_skipped: Share = 0.01
    max_wait_ms: Count = 1000
    cases: str | None = None  # a file of known-bad cases, relative to the policy's folder
    max_miss: Share = 0.2
    steps: tuple[Percent, ...] = (5, 25, 100)
    step_for: Duration = "1d"
    promote: Literal["auto", "manual"] = "auto"

    def __post_init__(self) -> None:
        if not self.steps or list(self.steps) != sorted(set(self.steps)):
            raise ValueError("`steps` must be rising percentages, such as [5, 25, 100]")


class Policy(_Section, frozen=True, kw_only=True):
    name: Name
    description: str | None = None
    gate: GateName
    kinds: Kinds = ("tool", "resource", "prompt")
    match: Expression = "true"
    schema: dict[str, Any] | None = None
    rules: tuple[Rule, ...] = ()

    judge: str | None = None
    context: str | None = None  # a file's name as written, and that file's text once loaded
    questions: dict[str, PolicyQuestion] = {}
    allow_above: Share = 0.7
    block_below: Share = 0.4
    ask_if: Expression = "true"
    wait_if: Expression = "true"
    second_opinion: str | None = None
    second_opinion_if: Expression = "false"
    sensitive_if: Expression = "false"
    local_judge: str = "starter"

    on_review: Treatment = "annotate"
    on_error: Treatment = "block"
    on_unread: Treatment = "annotate"
    hold_for: Duration = "45s"
    say: str | None = None
    next: Advice | None = None

    mode: Mode | None = None
    rollout: Rollout = Rollout()

    def __post_init__(self) -> None:
        if not self.rules and not self.questions:
            raise ValueError("the policy decides nothing; add `rules` or `questions`")
        if self.block_below > self.allow_above:
            raise ValueError(
                f"`block_below` ({self.block_below}) is above `allow_above` ({self.allow_above}); "
                "lower the first or raise the second"
            )
        if self.schema is not None and self.gate == "request":
            raise ValueError("`schema` describes results; use `gate: response`, or rules on `args`")
        for key in ("judge", "context", "second_opinion"):
            if getattr(self, key) and not self.questions:
                raise ValueError(f"`{key}` has nothing to do; add `questions` or remove it")

    @property
    def holds(self) -> bool:
        """Whether enforcing this needs people to answer for held steps."""
        return "hold" in (self.on_review, self.on_error, self.on_unread)

    @property
    def conditions(self) -> dict[str, str]:
        """Every CEL expression, by its key."""
        keys = ("match", "ask_if", "wait_if", "second_opinion_if", "sensitive_if")
        rules = {f"rules[{place}].if": rule.condition for place, rule in enumerate(self.rules)}
        return {key: getattr(self, key) for key in keys} | rules
