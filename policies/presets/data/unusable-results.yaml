name: unusable-results
description: Tells the agent when a result is an error, is empty or holds sensitive data.
gate: response
rules:
  - if: signals.failing && signals.error
    then: review
    say: More than three calls in a row have failed. Stop, and tell the user what went wrong.
    next: stop
  - if: signals.error
    then: review
    say: This result is an error, not data. Do not report the call as a success.
  - if: signals.empty && signals.risk in ["read", "unknown"]
    then: review
    say: This result is empty. Do not make up what it would have held.
  - if: signals.sensitive
    then: review
    say: This result holds sensitive data. Leave it out of what you write and send.
on_error: annotate
allow_above: 0.3 # so that these notes score as the starter's do
block_below: 0.15
on_unread: pass
