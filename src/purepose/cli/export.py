"""purepose export"""

from pathlib import Path
from typing import Annotated

import typer

from purepose.cli.options import Overwrite


def export(
    model: Annotated[Path, typer.Argument(help="A trained .pose file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a trained file's networks as ONNX graphs, each with an example to check another runtime by."""
    from purepose import exporting

    exporting.export(model, output, overwrite=overwrite)
    typer.echo(f"Wrote the graphs to {output}; graphs.json lists their inputs and outputs.", err=True)
