name: unusable-results
description: Withholds results that break their schema, and stops a run of failures.
gate: response
rules:
  - if: signals.failing && signals.error
    then: block
    say: More than three calls in a row have failed.
    next: stop
  - if: signals.missing_field || signals.out_of_range || signals.schema_invalid
    then: block
    say: It does not fit its schema.
allow_above: 0.3 # so that these notes score as the starter's do
block_below: 0.15
on_review: block
on_error: block
on_unread: block
