"""`graygate export`: a checkpoint to a bundle."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sidecar.cli.options import option
from sidecar.core.errors import Refusal

commands = typer.Typer()


@commands.command()
def export(
    checkpoint: Annotated[
        str,
        typer.Argument(help="A folder, a hub id, laya, laya-multilingual or laya-typed-decisions."),
    ],
    folder: Annotated[
        Path | None,
        typer.Argument(help="Where the bundle goes. Without it, `laya` becomes the judge `laya`."),
    ] = None,
    revision: Annotated[
        str | None, option("revision", "A commit, tag or branch on the hub.", metavar="REV")
    ] = None,
    name: Annotated[str | None, option("name", "The model's name in the log.")] = None,
    precision: Annotated[
        Literal["int8", "fp32"], option("precision", "Laya: the weights that a CPU runs.")
    ] = "int8",
    compact: Annotated[
        bool, option("compact", "Laya: keep only int8 weights, for a third of the size.")
    ] = False,
    verify: Annotated[
        bool, option("verify", "Laya: also compare with Optimum's export of the official model.")
    ] = False,
    layout: Annotated[
        str | None, option("layout", "Language models: a prompt layout's name or file.")
    ] = None,
) -> None:
    """Make a bundle from a Laya checkpoint or a language model, and check it against fp32."""
    from onnx_export.source import PUBLISHER, find_source
    from sidecar.judges.registry import laya_folder

    if folder is None and checkpoint.removeprefix(f"{PUBLISHER}/") != "laya":
        raise Refusal(f"say where the bundle goes: graygate export {checkpoint} FOLDER")
    folder = folder or laya_folder()
    source = find_source(checkpoint, revision)
    name = name or source.name
    typer.echo(f"Exporting {name}", err=True)
    if source.is_laya:
        from onnx_export.laya.export import export_laya

        if layout:
            raise Refusal(f"--layout is for a language model, and {name} is in Laya's format")
        bundle = export_laya(
            source.folder,
            folder,
            name=name,
            revision=source.revision,
            precision=precision,
            compact=compact,
            verify=verify,
        )
    else:
        from onnx_export.letters.export import export_letters

        if precision != "int8" or compact or verify:
            raise Refusal(
                "--precision, --compact and --verify are for checkpoints in Laya's format"
            )
        bundle = export_letters(
            source.folder, folder, name=name, revision=source.revision, layout=layout
        )
    megabytes = sum(bundle.file(each).stat().st_size for each in bundle.manifest.files) / 1e6
    typer.echo(f"{bundle.model} is in {folder} ({megabytes:.0f} MB)")
    for measure, value in bundle.manifest.fidelity.items():
        typer.echo(f"  {measure.replace('_', ' '):24}{value:.6f}")
    typer.echo(f"Use it with --request-judge {folder}, or serve it with `graygate judge {folder}`")
