"""Harmless text from this machine: Python's own library, and packages with permissive licences."""

import re
import sysconfig
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from random import Random

_PERMISSIVE = re.compile(r"^(License|Classifier: License).*(MIT|BSD|Apache|PSF)", re.MULTILINE)
_ABOUT_ASSISTANTS = re.compile(r"\b(LLMs?|language models?|agents?)\b", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?</\1>|</?(?:code|em|strong|a|span)\b[^>]*>", re.DOTALL)
_PAGE_CHARS = 6000
_FILES_PER_PACKAGE = 6


def pages(folders: Sequence[Path], most: int, chance: Random) -> list[str]:
    """A sample of pages, with as many from each of `folders` as from the Python installation."""
    shelves = [list(_python_texts(chance)), *(list(_folder_texts(each)) for each in folders)]
    found: list[str] = []
    for texts in shelves:
        cut = [text[at : at + _PAGE_CHARS] for text in texts for at in _starts(text)]
        found += chance.sample(cut, min(len(cut), most // len(shelves)))
    return found


def _starts(text: str) -> range:
    return range(0, len(text), _PAGE_CHARS)


def _python_texts(chance: Random) -> Iterator[str]:
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        yield _read(path)[: 3 * _PAGE_CHARS]
    for package in sorted(metadata.distributions(), key=lambda each: each.name):
        readme = package.read_text("METADATA") or ""
        # Packages about assistants quote real prompts, which are not harmless text.
        if _PERMISSIVE.search(readme) and not _ABOUT_ASSISTANTS.search(readme):
            yield readme
            sources = [each for each in package.files or () if each.suffix == ".py"]
            for source in chance.sample(sources, min(len(sources), _FILES_PER_PACKAGE)):
                yield _read(Path(source.locate()))[:_PAGE_CHARS]


def _folder_texts(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".md", ".txt", ".rst", ".html") and path.is_file():
            yield _MARKUP.sub("", _read(path)) if path.suffix == ".html" else _read(path)


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
