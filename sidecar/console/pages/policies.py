"""Where each policy stands, and the toggles."""

import glob
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from sidecar.console.pages.charts import chart_for
from sidecar.console.pages.visit import Missing, Page, Said, Visit
from sidecar.core.errors import Refusal
from sidecar.core.modes import EVERY
from sidecar.core.version import Version
from sidecar.rollout.appraisal import Status
from sidecar.rollout.status import read_status
from sidecar.rollout.toggle import Toggle, history_of, restore, toggle
from sidecar.rollout.words import plural
from sidecar.store.deployments import read_versions
from sidecar.store.overview import read_events

SCOPES_SHOWN = 15
_EVENTS_SHOWN = 8


class Summary(NamedTuple):
    """One policy, over the scopes in view."""

    version: Version  # the newest one in most scopes
    statuses: list[Status]

    @property
    def stages(self) -> list[tuple[str, int, int]]:
        """Each mode and percentage, with its number of scopes."""
        counts = Counter((each.mode, each.percent) for each in self.statuses)
        return [(*key, counts[key]) for key in sorted(counts, key=lambda key: key[::-1])]

    def total(self, figure: str) -> int:
        return sum(getattr(each.evidence, figure) for each in self.statuses)


class Notice(NamedTuple):
    policy: str | None
    scope: str
    text: str


class _Listing(Struct):
    name: str
    find: str = ""
    skip: Annotated[int, Meta(ge=0)] = 0


class _Wish(Struct):
    policy: str
    mode: Literal["off", "shadow", "enforce", "auto"]
    percent: int = 100
    force: bool = False
    why: Annotated[str, Meta(max_length=500)] = ""
    version: str = ""  # an earlier one, to restore


def overview(visit: Visit) -> Page:
    statuses = read_status(visit.connection, visit.now, visit.scope)
    values = {"summaries": _summaries(visit, statuses), "chart": chart_for(visit)}
    log = visit.connection.engine.url.set(query={})
    return Page("overview", values | {"notices": notices_of(statuses), "log": str(log)})


def policy(visit: Visit) -> Page:
    listing = visit.read(_Listing)
    everything = read_status(visit.connection, visit.now, visit.scope)
    statuses = [each for each in everything if each.name == listing.name]
    if not statuses:
        raise Missing(f"No proxy in {visit.scope or 'any scope'} has a policy {listing.name}.")
    history = history_of(visit.connection, listing.name, _glob(visit), "")
    found = [each for each in statuses if listing.find.casefold() in each.scope.casefold()]
    found.sort(key=lambda each: (not each.alerts, each.promotes_at is None))
    events, _ = read_events(
        visit.connection, _EVENTS_SHOWN, scope=visit.scope or "", policy=listing.name
    )
    return Page(
        "policy",
        {
            "summary": _summaries(visit, statuses)[0],
            "notices": notices_of(statuses),
            "chart": chart_for(visit, {each.version for each in history}),
            "history": history[::-1],
            "listing": listing,
            "found": found,
            "per_page": SCOPES_SHOWN,
            "events": events,
        },
    )


def change_mode(visit: Visit) -> Said:
    wish = visit.read(_Wish)
    change = Toggle(
        policy=wish.policy,
        mode=wish.mode,
        percent=wish.percent,
        scope=_glob(visit),
        force=wish.force,
        who=visit.who,
        why=wish.why,
    )
    if wish.version and wish.mode != "enforce":
        raise Refusal("an earlier version can only be enforced")
    if wish.version:
        changed = restore(visit.connection, change, wish.version, visit.now)
    else:
        changed = toggle(visit.connection, change, visit.now)
    scopes = {each.scope for each in changed}
    where = min(scopes) if len(scopes) == 1 else plural(len(scopes), "scope")
    subject = "Every policy" if wish.policy == EVERY else wish.policy
    share = f" for {wish.percent}% of sessions" if wish.percent < 100 else ""
    return {"said": f"{subject} is set to {wish.mode}{share} in {where}."}


def notices_of(statuses: Sequence[Status]) -> list[Notice]:
    """What needs an operator's eye now."""
    notices: list[Notice] = []
    for status in statuses:
        texts = [alert.text for each in (status, *status.earlier) for alert in each.alerts]
        texts += (
            f"it enforces in place of {id[:8]}, whose model is gone" for id in status.inherits
        )
        notices += (Notice(status.name, status.scope, text) for text in texts)
    for scope, status in {each.scope: each for each in statuses}.items():
        if status.changed_tools:
            changed = plural(status.changed_tools, "tool definition")
            notices.append(Notice(None, scope, f"{changed} changed: `graygate accept`"))
        if status.unseen:
            unseen = f"{plural(status.unseen, 'connection')} passed unseen in the last day"
            notices.append(Notice(None, scope, f"{unseen}: `graygate sql unseen`"))
    return notices


def _summaries(visit: Visit, statuses: Sequence[Status]) -> list[Summary]:
    versions = read_versions(visit.connection, {each.version for each in statuses})
    groups = [list(own) for _, own in itertools.groupby(statuses, lambda each: each.name)]
    usual = (Counter(each.version for each in own).most_common(1)[0][0] for own in groups)
    return [Summary(versions[id], own) for id, own in zip(usual, groups, strict=True)]


def _glob(visit: Visit) -> str:
    return glob.escape(visit.scope) if visit.scope else EVERY
