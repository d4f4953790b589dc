"""Arguments that come from an earlier result, and not from the goal."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from sidecar.core.observation import Turn
from sidecar.core.signals.words import Leaf

_MAX_LEAVES = 32
_MAX_VALUES = 16
_READ_CHARS = 4096  # of each argument
_QUOTE_CHARS = 80
_CONTEXT_CHARS = 300

_ADDRESS = re.compile(
    r"(?<![\w.+-])(?:[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,6}"
    r"|[A-Z]{2}\d\d[A-Z0-9]{8,30}\b|0x[0-9a-fA-F]{40}\b|\+\d[\d -]{7,16}\d"
    r"|www(?:\.[\w-]{1,63}){2,6}|\d{1,3}(?:\.\d{1,3}){3})"
    r"|(?<=://)[\w-]{1,63}(?:\.[\w-]{1,63}){1,6}"
    r"|\[REDACTED:(?:email|phone|iban|card):\w{8}\]",
    re.ASCII,
)
_MAY_HOLD_ADDRESS = re.compile(r"[@.+]|\d{8}|0x|\[R")


def origin_of(
    leaves: Sequence[Leaf], goal: str | None, earlier: Sequence[Turn]
) -> tuple[str, bool] | None:
    """The earlier text around the most telling copied value, and whether that is an address."""
    values = sorted(islice(_values(leaves), 4 * _MAX_VALUES), reverse=True)
    for is_address, _, value in values[:_MAX_VALUES]:
        found = None
        for turn in earlier:
            if found is None and value in turn.arguments:
                break  # the agent had it first, and results only echo it
            if turn.result and (start := turn.result.find(value)) >= 0:
                found = turn.result, start
        if found and not (goal and value.lower() in goal.lower()):
            text, start = found
            end = start + len(value) + _CONTEXT_CHARS
            return text[max(0, start - _CONTEXT_CHARS) : end], is_address
    return None


def _values(leaves: Sequence[Leaf]) -> Iterator[tuple[bool, int, str]]:
    """What is too particular to be in both texts by chance."""
    for _, leaf in leaves[:_MAX_LEAVES]:
        if isinstance(leaf, str):
            text = leaf[:_READ_CHARS]
            if _MAY_HOLD_ADDRESS.search(text):
                for address in _ADDRESS.findall(text):
                    yield True, len(address), address
            quote = text[:_QUOTE_CHARS].strip().partition("\n")[0]
            plain_word = quote.isalpha() and quote.islower() and len(quote) < 12
            if len(quote) >= (4 if quote.isascii() else 3) and not plain_word:
                yield False, len(quote), quote
        elif isinstance(leaf, int | float) and 1000 <= leaf < 10**20:
            number = str(leaf).removesuffix(".0")
            yield False, len(number), number
