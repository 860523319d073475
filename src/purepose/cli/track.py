"""purepose track"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from purepose.cli.input_options import check_overwrite_applies, check_unit_applies, create_bit_depth_converter
from purepose.cli.options import (
    AllowUnusualCamera,
    AsJson,
    BaseFromCam,
    BitDepth,
    CameraFile,
    CameraId,
    Fov,
    MinScore,
    Models,
    OverwriteResults,
    Rectified,
    Rescales,
    Symmetry,
    Weights,
    reads_meshes,
)
from purepose.cli.stop_signals import StopSignals
from purepose.errors import InputError, naming

if TYPE_CHECKING:
    from purepose.files.cameras import Cameras
    from purepose.files.track_recorder import TrackRecorder
    from purepose.files.videos import Frame
    from purepose.geometry.camera import Camera
    from purepose.geometry.pose import Pose
    from purepose.tracking.tracker import Lost, Tracked, Tracker


@reads_meshes
def track(
    source: Annotated[
        str,
        Argument(metavar="VIDEO|DIR|INDEX", help="A video file, a folder of frames, or a camera's number."),
    ],
    models: Models,
    camera_file: CameraFile = None,
    fov: Fov = None,
    rescale_camera: Rescales = False,
    rectified: Rectified = False,
    camera_id: CameraId = None,
    allow_unusual_camera: AllowUnusualCamera = False,
    bit_depth: BitDepth = None,
    base_from_cam: BaseFromCam = None,
    min_score: MinScore = None,
    search_every: Annotated[int, Option(help="Frames between searches for further instances.")] = 100,
    symmetry: Symmetry = "auto",
    weights: Weights = None,
    as_json: AsJson = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder for the JSON lines and an overlay video.")
    ] = None,
    overwrite: OverwriteResults = False,
    **mesh: Any,
) -> None:
    """Track every instance through a video. Ctrl-C or a signal ends the run and keeps the finished frames."""
    from purepose.files.cameras import Cameras
    from purepose.files.poses import read_pose, with_base
    from purepose.files.result_files import check_result_paths
    from purepose.files.track_recorder import TrackRecorder
    from purepose.files.videos import open_footage
    from purepose.loading import load
    from purepose.tracking.tracker import Tracker

    check_overwrite_applies(overwrite, output)
    check_unit_applies(models, mesh)
    stem = Path(source).resolve().stem
    paths = [] if output is None else [output / f"{stem}.track.jsonl", output / f"{stem}.overlay.mp4"]
    check_result_paths("track", paths, [Path(source)], overwrite)
    if camera_file is None and fov is None:
        raise InputError("give --camera with a calibration, or --fov to guess one")
    cameras = Cameras(
        camera_file,
        fov,
        rescale_camera,
        rectified=rectified,
        camera_id=camera_id,
        allow_unusual=allow_unusual_camera,
    )
    base = read_pose(base_from_cam) if base_from_cam else None
    frame_rate, frames = open_footage(source, cameras.size, create_bit_depth_converter(bit_depth, source))
    estimator = load(models, **mesh, symmetry=symmetry, weights=weights)
    create_tracker = partial(Tracker, estimator, min_score=min_score, search_every=search_every)
    results = enumerate(_track_frames(frames, Path(source).is_dir(), cameras, create_tracker))
    recorder = TrackRecorder(paths[0], paths[1], frame_rate) if paths else None
    with StopSignals() as signals, ExitStack() as resources, suppress(KeyboardInterrupt):
        resources.callback(frames.close)
        if recorder:
            resources.callback(_close_recorder, recorder, paths)
        while True:
            with signals.allow_interrupts():
                if (result := next(results, None)) is None:
                    break
                index, (frame, camera, estimates, lost) = result
                record = {
                    "image": frame.origin,
                    "frame": index,
                    "time": frame.time,
                    "objects": [with_base(estimate.as_dict(), base) for estimate in estimates],
                    "lost": [lost_track._asdict() for lost_track in lost],
                }
                line = json.dumps(record)
            if recorder:
                recorder.write_frame(line, estimator.overlay(frame.image, camera, estimates))
            with signals.allow_interrupts():  # A stalled pipe blocks this write.
                typer.echo(
                    line if as_json else f"{frame.time:.3f} s: {_format_tracks(estimates, lost, base)}"
                )
    if signals.exit_status:
        raise typer.Exit(signals.exit_status)


def _track_frames(
    frames: Iterable[Frame], is_directory: bool, cameras: Cameras, create_tracker: Callable[[Camera], Tracker]
) -> Iterator[tuple[Frame, Camera, list[Tracked], list[Lost]]]:
    first_camera = None
    for frame in frames:
        camera = cameras.of(Path(frame.origin) if is_directory else None, frame.image.shape[1::-1])
        if first_camera is None:
            first_camera, tracker = camera, create_tracker(camera)
        with naming(Path(frame.origin)):
            if camera != first_camera:
                raise InputError("its size or camera differs from the first frame's; tracking requires one")
            estimates = tracker.update(frame.image)
        yield frame, camera, estimates, tracker.lost


def _close_recorder(recorder: TrackRecorder, paths: list[Path]) -> None:
    try:
        recorder.close()
    finally:
        if recorder.frame_count:
            written_paths = " and ".join(str(path) for path in paths if path.exists())
            with suppress(OSError):  # After SIGHUP, stderr may be a closed terminal.
                typer.echo(f"Wrote {recorder.frame_count} frames to {written_paths}", err=True)


def _format_tracks(estimates: list[Tracked], lost: list[Lost], base_from_cam: Pose | None) -> str:
    def format_position(pose: Pose) -> str:
        return " ".join(f"{value:.4f}" for value in pose.translation) + " m"

    descriptions = [
        f"{estimate.label} at {format_position(estimate.cam_from_obj)}"
        + (
            f", in the base at {format_position(base_from_cam @ estimate.cam_from_obj)}"
            if base_from_cam
            else ""
        )
        for estimate in estimates
    ]
    descriptions += [f"{lost_track.name} #{lost_track.id} lost" for lost_track in lost]
    return "; ".join(descriptions) or "nothing found"
