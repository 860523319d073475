"""purepose calibrate"""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from purepose.cli.input_options import create_bit_depth_converter, reject_options
from purepose.cli.options import BitDepth, Overwrite
from purepose.errors import InputError

if TYPE_CHECKING:
    import numpy as np


def calibrate(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="PHOTO...|DIR|VIDEO", help="Of the board, tilted and in every corner."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The camera file to write, in JSON.")
    ] = None,
    board: Annotated[
        Path | None, Option(metavar="FILE", help="Write the board to print, as PDF or PNG.")
    ] = None,
    checkerboard: Annotated[
        str | None,
        Option(metavar="9x6", help="The pictures are of a checkerboard with so many inner corners."),
    ] = None,
    fisheye: Annotated[bool, Option("--fisheye", help="Fit a fisheye lens.")] = False,
    bit_depth: BitDepth = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a board to print; then a camera file, from photos or a video of it."""
    from purepose import calibrating
    from purepose.files.atomic import check_replaceable, write_atomically

    if board is not None and not sources:
        reject_options(
            {
                "--output": output,
                "--checkerboard": checkerboard is not None,
                "--fisheye": fisheye,
                "--bit-depth": bit_depth is not None,
            },
            "applies to calibrating from images, not to --board",
        )
        if (kind := board.suffix.lower()[1:]) not in ("pdf", "png"):
            raise InputError(f"{board}: end the board's name with .pdf or .png")
        check_replaceable(board, overwrite)
        write_atomically(board, calibrating.encode_board(kind))
        typer.echo(
            f"Wrote {board}. Print it, fix it to something flat, and take 15 or more photos of it.", err=True
        )
        return
    if not sources or output is None or board is not None:
        raise InputError("give --board FILE to print one; or pictures of it, and -o camera.json")
    corners = checkerboard and re.fullmatch(r"\s*(\d+)\s*[x×X,]\s*(\d+)\s*", checkerboard)
    if checkerboard is not None and not corners:
        raise InputError(f"--checkerboard takes its inner corners, such as 9x6, not '{checkerboard}'")
    check_replaceable(output, overwrite)
    done = calibrating.calibrate(
        _read_images(sources, bit_depth), (int(corners[1]), int(corners[2])) if corners else None, fisheye
    )
    write_atomically(
        output, json.dumps(asdict(done.camera) | {"reprojection_error": done.error}, indent=1).encode()
    )
    typer.echo(
        f"Wrote {output}: a focal length of {done.camera.fx:.1f} pixels, from {done.views} views, "
        f"with a reprojection error of {done.error:.2f} pixels."
    )
    for warning in done.warnings:
        typer.echo(f"warning: {warning}", err=True)


def _read_images(sources: list[Path], bit_depth: int | None) -> Iterator[np.ndarray]:
    from purepose.files.images import is_picture, load_image
    from purepose.files.videos import open_footage

    for source in sources:
        converter = create_bit_depth_converter(bit_depth, source)
        if is_picture(source):
            yield load_image(source, converter)
        else:
            yield from (frame.image for frame in open_footage(str(source.absolute()), None, converter).frames)
