"""A Laya checkpoint to a bundle: one weights file, and a small graph for each device."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from safetensors.numpy import save_file

from onnx_export.laya import int8
from onnx_export.laya.checkpoint import Checkpoint, Tensors, copy_descriptions
from onnx_export.laya.fidelity import Error, Reference, run_reference
from onnx_export.laya.graph import Graph
from onnx_export.laya.network import Network
from onnx_export.laya.precision import Floats, Int8
from onnx_export.laya.samples import sample_asks
from sidecar.core.errors import Refusal
from sidecar.judges.base import Ask, JudgeFailure
from sidecar.judges.bundle import Bundle, Manifest, Tuned, staged
from sidecar.judges.laya.networks import CpuNetwork, GpuNetwork
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.runtime import LayaRuntime
from sidecar.judges.laya.settings import GRAPHS, TOKENIZER

WEIGHTS = "weights.safetensors"
ALLOWED = Error(mean=0.01, largest=0.2, log_odds=0.25)
GOOD_ENOUGH = Error(mean=0.008, largest=0.08, log_odds=0.12)  # to keep plain int8, the faster
SAME = Error(mean=0.0002, largest=0.001)

Recipe = Literal["plain", "balanced", "fp32"]


def export_laya(
    source: Path,
    out: Path,
    *,
    name: str,
    revision: str | None = None,
    questions: Sequence[Tuned] | None = None,
    samples: Sequence[Ask] | None = None,
    precision: Literal["int8", "fp32"] = "int8",
    compact: bool = False,
    verify: bool = False,
) -> Bundle:
    """Write a bundle, unless its answers to the samples stray from those of fp32.

    A compact bundle holds int8 weights alone, embeddings included. It is a third of the size, and
    CUDA and later tuning start from the rounded weights. `verify` checks our fp32 in its turn.
    """
    if compact and precision == "fp32":
        raise Refusal("a compact bundle holds only int8 weights, so its precision cannot be fp32")
    with staged(out) as draft:
        checkpoint = Checkpoint.read(source)
        copy_descriptions(source, draft)
        rows = Rows(source / TOKENIZER, checkpoint.settings)
        cpu, cuda = draft / GRAPHS["cpu"], draft / GRAPHS["cuda"]
        try:
            with tempfile.TemporaryDirectory(dir=draft) as scratch:
                asks = _as_asked(samples or sample_asks(), questions or (), rows)
                reference = run_reference(checkpoint, rows, asks, Path(scratch))
            errors = {"optimum": _check_official(source, reference)} if verify else {}
            for recipe in _recipes(checkpoint, precision):
                _write(checkpoint, _pack(checkpoint, reference, recipe, compact), recipe, draft)
                errors["cpu"] = _error(CpuNetwork(cpu, checkpoint.settings), rows, reference)
                if errors["cpu"].within(GOOD_ENOUGH):
                    break
            errors["cpu"].require(ALLOWED, "int8", "export it with --precision fp32")
            errors["cuda"] = _error(GpuNetwork(cuda, checkpoint.settings, "cpu"), rows, reference)
            errors["cuda"].require(ALLOWED, "fp16", "this checkpoint cannot be exported")
        except JudgeFailure as failure:
            raise Refusal(f"{source} cannot answer the sample questions: {failure}") from failure
        manifest = Manifest(
            kind="laya",
            name=name,
            revision=revision,
            questions=tuple(questions) if questions else None,
            settings=msgspec.to_builtins(checkpoint.settings),
            fidelity={
                f"{graph}_{measure}_error": round(value, 6)
                for graph, error in errors.items()
                for measure, value in error._asdict().items()
                if value < math.inf
            },
        )
        Bundle.seal(draft, manifest)
    return Bundle.read(out)


def _as_asked(samples: Sequence[Ask], tuned: Sequence[Tuned], rows: Rows) -> list[Ask]:
    """The samples that fit the model, in the words that it will be asked in."""
    wordings = {each.question: each.asked_as for each in tuned if each.asked_as}
    asks = [Ask(state, wordings.get(question, question)) for state, question in samples]
    if len(asks := [ask for ask in asks if rows.fits(ask)]) < 2:
        raise JudgeFailure(f"too few of them fit its {rows.settings.max_len} tokens")
    return asks


def _recipes(checkpoint: Checkpoint, precision: str) -> list[Recipe]:
    if precision == "fp32":
        return ["fp32"]
    # Plain int8 can pass on ModernBERT when the samples' answers are all sure, and fail in use.
    return ["balanced"] if checkpoint.encoder.model_type == "modernbert" else ["plain", "balanced"]


def _pack(checkpoint: Checkpoint, reference: Reference, recipe: Recipe, compact: bool) -> Tensors:
    tensors = dict(checkpoint.tensors)
    if recipe == "fp32":
        return tensors
    for linears, sizes in reference.input_sizes.items():
        tensors |= int8.pack_linears(tensors, linears, sizes if recipe == "balanced" else None)
    if not compact:
        return tensors
    for table in reference.tables:
        tensors |= int8.pack_table(tensors, table)
    rounded = {linear.weight for group in reference.input_sizes for linear in group}
    return {name: tensors[name] for name in tensors.keys() - rounded - set(reference.tables)}


def _write(checkpoint: Checkpoint, tensors: Tensors, recipe: Recipe, folder: Path) -> None:
    save_file(tensors, folder / WEIGHTS)
    (folder / WEIGHTS).chmod((folder / TOKENIZER).stat().st_mode)  # safetensors makes it private
    cpu = (Floats if recipe == "fp32" else Int8)(Graph(tensors))
    for device, precision in (("cpu", cpu), ("cuda", Floats(Graph(tensors), np.float16))):
        Network(checkpoint, precision, padded=device == "cuda")
        precision.graph.save(folder / GRAPHS[device], folder / WEIGHTS)


def _error(network: CpuNetwork | GpuNetwork, rows: Rows, reference: Reference) -> Error:
    return Error.between(LayaRuntime(rows, network).answer(reference.asks), reference.answers)


def _check_official(source: Path, reference: Reference) -> Error:
    try:
        from onnx_export.laya.official import optimum_answers
    except ImportError as error:
        raise Refusal(f"--verify needs Graygate's `optimum` extra: {error}") from error
    found = Error.between(optimum_answers(source, reference.asks), reference.answers)
    found.require(SAME, "Optimum's export", "Graygate does not read this architecture rightly")
    return found._replace(log_odds=math.inf)  # it rounds, so a sure answer has no log-odds
