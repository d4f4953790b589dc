"""Which of a call's arguments would be run."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from sidecar.core.redaction.search import Needles
from sidecar.core.signals.destructive.damage import Allowance, Damage, worst
from sidecar.core.signals.destructive.programs import RULES
from sidecar.core.signals.destructive.scripts import Shell
from sidecar.core.signals.destructive.sql import sql_damage
from sidecar.core.signals.risk import is_database, runs_anything
from sidecar.core.signals.words import Leaf, named_by, vocabulary, words_of

Use = Literal["shell", "sql", "runs", "perhaps"]

_ABOUT = vocabulary(
    "comment description explanation justification note pattern prompt question reason regex "
    "subject summary thought title"
)
# Text that is stored or sent, unless the tool is one that runs things.
_CONTENT = vocabulary(
    "answer body content contents data diff html markdown message msg new old patch text value"
)
_RUNS_NOTHING = vocabulary("ask docs explain find grep lookup search translate")
_BULK_CHARS = 2**16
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
    """Raises `TooLong` rather than pass what it has not read."""
    return worst(_damages(tool[:256], leaves, Allowance()))


def _damages(tool: str, leaves: Sequence[Leaf], allowance: Allowance) -> Iterator[Damage | None]:
    named, damage = _shown_by(tool)
    yield damage
    program: list[str] = []
    arguments: list[str] = []
    for key, leaf in leaves:
        if isinstance(leaf, str) and (use := _use_of(tool, key[:64])):
            if key in _PROGRAM_KEYS:
                program.append(leaf)
            elif key in _ARGUMENT_KEYS:
                arguments.append(leaf)
            yield from _text_damages(leaf, use, allowance)
    if arguments or len(program) > 1 or (named and program):
        words = program + (arguments[0].split() if len(arguments) == 1 else arguments)
        yield Shell(allowance).run(words, [])
        if named and words:  # a tool called `kubectl`, given the rest
            rest = words if len(words) > 1 else words[0].split()
            yield Shell(allowance).run([named, *rest], [])


def _text_damages(text: str, use: Use, allowance: Allowance) -> Iterator[Damage | None]:
    """The text may be shell, SQL or a program, and each reading ignores the others' syntax."""
    if use == "perhaps" and _PLAIN_WORDS.fullmatch(text):
        return
    if not _HINTS.occur_in(text.encode(errors="replace").translate(None, b"\"'\\")):
        return
    # A terminal may be at a database's prompt, but flags and here-documents are the shell's.
    if use != "shell" or not ("<<" in text or " -" in text):
        yield sql_damage(text)
    yield Shell(allowance).code_damage(text)
    # A load of rows has many words, and a database runs none of them as a program.
    if use != "sql" or len(text) < _BULK_CHARS:
        yield Shell(allowance).damage(text)


@functools.lru_cache(maxsize=4096)
def _use_of(tool: str, key: str) -> Use | None:
    """How surely a tool runs the text under this key."""
    if named_by(key, _ABOUT) or words_of(tool)[-2:] == ("apply", "patch"):
        return None
    if named_by(tool, _SHELL):
        return "shell"
    if key in _PROGRAM_KEYS:
        return "runs"
    if is_database(tool) or "sql" in words_of(key):
        return "sql"
    if not runs_anything(tool) and (named_by(key, _CONTENT) or named_by(tool, _RUNS_NOTHING)):
        return None
    if "query" in words_of(tool):
        return "sql"
    return "runs" if runs_anything(tool) or named_by(key, _CODE) else "perhaps"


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
