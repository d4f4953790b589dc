name: result-fields
description: Withholds a result that does not fit its tool's schema, so that nothing is built on it.
gate: response
kinds: [tool]
# The schema is the tool's `outputSchema`, or the OpenAPI file's. For a tool that has none, copy
# this file under another name and give your own:
#   match: tool == "get_order"
#   schema:
#     type: object
#     required: [id, total]
#     properties:
#       total: {type: number, minimum: 0}
rules:
  - if: signals.missing_field
    then: block
    say: It lacks a field that its schema requires.
  - if: signals.out_of_range
    then: block
    say: It holds a value outside the range that its schema allows.
  - if: signals.schema_invalid
    then: block
    say: It does not fit its schema.
next: retry
on_unread: pass
