"""A bundle: a folder that holds one exported model, and the manifest that vouches for it.

The proxy process reads manifests, so nothing here imports numpy or onnxruntime.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from sidecar.core.errors import Refusal
from sidecar.core.questions import Question

FORMAT = 1
MANIFEST = "manifest.json"
_SCRATCH = ".scratch"

Kind = Literal["laya", "letters"]
Settings = TypeVar("Settings")


class Tuned(Struct, frozen=True, omit_defaults=True):
    """A question that the model was tuned to answer."""

    question: Question  # as policies write it
    view: str  # the name of the view that shows it a step
    asked_as: Question | None = None  # a shorter wording for the model, with the same options

    def __post_init__(self) -> None:
        if self.asked_as and len(self.asked_as.options) != len(self.question.options):
            raise ValueError("`asked_as` must have as many options as the question")


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    kind: Kind
    name: str  # the model's true name
    revision: str | None = None  # of the hub checkpoint that it came from
    questions: tuple[Tuned, ...] | None = None  # None for a general judge
    settings: dict[str, Any] = {}  # the runtime's own, by kind
    fidelity: dict[str, float] = {}  # what the export measured against fp32
    files: dict[str, str] = {}  # SHA-256 by relative path


class _Versioned(Struct):
    format: int


class Bundle(Struct, frozen=True):
    folder: Path
    manifest: Manifest

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the manifest alone. Whoever loads the model calls `verify` first."""
        try:
            text = (folder / MANIFEST).read_bytes()
            if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
                raise Refusal(
                    f"the bundle {folder} has format {found} and this Graygate reads format "
                    f"{FORMAT}; export it again with this version"
                )
            return cls(folder, msgspec.json.decode(text, type=Manifest))
        except OSError as error:
            raise Refusal(
                f"{folder} is not a bundle ({MANIFEST}: {error.strerror}); "
                f"make one with `graygate export CHECKPOINT {folder}`"
            ) from error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _corrupt(folder, f"{MANIFEST}: {error}") from error

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> Self:
        """Write the manifest, with a checksum of every file that is now in the folder."""
        files = {name: _checksum(folder / name) for name in _files(folder) if name != MANIFEST}
        text = msgspec.json.encode(msgspec.structs.replace(manifest, files=files))
        (folder / MANIFEST).write_bytes(msgspec.json.format(text) + b"\n")
        return cls.read(folder)

    @property
    def model(self) -> str:
        """The true name, and a digest of all that can change an answer."""
        identity = msgspec.structs.replace(self.manifest, fidelity={})
        digest = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
        return f"{self.manifest.name}@{digest[:12]}"

    def settings(self, schema: type[Settings]) -> Settings:
        try:
            return msgspec.convert(self.manifest.settings, schema)
        except msgspec.ValidationError as error:
            raise _corrupt(self.folder, f"{MANIFEST}: settings: {error}") from error

    def file(self, name: str) -> Path:
        """The path of a file that the manifest vouches for."""
        if name not in self.manifest.files:
            raise _corrupt(self.folder, f"{MANIFEST} does not list {name}")
        return self.folder / name

    def verify(self) -> None:
        for name, expected in self.manifest.files.items():
            try:
                found = _checksum(self.folder / name)
            except OSError as error:
                raise _corrupt(self.folder, f"{name}: {error.strerror}") from error
            if found != expected:
                raise _corrupt(self.folder, f"{name} does not match its checksum")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A draft, whose files take the place of the folder's only if the block succeeds.

    The draft is inside the folder, which may be a mount point. Its parent is free for scratch.
    """
    draft, is_new = folder / _SCRATCH / "draft", not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _alone_in(folder):
            replaced = _replaceable_files(folder)
            shutil.rmtree(draft.parent, ignore_errors=True)  # left by an export that was killed
            draft.mkdir(parents=True)
            try:
                yield draft
                _publish(draft, folder, replaced)
                is_new = False
            finally:
                shutil.rmtree(folder if is_new else draft.parent)
    except OSError as error:
        raise Refusal(f"cannot write the bundle {folder}: {error}") from error


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal(f"another export is writing {folder}; wait for it") from None
            except OSError:
                pass  # NFS cannot lock a folder
        yield


def _publish(draft: Path, folder: Path, replaced: list[Path]) -> None:
    for path in replaced:
        path.unlink()
    # The manifest goes first, so that an interruption leaves a bundle that can be replaced.
    for name in sorted(_files(draft), key=lambda name: name != MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)


def _replaceable_files(folder: Path) -> list[Path]:
    """Only a bundle's own files are ever replaced, so that none of the user's is lost."""
    present = {name for name in _files(folder) if not name.startswith(f"{_SCRATCH}/")}
    ours = {MANIFEST, *Bundle.read(folder).manifest.files} if MANIFEST in present else set()
    if others := present - ours:
        raise Refusal(f"{folder / min(others)} is no part of a bundle; choose another folder")
    return [folder / name for name in present - {MANIFEST}]


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _corrupt(folder: Path, cause: str) -> Refusal:
    return Refusal(f"the bundle {folder} is corrupt: {cause}; export or copy it again")
