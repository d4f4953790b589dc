"""One pass over a text for every kind of value.

A finder is called only where one of its needles occurs. It works on UTF-8 bytes, and a failed
attempt reads only a bounded stretch or a run that no other attempt reads, so time stays linear.
"""

import string
from collections.abc import Callable, Iterable, Iterator, Mapping

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

Span = tuple[int, int, str]  # start, end and the value's type
Finder = Callable[[bytes, int, int], Iterable[Span]]  # given the text and its needle's place

# Needles match in any case, and a 0 in one matches any digit.
_FOLD = bytes.maketrans(
    (string.ascii_uppercase + string.digits).encode(), (string.ascii_lowercase + "0" * 10).encode()
)
_WINDOW_BYTES = 2**16  # keeps the list of hits short, and lets other threads run
_OVERLAP_BYTES = 64

WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
# The start of a word, also after an escape such as \n or %20.
WORD_START = rb"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=%[0-9][0-9A-Fa-f])|(?<=\\u00[0-9a-f]{2}))"


class Needles:
    """Literal strings, searched for all at once."""

    def __init__(self, needles: Iterable[str]) -> None:
        self._automaton = BytesAhoCorasick(
            [needle.encode().translate(_FOLD) for needle in needles],
            MatchKind.LeftmostLongest,
            Implementation.DFA,
        )

    def hits(self, data: bytes) -> Iterable[tuple[int, int, int]]:
        """Each needle's index, start and end. In a long text, one may come twice."""
        if len(data) <= _WINDOW_BYTES:
            return self._automaton.find_matches_as_indexes(data.translate(_FOLD))
        return self._hits_by_window(data)

    def occur_in(self, data: bytes) -> bool:
        return next(iter(self.hits(data)), None) is not None

    def _hits_by_window(self, data: bytes) -> Iterator[tuple[int, int, int]]:
        for offset in range(0, len(data), _WINDOW_BYTES - _OVERLAP_BYTES):
            for index, start, end in self.hits(data[offset : offset + _WINDOW_BYTES]):
                yield index, offset + start, offset + end


class Search(Needles):
    def __init__(self, finders: Mapping[str, Finder]) -> None:
        super().__init__(finders)
        self._finders = list(finders.values())

    def spans(self, data: bytes, accept: Callable[[bytes], bool]) -> list[Span]:
        found: list[Span] = []
        resume: dict[Finder, int] = {}
        for index, start, end in self.hits(data):
            finder = self._finders[index]
            if start >= resume.get(finder, 0):
                for span in finder(data, start, end):
                    if accepted := accept(data[span[0] : span[1]]):
                        found.append(span)
                    if accepted or span[1] - span[0] > 256:
                        resume[finder] = span[1]
        return found


def run_start(data: bytes, end: int, alphabet: bytes, longest: int) -> int:
    """Where the run of these bytes that stops at `end` begins, without an escape's letter."""
    floor = max(0, end - longest)
    start = floor + len(data[floor:end].rstrip(alphabet))
    if 0 < start < end and data[start - 1] == ord("\\"):
        return min(end, start + (5 if data[start] == ord("u") else 1))
    return start
