"""What a way in asks of the gate, and what it is told to do."""

from typing import Literal, Protocol

from msgspec import Struct

from sidecar.core.observation import Caller, GateName, Observation

Advice = Literal["continue", "retry", "roll_back", "stop"]

_ADVICE: dict[Advice, str] = {
    "continue": "Continue with the task by other means.",
    "retry": "Retry later, or with different arguments.",
    "roll_back": "Roll back what this step changed, then tell the user.",
    "stop": "Stop this line of work and tell the user.",
}
_ADVICE_AFTER_RUN = _ADVICE | {
    "continue": "Continue with the task without this result.",
    "retry": "Retry only by getting the information from another source.",
}


class Ruling(Struct, frozen=True, kw_only=True):
    """The strictest action among the enforcing policies. A hold has ended by the time of one."""

    action: Literal["passed", "annotated", "blocked"]
    gate: GateName = "request"
    policy: str = ""
    verdict_id: str = ""
    reason: str = ""  # written for the agent, so it never quotes the traffic
    advice: Advice = "continue"

    @property
    def message(self) -> str:
        """What the agent reads in place of a blocked step, or beside an annotated one."""
        if self.action != "blocked":
            return f"Graygate note ({self.policy}): {self.reason}"
        if self.gate == "answer":
            return self.reason
        if self.gate == "request":
            return (
                f"Graygate blocked this call ({self.policy}), so the tool did not run. "
                f"{self.reason} {_ADVICE[self.advice]}"
            )
        return (
            f"Graygate withheld this result ({self.policy}). {self.reason} "
            f"The tool did run: do not run it again. {_ADVICE_AFTER_RUN[self.advice]}"
        )


PASSED = Ruling(action="passed")


class Screen(Protocol):
    """The gate, as the ways in see it. Hand each observation to `observe` or `screen`, once."""

    def enforces(self, gate: GateName, caller: Caller | None = None) -> bool:
        """Whether a policy enforces on this gate, for this caller or else for any."""

    def observe(self, observation: Observation) -> None:
        """Log traffic that went on without waiting. Never blocks and never raises."""

    async def screen(self, observation: Observation) -> Ruling:
        """Log traffic that waits, and rule on it. Cancel this when the client leaves."""
