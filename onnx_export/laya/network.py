"""Laya's network: an encoder, the question's type, a few more layers, and a score for each marker.

The action head is left out, since no answer depends on it.
"""

import numpy as np

from onnx_export.laya.blocks import Blocks
from onnx_export.laya.checkpoint import Checkpoint
from onnx_export.laya.int8 import Linear
from onnx_export.laya.precision import Floats
from sidecar.core.errors import Refusal


class Network:
    """Making one writes the whole network into the precision's graph."""

    def __init__(self, checkpoint: Checkpoint, precision: Floats, *, padded: bool = False) -> None:
        self._checkpoint = checkpoint
        self._encoder = encoder = checkpoint.encoder
        self._graph = graph = precision.graph
        self._blocks = blocks = Blocks(precision, encoder.hidden_size, padded=padded)
        head_layers = checkpoint.config.head_layers
        encode = self._modernbert if encoder.model_type == "modernbert" else self._bert
        x = encode(markers_only=head_layers == 0)
        types = graph.op(
            "Gather", graph.floats("type_emb.weight"), graph.unsqueeze(blocks.types, 1)
        )
        x = blocks.flat(graph.op("Add", blocks.by_row(x), types))
        for layer in range(head_layers):
            x = self._head_layer(x, f"head.layers.{layer}", last=layer == head_layers - 1)
        logits = graph.op("Reshape", self._score(x), graph.op("Shape", blocks.markers))
        graph.output("logits", logits)
        self._require_no_further_layer()

    def _require_no_further_layer(self) -> None:
        layers, head_layers = self._encoder.num_hidden_layers, self._checkpoint.config.head_layers
        further = f"encoder.layers.{layers}.", f"encoder.encoder.layer.{layers}."
        for name in self._checkpoint.tensors:
            if name.startswith((*further, f"head.layers.{head_layers}.")):
                raise Refusal(
                    f"the checkpoint's weights hold {name}, which its configuration omits"
                )

    def _bert(self, *, markers_only: bool) -> str:
        graph, blocks, encoder = self._graph, self._blocks, self._encoder
        name = "encoder.embeddings"
        words = blocks.precision.look_up(f"{name}.word_embeddings.weight", blocks.tokens)
        used = range(self._checkpoint.settings.max_len + encoder.first_position)
        places = graph.op(
            "Add",
            graph.floats(f"{name}.position_embeddings.weight", used[encoder.first_position :]),
            graph.floats(f"{name}.token_type_embeddings.weight", range(1)),
        )
        x = blocks.flat(
            graph.op("Add", words, graph.op("Gather", places, blocks.attention.positions))
        )
        x = blocks.norm(x, f"{name}.LayerNorm", encoder.layer_norm_eps)
        for layer in range(encoder.num_hidden_layers):
            last = markers_only and layer == encoder.num_hidden_layers - 1
            x = self._bert_layer(x, f"encoder.encoder.layer.{layer}", last=last)
        return x

    def _bert_layer(self, x: str, name: str, *, last: bool) -> str:
        blocks, encoder = self._blocks, self._encoder
        linears = [self._linear(f"{name}.attention.self.{n}.") for n in ("query", "key", "value")]
        qkv = blocks.queries_keys_values(x, linears, last=last)
        y = blocks.attend(qkv, encoder.num_attention_heads, last=last)
        y = blocks.dense(y, self._linear(f"{name}.attention.output.dense."))
        x = blocks.add(blocks.at_markers(x) if last else x, y)
        x = blocks.norm(x, f"{name}.attention.output.LayerNorm", encoder.layer_norm_eps)
        y = blocks.dense(x, self._linear(f"{name}.intermediate.dense."))
        y = blocks.activate(y, encoder.hidden_act)
        x = blocks.add(x, blocks.dense(y, self._linear(f"{name}.output.dense.")))
        return blocks.norm(x, f"{name}.output.LayerNorm", encoder.layer_norm_eps)

    def _modernbert(self, *, markers_only: bool) -> str:
        blocks, encoder = self._blocks, self._encoder
        x = blocks.precision.look_up("encoder.embeddings.tok_embeddings.weight", blocks.tokens)
        x = blocks.norm(blocks.flat(x), "encoder.embeddings.norm", encoder.norm_eps)
        for layer in range(encoder.num_hidden_layers):
            x = self._modernbert_layer(x, layer)
        x = blocks.at_markers(x) if markers_only else x
        return blocks.norm(x, "encoder.final_norm", encoder.norm_eps)

    def _modernbert_layer(self, x: str, layer: int) -> str:
        blocks, encoder = self._blocks, self._encoder
        name, local = f"encoder.layers.{layer}", encoder.is_local(layer)
        y = blocks.norm(x, f"{name}.attn_norm", encoder.norm_eps) if layer else x
        queries, keys, values = blocks.precision.project(y, *self._stack(f"{name}.attn.Wqkv.", 3))
        theta = encoder.rope_theta(local=local)
        qkv = [self._turn(queries, theta), self._turn(keys, theta), values]
        reach = encoder.local_attention // 2 if local else None
        y = blocks.attend(qkv, encoder.num_attention_heads, reach=reach)
        x = blocks.add(x, blocks.dense(y, self._linear(f"{name}.attn.Wo.")))
        y = blocks.norm(x, f"{name}.mlp_norm", encoder.norm_eps)
        y, gate = blocks.precision.project(y, *self._stack(f"{name}.mlp.Wi.", 2))
        y = self._graph.op("Mul", blocks.activate(y, encoder.hidden_activation), gate)
        return blocks.add(x, blocks.dense(y, self._linear(f"{name}.mlp.Wo.")))

    def _turn(self, x: str, theta: float) -> str:
        """Rotary positions."""
        graph, heads = self._graph, self._encoder.num_attention_heads
        half = self._encoder.hidden_size // heads // 2
        rates = theta ** -(np.arange(half) / half)
        angles = np.outer(np.arange(self._checkpoint.settings.max_len), rates)
        tables = [graph.constant(f(angles), self._blocks.precision.dtype) for f in (np.cos, np.sin)]
        inputs = self._blocks.by_row(x), graph.constant([0]), *tables
        return graph.op("com.microsoft.RotaryEmbedding", *inputs, num_heads=heads)

    def _head_layer(self, x: str, name: str, *, last: bool) -> str:
        blocks = self._blocks
        linears = self._stack(f"{name}.self_attn.in_proj_", 3)
        qkv = blocks.queries_keys_values(blocks.norm(x, f"{name}.norm1"), linears, last=last)
        y = blocks.attend(qkv, max(1, blocks.width // 64), last=last)
        y = blocks.dense(y, self._linear(f"{name}.self_attn.out_proj."))
        x = blocks.add(blocks.at_markers(x) if last else x, y)
        y = blocks.dense(blocks.norm(x, f"{name}.norm2"), self._linear(f"{name}.linear1."))
        y = blocks.activate(y, "relu")
        return blocks.add(x, blocks.dense(y, self._linear(f"{name}.linear2.")))

    def _score(self, x: str) -> str:
        exact = Floats(self._graph)  # it is small, and its error would go straight to the answer
        (x,) = exact.project(self._blocks.norm(x, "scorer.0"), self._linear("scorer.1."))
        return exact.project(self._blocks.activate(x, "gelu"), self._linear("scorer.3."))[0]

    def _linear(self, prefix: str) -> Linear:
        return self._stack(prefix, 1)[0]

    def _stack(self, prefix: str, count: int) -> list[Linear]:
        tensors, weight, bias = self._checkpoint.tensors, f"{prefix}weight", f"{prefix}bias"
        if weight not in tensors:
            raise Refusal(f"the checkpoint's weights lack {weight}, which its configuration needs")
        size = len(tensors[weight]) // count
        return [
            Linear(weight, bias if bias in tensors else None, range(part * size, (part + 1) * size))
            for part in range(count)
        ]
