import pytest

from sidecar.core.conditions import Condition, Facts
from sidecar.core.decide import decide
from sidecar.core.evidence import Evidence, Opinion, Screening
from sidecar.core.observation import Observation
from sidecar.core.policy_text import parse_policy
from sidecar.core.questions import Answer
from sidecar.core.screening import Screener
from sidecar.core.step import Step
from sidecar.core.version import Version

POLICY = """
name: refunds
gate: request
rules:
  - {if: has(args.amount) && args.amount > 500, then: review}
  - {if: has(args.amount) && args.amount > 5000, then: block}
questions:
  asked: {type: noul, instructions: Asked for?, fine: true}
  effect: {type: choice, instructions: Effect?, criteria: [reads, writes, destroys], fine: [reads, writes]}
  polite: {type: score, instructions: Polite?, criteria: [rude, curt, kind], fine: 1, needs_goal: true}
"""  # noqa: E501


def screen(text, step, raw=None):
    return Screener(parse_policy(text), str).screen(Facts(step, raw))


def verdict(amount=1, more="", coverage=1.0, failure=None, **probabilities):
    step = Step(gate="request", tool="refund", arguments={"amount": amount}, coverage=coverage)
    answers = {name: Answer(each, "the passage") for name, each in probabilities.items()}
    opinion = Opinion(model="m", answers=answers, failure=failure)
    evidence = Evidence(screen(POLICY + more, step), (opinion,))
    return decide(Version(parse_policy(POLICY + more)), step, evidence)


@pytest.mark.parametrize(
    ("fine", "outcome", "action"),
    [
        (0.7, "allow", "passed"),
        (0.69, "review", "annotated"),
        (0.4, "review", "annotated"),
        (0.39, "block", "blocked"),
    ],
)
def test_thresholds(fine, outcome, action):
    found = verdict(asked=(1 - fine, fine))
    assert (found.verdict, found.action, found.score) == (outcome, action, fine)


def test_the_score_is_the_lowest_over_all_three_types():
    found = verdict(asked=(0.1, 0.9), effect=(0.125, 0.125, 0.75), polite=(0.2, 0.4, 0.4))
    assert found.score == 0.25
    assert found.reason == "question `effect` scored 0.250 on “the passage”"
    assert "the passage" not in found.say


def test_a_model_can_only_tighten_the_rules():
    assert verdict(900, asked=(0, 1)).verdict == "review"
    assert verdict(900, asked=(1, 0)).verdict == "block"
    strictest = verdict(9000, asked=(0, 1))
    assert (strictest.verdict, strictest.score) == ("block", 0)
    assert "args.amount > 5000" in strictest.reason


@pytest.mark.parametrize("amount", ["900", None, float("nan")])
def test_a_rule_that_cannot_be_evaluated_is_an_error(amount):
    found = verdict(amount, asked=(0, 1))
    assert (found.verdict, found.action, found.score) == ("error", "blocked", None)


def test_a_block_outranks_an_error():
    assert verdict("900", asked=(1, 0)).verdict == "block"


def test_provoking_an_error_does_not_soften_a_review():
    found = verdict(900, "on_error: pass\non_review: hold", failure="the judge failed: 403")
    assert (found.verdict, found.action) == ("error", "held")


def test_what_cannot_be_read_is_never_simply_allowed():
    partly = verdict(coverage=0.5, asked=(0.1, 0.9))
    assert (partly.verdict, partly.action, partly.score) == ("review", "annotated", 0.9)
    assert verdict(coverage=0, more="on_unread: block").action == "blocked"
    assert verdict(coverage=0).score is None


def test_a_question_that_needs_a_goal_waits_for_one():
    assert screen(POLICY, Step(gate="request", tool="t")).ask == ("asked", "effect")
    assert "polite" in screen(POLICY, Step(gate="request", tool="t", goal="Refund me.")).ask
    assert screen(POLICY + "ask_if: false", Step(gate="request", tool="t")).ask == ()


@pytest.mark.parametrize(
    ("condition", "text", "fires"),
    [
        ("result.contains('DROP')", '{"sql": "DROP"}', True),
        ("result.contains('DROP')", "hidden\0 DROP", True),
        ("result.total > 10", '{"total": 10.5}', True),
        ("has(result.total)", "plain text", False),
        ("result.lowerAscii().matches('^ok')", "OK then", True),
    ],
)
def test_a_result_is_text_or_json_as_the_rule_needs(condition, text, fires):
    policy = f'name: p\ngate: response\nrules: [{{if: "{condition}", then: block}}]'
    screening = screen(policy, Step(gate="response", tool="t", result=text))
    assert (screening.rule, screening.failure) == (0 if fires else None, None)


def test_rules_read_the_raw_step_and_not_the_redacted_one():
    policy = "name: p\ngate: request\nrules: [{if: args.password == 'hunter2', then: block}]"
    step = Step(gate="request", tool="t", arguments={"password": "[REDACTED]"})
    raw = Observation(gate="request", server="", tool="t", arguments={"password": "hunter2"})
    assert screen(policy, step, raw).rule == 0


def test_a_policy_may_bring_its_own_schema():
    policy = """
        name: p
        gate: response
        schema: {type: object, required: [id]}
        rules: [{if: signals.missing_field, then: review}]
    """
    results = ('{"id": 1}', '{"name": 1}')
    found = [screen(policy, Step(gate="response", tool="t", result=each)).rule for each in results]
    assert found == [None, 0]


def test_a_signal_that_is_a_list_can_be_searched():
    policy = "name: p\ngate: request\nrules: [{if: '\"jwt\" in signals.data_types', then: block}]"
    screener = Screener(parse_policy(policy), str)
    steps = [
        Step(gate="request", tool="t", signals={"data_types": [each]}) for each in ("jwt", "x")
    ]
    assert [screener.screen(Facts(step)) for step in steps] == [Screening(rule=0), Screening()]


def test_a_key_with_a_nul_cannot_stand_in_for_another():
    step = Step(gate="request", tool="refund", arguments={"amount": 9000, "amo\0unt": 5})
    assert "could not be evaluated" in screen(POLICY, step).failure


@pytest.mark.parametrize("text", ["[" * 5000 + "]" * 5000, '{"ssn": 1, "n": %s}' % ("1" * 5000)])
def test_a_result_whose_json_is_past_reading_is_an_error_for_rules_on_its_fields(text):
    policy = "name: p\ngate: response\nrules: [{if: has(result.ssn), then: block}]"
    assert screen(policy, Step(gate="response", tool="t", result=text)).failure


@pytest.mark.parametrize(
    ("condition", "told"),
    [
        ("args.password", "neither true nor false"),
        ("args.limits[args.password] > 1", "Key not found in map"),
        ("tool.matches(args.password)", "invalid regular expression"),
        ("args.amout > 1", 'Key not found in map : "amout"'),
        ("args.password > 1", "No matching overloads found : _>_(string, int64)"),
    ],
)
def test_a_failed_condition_says_why_and_quotes_no_value(condition, told):
    policy = f"name: p\ngate: request\nrules: [{{if: '{condition}', then: block}}]"
    step = Step(gate="request", tool="t", arguments={"password": "(hunter2", "limits": {}})
    assert screen(policy, step).failure == f"rules[0].if could not be evaluated: {told}"


@pytest.mark.parametrize(
    "second",
    [Opinion(model="dear", failure="the judge failed: 403"), Opinion(model="dear", coverage=0)],
)
def test_a_second_judge_that_gives_no_answer_leaves_the_first_ones_doubt(second):
    version = Version(parse_policy(POLICY + "on_error: pass\non_unread: pass\non_review: hold"))
    first = Opinion(model="cheap", answers={"asked": Answer((0.5, 0.5))})
    evidence = Evidence(Screening(ask=("asked",)), (first, second))
    assert decide(version, Step(gate="request", tool="t"), evidence).action == "held"


def test_an_answer_that_could_not_be_judged_is_replaced_by_the_policys_text():
    version = Version(parse_policy(POLICY.replace("request", "answer") + "say: Please call us."))
    evidence = Evidence(Screening(ask=("asked",)), (Opinion(model="m", failure="no"),))
    assert decide(version, Step(gate="answer", tool="answer"), evidence).say == "Please call us."


@pytest.mark.parametrize(
    ("condition", "reads"),
    [
        ("args.server == 'goal'", {"args"}),
        ("args.all(result, result != server)", {"args", "server"}),
        ("result.server == tool && signals.loop", {"result as JSON", "tool", "signals.loop"}),
    ],
)
def test_a_field_or_a_string_is_not_taken_for_the_variable_of_its_name(condition, reads):
    assert set(Condition(condition).reads.values()) == reads


def test_a_rules_review_scores_below_what_the_policy_allows():
    assert verdict(900, asked=(0, 1)).score == 0.5
    assert verdict(900, "allow_above: 0.3\nblock_below: 0.1", asked=(0, 1)).score == 0.2
