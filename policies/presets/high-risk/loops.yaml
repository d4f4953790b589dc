name: loops
description: Stops an agent that repeats itself without progress. Paging and polling go on.
gate: request
rules:
  - if: signals.loop
    then: block
    say: This is much the same call for the fifth time or more, with no progress.
    next: stop
on_review: block
on_error: block
on_unread: block
