"""purepose example"""

import json
from pathlib import Path
from typing import Annotated

import typer

from purepose.cli.options import Overwrite


def example(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")], overwrite: Overwrite = False
) -> None:
    """Write an example mesh, a rendered photo of it, its camera and its true pose."""
    from dataclasses import asdict

    from purepose.files.atomic import check_replaceable, write_atomically
    from purepose.files.images import encode_image
    from purepose.files.meshes import encode_stl
    from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE, example_photo, shaft_support

    photo, box = example_photo()
    truth = {"cam_from_obj": EXAMPLE_POSE.matrix.tolist(), "box": box}
    contents = {
        folder / "support.stl": encode_stl(shaft_support(), "mm"),
        folder / "photo.png": encode_image(photo),
        folder / "camera.json": json.dumps(asdict(EXAMPLE_CAMERA), indent=1).encode(),
        folder / "truth.json": json.dumps(truth).encode(),
    }
    for path, content in contents.items():
        check_replaceable(path, overwrite or (path.is_file() and path.read_bytes() == content))
    for path, content in contents.items():
        write_atomically(path, content)
    typer.echo(
        f"Wrote {', '.join(path.name for path in contents)} to {folder}. The part's box is {box}.", err=True
    )
