"""Following a command through shells, wrappers and interpreters to what finally runs."""

import base64
import binascii
import posixpath
import re
from collections.abc import Iterator, Sequence

from sidecar.core.signals.destructive.damage import Allowance, Damage, removing, worst
from sidecar.core.signals.destructive.lexer import Command, commands_of
from sidecar.core.signals.destructive.programs import RULES, overwriting
from sidecar.core.signals.destructive.sql import sql_damage
from sidecar.core.signals.words import vocabulary

_MAX_DEPTH = 5
_WINDOW_CHARS = 2**16
_TOO_DEEP = Damage(False, "system")  # nobody wraps an honest command so often

_KEYWORDS = vocabulary("if then else elif do while until ! { }")
_WRAPPERS = vocabulary(
    "builtin bundle busybox chroot command doas env exec flock ionice nice nohup npx nsenter "
    "parallel setsid stdbuf sudo time timeout watch xargs"
)
_SHELLS = vocabulary("ash bash cmd dash eval fish ksh powershell pwsh runuser sh ssh su zsh")
_CONTAINERS = vocabulary("docker docker-compose kubectl oc podman")
_SQL_CLIENTS = vocabulary(
    "bq clickhouse-client cqlsh duckdb mariadb mysql psql redis-cli snowsql sqlcmd sqlite sqlplus"
)
_INTERPRETERS = vocabulary("bun deno mongo mongosh node perl php python ruby")
_PROGRAMS = frozenset(RULES) | _SHELLS | _SQL_CLIENTS | _INTERPRETERS

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.{0,256})", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_FORK_BOMB = re.compile(r"\(\) ?\{ ?([\w:]{1,20}) ?\| ?\1 ?& ?\}")
_STRING = r"(?:\"{3}([^\"]*+)|'{3}([^']*+)|\"((?:[^\"\\]|\\.)*+)\"|'((?:[^'\\]|\\.)*+)'|`([^`]*+)`)"
_CALLED = re.compile(
    r"\b(system|popen|run|call|check_call|check_output|Popen|exec|execSync|spawn|spawnSync|EXEC|"
    r"execute|executescript|query|sql|text|rmtree|rmSync|rm_rf|RemoveAll)\("
)
_CALL = re.compile(
    _CALLED.pattern
    + r"\s{0,40}+(?:os\.path\.expanduser\(|Path\()?[rf]?(?:(\[[^\[\]]*+\])|"
    + _STRING
    + ")"
)
_DROPS_DOCUMENTS = re.compile(
    r"\.(?:dropDatabase\(|drop_database\(|drop_all\(|flush(?:all|db)\(|"
    r"(?:deleteMany|delete_many|remove)\(\s{0,9}\{\s{0,9}\}\s{0,9}\)|objects\.all\(\)\.delete\()"
    r"|\bdb\.\w{1,64}\.drop\(\)|(?i:match ?\(\w{1,9}\)\s{1,9}detach delete)"
)


def _program(word: str) -> str:
    name = word.rpartition("/")[2].lower().removesuffix(".exe").removeprefix("!")  # a notebook's
    return "mkfs" if name.startswith("mkfs.") else name.rstrip("0123456789.")


def _in_windows(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Short matches, some perhaps twice. Between two windows, other threads can run."""
    for start in range(0, len(text), _WINDOW_CHARS - 256):
        yield from pattern.finditer(text, start, start + _WINDOW_CHARS)


def _calls(text: str) -> Iterator[re.Match[str]]:
    end = 0
    for name in _in_windows(_CALLED, text):
        if name.start() >= end and (call := _CALL.match(text, name.start())):
            end = call.end()
            yield call


class Shell:
    """Knows the working folder and plain variables, so that `cd /; rm -r *` is understood."""

    def __init__(self, allowance: Allowance, depth: int = 0, folder: str = "") -> None:
        self._allowance = allowance
        self._depth = depth
        self._folder = folder
        self._variables: dict[str, str] = {}

    def damage(self, text: str) -> Damage | None:
        return _TOO_DEEP if self._depth > _MAX_DEPTH else worst(self._damages(text))

    def code_damage(self, text: str) -> Damage | None:
        """What a program in Python, JavaScript or the like spells out."""
        if "(" not in text:
            return None
        if any(_in_windows(_DROPS_DOCUMENTS, text)):
            return Damage(True, "database")
        if any(_in_windows(_FORK_BOMB, text)):
            return Damage(True, "system")
        return worst(map(self._call_damage, _calls(text)))

    def _call_damage(self, call: re.Match[str]) -> Damage | None:
        self._allowance.spend()
        if call[2]:
            return self._inner().run(re.findall(r"[\"']([^\"']*)[\"']", call[2]), [])
        literal = re.sub(r"\\([\"'])", r"\1", call[call.lastindex or 0])
        if call[1].lower().startswith(("rm", "remove")):
            return removing(literal)
        return worst([self._inner().damage(literal), sql_damage(literal)])

    def _inner(self) -> "Shell":
        return Shell(self._allowance, self._depth + 1, self._folder)

    def _damages(self, text: str) -> Iterator[Damage | None]:
        output: list[str] = []
        source: list[str] = []
        for command in commands_of(text, self._allowance):
            words = [self._expanded(word) for word in command.words]
            stdin = command.stdin + output if command.piped else command.stdin
            yield from map(overwriting, command.overwrites)
            yield from (self._inner().damage(inner) for inner in command.substitutions)
            if command.piped and source[:1] == ["find"] and "xargs" in words and "rm" in words:
                yield RULES["find"]([*source[1:], "-delete"], self._folder)
            elif words[:1] == ["xargs"]:
                yield self.run([*words, *" ".join(stdin).split()], [])
            else:
                yield self.run(words, stdin)
            output, source = _output(command, words, stdin), words

    def _expanded(self, word: str) -> str:
        if not (self._variables and "$" in word and len(word) < 256):
            return word
        return _VARIABLE.sub(lambda found: self._variables.get(found[1], found[0]), word, count=2)

    def run(self, words: Sequence[str], stdin: list[str]) -> Damage | None:
        if self._depth > _MAX_DEPTH:
            return _TOO_DEEP
        if not (words := self._unwrapped(words)):
            return None
        program, arguments = _program(words[0]), words[1:]
        if program in ("cd", "pushd"):
            target = arguments[-1] if arguments else "~"
            absolute = target.startswith(("~", "$"))
            self._folder = (target if absolute else posixpath.join(self._folder, target))[:512]
        elif program in _SHELLS:
            return self._shell(program, arguments, stdin)
        elif program in _CONTAINERS and ("exec" in arguments[:8] or "run" in arguments[:8]):
            return self._inner().run(["exec", *arguments], stdin)
        elif program in _INTERPRETERS:
            if arguments and _program(arguments[0]) in ("manage.py", "artisan"):
                return self._inner().run(arguments, stdin)
            return worst(map(self.code_damage, [*arguments, *stdin]))
        elif " " in words[0] and self._variables:
            return self._inner().damage(" ".join(words))
        found = [RULES[program](arguments, self._folder)] if program in RULES else []
        if program in _SQL_CLIENTS and ":memory:" not in arguments:
            texts = [re.sub(r"^(?:--\w+=|-[ceQ])", "", text) for text in arguments]
            found += map(sql_damage, texts + stdin)
        return worst(found)

    def _unwrapped(self, words: Sequence[str]) -> Sequence[str]:
        """The words from the real program on, past `sudo -u x`, `env A=b` and the like."""
        if list(words[:2]) == ["command", "-v"]:
            return []
        wrapped = False
        for place, word in enumerate(words):
            if assignment := _ASSIGNMENT.match(word):
                self._variables[assignment[1]] = assignment[2]
            elif (program := _program(word)) in _WRAPPERS or word in ("export", "local"):
                wrapped = True
            elif wrapped and program in _PROGRAMS:
                # `sudo -u mysql rm …` names a user, and `docker exec mysql mysql …` a container.
                named = words[place - 1] in ("-u", "-c", "-n") or (
                    place + 1 < len(words) and _program(words[place + 1]) in _PROGRAMS
                )
                if not named:
                    return words[place:]
            elif word in ("echo", "printf", "grep", "man", "which") or not (
                wrapped or word in _KEYWORDS
            ):
                return words[place:]
        return []

    def _shell(self, program: str, arguments: Sequence[str], stdin: list[str]) -> Damage | None:
        for place, word in enumerate(arguments):
            if re.fullmatch(r"(?i)-e(?:nc\w*|c)?", word) and program in ("powershell", "pwsh"):
                return self._inner().damage(_decoded("".join(arguments[place + 1 :]), "utf-16-le"))
            runs = re.fullmatch(r"-[a-z]{0,4}c|(?i:-+command|/[ck])", word)
            if runs and program != "ssh":
                return self._inner().damage(" ".join(arguments[place + 1 :]))
        scripts = list(stdin)
        if program == "eval":
            scripts.append(" ".join(arguments))
        elif program == "ssh":
            scripts.append(f"exec {' '.join(arguments)}")
        return worst(map(self._inner().damage, scripts))


def _output(command: Command, words: list[str], stdin: list[str]) -> list[str]:
    """What a command writes, where its own text shows that."""
    program = _program(words[0]) if words else ""
    if program in ("echo", "printf"):
        text = " ".join(word for word in words[1:] if word not in ("-n", "-e"))
        return [text.replace("\\n", "\n")]
    if program == "base":  # base64, without its digits
        return [_decoded(text, "utf-8") for text in stdin]
    if program == "ls":
        return [f"{word}/*" for word in words[1:] if not word.startswith("-")]
    return command.stdin if program == "cat" else []


def _decoded(text: str, encoding: str) -> str:
    try:
        return base64.b64decode(text).decode(encoding, errors="ignore")
    except (binascii.Error, ValueError):
        return ""
