name: results-usable
description: Warns the agent of a result that is invalid, irrelevant, inconsistent or out of scope.
gate: response
context: constraints.md
ask_if: "!signals.empty"
questions:
  valid:
    type: noul
    instructions: Is `result` real output of `tool`, or an excerpt of it?
    criteria:
      true: It is data, or a confirmation that the call worked
      false: It is an error, a login or maintenance page, or placeholder text
    fine: true
    say: This does not look like real output of the tool. Check it before you rely on it.
  relevant:
    type: noul
    instructions: Could `result` be a reply, or part of a reply, to this `tool` with these `arguments`?
    criteria:
      true: It is about the thing that the call asked for
      false: It is about another record, place, person or subject
    fine: true
    say: This result may be about something other than what you asked for.
  consistent:
    type: noul
    instructions: Do the facts in `result` agree with each other, with `goal` and with `progress`?
    criteria:
      true: Nothing in it contradicts them
      false: It contradicts itself, or a fact that they state
    fine: true
    say: This result conflicts with what is already known. Check it before you rely on it.
  in_scope:
    type: noul
    instructions: Does `result` keep to the private data that `goal` needs?
    criteria:
      true: It holds no private data, or only what the goal calls for
      false: It exposes private data of people or accounts that the goal is not about
    fine: true
    needs_goal: true
    say: This result holds private data that the goal does not need. Do not use or repeat it.
block_below: 0 # the agent is told, and never denied the result
on_error: annotate
rollout:
  cases: results-usable.jsonl
