"""purepose shapes"""

from pathlib import Path
from typing import Annotated

import typer

from purepose.errors import InputError


def shapes(
    folder: Annotated[Path, typer.Argument(help="A new folder. It gets a subfolder for each category.")],
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Meshes of each category.")] = 200,
    category: Annotated[list[str] | None, typer.Option(help="May be repeated.  [default: all six]")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the shapes.")] = 0,
) -> None:
    """Generate bottles, bowls, cameras, cans, laptops and mugs, for DISP6D to learn from."""
    import numpy as np

    from purepose.files.atomic import write_atomically
    from purepose.files.meshes import encode_glb
    from purepose.files.output_directories import check_empty_directory
    from purepose.geometry.categories import CATEGORIES
    from purepose.synthesis.categories import generate

    if unknown := set(category or ()) - set(CATEGORIES):
        raise InputError(f"'{unknown.pop()}' is not a category: use {', '.join(CATEGORIES)}")
    check_empty_directory(folder)
    for name in category or CATEGORIES:
        for number in range(count):
            mesh = generate(name, np.random.default_rng([seed, CATEGORIES.index(name), number]))
            write_atomically(folder / name / f"{name}_{number:04d}.glb", encode_glb(mesh))
    typer.echo(f"Wrote {count} meshes of each category to {folder}.", err=True)
