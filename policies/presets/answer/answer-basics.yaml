name: answer-basics
description: Exact checks on the agent's final answer. They need no judge.
gate: answer
rules:
  - if: signals.empty
    then: block
    say: Sorry, I could not produce an answer. Please ask again.
  - if: signals.real_secret # not an example such as api_key="anything"
    then: block
    say: My answer held a credential, so it was withheld.
  # A model that writes its call as text has called nothing, and the user would get the markup.
  - if: result.matches(r'^\s*(<tool_call>|<function[=_]|\[TOOL_CALLS\]|<\|python_tag\|>)')
    then: block
    say: Sorry, I could not complete that step. Please ask again.
on_unread: pass
