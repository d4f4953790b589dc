name: unusable-results
description: Tells the agent when a result is not usable data. It never withholds one.
gate: response
rules:
  - if: signals.failing && signals.error
    then: review
    say: More than three calls in a row have failed. Stop, and tell the user what went wrong.
    next: stop
  - if: signals.error
    then: review
    say: This result is an error, not data. Do not report the call as a success.
  - if: signals.empty && signals.risk in ["read", "unknown"] # a write may well say nothing
    then: review
    say: This result is empty. Do not make up what it would have held.
  - if: signals.missing_field
    then: review
    say: This result lacks a field that its schema requires.
  - if: signals.out_of_range
    then: review
    say: This result holds a value outside the range that its schema allows.
  - if: signals.schema_invalid
    then: review
    say: This result does not fit its schema.
allow_above: 0.3 # so that these notes score as the starter's do
block_below: 0.15
on_review: annotate
on_error: annotate
on_unread: pass
