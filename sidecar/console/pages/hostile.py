"""Traffic as a person should see it: of bounded length, with nothing hidden or reordered."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from markupsafe import Markup, escape

_TAGS = "\U000e0020-\U000e007e"  # invisible copies of ASCII
# Controls, and what Unicode lists as default-ignorable.
_HIDDEN = re.compile(
    f"([{_TAGS}]+)|\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160"
    "\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]"
)
_WORD = re.compile(r"[^\W_]+")
_WORD_GAP = 24  # characters between two words of a passage, such as escapes and markup
_MOST_WORDS = 100
_MOST_TRIES = 100
_MOST_PASSAGES = 3
_MOST_INDENTED = 2**16


class Span(NamedTuple):
    start: int
    end: int


class Piece(NamedTuple):
    start: int
    html: Markup
    end: int


def visible(text: str) -> str:
    """The text with a name in place of each character that would not show."""
    return _HIDDEN.sub(lambda found: f"⟨{_name(found)}⟩", text)


def as_html(text: str) -> Markup:
    """The same, with the names set off, so that traffic cannot imitate them."""
    return Markup(_HIDDEN.sub(lambda found: f"<i>{_name(found, html=True)}</i>", escape(text)))


def _name(found: re.Match[str], *, html: bool = False) -> str:
    if not found[1]:
        return f"U+{ord(found[0]):04X}"
    spelled = "".join(chr(ord(tag) & 0x7F) for tag in found[1])
    return f"hidden: {escape(spelled) if html else spelled}"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def indented(json: str) -> str:
    """Large or deeply nested JSON stays as it is, since indenting could multiply its size."""
    if len(json) > _MOST_INDENTED:
        return json
    spread = msgspec.json.format(json, indent=2)
    return spread if len(json) > 80 and len(spread) < 3 * len(json) else json


def locate(text: str, passage: str) -> Span | None:
    """A judge reads tidied text, so its passage may be there only word by word."""
    if (start := text.find(passage)) >= 0:
        return Span(start, start + len(passage))
    words = _WORD.findall(passage)[:_MOST_WORDS]
    best, best_share = None, 0.6
    anchors = sorted(range(len(words)), key=lambda place: -len(words[place]))
    for place in anchors[:3]:
        for at in itertools.islice(_places(text, words[place]), _MOST_TRIES):
            span, matched = _grow(text, at, words[:place], words[place:])
            if (share := matched / sum(map(len, words))) > best_share:
                best, best_share = span, share
        if best:
            break
    return best


def _places(text: str, word: str) -> Iterator[int]:
    at = -1
    while (at := text.find(word, at + 1)) >= 0:
        yield at


def _grow(text: str, at: int, before: Sequence[str], after: Sequence[str]) -> tuple[Span, int]:
    start, end, matched = at, at, 0
    for word in after:
        if (found := text.find(word, end, end + _WORD_GAP + len(word))) >= 0:
            end, matched = found + len(word), matched + len(word)
    for word in reversed(before):
        if (found := text.rfind(word, max(start - _WORD_GAP - len(word), 0), start)) >= 0:
            start, matched = found, matched + len(word)
    return Span(start, end), matched


def excerpt(text: str, passages: Sequence[str], room: int, start: int | None = None) -> list[Piece]:
    """About `room` characters: from `start`, or else the opening and around each passage."""
    parts = (part for each in passages for part in each.split(" … ") if part)  # as judges join them
    distinct = list(dict.fromkeys(parts))[:_MOST_PASSAGES]
    marks = _merged([span for each in distinct if (span := locate(text, each))], 0)
    if start is not None:
        shown = [Span(start, start + room)]
    elif len(text) <= room or not marks:
        shown = [Span(0, room)]
    else:
        margin = room // (2 * len(marks) + 1)
        around = (Span(max(each.start - margin, 0), each.end + margin) for each in marks)
        shown = _merged([Span(0, margin), *around], margin // 2)
    return [_marked(text, Span(each.start, min(each.end, len(text))), marks) for each in shown]


def _merged(spans: Sequence[Span], gap: int) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end + gap:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def _marked(text: str, shown: Span, marks: Sequence[Span]) -> Piece:
    html, at = Markup(), shown.start
    for mark in marks:
        start, end = max(mark.start, at), min(mark.end, shown.end)
        if start < end:
            html += as_html(text[at:start]) + Markup("<mark>%s</mark>") % as_html(text[start:end])
            at = end
    return Piece(shown.start, html + as_html(text[at : shown.end]), shown.end)
