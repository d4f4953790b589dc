"""Which of a call's arguments would be run."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from sidecar.core.redaction.search import Needles
from sidecar.core.signals.destructive.damage import Damage, worst
from sidecar.core.signals.destructive.programs import RULES
from sidecar.core.signals.destructive.scripts import text_damage, words_damage
from sidecar.core.signals.risk import runs_anything
from sidecar.core.signals.words import Leaf, vocabulary, words_of

Use = Literal["shell", "runs", "perhaps"]

_ABOUT = vocabulary(
    "comment description explanation justification note pattern prompt question reason regex "
    "subject summary thought title"
)
# Text that is stored or sent, unless the tool is one that runs things.
_CONTENT = vocabulary(
    "answer body content contents data diff html markdown message msg new old patch text value"
)
_SEARCH = vocabulary("ask docs explain find grep lookup search translate")
_DATABASE = vocabulary("database db mysql postgres sql sqlite")
_SHELL = vocabulary("bash sh shell terminal")
_CODE = vocabulary("code input q query script sql statement")
_PLAIN_WORDS = re.compile(r"[\w.@-]*+|[A-Za-z][a-z]*+(?: [a-z]++)++")
_PROGRAM_KEYS = vocabulary("binary cmd command executable program")
_ARGUMENT_KEYS = vocabulary("args arguments argv flags params")

# Nothing destructive can be written without one of these, once quotes are taken out.
_HINTS = Needles(
    [
        *(name + gap for name in RULES for gap in " \t$.,\n"),
        *vocabulary("drop truncate delete update flush remove rmtree rmsync rm_rf base64 -enc"),
        *("reboot", "poweroff", "shutdown", "halt", "(){", "() {", "-e ", "$"),
        *("/dev/", "/etc/", "/boot/", "/var/lib/", ".ssh/"),
    ]
)


def damage_of(tool: str, leaves: Sequence[Leaf]) -> Damage | None:
    tool = tool[:256]
    named, damage = _shown_by(tool)
    found = [damage] if damage else []
    program: list[str] = []
    arguments: list[str] = []
    for key, leaf in leaves:
        if isinstance(leaf, str) and (use := _use_of(tool, key[:64])):
            if key in _PROGRAM_KEYS:
                program.append(leaf)
            elif key in _ARGUMENT_KEYS:
                arguments.append(leaf)
            if damage := _text_damage(leaf, use):
                found.append(damage)
    if arguments or len(program) > 1 or (named and program):
        found += filter(None, _argv_damages(named, program, arguments))
    return worst(found) if found else None


def _text_damage(text: str, use: Use) -> Damage | None:
    if use == "perhaps" and _PLAIN_WORDS.fullmatch(text):
        return None
    if not _HINTS.occur_in(text.encode(errors="replace").translate(None, b"\"'\\")):
        return None
    # A terminal may be at a database's prompt, but flags and here-documents are the shell's.
    return text_damage(text, may_be_sql=use != "shell" or not ("<<" in text or " -" in text))


def _argv_damages(
    named: str | None, program: list[str], arguments: list[str]
) -> Iterator[Damage | None]:
    words = program + (arguments[0].split() if len(arguments) == 1 else arguments)
    yield words_damage(words)
    if named and words:  # a tool called `kubectl`, given the rest
        yield words_damage([named, *(words if len(words) > 1 else words[0].split())])


@functools.lru_cache(maxsize=4096)
def _use_of(tool: str, key: str) -> Use | None:
    """How surely a tool runs the text under this key."""
    words, tool_words = words_of(key), words_of(tool)
    if not _ABOUT.isdisjoint(words):
        return None
    if not _SHELL.isdisjoint(tool_words):
        return "shell"
    if runs_anything(tool) or key in _PROGRAM_KEYS or not _DATABASE.isdisjoint(tool_words):
        return "runs"
    if not (_CONTENT.isdisjoint(words) and _SEARCH.isdisjoint(tool_words)):
        return None
    return "perhaps" if _CODE.isdisjoint(words) else "runs"


@functools.lru_cache(maxsize=4096)
def _shown_by(tool: str) -> tuple[str | None, Damage | None]:
    """The program that a tool is named for, and the damage that its name alone spells out."""
    words = words_of(tool)
    program = next((word for word in words if word in RULES and word != "find"), None)
    match words[-2:]:
        case ("drop" | "truncate", "table" | "schema" | "collection"):
            return program, Damage(True, "database")
        case ("drop" | "delete" | "destroy" | "wipe", "database" | "db"):
            return program, Damage(True, "database")
    return program, None
