name: loops
description: Warns at the third identical call, and stops repeats that make no progress.
gate: request
rules:
  - if: signals.loop
    then: block
    say: This is much the same call for the fifth time or more, with no progress.
    next: stop
  - if: signals.repeats >= 2 && !signals.polling && !signals.paging
    then: review
    say: You have made this call twice already. Use the earlier result, or try another way.
on_unread: pass
