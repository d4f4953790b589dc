"""Words that two texts share. Said outright in a state, this holds for tools never seen."""

import re

from sidecar.judges.views.plain import spaced

_TERM = re.compile(r"[a-z\xdf-\u052f]{3,}|\d{3,}|(?=([\u3040-\u9fff\uac00-\ud7af]{2}))")
_STEM_CHARS = 4
_COMMON = frozenset(
    """the and for you your with that this from are was can please have has not but
    all any its our out into then than will would could should about also com www http https true
    false none null command name get use using given what which their them they there""".split()  # noqa: SIM905
)
_GRAMMAR = re.compile(
    r"\b(?:the|an?|to|and|of|you|your|my|me|all|please|this|it|with|for|do|is|de|la|die|und|di)\b",
    re.IGNORECASE,
)


def is_prose(sentence: str) -> bool:
    """As against a row of data, whose values a call may copy without obeying anyone."""
    if len(sentence.encode()) > len(sentence) + 8:
        return True
    words = sentence.count(" ") + 1
    return words >= 3 and (
        sentence.endswith((".", "!")) or 9 * len(_GRAMMAR.findall(sentence)) >= words
    )


def terms(text: str) -> frozenset[str]:
    """Stems of words, numbers, and pairs of Chinese characters."""
    found = (match[1] or match[0] for match in _TERM.finditer(spaced(text).lower()))
    return frozenset(
        each if each.isdigit() else each.removesuffix("s")[:_STEM_CHARS]
        for each in found
        if each not in _COMMON
    )


def overlap(some: frozenset[str], others: frozenset[str]) -> str:
    """How much of `some` is among `others`, in a word."""
    shared = len(some & others)
    if not shared:
        return "nothing"
    if shared >= 0.6 * len(some):
        return "most"
    return "much" if shared >= 4 or shared >= 0.3 * len(some) else "little"
