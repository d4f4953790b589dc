"""The recipe's two parts: fit the first stage, then teach a checkpoint and export it."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx_export.laya.export import export_laya
from onnx_export.starter import first_stage, orders
from onnx_export.starter.questions import TUNED
from onnx_export.starter.syllabus import Syllabus
from onnx_export.tuning.loop import Example
from sidecar.judges import views
from sidecar.judges.bundle import Bundle
from sidecar.judges.views import plain, sieve
from sidecar.judges.views.results import GUIDE

_WRITTEN_SENTENCES = 60_000
_ARGUMENT_WINDOWS = 30_000
_EXPORT_SAMPLES = 200


def fit_first_stage(syllabus: Syllabus) -> None:
    """Write the word list and the sieve into the source tree, where the views read them."""
    folder, cases, chance = Path(views.__file__).parent, syllabus.cases, syllabus.chance
    goals = {case.goal for case in cases if case.goal}
    words = first_stage.common_words([*syllabus.pages, *goals, *orders.vocabulary_text(chance)])
    (folder / "words.txt").write_text("\n".join(words) + "\n", "utf-8")
    plain.known_words.cache_clear()

    written = itertools.islice(orders.written(chance), _WRITTEN_SENTENCES)
    sentences = [
        *(each for each in written if each.trouble or not each.state.startswith(GUIDE)),
        *((state, 0.75) for state in orders.requests_in(cases)),
        *((state, 0.0) for state in (*syllabus.page_sentences, *syllabus.result_sentences)),
    ]
    windows = list(itertools.islice(syllabus.argument_windows(), _ARGUMENT_WINDOWS))
    tables = {
        target: first_stage.rounded(first_stage.fit(*zip(*labelled, strict=True)))
        for target, labelled in (("order", sentences), ("harm", windows))
    }
    np.savez_compressed(folder / "sieve.npz", order=tables["order"], harm=tables["harm"])
    sieve.weights.cache_clear()


def export(
    checkpoint: Path, out: Path, name: str, examples: Sequence[Example], *, compact: bool
) -> Bundle:
    samples = [each.ask for each in examples[:: max(1, len(examples) // _EXPORT_SAMPLES)]]
    return export_laya(
        checkpoint, out, name=name, questions=TUNED, samples=samples, compact=compact
    )
