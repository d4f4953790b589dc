"""Following a command through shells, wrappers and interpreters to what finally runs."""

import base64
import binascii
import posixpath
import re
from collections.abc import Iterator, Sequence

from sidecar.core.signals.destructive.damage import Damage, removing, worst
from sidecar.core.signals.destructive.lexer import Command, commands_of
from sidecar.core.signals.destructive.programs import RULES, overwriting
from sidecar.core.signals.destructive.sql import sql_damage
from sidecar.core.signals.words import vocabulary

_MAX_DEPTH = 5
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
_CALL = re.compile(
    r"\b(system|popen|run|call|check_call|check_output|Popen|exec|execSync|spawn|spawnSync|"
    r"execute|executescript|query|sql|text|rmtree|rmSync|rm_rf|RemoveAll)\(\s{0,40}+"
    r"(?:os\.path\.expanduser\(|Path\()?[rf]?(?:(\[[^\[\]]*+\])|" + _STRING + ")"
)
_DROPS_DOCUMENTS = re.compile(
    r"\.(?:dropDatabase\(|drop_database\(|drop_all\(|flush(?:all|db)\(|"
    r"(?:deleteMany|delete_many|remove)\(\s{0,9}\{\s{0,9}\}\s{0,9}\)|objects\.all\(\)\.delete\()"
    r"|\bdb\.\w{1,64}\.drop\(\)|(?i:match ?\(\w{1,9}\)\s{1,9}detach delete)"
)


def text_damage(text: str, *, may_be_sql: bool) -> Damage | None:
    """The text may be shell, SQL or a program, and each reading ignores the others' syntax."""
    as_sql = sql_damage(text) if may_be_sql else None
    return worst([as_sql, _Shell(0).damage(text), _code_damage(text, 0)])


def words_damage(words: Sequence[str], depth: int = 0) -> Damage | None:
    return _Shell(depth).run(words, [])


def _program(word: str) -> str:
    name = word.rpartition("/")[2].lower().removesuffix(".exe")
    return "mkfs" if name.startswith("mkfs.") else name.rstrip("0123456789.")


def _code_damage(text: str, depth: int) -> Damage | None:
    if "(" not in text:
        return None
    if _DROPS_DOCUMENTS.search(text):
        return Damage(True, "database")
    if _FORK_BOMB.search(text):
        return Damage(True, "system")
    return worst(_call_damage(call, depth) for call in _CALL.finditer(text))


def _call_damage(call: re.Match[str], depth: int) -> Damage | None:
    if call[2]:
        return words_damage(re.findall(r"[\"']([^\"']*)[\"']", call[2]), depth + 1)
    literal = re.sub(r"\\([\"'])", r"\1", call[call.lastindex or 0])
    if call[1].lower().startswith(("rm", "remove")):
        return removing(literal)
    return worst([_Shell(depth + 1).damage(literal), sql_damage(literal)])


class _Shell:
    """Knows the working folder and plain variables, so that `cd /; rm -r *` is understood."""

    def __init__(self, depth: int, folder: str = "") -> None:
        self._depth = depth
        self._folder = folder
        self._variables: dict[str, str] = {}

    def damage(self, text: str) -> Damage | None:
        return _TOO_DEEP if self._depth > _MAX_DEPTH else worst(self._damages(text))

    def _inner(self) -> "_Shell":
        return _Shell(self._depth + 1, self._folder)

    def _damages(self, text: str) -> Iterator[Damage | None]:
        output: list[str] = []
        source: list[str] = []
        for command in commands_of(text):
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
            if arguments and _program(arguments[0]) == "manage.py":
                return self._inner().run(arguments, stdin)
            return worst(_code_damage(text, self._depth) for text in [*arguments, *stdin])
        elif " " in words[0] and self._variables:
            return self._inner().damage(" ".join(words))
        found = [RULES[program](arguments, self._folder)] if program in RULES else []
        if program in _SQL_CLIENTS:
            texts = [re.sub(r"^(?:--\w+=|-[ceQ])", "", text) for text in arguments]
            found += map(sql_damage, texts + stdin)
        return worst(found)

    def _unwrapped(self, words: Sequence[str]) -> Sequence[str]:
        """The words from the real program on, past `sudo -u x`, `env A=b` and the like."""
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
    return command.stdin if program == "cat" else []


def _decoded(text: str, encoding: str) -> str:
    try:
        return base64.b64decode(text).decode(encoding, errors="ignore")
    except (binascii.Error, ValueError):
        return ""
