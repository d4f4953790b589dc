name: call-budget
description: Asks a session to finish after 80 calls, and stops it after 100.
gate: request
match: session.source != "proxy" # traffic that names no session may be many users'
rules:
  - if: session.calls > 100
    then: block
    say: This task has used all of its 100 tool calls. Report what you have so far.
    next: stop
  - if: session.calls > 80
    then: review
    say: This task has fewer than 20 tool calls left. Start to finish it.
on_unread: pass
