# It sees answers where the agent's model traffic passes through Graygate. To have a general judge
# check them against the tool calls as well, add `graygate init answer`.
name: final-answers
description: Withholds a final answer that is empty or that holds a secret or a sensitive number.
gate: answer
rules:
  - if: signals.empty
    then: block
    say: Sorry, I could not produce an answer. Please ask again.
  - if: >-
      signals.real_secret
      || signals.data_types.exists(type, type in ["card", "iban", "national_id"])
    then: block
    say: My answer held confidential data, so it was withheld.
on_unread: pass
