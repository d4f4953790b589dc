name: risky-calls
description: Stops only the commands that destroy beyond repair.
gate: request
rules:
  - if: signals.severe
    then: block
    say: This would destroy data or a system beyond repair, which needs a person.
    next: stop
on_unread: pass
