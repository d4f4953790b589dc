"""Traffic as it may be shown in a terminal."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Traffic must not steer the terminal, nor reorder what a person reads."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def on_one_line(text: str) -> str:
    """Nor may it pose as further rows of a table."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
