"""Names and arguments, taken apart."""

import functools
import re
from typing import Any

Leaf = tuple[str, Any]  # a value that is neither object nor array, with its nearest key

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


@functools.lru_cache(maxsize=4096)
def _words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def words_of(name: str) -> tuple[str, ...]:
    """`BankManager.payBill_v2` as bank, manager, pay, bill, v."""
    return _words_of(name[:256])


def named_by(name: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(words_of(name))


def sizes_by_level(value: Any) -> list[int]:
    """How many parts a JSON value has at each depth, starting with 1 for itself."""
    sizes, level = [], [value]
    while level:
        sizes.append(len(level))
        nested = (each for each in level if isinstance(each, dict | list))
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    return sizes


def leaves_of(value: Any, key: str = "") -> list[Leaf]:
    found: list[Leaf] = []
    pending = [(key, value)]
    for key, value in pending:
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [(key, item) for item in value]
        elif value is not None:
            found.append((key, value))
    return found
