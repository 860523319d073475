"""purepose onboard"""

from typing import Annotated, Any

import typer

from purepose.cli.options import Meshes, Output, Overwrite, Symmetry, Weights, reads_meshes


@reads_meshes
def onboard(
    meshes: Meshes,
    output: Output,
    symmetry: Symmetry = "auto",
    encoder: Annotated[
        str,
        typer.Option(help="What encodes the templates: matcher, disp6d, or a network that train made."),
    ] = "matcher",
    weights: Weights = None,
    overwrite: Overwrite = False,
    **mesh: Any,
) -> None:
    """Make a .pose file from meshes with no training, in seconds each."""
    from purepose.onboarding import run

    run.onboard(
        meshes,
        output,
        **mesh,
        symmetry=symmetry,
        encoder=encoder,
        weights=weights,
        overwrite=overwrite,
    )
    typer.echo(f"Saved {output}.", err=True)
