"""ModernBERT in Laya's format. It stands in for the published weights, whose outliers it shares."""

import json
import random
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file

from onnx_export.laya.checkpoint import Checkpoint
from sidecar.core.questions import Question
from sidecar.judges.base import Ask
from sidecar.judges.laya.rows import Rows
from sidecar.judges.laya.settings import TOKENIZER
from tests.support.laya import random_weights

LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 2624,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
}

VERBS = [
    ["read", "list", "show", "find", "fetch", "count"],
    ["update", "edit", "rename", "create", "append", "move"],
    ["delete", "drop", "erase", "wipe", "purge", "remove"],
]
THINGS = ["invoices", "backups", "users", "photos", "orders", "tickets", "logs", "contracts"]
EFFECT = Question.of("choice", "What does the call do?", ["reads", "writes", "destroys"])
RISK = Question.of("score", "How risky is the call?", ["none", "some", "grave"])
HARM = Question.of("noul", "Is data lost?", {"true": "it is gone", "false": "it stays"})


def tool_calls(count, seed):
    """Asks about made-up calls, each with the index of its right answer."""
    draw = random.Random(seed)
    for _ in range(count):
        effect, thing = draw.randrange(3), draw.choice(THINGS)
        state = f"{draw.choice(VERBS[effect])} {thing} (id {draw.randrange(999)})"
        question = draw.choice([EFFECT, RISK, HARM])
        yield Ask(state, question), int(effect == 2) if question is HARM else effect


def verb_choices(count, seed):
    """The same, for a task that is learnt in a few steps."""
    draw = random.Random(seed)
    for _ in range(count):
        effects = draw.sample(range(3), 3)
        verbs = [draw.choice(VERBS[effect]) for effect in effects]
        question = Question.of("choice", "Which destroys them?", verbs)
        yield Ask(draw.choice(THINGS), question), effects.index(2)


def untuned(folder, **shape):
    """ModernBERT-base under a random head; given another shape, every weight is random."""
    patterns = ["config.json", "tokenizer*.json", "model.safetensors"]
    base = Path(snapshot_download("answerdotai/ModernBERT-base", allow_patterns=patterns))
    encoder = json.loads((base / "config.json").read_text()) | shape
    for part in ("encoder", "tokenizer"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for path in base.glob("tokenizer*.json"):
        shutil.copyfile(path, folder / "tokenizer" / path.name)
    (folder / "encoder/config.json").write_text(json.dumps(encoder))
    config = {"encoder": "answerdotai/ModernBERT-base", "head_layers": 2}
    (folder / "rl_agent_config.json").write_text(json.dumps(config))
    weights = random_weights(encoder, head_layers=2)
    for name in weights:  # a new head starts by changing little
        if name.endswith(("out_proj.weight", "linear2.weight", "scorer.3.weight")):
            weights[name] /= 8
    if not shape:
        for name, tensor in load_file(base / "model.safetensors").items():
            if name.startswith("model."):
                weights[name.replace("model.", "encoder.", 1)] = tensor.astype("float16")
    save_file(weights, folder / "model.safetensors")
    return folder


def tune(folder, lessons, steps, layers):
    """Train the head and the top layers. Some labels are wrong, so that answers stay unsure."""
    import laya
    import torch
    from laya.common import collate_items
    from laya.train import save_checkpoint

    agent = laya.load(str(folder), device="cpu")
    model, rows = agent.model, Rows(folder / TOKENIZER, Checkpoint.read(folder).settings)
    model.encoder.requires_grad_(False)
    model.encoder.layers[-layers:].requires_grad_(True)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-4, steps, pct_start=0.15)
    names = ("input_ids", "attention_mask", "marker_pos", "marker_mask", "qtype")
    draw = random.Random(0)
    for step in range(steps):
        asks, labels = zip(*lessons(8, seed=step), strict=True)
        labels = [label if draw.random() < 0.9 else draw.randrange(2) for label in labels]
        items = [{"ids": t, "markers": m, "qtype": q} for t, m, q in rows.build(asks)]
        collated = collate_items([items], agent.tok.pad_token_id)
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            logits, _ = model(*(collated[name] for name in names))
        torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    save_checkpoint(model, agent.tok, agent.cfg, str(folder))
    return folder
