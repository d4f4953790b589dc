import pytest

from sidecar.core.errors import Refusal
from sidecar.core.policy_text import parse_policy
from sidecar.core.version import JudgeRef, Panel, Version

HEAD = "name: p\ngate: request\n"
RULES = HEAD + "rules:\n  - if: args.amount > 500\n    then: block\n"


def question(body):
    return HEAD + f"questions:\n  q: {{instructions: Well, {body}}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected one policy"),
        (RULES + "---\n" + RULES, "expected one policy"),
        (RULES.replace("gate: request\n", ""), "`gate` is missing; add it"),
        (RULES.replace("request", "reqest"), "gate: .*use one of answer, request, response"),
        (RULES + "on_eror: pass", "unknown key `on_eror`; did you mean `on_error`?"),
        (RULES + "    sya: No.", r"rules\[0\]: unknown key `sya`"),
        (RULES + "mode: on", "mode: .*use one of enforce, off, shadow"),
        (RULES + "rules: []", "line 6: `rules` is given twice"),
        (RULES + "\tsay: x", "line 6: .*Indent with spaces"),
        (RULES + "allow_above: 70", "allow_above: .*a number from 0 to 1"),
        (RULES + "allow_above: .nan", "allow_above: .*a number from 0 to 1"),
        (RULES + "block_below: 0.9", "lower the first or raise the second"),
        (RULES + "rollout: {shadow_for: 7}", "rollout.shadow_for: .*such as 45s, 12h or 7d"),
        (RULES + "rollout: {steps: [50, 5]}", "rollout: `steps` must be rising"),
        (RULES + "rollout: {steps: [0]}", r"rollout.steps\[0\]: .*from 1 to 100"),
        (
            RULES + "match: signals.lop",
            "match: unknown name `signals.lop`; did you mean `signals.loop`",
        ),
        (RULES + "match: tool", "match: this is neither true nor false"),
        (RULES + "match: tool ==", "match: Syntax error"),
        (RULES + "match: tool.matches('(')", "match: .*regular expression"),
        (RULES + "match: ! signals.loop", "line 6: .*starts with `!`.* in quotes"),
        (RULES + "match: !signals.loop && true", "line 6: .*quote a value"),
        (RULES + "match: result.contains('x')", "match: a call has no `result` yet"),
        (RULES + "kinds: []", "kinds: .*a list of one or more"),
        (RULES + "kinds: [tools]", r"kinds\[0\]: .*use one of definition"),
        (RULES + "say: 5", "say: .*put it in quotes"),
        (RULES + "rollout: {steps: 5}", r"rollout.steps: .*write a list"),
        (RULES.replace("name: ", "name:\xa0"), "no-break space"),
        (RULES + "schema: {type: object}", "`schema` describes results"),
        (RULES.replace("request", "response") + "schema: {type: thing}", "schema: "),
        (RULES + "judge: jev", "`judge` has nothing to do"),
        (HEAD, "add `rules` or `questions`"),
        (question("type: noul, fine: [a]"), "questions.q: `fine` must be true or false"),
        (question("type: choice, criteria: [a, b], fine: [c]"), "but not all, of a, b"),
        (question("type: score, criteria: [a, b], fine: 2"), "from 1 to 1"),
        (question("type: score, fine: 1"), "questions.q: a score needs criteria"),
        (question("type: yesno, fine: true"), "questions.q.type: .*use one of choice, noul, score"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(text, message):
    with pytest.raises(Refusal, match=message):
        parse_policy(text)


def test_yaml_is_read_as_people_mean_it():
    policy = parse_policy(
        question("type: noul, criteria: {true: yes, false: no}, fine: True")
        + "mode: off\nask_if: false\nblock_below: 1e-2\nsay: 2027-01-01\ndescription:\n"
    )
    assert (policy.mode, policy.ask_if, policy.block_below) == ("off", "false", 0.01)
    assert policy.questions["q"].criteria == {"true": "yes", "false": "no"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_policy(encoding):
    text = RULES + "    say: 退款需要人工审核\n"
    assert parse_policy(text.replace("\n", "\r\n").encode(encoding)) == parse_policy(text)


def test_a_version_changes_with_all_that_can_change_a_verdict_and_nothing_else():
    def id(text, model="m1"):
        return Version(parse_policy(text), Panel(JudgeRef("starter", model))).id

    same = RULES + "mode: enforce\nrollout: {shadow_for: 1d}\ndescription: x\non_error: block # !"
    assert id(same) == id(RULES)
    others = [id(RULES.replace("500", "501")), id(RULES + "on_error: pass"), id(RULES, "m2")]
    assert len({id(RULES), *others}) == 4
