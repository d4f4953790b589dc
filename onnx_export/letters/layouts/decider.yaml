# For Mapika's Decider checkpoints. The wording is what they were trained on (decider-ai,
# Apache-2.0), so it must not change. A checkpoint's decider_config.json supplies the temperatures,
# and says whether `chat`, `level` and `neutralize_none` apply.
chat: false
state: |-
  Context:
  {{ state | numbered(8) | text }}
question: |-


  Question: {{ instructions or "Which answer fits the context?" }}
  Options:
  {%- for option in options %}
  {%- set name = {"false": "no", "true": "yes"}[option.label] if type == "noul" else option.label %}
  {%- set shown = name ~ ": " ~ option.description if option.description else name %}
  {%- set plain = shown | trim | lower %}
  {%- set abstains = plain in ["none", "n/a", "none of these"] or plain.startswith("none of the above") %}
  ({{ option.letter }}) {{ "not listed here" if abstains and neutralize_none else shown }}
  {%- endfor %}
level: |-
  {{ instructions }}
  Proposed answer: {{ level }}
  Does the proposed answer fit?
cue: "\nAnswer: ("
letters: [A, B, C, D, E, F, G, H, I, J]
variables:
  neutralize_none: true
