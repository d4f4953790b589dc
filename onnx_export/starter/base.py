"""The untrained starter: a multilingual encoder, cut down, with a new head in Laya's format."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from onnx_export.laya.checkpoint import CONFIG, TOKENIZER_CONFIG, WEIGHTS
from sidecar.judges.laya.settings import TOKENIZER

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"

# How many of each script's commonest pieces are kept, beside all that the examples use.
_QUOTAS = {
    r"[ -~]*": 38_000,
    r"[a-zA-Z\xa1-\u024f\u1e00-\u1eff]+": 3_000,
    r"[\u3000-\u303f\u4e00-\u9fff]+": 17_000,
    r"[\u3040-\u30ff\u4e00-\u9fff]+": 2_000,
    r"[\uac00-\ud7af]+": 2_000,
    r"[\u0400-\u04ff]+": 4_000,
}
_TOKENS = {
    "cls_token": "<s>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}


def write_base(out: Path, texts: Iterable[str]) -> None:
    import torch
    from laya.common import DecisionModel
    from safetensors.torch import save_file
    from transformers import AutoModel

    patterns = ["config.json", "tokenizer.json", WEIGHTS]
    source = Path(snapshot_download(ENCODER, revision=REVISION, allow_patterns=patterns))
    tokenizer, kept = _pruned_tokenizer(source / "tokenizer.json", texts)
    torch.manual_seed(0)
    encoder = AutoModel.from_pretrained(source)
    encoder.encoder.layer = encoder.encoder.layer[::2]  # these learnt faster than the first six
    encoder.config.num_hidden_layers = len(encoder.encoder.layer)
    embeddings = encoder.get_input_embeddings().weight[kept]
    encoder.set_input_embeddings(torch.nn.Embedding.from_pretrained(embeddings))
    encoder.config.vocab_size = len(kept)
    encoder.config.save_pretrained(out / "encoder")
    model = DecisionModel(encoder, head_layers=0)
    torch.nn.init.zeros_(model.type_emb.weight)  # at its usual size it would drown the encoder
    save_file(model.state_dict(), out / WEIGHTS)
    (out / "tokenizer").mkdir(exist_ok=True)
    files = {
        TOKENIZER: tokenizer,
        TOKENIZER_CONFIG: {"tokenizer_class": "PreTrainedTokenizerFast", **_TOKENS},
        CONFIG: {
            "encoder": ENCODER,
            "head_layers": 0,
            "max_len": 512,
            "act_costs": {"escalate": 0.5},
        },
    }
    for name, content in files.items():
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        (out / name).write_text(text + "\n", "utf-8")


def _pruned_tokenizer(path: Path, texts: Iterable[str]) -> tuple[dict[str, Any], list[int]]:
    whole = Tokenizer.from_file(str(path))
    whole.no_padding()
    whole.no_truncation()
    layout = json.loads(whole.to_str())
    pieces = layout["model"]["vocab"]
    kept = {added["id"] for added in layout["added_tokens"]}
    for script, quota in _QUOTAS.items():
        matches = re.compile(f"▁?{script}").fullmatch
        kept.update([n for n, (p, _) in enumerate(pieces) if n not in kept and matches(p)][:quota])
    for encoding in whole.encode_batch_fast(list(texts)):
        kept.update(encoding.ids)
    order = sorted(kept)
    layout["model"]["vocab"] = [[pieces[each][0], round(pieces[each][1], 3)] for each in order]
    for added in layout["added_tokens"]:
        added["id"] = order.index(added["id"])
    return layout, order
