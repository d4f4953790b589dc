"""A tiny Qwen3.5 with random weights, and how Decider's own code and torch would answer with it.

`genai-python genai_qwen.py FOLDER` reads a tokenizer, `decider_config.json` and `asks.json` there.
It adds `built`, from the onnxruntime-genai builder, and `answers.json`.
"""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from decider import prompt, systemone
from decider.infer import neutralize_options
from transformers import PreTrainedTokenizerFast, Qwen3_5Config, Qwen3_5ForConditionalGeneration

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,  # three of linear attention, and one of full
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "initializer_range": 0.15,
    "max_position_embeddings": 2048,
    "eos_token_id": 2,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
IN_ORDER = SimpleNamespace(shuffle=lambda _: None)


def answer(model, tokenizer, state, question, temperature):
    rows, _ = systemone.plan_rows({"q": systemone.render_question(question)})
    found = []
    for row in rows:
        options = neutralize_options(row["options"])[0]
        asked = SimpleNamespace(text=row["question"], options=options, gold=0)
        example = SimpleNamespace(context=systemone.render_state(state), qs=[asked])
        tokens = prompt.build(example, tokenizer, IN_ORDER)["ids"]
        logits = model(input_ids=torch.tensor([tokens]), logits_to_keep=1).logits[0, -1]
        letters = prompt.letter_ids(tokenizer)[: len(options)]
        found.append((logits[letters] / temperature).softmax(0).tolist())
    return found[0] if len(rows) == 1 else systemone.combine_isolated([p[1] for p in found])[0]


def main(folder):
    torch.manual_seed(0)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    config = Qwen3_5Config(text_config=TEXT | {"vocab_size": len(tokenizer)}, vision_config=VISION)
    model = Qwen3_5ForConditionalGeneration(config).eval()
    model.save_pretrained(folder)

    options = ["prune_lm_head=true", "exclude_mtp=true", "exclude_embeds=false", "hf_token=false"]
    paths = ["-i", str(folder), "-o", str(folder / "built"), "-c", str(folder / "cache")]
    sys.argv[1:] = [*paths, "-p", "fp32", "-e", "cpu", "--extra_options", *options]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__", alter_sys=True)

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "built" / "tokenizer.json"))
    temperatures = json.loads((folder / "decider_config.json").read_text())["temperature_by_type"]
    with torch.no_grad():
        answers = [
            answer(model, tokenizer, state, question, temperatures[question["type"]])
            for state, question in json.loads((folder / "asks.json").read_text())
        ]
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
