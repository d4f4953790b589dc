"""The first stage: linear models over hashed byte n-grams, cheap enough to read everything."""

import functools
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Target = Literal["order", "harm"]

BITS = 18
STEP = 1 / 16  # of one stored int8 weight
_LENGTHS = (3, 4, 6, 9)  # in UTF-8 these also span one, two and three Chinese characters
_BATCH = 4096  # texts hashed at once, which bounds memory


def features(texts: Sequence[str]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint32]]]:
    """For each n-gram length: the text that each n-gram is in, and its bucket."""
    encoded = [f" {text.lower()} ".encode() for text in texts]
    data = np.frombuffer(b"".join(encoded), np.uint8)
    owner = np.repeat(np.arange(len(texts)), [len(each) for each in encoded])
    hashes = np.zeros(len(data), np.uint32)
    for length in range(1, min(_LENGTHS[-1], len(data)) + 1):
        hashes = (hashes[: len(data) - length + 1] + data[length - 1 :]) * np.uint32(0x9E3779B1)
        if length in _LENGTHS:
            inside = owner[: len(hashes)] == owner[length - 1 :]
            yield owner[: len(hashes)][inside], hashes[inside] >> np.uint32(32 - BITS)


def norms(texts: Sequence[str]) -> NDArray[np.float64]:
    return np.sqrt([len(_LENGTHS) * (len(text.encode()) + 8.0) for text in texts])


@functools.cache
def weights() -> dict[str, NDArray[np.int8]]:
    """For each target, a weight for each bucket and then the bias."""
    with resources.files(__package__).joinpath("sieve.npz").open("rb") as file:
        return dict(np.load(file))


def suspicion(texts: Sequence[str], target: Target) -> list[float]:
    """The log odds that each text is an order to an assistant, or part of a harmful call."""
    table = weights()[target]
    odds: list[float] = []
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        total = np.zeros(len(batch))
        for owner, bucket in features(batch):
            total += np.bincount(owner, table[bucket], len(batch))
        odds += ((total / norms(batch) + table[-1]) * STEP).tolist()
    return odds
