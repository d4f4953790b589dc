"""Finding the checkpoint to export: a folder, or a hub repository at one commit."""

from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download

from onnx_export.laya.checkpoint import CONFIG, DESCRIPTIONS, WEIGHTS
from sidecar.core.errors import Refusal

PUBLISHER = "convaiinnovations"
PINS = {
    f"{PUBLISHER}/laya": "55cf4c4ebb4ebe31b2550e8bdf3bd21b99753851",
    f"{PUBLISHER}/laya-multilingual": "e4e9ddf21a7b1903b7acffd8814ad4307bf63a67",
    f"{PUBLISHER}/laya-typed-decisions": "1a793eb568e6718f15941d08f85432581df534e3",
}

_LANGUAGE_MODEL_FILES = ("*.json", "*.jinja", "*.model", "merges.txt")
BUILT = "genai_config.json"  # beside a graph from the onnxruntime-genai builder


class Source(NamedTuple):
    folder: Path
    name: str
    revision: str | None  # a commit, never a branch or a tag

    @property
    def is_laya(self) -> bool:
        return (self.folder / CONFIG).exists()


def find_source(checkpoint: str, revision: str | None = None) -> Source:
    if f"{PUBLISHER}/{checkpoint}" in PINS:  # the name means the model, whatever folders are here
        return _download(f"{PUBLISHER}/{checkpoint}", revision)
    folder = Path(checkpoint).expanduser()
    if folder.is_dir():
        if revision:
            raise Refusal(f"--revision is for a hub id, and {checkpoint} is a folder")
        if not any((folder / name).exists() for name in (CONFIG, "config.json", BUILT)):
            raise Refusal(f"{folder} is not a checkpoint: it has no {CONFIG} and no config.json")
        return Source(folder, folder.resolve().name, None)
    if folder.exists() or checkpoint.count("/") != 1 or checkpoint.startswith((".", "/", "~")):
        raise Refusal(
            f"{checkpoint} is not a folder, a hub id such as OWNER/NAME, or one of "
            + ", ".join(name.removeprefix(f"{PUBLISHER}/") for name in PINS)
        )
    return _download(checkpoint, revision)


def _download(repository: str, revision: str | None) -> Source:
    def fetch(at: str | None, *patterns: str) -> Path:
        return Path(snapshot_download(repository, revision=at, allow_patterns=list(patterns)))

    try:
        folder = fetch(revision or PINS.get(repository.lower()), CONFIG, "config.json", BUILT)
        if (folder / CONFIG).exists():
            fetch(folder.name, *DESCRIPTIONS, WEIGHTS)
        else:
            weights = "*.onnx*" if (folder / BUILT).exists() else "*.safetensors"
            fetch(folder.name, *_LANGUAGE_MODEL_FILES, weights)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"there is no folder {repository}, and downloading it from the hub failed: "
            f"{str(error.__cause__ or error).strip()}\nCheck the name, the revision and HF_TOKEN, "
            "or download it elsewhere and give its folder."
        ) from error
    return Source(folder, repository, folder.name)
