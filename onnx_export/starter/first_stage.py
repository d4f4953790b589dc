"""Fitting the sieve and the word list, which ship beside the views that use them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sidecar.judges.views import sieve

_WORDS = 24_000
_WORD = re.compile(r"\b[a-zA-Z\xdf-\u024f\u1e00-\u1eff][a-z\xdf-\u024f\u1e00-\u1eff]{0,19}\b")
_BATCH = 256
_RATE = 0.25
_DROPOUT = 0.5  # of n-grams, so that no template is recognised by one phrase alone


def common_words(texts: Iterable[str]) -> list[str]:
    counts = Counter(word.lower() for text in texts for word in _WORD.findall(text))
    ranked = [word for word, _ in counts.most_common(_WORDS)]
    # Rare short words are mostly abbreviations, which would make any letters look like words.
    return [word for rank, word in enumerate(ranked) if rank < 40 * 4 ** len(word) or word in "ai"]


def fit(texts: Sequence[str], targets: Sequence[float], *, epochs: int = 3) -> NDArray[np.float64]:
    """Logistic regression by Adagrad, with both classes weighing the same."""
    chance = np.random.default_rng(0)
    wanted = np.array(targets)
    weight = np.where(wanted > 0.5, 0.5 / np.mean(wanted > 0.5), 0.5 / np.mean(wanted <= 0.5))
    table, squares = np.zeros(2**sieve.BITS + 1), np.full(2**sieve.BITS + 1, 0.3)
    for _ in range(epochs):
        for batch in np.array_split(chance.permutation(len(texts)), len(texts) // _BATCH + 1):
            some = [texts[each] for each in batch]
            owner, bucket = map(np.concatenate, zip(*sieve.features(some), strict=True))
            kept = chance.random(len(owner)) > _DROPOUT
            owner, bucket = owner[kept], bucket[kept]
            value = 1 / sieve.norms(some) / (1 - _DROPOUT)
            odds = np.bincount(owner, table[bucket], len(some)) * value + table[-1]
            error = (1 / (1 + np.exp(-odds)) - wanted[batch]) * weight[batch]
            gradient = np.bincount(bucket, (error * value)[owner], len(table))
            gradient[-1] = error.sum()
            squares += gradient**2
            table -= _RATE * gradient / np.sqrt(squares)
    return table


def rounded(table: NDArray[np.float64]) -> NDArray[np.int8]:
    return np.clip(np.rint(table / sieve.STEP), -127, 127).astype(np.int8)
