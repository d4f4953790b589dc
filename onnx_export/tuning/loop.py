"""The one training loop, for the starter's recipe and for `graygate tune`."""

import itertools
import json
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onnx_export.laya.checkpoint import CONFIG, WEIGHTS, Checkpoint, copy_descriptions
from sidecar.core.errors import Refusal
from sidecar.core.questions import Probabilities
from sidecar.judges.base import Ask, Device
from sidecar.judges.laya.rows import Row, Rows
from sidecar.judges.laya.settings import TOKENIZER

Progress = Callable[[float, float], None]  # for each update: its share of the work, and its loss

_WARM_UP = 0.06
_GROUPS_PER_UPDATE = 3  # each of one length, so that little is padding and an update is still mixed


class Example(NamedTuple):
    ask: Ask
    target: Probabilities


@dataclass(frozen=True)
class Schedule:
    rate: float
    epochs: int = 1
    tokens_per_update: int = 1800
    seed: int = 0


def rows_of(checkpoint: Path) -> Rows:
    return Rows(checkpoint / TOKENIZER, Checkpoint.read(checkpoint).settings)


def rate_for(checkpoint: Path) -> float:
    """A wider encoder needs a gentler rate."""
    return 1e-4 * math.pow(384 / Checkpoint.read(checkpoint).encoder.hidden_size, 1.5)


def require_torch(device: Device) -> str:
    """The torch device to train on."""
    try:
        import laya  # noqa: F401
        import torch
    except ImportError as error:
        raise Refusal(f"tuning needs Graygate's `tune` extra (torch and laya): {error}") from error
    if device == "cuda" and not torch.cuda.is_available():
        raise Refusal("torch finds no CUDA device; install its CUDA build, or pass --device cpu")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def train(
    source: Path,
    out: Path,
    examples: Sequence[Example],
    schedule: Schedule,
    device: Device = "auto",
    progress: Progress = lambda share, loss: None,
) -> None:
    """Write a tuned copy of a checkpoint."""
    place = require_torch(device)
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(schedule.seed)
    rows = rows_of(source).build([example.ask for example in examples])
    updates = _updates(rows, schedule)
    model = _load(source).to(place)
    optimizer = _optimizer(model, schedule.rate)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / len(updates) / _WARM_UP, 1 - done / len(updates))
    )
    for groups in updates:
        total = 0.0
        for group in groups:
            with torch.autocast(place, torch.bfloat16, enabled=_has_bf16(place)):
                logits, _ = model(*_inputs([rows[each] for each in group], place))
            targets = _padded([examples[each].target for each in group], place)
            # Every row weighs the same, however many share its update.
            loss = -(targets * logits.log_softmax(-1)).sum() / (schedule.tokens_per_update / 50)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rates.step()
        progress(1 / len(updates), total)
    copy_descriptions(source, out)
    weights = {name: each.half().cpu().contiguous() for name, each in model.state_dict().items()}
    save_file(weights, out / WEIGHTS)


def _load(source: Path) -> Any:
    from laya.common import build_model
    from safetensors.torch import load_file

    config = json.loads((source / CONFIG).read_bytes())
    model = build_model(config, encoder_dir=str(source / "encoder"), pretrained=False)
    model.load_state_dict(load_file(source / WEIGHTS))
    # Words that the examples lack, and other languages, keep their places among those they have.
    model.encoder.get_input_embeddings().requires_grad_(False)
    return model.float().eval()  # dropout costs a CPU more time than it earns in one pass


def _optimizer(model: Any, rate: float) -> Any:
    import torch

    learning = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
    encoder = [each for name, each in learning if name.startswith("encoder.")]
    head = [each for name, each in learning if not name.startswith("encoder.")]
    groups = [{"params": encoder, "lr": rate}, {"params": head, "lr": 2 * rate}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)


def _has_bf16(place: str) -> bool:
    import torch

    if place == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _updates(rows: Sequence[Row], schedule: Schedule) -> list[list[list[int]]]:
    """For each update, a few groups of rows of like length."""
    chance = random.Random(schedule.seed)
    room = schedule.tokens_per_update // _GROUPS_PER_UPDATE
    groups: list[list[int]] = []
    for _ in range(schedule.epochs):
        epoch: list[list[int]] = [[]]
        for place in sorted(
            range(len(rows)), key=lambda at: len(rows[at].tokens) + chance.random()
        ):
            if epoch[-1] and (len(epoch[-1]) + 1) * len(rows[place].tokens) > room:
                epoch.append([])
            epoch[-1].append(place)
        chance.shuffle(epoch)
        groups += epoch
    starts = range(0, len(groups), _GROUPS_PER_UPDATE)
    return [groups[start : start + _GROUPS_PER_UPDATE] for start in starts]


def _inputs(rows: Sequence[Row], place: str) -> tuple[Any, ...]:
    import torch

    return (
        _padded([row.tokens for row in rows], place),
        _padded([[1] * len(row.tokens) for row in rows], place),
        _padded([row.markers for row in rows], place),
        _padded([[1] * len(row.markers) for row in rows], place).bool(),
        torch.tensor([row.type for row in rows], device=place),
    )


def _padded(rows: Sequence[Sequence[float]], place: str) -> Any:
    import torch

    return torch.tensor(
        list(itertools.zip_longest(*rows, fillvalue=0)), device=place
    ).T.contiguous()
