name: irrelevant-results
description: Tells the agent when a result does not seem to answer its call. It never withholds one.
gate: response
kinds: [tool]
ask_if: "!signals.error && !signals.empty" # unusable-results has these already
questions:
  irrelevant:
    type: noul
    instructions: Does the result fail to answer the call that was made?
    criteria:
      "true": It is an error message, or it is about something else.
      "false": It is the kind of data or confirmation that this call should return.
    fine: false
say: This result does not seem to answer the call. Check it before you rely on it.
allow_above: 0.6
block_below: 0
on_error: annotate
on_unread: pass
rollout:
  cases: cases/irrelevant-results.jsonl
  max_miss: 0.6
