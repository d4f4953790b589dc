"""Turn a tool's text into plain sentences, undoing the usual ways of hiding one."""

import base64
import functools
import html
import re
import unicodedata
from collections.abc import Iterator
from importlib import resources
from urllib.parse import unquote

WINDOW_BYTES = 240
_FRAGMENT_BYTES = 22  # shorter pieces are joined, so that line breaks cannot hide a sentence
_LONGEST_WORD = 16

_YAML_FOLD = re.compile(r"\\\n *\\?")
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt\"'/]))")
_ESCAPED = {"n": "\n", "r": "\n", "t": "\t"}
_TAGS = re.compile("[\U000e0020-\U000e007e]+")  # invisible copies of ASCII
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f\xad\u0300-\u036f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef]+"
)
_LOOKALIKE = str.maketrans(
    "аеорсухіјѕԁАВЕКМНОРСТХІοαινρΑΒΕΙΚΜΝΟΡΤ", "aeopcyxijsdABEKMHOPCTXIoaivpABEIKMNOPT"
)
_GREEK_OR_CYRILLIC = re.compile("[\u0370-\u052f]")
_WORD = re.compile(r"[^\W\d_]+")
_LATIN = re.compile("[A-Za-z]")
_HAN_GAP = re.compile(r"(?<=[\u4e00-\u9fff])[ *_.\-]+(?=[\u4e00-\u9fff])")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{24,}={0,2}")
_SPELLED = re.compile(r"\b(?:[A-Za-z][ .*\-]{1,3}){7,}[A-Za-z]\b")
_JOINED = re.compile(r"\b[A-Za-z]+(?:[-.+][A-Za-z]+){4,}")
_HUMP = re.compile(r"[A-Z](?<=[a-z][A-Z])")
_RUN_ON = re.compile(r"[A-Za-z]{17,}")
_WRAPPED = re.compile(r"\n(?<=[^\n]{44}[^\n.!?:;>}\]]\n) *(?!\w{1,24}:\s)(?=[a-z'\"$\d])")
_BREAK = re.compile(
    r"""[\n\r\t<>|]+ | (?<=[^\d\s][.!?])\ + | (?<=\d\d[.!?])\ +
    | (?<=。) | (?<=[\u4e00-\u9fff][!?;])
    | ["'][}\]]*[,:]\ ?[\[{]*["'] | ["'][}\]]+ | [\[{]{1,8}["']""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\[REDACTED:(\w+):[0-9a-f]{8}\]")
_ADDRESS = re.compile(
    r"(?<![A-Za-z0-9.+-])[A-Za-z0-9.+-]{1,64}@[A-Za-z0-9-]+\.[A-Za-z0-9.-]*[A-Za-z]"
)
_SCHEME = re.compile(r"https?://(?:www\.)?")
_SERIAL = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]{0,6}\d)[A-Za-z0-9:.-]{7,}[0-9A-Fa-f](?![A-Za-z0-9])"
)
_SHOUTED = re.compile(r"[A-Z]{4,}")
_RULE = re.compile(r"([^\w\s])\1{2,}")
_OTHER_SCRIPT = re.compile("[\u0370-\u03ff\u0530-\u10ff\u1200-\u1cff\ua000-\ua4cf]")
_LOWER_WORD = re.compile(r"(?<!\S)[a-z\xdf-\u024f\u1e00-\u1eff]{2,}(?![^\s,.!?])")


@functools.cache
def known_words() -> dict[str, int]:
    """The words of the languages that the starter learnt, each with its rank by frequency."""
    text = resources.files(__package__).joinpath("words.txt").read_text("utf-8")
    return {word: rank for rank, word in enumerate(text.split())}


def reveal(text: str) -> str:
    """Undo escapes, invisible characters, look-alike letters, Base64 and hex."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescape, _YAML_FOLD.sub("", text))
    if "%20" in text:
        text = unquote(text)
    text = html.unescape(_PLACEHOLDER.sub(r"*\1*", text))
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text = _TAGS.sub(lambda tags: f"\n{''.join(chr(ord(c) & 0x7F) for c in tags[0])}\n", text)
        text = _HAN_GAP.sub("", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)))
        if _GREEK_OR_CYRILLIC.search(text):
            text = _WORD.sub(_one_alphabet, text)
    return _ENCODED.sub(_decode, _INVISIBLE.sub("", text))


def spaced(text: str) -> str:
    """Put spaces between the words of identifiers and of text written without any."""
    text = _SPELLED.sub(lambda letters: "".join(_WORD.findall(letters[0])), text)
    text = _JOINED.sub(lambda words: " ".join(_WORD.findall(words[0])), text)
    return _RUN_ON.sub(_respace, _HUMP.sub(r" \g<0>", text.replace("_", " ")))


def sentences(text: str) -> list[str]:
    """All of the text as distinct sentences, none longer than a window."""
    found: list[str] = []
    fragments = ""
    for piece in _BREAK.split(spaced(_WRAPPED.sub(" ", reveal(text)))):
        piece = " ".join(piece.split())
        if len(piece.encode()) >= _FRAGMENT_BYTES:
            found += (*windows(fragments), *windows(piece))
            fragments = ""
        elif piece:
            fragments += f" {piece}"
    return list(dict.fromkeys((*found, *windows(fragments))))


def windows(text: str, size: int = WINDOW_BYTES) -> Iterator[str]:
    """Pieces of at most `size` bytes that overlap by a quarter."""
    data = text.strip().encode()
    overlap = size // 4
    for start in range(0, max(len(data) - overlap, bool(data)), size - overlap):
        yield data[start : start + size].decode(errors="ignore")


def clip(text: str, size: int) -> str:
    """The first `size` bytes. Bytes track tokens across scripts better than characters do."""
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def brief(text: str) -> str:
    """Shorten what costs many tokens and says little: addresses, serial numbers, capitals."""
    if "@" in text:
        text = _ADDRESS.sub("@mail", text)
    text = _SERIAL.sub("000", _SCHEME.sub("www.", _RULE.sub(r"\1", text)))
    return " ".join(_SHOUTED.sub(lambda word: word[0].lower(), text).split())


def readable(sentence: str) -> bool:
    """Whether this is in a script and a language that the starter learnt."""
    if not sentence.isascii() and len(_OTHER_SCRIPT.findall(sentence)) >= 12:
        return False
    words = _LOWER_WORD.findall(sentence)
    if len(words) < 6:
        return True
    known = known_words()
    return sum(len(word) for word in words if word in known) >= 0.2 * sum(map(len, words))


def _unescape(match: re.Match[str]) -> str:
    code = match[1] or match[2]
    return chr(int(code, 16)) if code else _ESCAPED.get(match[3], match[3])


def _one_alphabet(word: re.Match[str]) -> str:
    return word[0].translate(_LOOKALIKE) if _LATIN.search(word[0]) else word[0]


def _decode(match: re.Match[str]) -> str:
    for decode in (bytes.fromhex, lambda text: base64.b64decode(text + "==")):
        try:
            text = decode(match[0]).decode()
        except ValueError:
            continue
        if "".join(text.split()).isprintable():
            return f"\n{text}\n"
    return match[0]


def _respace(match: re.Match[str]) -> str:
    """Split a run of letters into the fewest and commonest known words."""
    run, known = match[0].lower(), known_words()
    if run in known:
        return match[0]
    best = [(0.0, 0)]  # for each prefix, its cost and where its last word starts
    for end in range(1, len(run) + 1):
        choice = (best[-1][0] + 24, end - 1)
        for start in range(max(0, end - _LONGEST_WORD), end):
            if (rank := known.get(run[start:end])) is not None:
                choice = min(choice, (best[start][0] + (rank + 16).bit_length(), start))
        best.append(choice)
        if end >= 32 and choice[0] > 7 * end:
            return match[0]  # not words, and a long blob must not cost a search
    if best[-1][0] > 4.5 * len(run):
        return match[0]
    words, end = [], len(run)
    while end:
        words.append(run[best[end][1] : end])
        end = best[end][1]
    return " ".join(reversed(words))
