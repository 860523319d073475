"""purepose estimate"""

import json
import math
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from purepose.cli.input_options import (
    check_overwrite_applies,
    check_stage_options,
    check_unit_applies,
    create_bit_depth_converter,
    reject_options,
)
from purepose.cli.options import (
    AllowUnusualCamera,
    AsJson,
    BaseFromCams,
    BitDepth,
    CameraFiles,
    CameraId,
    DiffusionSteps,
    Fov,
    MinScore,
    Models,
    OverwriteResults,
    Rectified,
    Rescales,
    Stage,
    Symmetry,
    Weights,
    reads_meshes,
)
from purepose.errors import InputError, naming

if TYPE_CHECKING:
    from purepose.estimation.source import Detection

_COMMAND_NAME = "estimate"


@reads_meshes
def estimate(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Photos, or folders of them.")],
    camera_files: CameraFiles = None,
    fov: Fov = None,
    rescale_camera: Rescales = False,
    rectified: Rectified = False,
    camera_id: CameraId = None,
    allow_unusual_camera: AllowUnusualCamera = False,
    bit_depth: BitDepth = None,
    models: Models = [],  # noqa: B006
    category: Annotated[
        str | None,
        Option(
            help="For an object with no mesh: bottle, bowl, camera, can, laptop, mug or any. Needs a box."
        ),
    ] = None,
    box: Annotated[
        list[str] | None,
        Option(metavar="X,Y,W,H", help="A box round the part. May be repeated.  [default: search]"),
    ] = None,
    mask: Annotated[Path | None, Option(help="A picture that is white where the part shows.")] = None,
    name: Annotated[str | None, Option(help="Which object to look for.  [default: all]")] = None,
    depth: Annotated[
        list[Path] | None, Option(help="A depth image aligned to the photo; one for each photo.")
    ] = None,
    depth_scale: Annotated[
        float | None, Option(metavar="MM", help="The millimetres for each stored value of depth.")
    ] = None,
    min_score: MinScore = None,
    near: Annotated[
        Path | None,
        Option(metavar="FILE", help="A 4×4. A symmetric part gets the equivalent pose nearest to it."),
    ] = None,
    settle: Annotated[
        bool | None, Option(help="Let parts that stand on one table correct each other's distance.")
    ] = None,
    base_paths: BaseFromCams = None,
    symmetry: Symmetry = "auto",
    weights: Weights = None,
    stage: Stage = "refined",
    diffusion_steps: DiffusionSteps = 1,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of text.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder for JSON files and overlays.")
    ] = None,
    strip: Annotated[
        bool, Option("--strip", help="Also draw the crop, its latent and the pure object.")
    ] = False,
    glb: Annotated[
        bool, Option("--glb", help="Also write a 3D scene of the camera and the posed meshes.")
    ] = False,
    overwrite: OverwriteResults = False,
    **mesh: Any,
) -> None:
    """Estimate the pose of every instance in each photo. With no camera, EXIF's focal length is used."""
    from purepose.checking import checked_photo
    from purepose.files.atomic import wrap_write_errors, write_atomically
    from purepose.files.cameras import Cameras
    from purepose.files.figures import encode_figure
    from purepose.files.images import load_image, pictures_in, read_depth
    from purepose.files.poses import csv_header, csv_row, read_pose, with_base
    from purepose.files.result_files import check_result_paths
    from purepose.loading import load
    from purepose.result_words import describe_results

    check_overwrite_applies(overwrite, output)
    if output is None:
        reject_options({"--strip": strip, "--glb": glb}, "requires an output directory: give -o")
    if as_json and as_csv:
        raise InputError("give --json or --csv, not both")
    if category is not None:
        reject_options(
            {
                "--glb": glb,
                "--near": near,
                "--settle" if settle else "--no-settle": settle is not None,
                "--name": name is not None and category.strip().lower() not in ("any", name),
            },
            "is for an object with a mesh, not for --category",
        )
        reject_options({"--base-from-cam": base_paths and not depth}, "with --category requires --depth")
    else:
        check_unit_applies(models, mesh)
    check_stage_options(
        stage, settle=bool(settle), has_depth=bool(depth), diffusion_steps=diffusion_steps, has_strip=strip
    )
    images, depths = (
        [each for path in paths for each in (pictures_in(path) if path.is_dir() else [path])]
        for paths in (images, depth or [])
    )
    _check_depth(depths, depth_scale, len(images))
    stems, suffixes = _distinct_stems(images), ["pose.json", "overlay.png"]
    suffixes += ["strip.png"] * strip + ["scene.glb"] * glb
    if output is not None:
        input_paths = [*images, *depths, *models, *(camera_files or []), *(base_paths or []), mask, near]
        output_paths = [output / f"{stem}.{suffix}" for stem in stems for suffix in suffixes]
        check_result_paths(_COMMAND_NAME, output_paths, filter(None, input_paths), overwrite)
    read_cameras = partial(
        Cameras,
        fov=fov,
        rescales=rescale_camera,
        rectified=rectified,
        camera_id=camera_id,
        allow_unusual=allow_unusual_camera,
    )
    resolvers = _read_per_image("--camera", camera_files, read_cameras, len(images))
    bases = _read_per_image(
        "--base-from-cam", base_paths, lambda path: read_pose(path) if path else None, len(images)
    )
    detections = _detections(box or [], mask, name)
    choices: dict[str, Any] = (
        {} if category is not None else {"names": name, "near": near and read_pose(near)}
    )
    if settle is not None:
        choices["settle"] = settle
    options = mesh | {
        "symmetry": symmetry,
        "weights": weights,
        "stage": stage,
        "diffusion_steps": diffusion_steps,
    }
    loaded = cache(lambda: load(models, category=category, **options))  # type: ignore[arg-type]
    failed = False

    def report(error: InputError) -> None:
        """One bad photo does not cost the others."""
        nonlocal failed
        typer.echo(f"error: {error}", err=True)
        failed = True

    if as_csv:
        typer.echo(csv_header(bool(base_paths)))
    for path, stem, depth_path, cameras, base in zip_longest(images, stems, depths, resolvers, bases):
        converter = create_bit_depth_converter(bit_depth, path)
        try:
            photo = load_image(path, converter)
            camera = cameras.of(path, (photo.shape[1], photo.shape[0]))
            with naming(path):
                checked_photo(photo, camera)
            metres = read_depth(depth_path, depth_scale) if depth_path and depth_scale else None
        except InputError as error:
            report(error)
            continue
        estimator: Any = loaded()  # Not before, since onboarding takes a while.
        try:
            with naming(path):
                found = estimator.estimate(photo, camera, detections, metres, min_score, **choices)
        except InputError as error:
            report(error)
            continue
        objects = [with_base(each.as_dict(), base) for each in found]
        line = json.dumps({"image": str(path), "objects": objects})
        if output is not None:
            contents = {"pose.json": f"{line}\n".encode()}
            contents["overlay.png"] = encode_figure(estimator.overlay(photo, camera, found), _COMMAND_NAME)
            if strip and found:
                contents["strip.png"] = encode_figure(estimator.strip(photo, camera, found), _COMMAND_NAME)
            elif strip:  # An earlier run's strip would contradict this result.
                with wrap_write_errors(strip_path := output / f"{stem}.strip.png"):
                    strip_path.unlink(missing_ok=True)
            if glb:
                contents["scene.glb"] = estimator.scene(photo, camera, found)
            for ending, content in contents.items():
                write_atomically(output / f"{stem}.{ending}", content)
            typer.echo(
                f"Wrote {', '.join(str(output / f'{stem}.{ending}') for ending in contents)}", err=True
            )
        if as_csv:
            typer.echo(
                "".join(f"{csv_row(str(path), each, bool(base_paths))}\n" for each in objects), nl=False
            )
        else:
            typer.echo(line if as_json else describe_results(path, found, base))
    if failed:
        raise typer.Exit(2)


def _read_per_image[Value](
    option: str, paths: list[Path] | None, read_file: Callable[[Path | None], Value], image_count: int
) -> list[Value]:
    """Return a value for each image, from an option that is absent, given once, or given for each image."""
    if not paths or len(paths) == 1:
        return [read_file(paths[0] if paths else None)] * image_count
    if len(paths) != image_count:
        raise InputError(
            f"give {option} once, or once for each image: there are {len(paths)} for {image_count}"
        )
    return list(map(read_file, paths))


def _check_depth(paths: list[Path], scale: float | None, photos: int) -> None:
    if not paths and scale is not None:
        raise InputError("--depth-scale needs a --depth file")
    if paths and len(paths) != photos:
        raise InputError(f"give --depth once for each photo: there are {len(paths)} for {photos}")
    if paths and not (scale and 0 < scale < math.inf):
        raise InputError(
            "give --depth-scale, the millimetres for each stored value: 1 for mm, 1000 for metres"
        )


def _detections(boxes: list[str], mask_path: Path | None, name: str | None) -> list[Detection] | None:
    from purepose.files.images import read_mask
    from purepose.geometry.box import Box
    from purepose.pipeline import Detection

    if mask_path is None and not boxes:
        return None
    mask = None if mask_path is None else read_mask(mask_path)
    if mask is not None and not mask.any():
        raise InputError(f"{mask_path}: the mask is black all over")
    if mask is not None and not boxes:
        return [Detection(Box.around_mask(mask), name, mask)]
    return [
        Detection(Box.from_values(text.strip("()[] ").replace(",", " ").split()), name, mask)
        for text in boxes
    ]


def _distinct_stems(paths: list[Path]) -> list[str]:
    """Names for the outputs, numbered where photos from several folders share one."""
    shared = max(Counter(path.stem.casefold() for path in paths).values()) > 1
    return [f"{number}-{path.stem}" if shared else path.stem for number, path in enumerate(paths, 1)]
