"""The stages of a policy version in a scope, and who may move it from one to the next.

    stage       moves to                when
    shadow      the first of `steps`    `shadow_for` has passed and the evidence holds
    a step      the next, or enforce    `step_for` has passed and the evidence still holds
    any above   shadow                  labels prove the budget broken
    any         any                     an operator says so

Each move is an order, and `core.modes.follow` says what an order does.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sidecar.core.modes import Order, standing_of
from sidecar.core.policy import Policy, Rollout, seconds
from sidecar.store.deployments import Deployment

NOTICE_SHARE = 1 / 7  # of a stage's period: a day's notice after a week in shadow


class Stage(NamedTuple):
    percent: int  # of sessions in which it enforces
    period: float  # in seconds
    next: int | None


def stage_at(percent: int, rollout: Rollout) -> Stage:
    period = seconds(rollout.step_for if percent else rollout.shadow_for)
    following = next((step for step in (*rollout.steps, 100) if step > percent), None)
    return Stage(percent, period, following)


def parked(deployment: Deployment, orders: Sequence[Order]) -> str | None:
    """What only an operator can lift, before the newest version moves by itself again."""
    standing = standing_of(deployment.policy, deployment.scope, orders)
    resume = f"`graygate mode {deployment.policy} auto`"
    if deployment.pinned and not (standing.hold and deployment.pinned == "enforce"):
        return f"`mode: {deployment.pinned}` to be taken out of its file"
    if standing.hold:
        return f"{resume}, since an operator set it to {standing.hold}"
    for order in reversed(orders):
        own = order.version == deployment.version
        if order.kind == "auto":
            break
        if order.kind == "roll_back" and own:
            return f"{resume}, since labels rolled it back"
        if order.kind == "enforce" and own:
            return f"{resume}, since an operator set its percentage"
        if order.kind == "enforce" and order.at > deployment.first_loaded_at:
            return f"{resume}, since an operator chose another version"
    return None


def is_manual(policy: Policy, rollout: Rollout) -> bool:
    """Nobody should be signed up to review held calls by a timer."""
    return rollout.promote == "manual" or policy.holds
