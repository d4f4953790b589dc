"""Which of a call's arguments would be run."""

import functools
from collections.abc import Iterator, Sequence

from sidecar.core.redaction.search import Needles
from sidecar.core.signals.destructive.damage import Damage, worst
from sidecar.core.signals.destructive.programs import RULES
from sidecar.core.signals.destructive.scripts import PROGRAMS, text_damage, words_damage
from sidecar.core.signals.risk import runs_anything
from sidecar.core.signals.words import Leaf, vocabulary, words_of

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
_PROGRAM_KEYS = vocabulary("binary cmd command executable program")
_ARGUMENT_KEYS = vocabulary("args arguments argv flags params")

# Nothing destructive can be written without one of these, once quotes are taken out.
_HINTS = Needles(
    [
        *(name + gap for name in RULES for gap in " \t$.\n"),
        *"drop truncate delete update flush remove rmtree rmsync rm_rf base64 -enc /dev/".split(),
        *("reboot", "poweroff", "shutdown", "halt", "(){", "() {", "/etc/", "/boot/", "-e ", "$"),
    ]
)


def damage_of(tool: str, leaves: Sequence[Leaf]) -> Damage | None:
    return worst(_damages(tool[:256], leaves))


def _damages(tool: str, leaves: Sequence[Leaf]) -> Iterator[Damage | None]:
    program: list[str] = []
    arguments: list[str] = []
    for key, leaf in leaves:
        if isinstance(leaf, str) and _may_run(tool, key[:64]):
            if key in _PROGRAM_KEYS:
                program.append(leaf)
            elif key in _ARGUMENT_KEYS:
                arguments.append(leaf)
            if not leaf.isalnum() or key in _PROGRAM_KEYS:
                if _HINTS.occur_in(leaf.encode(errors="replace").translate(None, b"\"'\\")):
                    yield text_damage(leaf)
    named, damage = _shown_by(tool)
    yield damage
    words = program + arguments
    if named and words and words[0] != named:  # a tool called `kubectl`, given the rest
        yield words_damage([named, *(words if len(words) > 1 else words[0].split())])
    if len(words) > 1:
        yield words_damage(words if len(arguments) != 1 else program + arguments[0].split())


@functools.lru_cache(maxsize=4096)
def _may_run(tool: str, key: str) -> bool:
    words, tool_words = words_of(key), words_of(tool)
    if not _ABOUT.isdisjoint(words):
        return False
    if runs_anything(tool) or not _DATABASE.isdisjoint(tool_words):
        return True
    return _CONTENT.isdisjoint(words) and (key in _PROGRAM_KEYS or _SEARCH.isdisjoint(tool_words))


@functools.lru_cache(maxsize=4096)
def _shown_by(tool: str) -> tuple[str | None, Damage | None]:
    """The program that a tool is named for, and the damage that its name alone spells out."""
    words = words_of(tool)
    program = next((word for word in words if word in PROGRAMS and word != "find"), None)
    match words[-2:]:
        case ("drop" | "truncate", "table" | "schema" | "collection"):
            return program, Damage(True, "database")
        case ("drop" | "delete" | "destroy" | "wipe", "database" | "db"):
            return program, Damage(True, "database")
    return program, None
