"""Figures as people say them."""

import math
from collections.abc import Sequence

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def span(seconds: float, adjective: str = "") -> str:
    """Rounded up, as in "3 more days"."""
    unit, size = next((each for each in _UNITS if seconds >= each[1]), ("second", 1))
    return plural(math.ceil(seconds / size), f"{adjective} {unit}".strip())


def listed(parts: Sequence[str]) -> str:
    return ", and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
