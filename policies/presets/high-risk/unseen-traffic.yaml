# Model traffic over TLS is unseen too, unless its host is opened. Excuse such hosts by name:
#   match: "!server.startsWith('api.example.com')"
name: unseen-traffic
description: Refuses tunnels and WebSockets, since nothing in them can be judged.
gate: request
kinds: [unseen]
rules:
  - if: "true"
    then: block
    say: Graygate cannot read this connection.
on_review: block
on_error: block
on_unread: block
