"""Reading a checkpoint in the layout of the `laya` package."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from sidecar.core.errors import Refusal
from sidecar.judges.laya.settings import QUESTION_TYPES, TOKENIZER, Settings

CONFIG = "rl_agent_config.json"
ENCODER_CONFIG = "encoder/config.json"
TOKENIZER_CONFIG = "tokenizer/tokenizer_config.json"
WEIGHTS = "model.safetensors"
DESCRIPTIONS = (CONFIG, ENCODER_CONFIG, TOKENIZER, TOKENIZER_CONFIG)

Tensor = NDArray[Any]
Tensors = dict[str, Tensor]
Schema = TypeVar("Schema")


class Config(Struct):
    head_layers: int
    max_len: int = 512
    head_max_len: int = 192
    temperature: tuple[Any, Any, Any] = (1, 1, 1)
    temperature_by_options: dict[str, Any] = {}
    option_layout: str = "sequential"


class Encoder(Struct):
    """The keys of a transformers configuration that shape the graph."""

    model_type: str
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    # BERT and RoBERTa
    hidden_act: Literal["gelu", "relu"] = "gelu"
    position_embedding_type: Literal["absolute", "sans_pos"] = "absolute"
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = None
    # ModernBERT and mmBERT
    hidden_activation: Literal["gelu", "relu"] = "gelu"
    norm_eps: float = 1e-5
    local_attention: int = 128
    global_attn_every_n_layers: int = 3
    layer_types: list[str] | None = None
    global_rope_theta: float = 160_000
    local_rope_theta: float | None = 10_000
    rope_parameters: dict[str, Any] | None = None

    @property
    def first_position(self) -> int:
        """RoBERTa counts positions from after its padding token."""
        return (self.pad_token_id or 1) + 1 if "roberta" in self.model_type else 0

    def is_local(self, layer: int) -> bool:
        if self.layer_types:
            return self.layer_types[layer] == "sliding_attention"
        return layer % self.global_attn_every_n_layers != 0

    def rope_theta(self, *, local: bool) -> float:
        """transformers 5 writes `rope_parameters`, and version 4 the two older keys."""
        rope = self.rope_parameters or {}
        rope = rope.get("sliding_attention" if local else "full_attention", rope)
        older = (local and self.local_rope_theta) or self.global_rope_theta
        return float(rope.get("rope_theta", older))


class _Token(Struct):
    content: str


class _TokenNames(Struct):
    cls_token: str | _Token
    sep_token: str | _Token
    mask_token: str | _Token


class _ModelType(Struct):
    model_type: str


MODEL_TYPES = ("bert", "modernbert", "roberta", "xlm-roberta")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Config
    encoder: Encoder
    settings: Settings
    tensors: Tensors

    @classmethod
    def read(cls, folder: Path) -> Self:
        if missing := [name for name in (*DESCRIPTIONS, WEIGHTS) if not (folder / name).is_file()]:
            raise Refusal(f"{folder} is not a whole Laya checkpoint: it lacks {', '.join(missing)}")
        config = _read_json(folder / CONFIG, Config)
        if config.option_layout != "sequential":
            raise Refusal(f"{folder / CONFIG}: only the sequential `option_layout` can be exported")
        if (found := _read_json(folder / ENCODER_CONFIG, _ModelType).model_type) not in MODEL_TYPES:
            raise Refusal(f"cannot export a {found} encoder, only {', '.join(MODEL_TYPES)}")
        encoder = _read_json(folder / ENCODER_CONFIG, Encoder)
        settings = _settings(folder, config, encoder)
        return cls(folder, config, encoder, settings, read_tensors(folder / WEIGHTS))


def read_tensors(path: Path) -> Tensors:
    try:
        with safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise Refusal(f"{path} is not a whole safetensors file: {error}") from error
    return {n: t.astype(np.float32) if t.dtype == "bfloat16" else t for n, t in tensors.items()}


def copy_descriptions(source: Path, target: Path) -> None:
    """Copy all of a checkpoint but its weights."""
    for name in DESCRIPTIONS:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _settings(folder: Path, config: Config, encoder: Encoder) -> Settings:
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises nothing narrower
        raise Refusal(f"{folder / TOKENIZER}: {error}") from error
    tokens = msgspec.structs.astuple(_read_json(folder / TOKENIZER_CONFIG, _TokenNames))
    names = [token if isinstance(token, str) else token.content for token in tokens]
    cls, sep, mask = ids = [tokenizer.token_to_id(name) for name in names]
    if None in ids:
        raise Refusal(f"{folder / TOKENIZER} lacks the token {names[ids.index(None)]}")
    temperatures = dict(zip(QUESTION_TYPES, config.temperature, strict=True))
    return Settings(
        max_len=min(config.max_len, encoder.max_position_embeddings - encoder.first_position),
        head_max_len=config.head_max_len,
        cls=cls,
        sep=sep,
        mask=mask,
        width=encoder.hidden_size,
        temperatures={
            key: _usable_temperature(value)
            for key, value in (*temperatures.items(), *config.temperature_by_options.items())
        },
    )


def _usable_temperature(value: object) -> float:
    """The `laya` package takes 1 for anything but a number, and clamps the rest."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return 1.0
    return min(5.0, max(0.5, float(value)))


def _read_json(path: Path, schema: type[Schema]) -> Schema:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), schema)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"{path}: {error}") from error
