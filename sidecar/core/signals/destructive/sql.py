"""Statements that destroy a database's contents."""

import re
from collections.abc import Iterator

from sidecar.core.signals.destructive.damage import Damage, worst

_SEVERE, _LIMITED = Damage(True, "database"), Damage(False, "database")
_STATEMENT_CHARS = 4096
_TAIL_WITHIN_CHARS = 2**18

# Dialects differ on backslashes and on #, so a text is read both ways.
_SKIPPED = r"--[^\n]*+|/\*(?!!)(?:[^*]++|\*(?!/))*+(?:\*/)?|/\*!\d*+|\*/"
# Matching the rest too, a piece at a time, lets other threads run during a long text.
_REST = r"|(?P<rest>[\s\S][^'#/*-]{0,65536}+)"
_DIALECTS = [
    re.compile(r"'[^']*+'|" + _SKIPPED + _REST),
    re.compile(r"'(?:[^'\\]++|\\[\s\S])*+'?|#[^\n]*+|" + _SKIPPED + _REST),
]
_NAME = r"(?:[\w$.]|\"[^\"]*\"|`[^`]*`|\[[^\]]*\])++"
_VERBS = ("drop", "truncate", "delete", "update", "flushall", "flushdb", "alter")
_BEFORE_A_STATEMENT = re.compile(r"(?:[;\n()]|\$\$|\b(?:begin|then|analyze|not null))\Z")
_END = r"(?: ?, ?" + _NAME + r")*(?: (?:cascade|restrict|purge|restart|with|on|sync)\b.*)? ?$"
_DROP = re.compile(
    r"drop (?:(database|schema|table|keyspace|collection|tablespace|owned by)"
    r"|index|view|materialized view|user|role|trigger|sequence|type)"
    r"(?: if exists)? ?(" + _NAME + ")" + _END
)
_TRUNCATE = re.compile(r"truncate (?:table )?(?:only )?(" + _NAME + ")" + _END)
_DELETE = re.compile(r"delete (?:\* |\w+ )?from ?(?:only )?(" + _NAME + r")(?: (?:as )?\w+)?? ?$")
_DELETE_WITHOUT_FROM = re.compile(r"delete (\[[^\]]*\](?:\.\[[^\]]*\])*+|dbo\.\w+) ?$")  # T-SQL
_FILTERED = re.compile(r"(?:delete (?:\* |\w+ )?from ?|update )(" + _NAME + r").*? where\b(.*)")
_UPDATE = re.compile(r"update (?:only )?(" + _NAME + r")(?: (?:as )?\w+)? set [^=]+=")
_ALWAYS = re.compile(
    r"(?:^|\bor\b)[ (]*+(?:true|1|(\w+|'') ?= ?\1|\w+ is not null|id ?>=? ?(?:0|-1)|\w+ like '%'"
    r"|1 ?(?:<>|!=|>) ?0|2 ?> ?1)[ )]*+(?:$|\bor\b)"
)
_TAIL = re.compile(r"\sreturning\b|\ngo\b|\$\$")
_SUBQUERY = re.compile(r"\( ?select\b(?:[^()]++|\([^()]*+\))*+\)")
_CREATES_TEMPORARY = re.compile(r"create temp(?:orary)? table (\w+)")
_THROWAWAY = re.compile(r"(?:^|[\W_])(?:te?mp|scratch)(?:[\W_\d]|$)")


def sql_damage(text: str) -> Damage | None:
    text = text.lower()
    if not any(verb in text for verb in _VERBS):
        return None
    dialects = _DIALECTS if "\\" in text or "#" in text else _DIALECTS[:1]
    return worst(damage for dialect in dialects for damage in _damages(dialect.sub(_blank, text)))


def _blank(found: re.Match[str]) -> str:
    """Comments go. A string keeps only enough to tell `'a' = 'a'` from `'a' = 'b'`."""
    if found["rest"]:
        return found[0]
    if not found[0].startswith("'"):
        return " "
    return "'%'" if found[0] == "'%'" else f" s{hash(found[0]) & 0xFFFFFFFF} "


def _statement_starts(text: str) -> Iterator[int]:
    last = 0
    for start in sorted(
        found.start() for verb in _VERBS for found in re.finditer(rf"{verb}\b", text)
    ):
        before = text[last:start].rstrip(" \t\r")
        if _BEFORE_A_STATEMENT.search(before[-10:]) or not (last or before):
            yield start
        last = start


def _damages(text: str) -> Iterator[Damage | None]:
    starts = list(_statement_starts(text))
    temporary = {f"drop table {name}" for name in _CREATES_TEMPORARY.findall(text)}
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        statement = text[start:end].partition(";")[0]
        if tail := _TAIL.search(statement, 0, _TAIL_WITHIN_CHARS):
            statement = statement[: tail.start()]
        filtered_later = statement.find("where", _STATEMENT_CHARS) > 0
        statement = " ".join(statement.split(maxsplit=_STATEMENT_CHARS))[:_STATEMENT_CHARS]
        statement = _SUBQUERY.sub("(query)", statement)
        if statement.count(")") > statement.count("("):
            statement = statement.partition(")")[0]
        yield None if filtered_later or statement in temporary else _of_statement(statement)


def _of_statement(statement: str) -> Damage | None:
    if re.match(r"flush(?:all|db)(?: a?sync)?$", statement):
        return _SEVERE
    if found := _DROP.match(statement):
        return _unless_throwaway(found[2], _SEVERE if found[1] else _LIMITED)
    if found := _FILTERED.match(statement):
        return _unless_throwaway(found[1], _SEVERE) if _ALWAYS.search(found[2]) else None
    for every_row in (_TRUNCATE, _DELETE, _DELETE_WITHOUT_FROM, _UPDATE):
        if found := every_row.match(statement):
            return None if " limit " in statement else _unless_throwaway(found[1], _SEVERE)
    dropped = re.match(r"alter table .* drop (?!not null|default|constraint)", statement)
    return _LIMITED if dropped else None


def _unless_throwaway(name: str, damage: Damage) -> Damage | None:
    return None if _THROWAWAY.search(name) else damage
