"""From a policy's orders and record to where it stands and what it waits for."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from sidecar.core.modes import Order, shares, standing_of
from sidecar.core.policy import Mode
from sidecar.core.version import Version
from sidecar.rollout import stages
from sidecar.rollout.drift import Alert, alerts_of
from sidecar.rollout.evidence import Check, Evidence, cases_check, checks_of, evidence_of
from sidecar.rollout.false_blocks import FalseBlocks
from sidecar.rollout.words import listed, span
from sidecar.store.case_runs import CaseRun
from sidecar.store.comparisons import Comparison
from sidecar.store.deployments import Deployment
from sidecar.store.records import Record

Due = Literal["announce", "promote", "roll_back"]


class Status(Struct, frozen=True, kw_only=True):
    """One version of a policy in one scope."""

    name: str
    scope: str
    version: str
    mode: Mode
    percent: int
    waiting_for: str = ""  # empty once it enforces in full
    evidence: Evidence
    checks: tuple[Check, ...] = ()
    alerts: tuple[Alert, ...] = ()
    since: float  # Unix time at which this stage began
    next_percent: int | None = None
    promotes_at: float | None = None  # once that has been announced
    paused: bool = False  # it was on its way up, until an alert or a check stopped it
    due: Due | None = None  # what a controller does next
    hold: Literal["off", "shadow"] | None = None  # an operator's
    pinned: Mode | None = None  # in its file
    earlier: tuple["Status", ...] = ()  # older versions that still enforce
    inherits: tuple[str, ...] = ()  # older versions whose model is gone, and whose share it has
    comparison: Comparison | None = None  # with the widest of `earlier`
    idle: bool = False  # its scope fell silent, as a deleted workload's does
    unseen: int = 0  # connections in this scope that passed unopened, in the last day
    changed_tools: int = 0  # definitions in this scope that wait to be accepted

    @property
    def unmet(self) -> list[str]:
        """What enforcing more widely still lacks. An operator need not sit out a step's period."""
        checks = (each for each in self.checks if each.name != "time" or not self.percent)
        return _waits(list(checks))


class Dossier(Struct, frozen=True, kw_only=True):
    """All that is known of one policy in one scope."""

    deployment: Deployment
    orders: Sequence[Order]
    versions: Mapping[str, Version]
    records: Mapping[str, Record]  # by version
    run: CaseRun | None = None
    announced_at: float | None = None
    model_gone: frozenset[str] = frozenset()  # of the older versions


def shares_of(deployment: Deployment, orders: Sequence[Order]) -> dict[str, int]:
    standing = standing_of(deployment.policy, deployment.scope, orders)
    return shares(standing, deployment.version, deployment.pinned)


def appraise(dossier: Dossier, now: float) -> Status:
    newest = dossier.deployment.version
    running = shares_of(dossier.deployment, dossier.orders)
    inherits = tuple(id for id in running if id in dossier.model_gone)
    own = {id: percent for id, percent in running.items() if id in (newest, *inherits)}
    earlier = (_stand(dossier, id, {id: running[id]}, now) for id in running if id not in own)
    status = _stand(dossier, newest, own, now)
    status = structs.replace(status, earlier=tuple(earlier), inherits=inherits)
    return _look_ahead(status, dossier, now)


def _stand(dossier: Dossier, id: str, own: dict[str, int], now: float) -> Status:
    """`own` holds the orders' percentages that this version serves, by the version they name."""
    deployment, rollout = dossier.deployment, dossier.deployment.rollout
    record, version = dossier.records[id], dossier.versions[id]
    standing = standing_of(deployment.policy, deployment.scope, dossier.orders)
    percent = max(own.values(), default=0)
    order = next((each for each in standing.enforcing if each.version in own), None)
    # Replayed traffic is older than the version, and its time counts.
    began = min([deployment.first_loaded_at, *(each.first_at for each in record.totals.values())])

    blocks, newest = FalseBlocks(record), id == deployment.version
    run = dossier.run if newest else None
    evidence = evidence_of(record, blocks, run)
    checks = [*checks_of(evidence, blocks, rollout)]
    if newest and (version.policy.questions or rollout.cases):
        checks.append(cases_check(rollout, run))

    budget = rollout.max_false_block
    alerts = alerts_of(record, version, budget, now, enforcing=percent > 0) if own else ()
    if percent and evidence.missed is not None and checks[-1].waits_for:
        alerts += (Alert("misses", f"it fails its known-bad cases: {checks[-1].figure}"),)
    # An operator who enforces has seen the labels given so far.
    overruled_at = order.at if order and order.kind == "enforce" else 0.0
    broken = percent > 0 and blocks.proven_above(budget, labelled_after=overruled_at)
    if broken and deployment.pinned:
        alerts += (Alert("budget broken", "labels prove its budget broken, but it is pinned"),)
    return Status(
        name=deployment.policy,
        scope=deployment.scope,
        version=id,
        mode="enforce" if percent else "shadow" if own else "off",
        percent=percent,
        evidence=evidence,
        checks=tuple(checks),
        alerts=alerts,
        since=order.at if order and percent else began,
        due="roll_back" if broken and not deployment.pinned else None,
        hold=standing.hold,
        pinned=deployment.pinned,
    )


def _look_ahead(status: Status, dossier: Dossier, now: float) -> Status:
    deployment = dossier.deployment
    stage = stages.stage_at(status.percent, deployment.rollout)
    if stage.next is None:
        return status
    proven = not any(each.waits_for for each in status.checks)
    passed, left = max(now - status.since, 0), status.since + stage.period - now
    figure = f"{span(min(passed, stage.period))} of {span(stage.period)}"
    time = Check.of("time", passed, stage.period, figure, span(left, "more"))
    status = structs.replace(status, checks=(time, *status.checks), next_percent=stage.next)

    waits = _waits(status.checks)
    if status.alerts:
        waits.append("the end of its alerts")
    parked = stages.parked(deployment, dossier.orders)
    manual = stages.is_manual(dossier.versions[status.version].policy, deployment.rollout)
    if parked and (status.mode == "off" or status.pinned):
        waits = [parked]
    elif manual or parked:
        by_hand = f"an operator's `graygate mode {status.name} enforce`"
        waits.append(parked if parked and not manual else by_hand)
    elif not status.due:
        if proven and not status.alerts:
            return _count_down(status, left, stage.period * stages.NOTICE_SHARE, dossier, now)
        under_way = bool(status.percent) or dossier.announced_at is not None
        # A backlog comes and goes with every burst, and is no news.
        unmet = {each.name for each in status.checks if each.waits_for} - {"time", "backlog"}
        status = structs.replace(status, paused=under_way and bool(unmet or status.alerts))
    return structs.replace(status, waiting_for=listed(waits))


def _count_down(status: Status, left: float, notice: float, dossier: Dossier, now: float) -> Status:
    """Only time is lacking: the rest of the period, and the notice of the promotion."""
    announced = dossier.announced_at
    at = max(now + left, (now if announced is None else announced) + notice)
    due: Due | None = None
    if announced is None and left <= notice:
        due = "announce"
    elif announced is not None and at <= now:
        due = "promote"
    waiting_for = span(at - now, "more") if at > now else "a running proxy or console to promote it"
    promotes_at = None if announced is None and not due else at
    return structs.replace(status, waiting_for=waiting_for, promotes_at=promotes_at, due=due)


def _waits(checks: Sequence[Check]) -> list[str]:
    waits = {each.name: each.waits_for for each in checks if each.waits_for}
    if "verdicts" in waits:
        waits.pop("false blocks", None)  # an estimate from so little traffic would mislead
    return list(waits.values())
