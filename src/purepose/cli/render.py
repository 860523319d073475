"""purepose render"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from purepose.cli.options import Meshes, Seed, Symmetry, reads_meshes
from purepose.errors import InputError


@reads_meshes
def render(
    meshes: Meshes,
    output: Annotated[Path, Option("--output", "-o", help="The dataset's folder.")],
    symmetry: Symmetry = "auto",
    split: Annotated[str, Option(help="The folder in it to write.")] = "train_pbr",
    frames: Annotated[int, Option(help="Photos, for each environment.")] = 100,
    camera_file: Annotated[
        Path | None, Option("--camera", help="A calibration.  [default: 640×480, f = 600]")
    ] = None,
    distance: Annotated[
        str | None,
        Option(metavar="NEAR,FAR", help="From the camera to each part, in metres.  [default: by their size]"),
    ] = None,
    min_visible: Annotated[float, Option(help="The least share of each part that shows.")] = 0.0,
    backgrounds: Annotated[Path | None, Option(help="A folder of pictures for the table.")] = None,
    environment: Annotated[
        list[Path],
        Option(metavar="FILE", help="Path-trace a scene under this HDR or EXR map. May be repeated."),
    ] = [],  # noqa: B006
    material: Annotated[
        Literal["matte", "polished", "brushed"], Option(help="Of path-traced parts.")
    ] = "matte",
    samples: Annotated[
        int | None, Option(help="Paths for each pixel, with --environment.  [default: 64]")
    ] = None,
    seed: Seed = 0,
    **mesh: Any,
) -> None:
    """Write labelled scenes of the meshes on a table, as a BOP dataset."""
    from purepose import rendered_datasets
    from purepose.geometry.camera import Camera

    distances = None
    if distance is not None:
        try:
            near, far = map(float, distance.replace(",", " ").split())
        except ValueError:
            raise InputError(f"--distance takes two numbers such as 0.6,1.2, not '{distance}'") from None
        distances = near, far
    rendered_datasets.render(
        meshes,
        output,
        **mesh,
        symmetry=symmetry,
        split=split,
        frames=frames,
        camera=Camera.from_file(camera_file) if camera_file else rendered_datasets.USUAL_CAMERA,
        distances=distances,
        min_visible=min_visible,
        backgrounds=backgrounds,
        environments=environment,
        material=material,
        samples=samples,
        seed=seed,
    )
    typer.echo(f"Wrote {output / split}.", err=True)
