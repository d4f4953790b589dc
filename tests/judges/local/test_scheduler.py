import pytest

from sidecar.core.step import Step
from sidecar.judges.base import StateTooLong
from sidecar.judges.jobs import Job
from sidecar.judges.local import scheduler
from sidecar.judges.local.messages import Done, Failed
from sidecar.judges.local.plans import Planner
from sidecar.judges.local.scheduler import ModelBroken, Scheduler
from sidecar.judges.views.base import Passage, Shown
from tests.support.judges import CHOICE, NOUL


def lines(step, _context, _budget):
    return Shown([Passage(line, line) for line in step.result.splitlines()])


class Bench:
    """A scheduler around a model whose answers and running time follow from its input."""

    provider = "CPUExecutionProvider"

    def __init__(self, seconds_a_row=0.001, **options):
        self.seconds_a_row = seconds_a_row
        self.now = 0.0
        self.batches = []
        self.outcomes = {}
        planner = Planner(self, "model", {NOUL: lines, CHOICE: lines})
        self.scheduler = Scheduler(self, planner, self.report, clock=lambda: self.now, **options)

    def answer(self, asks):
        states = [ask.state for ask in asks]
        self.batches.append(states)
        self.now += self.seconds_a_row * len(asks)
        if "too long" in states:
            raise StateTooLong("too long")
        if "crash" in states:
            raise RuntimeError("while reading: crash")
        return [
            (float("nan"), 0) if s == "nan" else (len(s) / 100, 1 - len(s) / 100) for s in states
        ]

    def room(self, _question):
        return 100

    def count_tokens(self, text):
        return len(text.split())

    def report(self, report):
        if isinstance(report, Done | Failed):
            assert report.id not in self.outcomes
            self.outcomes[report.id] = report

    def submit(self, id, result, questions=(NOUL,), urgent=True):
        step = Step(gate="response", tool="t", result=result)
        self.scheduler.submit(id, Job(questions=questions, step=step, urgent=urgent), len(result))

    def drain(self):
        while not self.scheduler.idle:
            self.scheduler.run_batch()


@pytest.fixture
def bench():
    warm = Bench()
    warm.submit(-1, "warm")
    warm.drain()
    warm.batches.clear()
    warm.outcomes.clear()
    return warm


def many(count):
    return "\n".join(f"line {n}" for n in range(count))


def test_answers_keep_the_order_of_questions_and_passages(bench):
    bench.submit(1, "a bb\nc\nddd ee f", questions=(NOUL, CHOICE, NOUL))
    bench.drain()
    reading = bench.outcomes[1].reading
    expected = [("a bb", 0.04), ("c", 0.01), ("ddd ee f", 0.08)]
    assert [[(a.passage, a.probabilities[0]) for a in each] for each in reading.answers] == [
        expected
    ] * 3
    assert reading.tokens == 6


def test_nothing_to_read_gives_no_answers_and_no_call(bench):
    bench.submit(1, "")
    bench.drain()
    assert (bench.outcomes[1].reading.answers, bench.batches) == (((),), [])


def test_waiting_jobs_share_a_batch_and_an_equal_ask_is_run_once(bench):
    for id, result in enumerate(["one", "two", "one", "warm"]):
        bench.submit(id, result)
    bench.drain()
    assert bench.batches == [["one", "two"]]
    assert bench.outcomes[0].reading.answers == bench.outcomes[2].reading.answers


def test_the_cache_forgets_what_was_used_longest_ago(bench, monkeypatch):
    monkeypatch.setattr(scheduler, "CACHED_ANSWERS", 2)
    for id, result in enumerate(["one", "warm", "two", "warm", "one"]):
        bench.submit(id, result)
        bench.drain()
    assert bench.batches == [["one"], ["two"], ["one"]]


def test_an_urgent_job_goes_between_the_batches_of_a_long_backlog_read(bench):
    bench.submit(1, many(500), urgent=False)
    bench.submit(2, "backlog", urgent=False)
    bench.scheduler.run_batch()
    bench.submit(3, "urgent")
    bench.drain()
    assert bench.batches[1] == ["urgent"]
    assert list(bench.outcomes) == [2, 3, 1]
    assert max(map(len, bench.batches)) < 30


def test_a_slow_model_still_gets_a_row_for_each_thread():
    bench = Bench(seconds_a_row=1, least_rows=4)
    for id in range(4):
        bench.submit(id, f"job {id}\nline {id}\nend {id}", urgent=False)
    bench.drain()
    assert list(map(len, bench.batches)) == [4, 4, 4]
    assert bench.outcomes[3].reading.queued_ms == pytest.approx(9000, rel=0.05)


def test_a_model_that_shares_a_state_gets_all_its_questions_together():
    bench = Bench(seconds_a_row=1, whole_states=True)
    bench.submit(1, "a\nbb", questions=(NOUL, CHOICE))
    bench.drain()
    assert bench.batches == [["a", "a"], ["bb", "bb"]]


@pytest.mark.parametrize(
    ("state", "reason"),
    [("too long", "too long"), ("nan", "no probability"), ("crash", "RuntimeError in")],
)
def test_one_jobs_failure_spares_its_batch_mates(bench, state, reason):
    for id, result in enumerate(["one", state, "two"]):
        bench.submit(id, result)
    bench.drain()
    assert [type(bench.outcomes[id]) for id in range(3)] == [Done, Failed, Done]
    assert reason in bench.outcomes[1].reason
    assert "crash" not in bench.outcomes[1].reason


def test_a_model_that_keeps_failing_is_given_up(bench):
    for id in range(3):
        bench.submit(id, "crash")
    with pytest.raises(ModelBroken):
        bench.drain()


def test_the_deadline_suits_the_size_of_the_job():
    bench = Bench(seconds_a_row=0.1)
    bench.submit(1, many(300))
    bench.drain()
    assert bench.now > scheduler.SHORTEST_DEADLINE_SECONDS
    assert isinstance(bench.outcomes[1], Done)
    bench.submit(2, "short")
    bench.submit(3, "short backlog", urgent=False)
    bench.now += 20
    bench.drain()
    assert "overloaded" in bench.outcomes[2].reason
    assert isinstance(bench.outcomes[3], Done)


def test_a_job_that_can_never_finish_in_time_is_refused_early():
    bench = Bench(seconds_a_row=0.1)
    bench.submit(1, many(5000))
    bench.drain()
    assert "cannot read so long a step" in bench.outcomes[1].reason
    assert bench.now < 4


def test_a_cancelled_job_is_not_run(bench):
    bench.submit(1, "one")
    bench.submit(2, "two")
    bench.scheduler.cancel(1)
    bench.drain()
    assert bench.batches == [["two"]]
