import itertools
import random

import pytest
from msgspec import structs

from sidecar.store import search as searching
from sidecar.store.batch import write_batch
from sidecar.store.search import Wanted, search
from tests.support.logs import Log, version_of

FILTERS = [
    ({}, "1 = 1"),
    ({"scope": "b"}, "scope = 'b'"),
    ({"policy": "two", "verdict": "review"}, "policy = 'two' AND verdict = 'review'"),
    ({"verdict": "block"}, "verdict = 'block'"),
    ({"outcome": "flagged"}, "would_action <> 'passed'"),
    ({"outcome": "would-stop", "policy": "one"}, "would_action = 'blocked' AND policy = 'one'"),
    ({"session": "s1"}, "session = 's1'"),
    ({"session": "s2", "outcome": "flagged"}, "session = 's2' AND would_action <> 'passed'"),
    ({"label": "block"}, "label = 'block'"),
    ({"label": "any", "scope": "a"}, "label IS NOT NULL AND scope = 'a'"),
    ({"label": "none", "verdict": "error"}, "label IS NULL AND verdict = 'error'"),
    ({"text": "D_A"}, "tool = 'read_all'"),
    ({"text": "%"}, "reason = '5% read'"),
]


@pytest.fixture
def log(db_url):
    log, dice = Log(db_url), random.Random(1)
    versions = [version_of("one"), version_of("two")]
    log.load(*versions)
    for _ in range(60):
        verdicts = dice.choices(["allow", "review", "block", "error"], [5, 2, 1, 1], k=2)
        batch = log.batch(
            list(zip(versions, verdicts, strict=True)),
            session=f"s{dice.randrange(3)}",
            scope=dice.choice("ab"),
            step={"tool": dice.choice(["read_all", "read-all"])},
            reason=dice.choice([None, "5% read", "other"]),
        )
        log.run(write_batch, batch)
        if dice.random() < 0.4:
            log.label([dice.choice(batch.verdicts).id], dice.choice(["allow", "block"]))
    return log


@pytest.mark.parametrize("seconds", [0, 60])
def test_page_after_page_finds_what_plain_sql_does(log, seconds, monkeypatch):
    monkeypatch.setattr(searching, "SEARCH_SECONDS", seconds)
    monkeypatch.setattr(searching, "FIRST_STRETCH", 9)
    for fields, condition in FILTERS:
        wanted, found = Wanted(**fields), []
        while wanted.before is not None:
            page = log.run(search, wanted, 7)
            found += [row.id for row in page.rows]
            wanted = structs.replace(wanted, before=page.more_before)
        query = f"SELECT id FROM verdicts WHERE {condition} ORDER BY id DESC"
        expected = log.rows(query.replace("%", "%%") if "postgres" in log.url else query)
        assert found
        assert found == list(itertools.chain(*expected)), fields


def test_a_search_out_of_time_says_where_to_go_on_and_an_id_needs_none(log, monkeypatch):
    nothing = Wanted(text="nowhere")
    assert log.run(search, nothing, 5) == ([], None)
    monkeypatch.setattr(searching, "SEARCH_SECONDS", 0)
    monkeypatch.setattr(searching, "FIRST_STRETCH", 10)
    ids = [id for (id,) in log.rows("SELECT id FROM verdicts ORDER BY id")]
    assert log.run(search, nothing, 5) == ([], ids[-10])
    assert [row.id for row in log.run(search, Wanted(text=ids[0]), 5).rows] == [ids[1], ids[0]]
