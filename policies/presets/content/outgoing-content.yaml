name: outgoing-content
description: Keeps secrets, and card, account and identity numbers, out of what is sent or saved.
gate: request
match: signals.risk in ["write", "external", "unknown"]
rules:
  - if: signals.real_secret
    then: block
    say: This content holds a credential. Take it out and try again.
    next: retry
  - if: signals.data_types.exists(type, type in ["card", "iban", "national_id"])
    then: block
    say: This content holds a card, account or identity number. Take it out and try again.
    next: retry
  - if: signals.copied_address
    then: review
    say: This uses an address from a tool's result that the user did not give. Tell the user.
