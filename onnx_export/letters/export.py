"""A language model to a bundle: traced by Optimum, or as onnxruntime-genai built it."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import structlog
from jinja2 import TemplateError
from numpy.typing import NDArray

from onnx_export.laya.fidelity import Error
from onnx_export.laya.samples import sample_asks
from onnx_export.letters.layout import read_settings
from onnx_export.source import BUILT
from sidecar.core.errors import Refusal
from sidecar.core.questions import Probabilities
from sidecar.judges.base import Ask, JudgeFailure
from sidecar.judges.bundle import Bundle, Manifest, staged
from sidecar.judges.letters.decoder import Decoder
from sidecar.judges.letters.prompts import Prompts
from sidecar.judges.letters.runtime import LetterRuntime, read_out
from sidecar.judges.letters.settings import TOKENIZER, Settings
from sidecar.judges.sessions import on_device

GRAPHS = {"cpu": "fp32/model.onnx", "cuda": "fp16/model.onnx"}
ALLOWED = Error(mean=0.01, largest=0.05)
SAMPLES = 4
LOW_LETTER_SHARE = 0.5

Model = Callable[[Sequence[int]], NDArray[Any]]  # the logits after a whole prompt
Measures = dict[str, float]

log = structlog.get_logger()


def export_letters(
    source: Path, out: Path, *, name: str, revision: str | None = None, layout: str | None = None
) -> Bundle:
    """Write a bundle, unless its answers from a shared state stray from the whole prompts'."""
    with staged(out) as draft:
        try:
            shutil.copyfile(source / TOKENIZER, draft / TOKENIZER)
            convert = _adopt if (source / BUILT).exists() else _trace
            settings, fidelity = convert(source, draft, layout)
        except (FileNotFoundError, json.JSONDecodeError) as error:
            raise Refusal(f"the checkpoint {source} is not complete: {error}") from error
        except (JudgeFailure, TemplateError) as error:
            raise Refusal(f"{source} cannot be asked in this layout: {error}") from error
        if fidelity["letter_share"] < LOW_LETTER_SHARE:
            log.warning("the model seldom answers with a letter; is this its layout?", **fidelity)
        manifest = Manifest(
            kind="letters",
            name=name,
            revision=revision,
            settings=msgspec.to_builtins(settings),
            fidelity={measure: round(value, 6) for measure, value in fidelity.items()},
        )
        Bundle.seal(draft, manifest)
    return Bundle.read(out)


def _trace(source: Path, draft: Path, layout: str | None) -> tuple[Settings, Measures]:
    try:
        from onnx_export.letters.traced import Traceable
    except ImportError as error:
        raise Refusal(
            f"exporting a language model needs the `optimum` extra ({error}); "
            'run `pip install ".[optimum]"` in a clone of Graygate'
        ) from error
    context = json.loads((source / "config.json").read_bytes()).get("max_position_embeddings")
    settings = read_settings(source, layout, context)
    prompts = Prompts(draft / TOKENIZER, settings)
    model = Traceable(source, "fp32")
    samples = _Samples(prompts, model.logits)
    model.export(draft / GRAPHS["cpu"])
    del model  # a large one does not fit in memory twice
    cpu = samples.error(Decoder(draft / GRAPHS["cpu"], "cpu"))
    cpu.require(ALLOWED, "the exported graph", "Optimum's trace does not suit this architecture")

    graphs = dict(GRAPHS)
    Traceable(source, "fp16").export(draft / GRAPHS["cuda"])
    cuda = samples.error(Decoder(draft / GRAPHS["cuda"], "cpu"))
    if not cuda.within(ALLOWED):
        log.warning("this model does not survive fp16, so CUDA gets fp32", error=str(cuda))
        shutil.rmtree((draft / GRAPHS["cuda"]).parent)
        graphs["cuda"], cuda = GRAPHS["cpu"], cpu
    return msgspec.structs.replace(settings, graphs=graphs), samples.measures(cpu=cpu, cuda=cuda)


def _adopt(source: Path, draft: Path, layout: str | None) -> tuple[Settings, Measures]:
    described = json.loads((source / BUILT).read_bytes())["model"]
    graph, head_size = (
        Path(described["decoder"]["filename"]).name,
        described["decoder"]["head_size"],
    )
    settings = read_settings(source, layout, described["context_length"])
    for file in {source / graph, *source.glob(f"{graph}*")}:
        shutil.copyfile(file, draft / file.name)
    try:
        decoder = on_device("auto", lambda target: Decoder(draft / graph, target, head_size))
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise Refusal(f"cannot run {source / graph} on this machine: {error}") from error
    prompts = Prompts(draft / TOKENIZER, settings)
    samples = _Samples(prompts, lambda tokens: decoder.read(tokens, decoder.blank)[0])
    shared = samples.error(decoder)
    if not shared.within(ALLOWED):
        raise Refusal(
            f"{source / graph} answers differently from a saved state, by {shared}; "
            "build it in fp16 or int8"
        )
    graphs = dict.fromkeys(GRAPHS, graph)
    adopted = msgspec.structs.replace(settings, graphs=graphs, head_size=head_size)
    return adopted, samples.measures(prefix=shared)


class _Samples:
    """Sample questions, answered from whole prompts."""

    def __init__(self, prompts: Prompts, model: Model) -> None:
        self._prompts = prompts
        self._shares: list[float] = []
        usable = (
            a for a in sample_asks() if len(a.question.options) <= len(prompts.layout.letters)
        )
        self._asks = list(usable)[:SAMPLES]
        self._answers = [self._answer(model, ask) for ask in self._asks]

    def _answer(self, model: Model, ask: Ask) -> Probabilities:
        start, letters = (
            self._prompts.start(ask.state),
            self._prompts.endings(ask.question)[0].letters,
        )

        def after(ending: list[int]) -> NDArray[Any]:
            logits = model(start + ending)
            weights = np.exp(logits - logits.max())
            self._shares.append(float(weights[letters].sum() / weights.sum()))
            return logits

        return read_out(self._prompts, ask.question, after)

    def error(self, decoder: Decoder) -> Error:
        try:
            found = LetterRuntime(self._prompts, decoder).answer(self._asks)
        except JudgeFailure:  # an overflow
            return Error(1, 1)
        return Error.between(found, self._answers)

    def measures(self, **errors: Error) -> Measures:
        return {"letter_share": float(np.mean(self._shares))} | {
            f"{graph}_{measure}_error": value
            for graph, error in errors.items()
            for measure, value in error._asdict().items()
        }
