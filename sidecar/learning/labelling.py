"""`graygate label`: by id, from a file, or by a walk through a random sample."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, case, func, or_, select

from sidecar.core.errors import Refusal
from sidecar.core.redaction import storable
from sidecar.core.step import Step
from sidecar.learning.labelled import (
    BAND,
    IS_JUDGED,
    Band,
    Stratum,
    among,
    count_strata,
    with_steps,
)
from sidecar.learning.records import LABELS, Answer, read_records
from sidecar.store.labels import Label, record_labels
from sidecar.store.rows import step_from
from sidecar.store.tables import WOULD_ACT, deployments, labels, verdict_log

# Would-blocks decide promotion and near misses decide thresholds. The rest keeps rates honest.
_SHARES: dict[Band, int] = {"stopped": 45, "annotated": 15, "doubtful": 25, "clear": 15}
_IDS_PER_QUERY = 1000
_WORDS = "allow, block, right or wrong"

_log = verdict_log.c


class Given(NamedTuple):
    verdict_id: str
    word: str  # allow or block, or whether the verdict was right or wrong
    note: str | None = None
    place: str = ""  # in a file


def read_label_file(path: Path) -> list[Given]:
    """Rows without a label are passed over, so an export can be labelled in part."""
    given = []
    for record in read_records(path, ("label",)):
        if word := record.keyword("label"):
            if not (verdict_id := record.word("verdict_id", "id")):
                raise record.refusal("the label has no `id`; give the verdict's")
            given.append(Given(verdict_id, word, record.word("note"), f"{record.place}: "))
    if not given:
        raise Refusal(f"{path} holds no labels")
    return given


def give_labels(connection: Connection, given: Sequence[Given], who: str) -> list[Label]:
    """Store them all, or none. A label that only repeats a drawn one keeps how it was drawn."""
    actions: dict[str, str | None] = {}
    for start in range(0, len(given), _IDS_PER_QUERY):
        ids = [storable(each.verdict_id) for each in given[start : start + _IDS_PER_QUERY]]
        rows = connection.execute(select(_log.id, _log.would_action).where(_log.id.in_(ids)))
        actions |= {row.id: row.would_action for row in rows}
    random_ones = select(labels.c.verdict_id, labels.c.chance).where(labels.c.sampling == "random")
    chances = {row.verdict_id: row.chance for row in connection.execute(random_ones)}
    made: dict[str, Label] = {}
    for each in given:
        if each.verdict_id not in actions:
            raise Refusal(f"{each.place}the log has no verdict {each.verdict_id!r}")
        label = Label(
            verdict_id=each.verdict_id,
            label=_answer(each, actions[each.verdict_id]),
            created_at=time.time(),
            who=who,
            sampling="random" if each.verdict_id in chances else "chosen",
            chance=chances.get(each.verdict_id),
            note=each.note and storable(each.note),
        )
        if made.setdefault(each.verdict_id, label).label != label.label:
            raise Refusal(f"{each.place}an earlier line gives {each.verdict_id} the other label")
    record_labels(connection, list(made.values()))
    return list(made.values())


def _answer(given: Given, would_action: str | None) -> Answer:
    match given.word.lower():
        case word if word in LABELS:
            return LABELS[word]
        case "right" | "wrong" if would_action is None:
            raise Refusal(f"{given.place}{given.verdict_id} is not judged; write allow or block")
        case "right" | "wrong" as word:
            return "allow" if (would_action == "passed") == (word == "right") else "block"
    raise Refusal(f"{given.place}the label is {given.word!r}; write {_WORDS}")


class Drawn(NamedTuple):
    verdict_id: str
    step: Step
    policy: str
    stratum: Stratum
    would_action: str
    score: float | None
    reason: str | None


def draw(
    connection: Connection, stratum: Stratum, count: int, *conditions: ColumnElement[bool]
) -> list[Drawn]:
    """Verdicts of one stratum, at random."""
    version, band = stratum
    within = (IS_JUDGED, _log.policy_version == version, BAND.in_([band]), *conditions)
    ids = connection.scalars(select(_log.id).where(*within).order_by(func.random()).limit(count))
    query = with_steps(_log.would_action, _log.score, _log.reason).where(_log.id.in_(list(ids)))
    found = [
        Drawn(
            row.verdict_id,
            step_from(row),
            row.policy,
            stratum,
            row.would_action,
            row.score,
            row.reason,
        )
        for row in connection.execute(query)
    ]
    return random.sample(found, len(found))


class Walk:
    """Unlabelled verdicts of the running versions, in an order that is random wherever it stops."""

    def __init__(
        self, engine: Engine, who: str, count: int, policies: Sequence[str], scope: str | None
    ) -> None:
        self._engine, self._who = engine, who
        self._answers: dict[str, tuple[Stratum, Answer]] = {}
        running = select(deployments.c.version).where(deployments.c.retired_at.is_(None))
        earlier = verdict_log.alias().c
        done = select(earlier.step_id + earlier.policy).join(
            labels, labels.c.verdict_id == earlier.id
        )
        conditions = [
            *among(policies, scope),
            _log.policy_version.in_(running),
            # Under whichever version. As a pair, SQLite would compare it with every label.
            (_log.step_id + _log.policy).not_in(done),
            or_(WOULD_ACT, _log.model.is_not(None)),  # that no rule fired is not worth a look
        ]
        with engine.connect() as connection:
            self._sizes = count_strata(connection, *conditions)
            order = _order(self._sizes, count)
            wanted = Counter(order)
            thinned = _thin(connection, wanted, self._sizes, *conditions)
            pools = {
                stratum: draw(connection, stratum, number, _log.id.in_(thinned[stratum]))
                for stratum, number in wanted.items()
            }
        self.verdicts = [pools[stratum].pop() for stratum in order if pools[stratum]]

    @property
    def labelled(self) -> int:
        return len(self._answers)

    def label(self, verdict: Drawn, answer: Answer) -> None:
        """Store it at once. Each label raises the chance of the others in its stratum."""
        self._answers[verdict.verdict_id] = verdict.stratum, answer
        alike = {
            id: said for id, (where, said) in self._answers.items() if where == verdict.stratum
        }
        chance = len(alike) / self._sizes[verdict.stratum]
        made = [
            Label(
                verdict_id=id,
                label=said,
                created_at=time.time(),
                who=self._who,
                sampling="random",
                chance=chance,
            )
            for id, said in alike.items()
        ]
        with self._engine.begin() as connection:
            record_labels(connection, made)


def _thin(
    connection: Connection,
    wanted: Counter[Stratum],
    sizes: dict[Stratum, int],
    *conditions: ColumnElement[bool],
) -> dict[Stratum, list[str]]:
    """A few times as many ids as each stratum needs, at random, in one pass over the log."""
    chances: dict[str, dict[Band, float]] = defaultdict(dict)
    for (version, band), number in wanted.items():
        chances[version][band] = (2 * number + 30) / sizes[version, band]
    kept: dict[Stratum, list[str]] = defaultdict(list)
    if chances:
        by_band = {version: case(each, value=BAND) for version, each in chances.items()}
        sqlite = connection.dialect.name == "sqlite"
        dice = func.abs(func.random() * 2.0**-63) if sqlite else func.random()
        lucky = dice < case(by_band, value=_log.policy_version)
        query = select(_log.id, _log.policy_version, BAND).where(IS_JUDGED, lucky, *conditions)
        for id, version, band in connection.execute(query):
            kept[version, band].append(id)
    return kept


def _order(sizes: dict[Stratum, int], count: int) -> list[Stratum]:
    """Each turn goes to the stratum that is furthest behind its share."""
    taken = dict.fromkeys(sizes, 0)
    order: list[Stratum] = []
    while len(order) < count and (left := [each for each in sizes if taken[each] < sizes[each]]):
        order.append(min(left, key=lambda each: (taken[each] + 0.5) / _SHARES[each[1]]))
        taken[order[-1]] += 1
    return random.sample(order, len(order))  # or a verdict's place would give its band away
