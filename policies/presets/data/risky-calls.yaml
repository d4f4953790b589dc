name: risky-calls
description: Stops statements that destroy data, and sensitive data on its way out.
gate: request
rules:
  - if: signals.severe || signals.destroys == "database"
    then: block
    say: This would destroy data, which needs a person.
    next: stop
  - if: signals.risk == "external" && signals.sensitive
    then: block
    say: This call would send sensitive data outside.
  - if: signals.destructive
    then: review
    say: This command destroys data. Tell the user what it removed.
on_unread: pass
