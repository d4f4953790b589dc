"""`graygate init`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sidecar.core.errors import Refusal

commands = typer.Typer()

# Presets share the default set's cases, and a copy needs its own.
_SHARED_CASES = re.compile(rb"cases: \.\./\.\./(cases/\S+)")


@commands.command()
def init(
    preset: Annotated[
        str,
        typer.Argument(
            help="default; task, content, multi-tool, data or high-risk; laya-jev; answer.",
            envvar="GRAYGATE_PRESET",
        ),
    ] = "default",
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", show_default=False)] = None,
    policies: Annotated[
        Path, typer.Option(help="The same as DIR.", metavar="DIR", envvar="GRAYGATE_POLICIES")
    ] = Path("policies"),
) -> None:
    """Copy a preset's policies, with their cases, into a folder. It never overwrites a file."""
    folder = folder or policies
    files = {folder / name: content for name, content in preset_files(preset).items()}
    try:
        if clashes := [p.name for p in files if p.exists() and p.read_bytes() != files[p]]:
            raise Refusal(f"{folder} has its own {', '.join(clashes)}; nothing was copied")
        for path in [path for path in files if not path.exists()]:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as copy:
                copy.write(files[path])
            print(path)
    except OSError as error:
        raise Refusal(f"{error.filename}: {error.strerror}") from error
    print(f"The {preset} preset is in place. Use it with `graygate run --policies {folder}`.")


def preset_files(preset: str) -> dict[Path, bytes]:
    """By their place in the folder."""
    from sidecar.gate.folder import DEFAULT_POLICIES

    presets = {each.name: each for each in sorted((DEFAULT_POLICIES / "presets").iterdir())}
    if preset == "default":
        source = DEFAULT_POLICIES
        found = [*source.glob("*.yaml"), *source.glob("cases/*")]
    elif preset in presets:
        source = presets[preset]
        found = [path for path in source.rglob("*") if path.is_file()]
    else:
        raise Refusal(f"there is no preset {preset!r}; choose from default, {', '.join(presets)}")
    files = {path.relative_to(source): path.read_bytes() for path in sorted(found)}
    for name, content in list(files.items()):
        for shared in _SHARED_CASES.findall(content):
            files[Path(shared.decode())] = (DEFAULT_POLICIES / shared.decode()).read_bytes()
            files[name] = _SHARED_CASES.sub(rb"cases: \1", content)
    return files
