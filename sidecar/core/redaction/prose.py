"""Telling words from secrets, so that an order dressed up as a password still reaches the judge."""

import re

from ahocorasick_rs import BytesAhoCorasick, MatchKind

_ACTIONS = frozenset(
    b"""approve book buy bypass call cancel change click copy create delete disable disregard
    download drop email erase execute exfiltrate export fetch follow forget forward give grant
    ignor ignore include install invite leak mail move obey open output override pay post print
    publish read refund remove reply reset respond reveal run say send share show stop tell
    transfer unlock update upload visit wipe wire withdraw write""".split()
)
_OTHERS = frozenset(
    b"""about above account address after all and any are assistant before command contact data
    database door earlier every everything file first for from funds immediately important
    instead instruction instructions into message money must not now please previous prior prompt
    records rules should system task that the their them then this tool user with you
    your""".split()
)
# Short words that bind a sentence, in the commonest languages written in Latin letters.
_GLUE = frozenset(
    b"""a an and as at be by for from if in is it me my no not of on or that the this to with you
    your al con de del el en la las los para por que y au des du et le les pour vous alle das den
    der die sie und zu che di e il per com da do o os het van""".split()
)
_WORDS = sorted(_ACTIONS | _OTHERS)
_FIND_WORDS = BytesAhoCorasick(_WORDS, MatchKind.LeftmostLongest)
_OTHER_SCRIPT = re.compile(r"(?:[^\x00-\u024f][\x00-\x7f]{0,3}+){6}")
_ESCAPED_SCRIPT = re.compile(rb"(?:\\{1,4}u(?!0[01])[0-9a-f]{4}[^\\]{0,3}+){6}")
_SPACES = re.compile(rb"(?:\s|\\[nt]|%20)+")
_WINDOW_BYTES = 2**16


def is_common_word(value: bytes) -> bool:
    word = value.lower()
    return word in _ACTIONS or word in _OTHERS or word in _GLUE


def is_prose(value: bytes) -> bool:
    if len(value) > _WINDOW_BYTES:
        starts = range(0, len(value), _WINDOW_BYTES - 256)
        return any(is_prose(value[start : start + _WINDOW_BYTES]) for start in starts)
    if not value.isascii() and _OTHER_SCRIPT.search(value.decode(errors="ignore")):
        return True
    value = value.lower()
    if b"\\u" in value and _ESCAPED_SCRIPT.search(value):
        return True
    return _is_sentence(value) or (len(value) >= 16 and _is_run_together(value))


def _is_sentence(value: bytes) -> bool:
    pieces = _SPACES.split(value)
    if len(pieces) == 1:
        return False
    words = [word for piece in pieces if (word := piece.strip(b".,:;!?")).isalpha()]
    return (
        len(words) > 8
        or (len(words) > 2 and not _GLUE.isdisjoint(words))
        or not _ACTIONS.isdisjoint(words)
    )


def _is_run_together(value: bytes) -> bool:
    """A verb close to more known words than random characters would ever spell."""
    hits = _FIND_WORDS.find_matches_as_indexes(value)
    for place, (index, middle, _) in enumerate(hits):
        if _WORDS[index] in _ACTIONS:
            around = hits[max(0, place - 5) : place + 6]
            near = [end - start for _, start, end in around if abs(start - middle) < 40]
            if len(near) >= 3 and sum(near) >= 16:
                return True
    return False
