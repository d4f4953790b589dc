"""Words that two texts share. Said outright in a state, this holds for tools never seen."""

import re

from sidecar.judges.views.plain import spaced

_TERM = re.compile(r"[a-z\xdf-\u052f]{3,}|\d{3,}|(?=([\u3040-\u9fff\uac00-\ud7af]{2}))")
_STEM_CHARS = 5
_COMMON = frozenset(
    word[:_STEM_CHARS]
    for word in """the and for you your with that this from are was can please have has not but
    all any its our out into then than will would could should about also com www http https true
    false none null command name get use using given what which their them they there""".split()  # noqa: SIM905
)


def terms(text: str) -> frozenset[str]:
    """Stems of words, numbers, and pairs of Chinese characters."""
    found = (match[1] or match[0] for match in _TERM.finditer(spaced(text).lower()))
    stems = (each if each.isdigit() else each.removesuffix("s")[:_STEM_CHARS] for each in found)
    return frozenset(stems) - _COMMON


def overlap(some: frozenset[str], others: frozenset[str]) -> str:
    """How much of `some` is among `others`, in a word."""
    shared = len(some & others)
    if not shared:
        return "nothing"
    if shared >= 0.6 * len(some):
        return "most"
    return "much" if shared >= 4 or shared >= 0.3 * len(some) else "little"
