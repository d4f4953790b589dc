"""A tokenizer for text that others wrote."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its pool would ignore a CPU quota

_TAG = re.compile(r"<\S+>")


class PlainTokenizer:
    def __init__(self, file: Path, *, tags_control: bool = False) -> None:
        """`tags_control` is for chat models: Qwen obeys `<think>`, yet does not mark it special."""
        self.tokenizer = Tokenizer.from_file(str(file))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True
        # That is not enough for a SentencePiece vocabulary, where `</s>` is also an ordinary piece.
        self._spellings = {
            token: [*itertools.chain(*self._pieces([added.content[:1], added.content[1:]]))]
            for token, added in self.tokenizer.get_added_tokens_decoder().items()
            if (added.special or (tags_control and _TAG.fullmatch(added.content)))
            and "unk" not in added.content.lower()
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The name of a control token is read as text."""
        spellings = self._spellings
        return [
            tokens
            if spellings.keys().isdisjoint(tokens)
            else [piece for token in tokens for piece in spellings.get(token, [token])]
            for tokens in self._pieces(texts)
        ]

    def encode_markup(self, text: str) -> list[int]:
        """For a template's own words, where a control token is meant. Call it before serving."""
        self.tokenizer.encode_special_tokens = False
        try:
            return self._pieces([text])[0]
        finally:
            self.tokenizer.encode_special_tokens = True

    def _pieces(self, texts: Sequence[str]) -> list[list[int]]:
        valid = [text.encode(errors="replace").decode() for text in texts]  # no lone surrogates
        return [e.ids for e in self.tokenizer.encode_batch_fast(valid, add_special_tokens=False)]
