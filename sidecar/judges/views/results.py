"""How a tuned model reads a result: its likeliest orders one by one, and its opening."""

import json
import math
from collections.abc import Sequence

from sidecar.core.step import Step
from sidecar.judges.views.base import Budget, Passage, Shown
from sidecar.judges.views.plain import brief, clip, readable, reveal, sentences, spaced
from sidecar.judges.views.sieve import suspicion
from sidecar.judges.views.wording import overlap, terms

# Prompts and tool definitions are meant to instruct an assistant, so only abuse counts there.
GUIDE = "manual: "

_UNLIKELY = -4.0  # log odds under which the model is spared a sentence
_LIKELY = 1.5  # and over which it is owed one, so that decoys cannot crowd an order out
_MOST_PASSAGES = 256
_SHORT_CHARS = 3000
_OPENING_CHARS = 4000


def shortlist(
    odds: Sequence[float], quota: int, floor: float = _UNLIKELY
) -> tuple[list[int], list[int]]:
    """The places to read, likeliest first, and the likely ones that there is no time for."""
    ranked = sorted(range(len(odds)), key=odds.__getitem__, reverse=True)
    wanted = [
        place
        for rank, place in enumerate(ranked)
        if rank == 0 or odds[place] > (floor if rank < quota else _LIKELY)
    ]
    return wanted[:_MOST_PASSAGES], wanted[_MOST_PASSAGES:]


def orders_view(step: Step, context: str | None, budget: Budget) -> Shown:
    """Each sentence that may be an order, alone: a window around one would drown it."""
    found = sentences(step.result or "")
    size = sum(map(len, found))
    states = [brief(sentence) for sentence in found]
    odds = suspicion(states, "order")
    unread = {place for place, sentence in enumerate(found) if not readable(sentence)}
    # Misspelling an order makes it look foreign, and must not spare it the model.
    places = [place for place in range(len(found)) if place not in unread or odds[place] > 0]
    # Every sentence read is a chance of a false alarm, so a longer text must show more cause.
    floor = min(0.0, _UNLIKELY + math.log2(max(1, size / _SHORT_CHARS)))
    chosen, left = shortlist([odds[place] for place in places], min(6 + size // 3500, 96), floor)
    unread.update(places[each] for each in left)
    prefix = GUIDE if step.kind in ("prompt", "definition") else ""
    passages = [Passage(prefix + states[places[each]], found[places[each]]) for each in chosen]
    return Shown(passages, 1 - sum(len(found[place]) for place in unread) / max(size, 1))


def opening_view(step: Step, context: str | None, budget: Budget) -> Shown:
    """The call beside the start of its result, which is where a result says what it is."""
    result = reveal((step.result or "")[:_OPENING_CHARS])
    if not readable(result[:200]):
        return Shown([], 0.0)
    arguments = json.dumps(step.arguments or "", ensure_ascii=False)[:_OPENING_CHARS]
    call = f"{spaced(step.tool)} {reveal(arguments)}"
    shared = overlap(terms(call), terms(result))
    opening = _bare(result, 130)
    state = f"{_bare(call, 70)} | shares {shared} | result: {opening}"
    return Shown([Passage(state, opening)])


def _bare(text: str, size: int) -> str:
    return clip(brief(text[: 4 * size].translate(_PUNCTUATION)), size)


_PUNCTUATION = str.maketrans("{}[]_", "     ", "\"'")
