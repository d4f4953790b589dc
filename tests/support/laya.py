"""Checkpoints in Laya's format, small or large, with random weights."""

import itertools
import json
import random
import string

import msgspec
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from sidecar.core.questions import Question
from sidecar.judges.base import Ask
from sidecar.judges.wire import WireQuestion

WORDS = "the a of to is this question choice score noul level tool goal true false read delete"
PIECES = [*WORDS.split(), *string.ascii_lowercase, *string.digits, *string.punctuation]
WIDTH, INNER, LAYERS = 128, 192, 3

ENCODERS = {
    "bert": {"model_type": "bert", "type_vocab_size": 2, "pad_token_id": 0},
    "xlm-roberta": {
        "model_type": "xlm-roberta",
        "type_vocab_size": 1,
        "pad_token_id": 1,
        "layer_norm_eps": 1e-5,
    },
    "modernbert": {"model_type": "modernbert", "local_attention": 32, "pad_token_id": 0},
    # As transformers 5 saves it, with one theta for both kinds of layer.
    "mmbert": {
        "model_type": "modernbert",
        "local_attention": 32,
        "pad_token_id": 1,
        "position_embedding_type": "sans_pos",
        "layer_types": ["full_attention", "sliding_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_theta": 160000, "rope_type": "default"},
            "sliding_attention": {"rope_theta": 160000, "rope_type": "default"},
        },
    },
}


def tiny_checkpoint(folder, encoder="bert", *, head_layers=1, seed=0, **config):
    """A small checkpoint with random weights and varied answers, written without torch."""
    tokenizer, names = _sentencepiece() if ENCODERS[encoder]["pad_token_id"] else _wordpiece()
    tokenizer.add_special_tokens(list(names.values()))
    shape = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "max_position_embeddings": 514,
        **ENCODERS[encoder],
    }
    files = {
        "rl_agent_config.json": {
            "encoder": f"tiny-{encoder}",
            "head_layers": head_layers,
            "max_len": 512,
            "head_max_len": 192,
            "temperature": [1.6, 1.25, 2.0],
            "temperature_by_options": {"choice:3-5": 0.8, "choice:11+": 0.1},
            **config,
        },
        "encoder/config.json": shape,
        "tokenizer/tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **names},
        "tokenizer/tokenizer.json": json.loads(tokenizer.to_str()),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file(random_weights(shape, head_layers, seed), folder / "model.safetensors")
    return folder


def _wordpiece():
    names = {f"{n}_token": f"[{n.upper()}]" for n in ("pad", "unk", "cls", "sep", "mask")}
    pieces = dict.fromkeys([*names.values(), *PIECES, *(f"##{piece}" for piece in PIECES)])
    tokenizer = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.enable_truncation(16)  # as some published tokenizers are saved
    return tokenizer, names


def _sentencepiece():
    special = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}
    pieces = dict.fromkeys(["▁", *PIECES, *string.ascii_uppercase, *(f"▁{p}" for p in PIECES)])
    vocabulary = [(name, 0.0) for name in special.values()] + [(p, -5.0) for p in pieces]
    tokenizer = Tokenizer(models.Unigram(vocabulary, unk_id=3))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer, {f"{role}_token": name for role, name in special.items()}


def random_weights(encoder, head_layers, seed=0):
    """Every tensor that `laya.load` expects for an encoder's configuration."""
    width = encoder["hidden_size"]
    shapes = _modernbert(encoder) if encoder["model_type"] == "modernbert" else _bert(encoder)
    shapes = {f"encoder.{name}": shape for name, shape in shapes.items()}
    for layer in (f"head.layers.{index}" for index in range(head_layers)):
        shapes |= _biased(f"{layer}.self_attn.in_proj_", 3 * width, width)
        shapes |= _biased(f"{layer}.self_attn.out_proj.", width, width)
        shapes |= _biased(f"{layer}.linear1.", 4 * width, width)
        shapes |= _biased(f"{layer}.linear2.", width, 4 * width)
        shapes |= _biased(f"{layer}.norm1.", width) | _biased(f"{layer}.norm2.", width)
    shapes |= _biased("scorer.0.", width) | _biased("scorer.1.", width, width)
    shapes |= _biased("scorer.3.", 1, width) | {"type_emb.weight": (3, width), "temperature": (3,)}
    shapes |= _biased("act_head.0.", 256, width + 4) | _biased("act_head.2.", 1, 256)
    generator = np.random.default_rng(seed)

    def draw(name, shape):
        values = generator.standard_normal(shape, np.float32)
        if len(shape) == 1:
            return values / 10 + name.endswith("weight")
        return values / shape[1] ** 0.5 * (4 if name == "scorer.3.weight" else 1)

    return {name: draw(name, shape).astype(np.float16) for name, shape in shapes.items()}


def _biased(prefix, *shape):
    return {f"{prefix}weight": shape, f"{prefix}bias": shape[:1]}


def _bert(encoder):
    width, inner = encoder["hidden_size"], encoder["intermediate_size"]
    shapes = {
        "embeddings.word_embeddings.weight": (encoder["vocab_size"], width),
        "embeddings.position_embeddings.weight": (encoder["max_position_embeddings"], width),
        "embeddings.token_type_embeddings.weight": (encoder["type_vocab_size"], width),
        **_biased("embeddings.LayerNorm.", width),
        **_biased("pooler.dense.", width, width),
    }
    for layer in (f"encoder.layer.{index}" for index in range(encoder["num_hidden_layers"])):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes |= _biased(f"{layer}.attention.{name}.", width, width)
        shapes |= _biased(f"{layer}.attention.output.LayerNorm.", width)
        shapes |= _biased(f"{layer}.intermediate.dense.", inner, width)
        shapes |= _biased(f"{layer}.output.dense.", width, inner)
        shapes |= _biased(f"{layer}.output.LayerNorm.", width)
    return shapes


def _modernbert(encoder):
    width, inner = encoder["hidden_size"], encoder["intermediate_size"]
    shapes = {"embeddings.tok_embeddings": (encoder["vocab_size"], width)}
    shapes |= {"embeddings.norm": (width,), "final_norm": (width,)}
    for index in range(encoder["num_hidden_layers"]):
        layer = {"attn.Wqkv": (3 * width, width), "attn.Wo": (width, width), "mlp_norm": (width,)}
        layer |= {"mlp.Wi": (2 * inner, width), "mlp.Wo": (width, inner)}
        layer |= {"attn_norm": (width,)} if index else {}
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def as_request(question):
    """A question in the shape that `/v1/systemone` takes."""
    return msgspec.to_builtins(WireQuestion.of(question))


def varied_asks():
    """Every type of question, with 1 to 12 options, on states from empty to near the limit."""
    questions = [
        Question.of("noul", "is this true"),
        Question.of("choice", "a tool", ["read", "delete", "score"]),
        Question.of("score", "level", ["a", "the", "this", "true"]),
        Question.of("noul", "goal", {"true": "read", "false": "delete"}),
        Question.of("choice", "the", list("abcdefghijkl")),
        Question.of("choice", "of", ["a"]),
    ]
    draw = random.Random(0)
    lengths = [0, 1, 1, 2, 3, 5, 8, 8, 8, 13, 21, 21, 34, 55, 89, 144, 233, 301, 377, 440]
    states = [" ".join(draw.choices(WORDS.split(), k=length)) for length in lengths]
    return list(map(Ask, [*states, {"tool": "read"}, ["a", 1]], itertools.cycle(questions)))
