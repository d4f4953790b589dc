"""A bundle back to a checkpoint, so that tuning can start from it."""

from pathlib import Path

from safetensors.numpy import save_file

from onnx_export.laya import checkpoint, export, int8
from sidecar.core.errors import Refusal
from sidecar.judges.bundle import Bundle


def restore_checkpoint(bundle: Bundle, folder: Path) -> None:
    """Write what `laya.load` reads. The weights of a compact bundle keep their rounding."""
    if bundle.manifest.kind != "laya":
        raise Refusal(f"{bundle.folder} holds a language model, not one in Laya's format")
    bundle.verify()
    checkpoint.copy_descriptions(bundle.folder, folder)
    tensors = checkpoint.read_tensors(bundle.file(export.WEIGHTS))
    save_file(int8.unpack(tensors), folder / checkpoint.WEIGHTS)
