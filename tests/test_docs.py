"""The manual's links and commands exist."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from sidecar.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_commands_have_the_options_that_are_shown(page):
    commands = get_command(app).commands
    shown = re.findall(r"(?:^|`|\$ )graygate ([a-z]+)([^`\n#|]*)", page.read_text(), re.M)
    for name, rest in shown:
        command = commands[name].commands["upgrade"] if name == "db" else commands[name]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[a-z][\w-]*", rest.partition(" -- ")[0])) <= known, name + rest
