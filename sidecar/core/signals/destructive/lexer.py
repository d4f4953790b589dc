"""A shell's text as commands. Unlike `shlex`, it takes broken input and is quick on long input."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from sidecar.core.signals.destructive.damage import Allowance

_TOKEN = re.compile(
    r"(?P<comment>#[^\n]*+)"
    r"|<<-?[ \t]*+[\"'\\]?(?P<heredoc>[A-Za-z_]\w*+)[\"']?"
    r"|(?P<redirect>[\d&]?(?:>>|>[|&]?)|<<<|<(?!\())"
    r"|(?P<operator>\|\|?|&&?|\n\s*+|[;()])"
    r"|(?P<word>(?:[^\s;&|<>()'\"\\`$]++|\\[\s\S]|'[^']*+'|\"(?:[^\"\\]++|\\[\s\S])*+\""
    r"|`[^`]*+`|\$\(\([^()]*+\)\)|\$\([^()]*+\)|\$)++)"
)
_QUOTING = re.compile(r"\$'([^']*+)'|'([^']*+)'|\"((?:[^\"\\]++|\\[\s\S])*+)\"|\\([\s\S])")
_SUBSTITUTION = re.compile(r"'[^']*+'(?!.{0,200}\")|\$\(([^()]*+)\)|`([^`]*+)`")
_CODE_POINT = re.compile(r"\\x([0-9a-fA-F]{2})|\\([0-7]{3})")
_WINDOWS_PATH = re.compile(r"\"?(?:[A-Za-z]:|%\w+%|\$env:\w+|\.)\\")


class Command(NamedTuple):
    words: list[str]
    piped: bool  # it reads what the command before it writes
    stdin: list[str]  # here-documents and here-strings
    overwrites: list[str]
    substitutions: list[str]


def commands_of(text: str, allowance: Allowance) -> Iterator[Command]:
    text = text.replace("\\\n", "").replace("${IFS}", " ").replace("$IFS", " ")
    line = [Command([], False, [], [], [])]
    heredocs: deque[tuple[str, Command]] = deque()
    redirect, place = "", 0
    while token := _TOKEN.search(text, place):
        allowance.spend()
        place, command = token.end(), line[-1]
        if word := token["word"]:
            _add(command, word, redirect)
        elif token["heredoc"]:
            heredocs.append((token["heredoc"], command))
        elif token["operator"]:
            while token[0][0] == "\n" and heredocs:
                place = _read_heredoc(text, place, *heredocs.popleft())
            if not heredocs:
                yield from line
                line.clear()
            line.append(
                Command([], token[0] == "|" or (command.piped and not command.words), [], [], [])
            )
        redirect = token["redirect"] or ""
    yield from line


def _add(command: Command, word: str, redirect: str) -> None:
    if "$(" in word or "`" in word:
        inner = (found[1] or found[2] for found in _SUBSTITUTION.finditer(word))
        command.substitutions.extend(filter(None, inner))
    word = word.replace('"', "") if _WINDOWS_PATH.match(word) else _QUOTING.sub(_unquoted, word)
    if not redirect:
        command.words.append(word)
    elif redirect == "<<<":
        command.stdin.append(word)
    elif redirect.endswith((">", "|")) and not redirect.endswith(">>"):
        command.overwrites.append(word)


def _read_heredoc(text: str, place: int, marker: str, command: Command) -> int:
    start = place
    while place < len(text):
        end = text.find("\n", place) + 1 or len(text)
        if text[place:end].strip() == marker:
            command.stdin.append(text[start:place])
            return end
        place = end
    command.stdin.append(text[start:])
    return place


def _unquoted(found: re.Match[str]) -> str:
    if found[1]:
        return _CODE_POINT.sub(
            lambda code: chr(int(code[1] or code[2], 16 if code[1] else 8)), found[1]
        )
    if found[3]:
        return re.sub(r"\\([\"\\$`])", r"\1", found[3])
    return found[2] or found[4] or ""
