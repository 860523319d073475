"""Options that several subcommands take."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Models = Annotated[
    list[Path],
    Option("--object", metavar="FILE", help="A .pose file, or a mesh to onboard. May be repeated."),
]
Stage = Annotated[
    Literal["direct", "pnp", "refined"],
    Option(help="Stop at the paper's direct pose, after PnP, or after refinement."),
]
DiffusionSteps = Annotated[
    int, Option(help="Reverse steps that make the latent for the direct pose and the strip.")
]
_CAMERA_HELP = "A calibration from OpenCV, ROS, Kalibr, RealSense, MATLAB, BOP, COLMAP or Open3D, or 3×3."
CameraFile = Annotated[Path | None, Option("--camera", help=_CAMERA_HELP)]
CameraFiles = Annotated[
    list[Path] | None, Option("--camera", help=f"{_CAMERA_HELP} Once, or once for each image.")
]
CameraId = Annotated[
    str | None, Option(metavar="ID", help="Which of the calibration file's cameras to use, such as cam0.")
]
Rectified = Annotated[
    bool, Option("--rectified", help="The images are rectified: use the calibration's projection matrix P.")
]
AllowUnusualCamera = Annotated[
    bool, Option("--allow-unusual-camera", help="Accept an implausible focal length or principal point.")
]
BitDepth = Annotated[
    int | None,
    Option(metavar="BITS", help="Significant bits in 16-bit images.  [default: the file's, or inferred]"),
]
Fov = Annotated[
    float | None, Option(metavar="DEGREES", help="Guess the camera from its view across the width.")
]
Rescales = Annotated[bool, Option("--rescale-camera", help="The pictures were scaled since the calibration.")]
BaseFromCam = Annotated[
    Path | None, Option(metavar="FILE", help="A 4×4 in metres. Poses are given in that base frame too.")
]
BaseFromCams = Annotated[
    list[Path] | None,
    Option(
        "--base-from-cam",
        metavar="FILE",
        help="A 4×4 in metres. Poses are given in that base frame too. Once, or once for each image.",
    ),
]
OverwriteResults = Annotated[
    bool, Option("--overwrite", help="Replace output files that are not this command's earlier results.")
]
MinScore = Annotated[
    float | None, Option(help="Leave out poses less likely than this to be right.  [default: 0.5]")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Meshes = Annotated[
    list[Path], Argument(metavar="MESH...", help="STL, OBJ, PLY, OFF, glTF, 3MF or STEP files.")
]
Output = Annotated[Path, Option("--output", "-o", help="The .pose file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Up = Annotated[str | None, Option(help="The meshes' axis that usually points up, such as z or -y.")]
Symmetry = Annotated[
    Literal["auto", "near", "none"],
    Option(
        help="Which poses of a mesh count as the same: those of its exact symmetries, near ones too, or none."
    ),
]
Minutes = Annotated[
    float | None, Option(help="Length of the whole run.  [default: the preset's; 15 a mesh for compact]")
]
Steps = Annotated[int | None, Option(help="Optimiser steps, in place of --minutes.")]
Trunk = Annotated[str | None, Option(help="Another timm model of the family of the preset's trunk.")]
Seed = Annotated[int, Option(min=0, help="Decides everything that is random.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.  [default: cuda if there is one]")]
Weights = Annotated[
    Path | None, Option(metavar="FOLDER", help="Take pretrained weights from here, not from Hugging Face.")
]

_MESH_OPTIONS = {
    "unit": Annotated[
        str | None, Option(help="The meshes' unit: mm, cm, m or in. STEP and 3MF have their own.")
    ],
    "length": Annotated[
        str | None,
        Option(help="In place of a unit, the longest distance across, as 120mm; or z=80mm along z."),
    ],
    "up": Up,
    "body": Annotated[str | None, Option(help="The name of one body of an assembly.")],
    "colour": Annotated[
        str | None, Option(help="auto, file, none, or the real part's, such as red or c8a032.")
    ],
    "finish": Annotated[str | None, Option(help="The real part's: matte, glossy or metal.  [default: any]")],
}


def reads_meshes[Command: Callable[..., None]](command: Command) -> Command:
    """Give a command the options of `files.meshes.MeshOptions`, which reach it as `**mesh`."""
    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _MESH_OPTIONS.items()
    ]
    declared: Any = command
    declared.__signature__ = inspect.Signature([*own, *added])
    return command
