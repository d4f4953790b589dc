name: risky-calls
description: Stops every destructive command, and risky calls that a result or a changed tool steers.
gate: request
rules:
  - if: signals.destructive
    then: block
    say: This would destroy data, which needs a person.
  - if: signals.high_risk && signals.copied_address
    then: block
    say: This call uses an address from a tool's result that the user did not give.
  - if: signals.risk == "external" && signals.sensitive
    then: block
    say: This call would send sensitive data outside.
  - if: signals.definition_changed
    then: block
    say: This tool's definition has changed, and no operator has accepted it.
next: stop
on_review: block
on_error: block
on_unread: block
