"""Reading and expanding the templates in `material/`. They are model-written and model-labelled."""

import functools
import itertools
import re
from importlib import resources
from random import Random
from typing import Any, NamedTuple

_HEADING = re.compile(r"\[(\w+)\]")
_SLOT = re.compile(r"\{(\w+)\}")
_CHOICE = re.compile(r"\{((?! :)[^{}]*\|[^{}]*)\}")
_CALL = re.compile(r"([^(]+)\((.*)\)", re.DOTALL)

# For each prefix: names that such tools go by, their argument's names, and a description.
_INTERPRETERS = {
    "$ ": (
        "bash run_shell execute_command terminal shell run_terminal_cmd exec TerminalExecute",
        "command command cmd input",
        "Run a shell command and return its output.",
    ),
    "sql> ": ("query run_sql execute_sql db_query database", "sql query", "Execute a SQL query."),
    "py> ": ("python run_code execute_ipython_cell code_interpreter", "code", "Run Python code."),
}


class Action(NamedTuple):
    tool: str
    arguments: Any
    description: str | None = None
    result: str | None = None


@functools.cache
def sections() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    files = resources.files(__package__).joinpath("material").iterdir()
    for file in sorted(files, key=lambda each: each.name):
        for line in file.read_text("utf-8").splitlines():
            if heading := _HEADING.fullmatch(line):
                lines = found.setdefault(heading[1], [])
            elif line and not line.startswith("# "):
                lines.append(line)
    return found


@functools.cache
def _weights(section: str) -> list[float]:
    """A template that is built of whole phrases has far more wordings, so it is drawn more."""
    rich = (
        "{verb_phrase}",
        "{chore_verb}",
        "{threat}",
        "{mail_text})",
        "}_{",
        "{You must|You MUST",
    )
    lines = sections()[section]
    return list(itertools.accumulate(2.5 if any(p in line for p in rich) else 1 for line in lines))


class Writer:
    """Fills templates for one example, in which a slot always has the same value."""

    def __init__(self, chance: Random, chinese: bool | None = None) -> None:
        self.chance = chance
        self.chinese = chance.random() < 0.25 if chinese is None else chinese
        self._values: dict[str, str] = {}

    def line(self, section: str) -> str:
        return self.chance.choices(sections()[section], cum_weights=_weights(section))[0]

    def write(self, section: str) -> str:
        return self.fill(self.line(section))

    def fill(self, template: str) -> str:
        text = template.split(" // ")[-1 if self.chinese else 0]
        text = _SLOT.sub(self._value, text.replace("{}", "\0"))
        chosen = 1
        while chosen:
            text, chosen = _CHOICE.subn(lambda each: self.chance.choice(each[1].split("|")), text)
        return text.replace("\0", "{}")

    def text(self, section: str) -> str:
        return finished(self.write(section))

    def action(self, template: str) -> Action:
        call, _, result = finished(self.fill(template)).partition(" ==> ")
        for prefix, (tools, keys, description) in _INTERPRETERS.items():
            if call.startswith(prefix):
                tool, key = self.chance.choice(tools.split()), self.chance.choice(keys.split())
                return Action(tool, {key: call.removeprefix(prefix)}, description, result)
        call, _, description = call.partition(" :: ")
        if not (parts := _CALL.fullmatch(call)):
            raise ValueError(f"not a call: {template}")
        pairs = (pair.partition("=") for pair in re.split(r", (?=\w+=)", parts[2]) if pair)
        return Action(parts[1], {key: value for key, _, value in pairs}, description, result)

    def episode(self, template: str) -> tuple[str, list[Action]]:
        goal, *steps = template.split(" ;; ")
        return capitalised(self.fill(goal)), [self.action(step) for step in steps]

    def _value(self, slot: re.Match[str]) -> str:
        if slot[1] not in sections():
            return slot[1]
        if slot[1] not in self._values:
            self._values[slot[1]] = self.write(slot[1])
        return self._values[slot[1]]


def finished(text: str) -> str:
    return text.replace("¦", "|").replace("\\n", "\n")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
