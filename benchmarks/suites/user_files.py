"""The cost of large inputs and long runs, and the pose's invariance to file formats.

demo_directory has the files of `purepose example`, and for `costs` the README's support.pose.
"""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import trimesh
from PIL import Image

import purepose
from benchmarks.processes import ProcessResult, run_purepose
from benchmarks.report import Report
from purepose.geometry.pose import Pose, compute_geodesic_angle
from purepose.io.images import read_image
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE, render_example_image

REQUIRES_DATA = False


def prepare_large_image(directory: Path) -> tuple[object, ...]:
    """Write a distorted 4000 × 3000 JPEG with an EXIF rotation, and return its arguments for `estimate`."""
    image_path, camera_path = directory / "large.jpg", directory / "large.json"
    if not image_path.exists():
        camera = purepose.Camera(4800, 4800, 1480, 2030, 3000, 4000, (-0.2, 0.05, 0, 0))
        coarse_camera = camera.resized(300, 400)
        coarse_map = EXAMPLE_CAMERA.project(coarse_camera.rays(coarse_camera.make_pixel_grid())).astype(
            np.float32
        )
        source, pixel_map = read_image(directory / "photo.png"), cv2.resize(coarse_map, (3000, 4000))
        image = cv2.remap(source, pixel_map, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
        exif = Image.Exif()
        exif[0x0112] = 6  # Orientation.
        Image.fromarray(np.rot90(image)).save(image_path, exif=exif, quality=92)
        camera_path.write_text(json.dumps(asdict(camera)))
    return image_path, "--camera", camera_path


def compare_poses(pose: Pose, reference: Pose) -> dict[str, float]:
    distance = np.linalg.norm(pose.translation - reference.translation)
    return {
        "degrees": np.degrees(compute_geodesic_angle(pose.rotation, reference.rotation)),
        "relative_translation": float(distance / np.linalg.norm(reference.translation)),
    }


def run_estimate(*arguments: object) -> tuple[Pose, ProcessResult]:
    process = run_purepose("estimate", *arguments, "--json")
    return Pose.from_matrix(json.loads(process.stdout)["objects"][0]["cam_from_obj"]), process


def compare_formats(report: Report, directory: Path) -> None:
    mesh = trimesh.load_mesh(directory / "support.stl")
    image_arguments = (
        directory / "photo.png",
        "--camera",
        directory / "camera.json",
        "--box",
        render_example_image()[1],
    )
    stl_arguments = "--object", directory / "support.stl", "--unit", "mm"
    reference, _ = run_estimate(*image_arguments, *stl_arguments)
    report.record("STL in mm, against the ground truth", **compare_poses(reference, EXAMPLE_POSE))
    offset = Pose(np.eye(3), (3, -2, 1))
    mesh.copy().apply_scale(0.001).apply_translation(offset.translation).export(directory / "far.glb")
    pose, _ = run_estimate(*image_arguments, "--object", directory / "far.glb")
    report.record("GLB in metres, 3.7 m from its origin", **compare_poses(pose @ offset, reference))
    pose, process = run_estimate(*prepare_large_image(directory), *stl_arguments)
    report.record(
        "12 megapixels, distorted and rotated, no box", **compare_poses(pose, reference), **process.usage
    )
    while (face_count := len(mesh.faces)) < 2_000_000:
        mesh = mesh.subdivide(None if face_count < 500_000 else range((2_000_002 - face_count) // 3))
    mesh.export(directory / "dense.stl")
    pose, process = run_estimate(*image_arguments, "--object", directory / "dense.stl", "--unit", "mm")
    report.record(f"{face_count:,} triangles", **compare_poses(pose, reference), **process.usage)


def read_resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def measure_costs(report: Report, directory: Path) -> None:
    model_path, image_path = directory / "support.pose", directory / "photo.png"
    large_arguments = "estimate", *prepare_large_image(directory), "--object", model_path
    commands: dict[str, tuple[object, ...]] = {
        "--help": ("--help",),
        "estimate": ("estimate", image_path, "--camera", directory / "camera.json", "--object", model_path),
        "estimate, 12 megapixels": large_arguments,
        "estimate, 12 megapixels, with an overlay": (*large_arguments, "-o", directory / "out"),
    }
    for label, arguments in commands.items():
        report.record(label, **min(run_purepose(*arguments) for _ in range(3)).usage)
    tracker, image = purepose.Tracker(purepose.load(model_path), EXAMPLE_CAMERA), read_image(image_path)
    start, resident_megabytes, pose_count = time.perf_counter(), [], 0
    for index in range(5001):
        is_blank = index % 1000 > 990
        frame = 0 * image if is_blank else np.roll(image, round(60 * np.sin(index / 40)), axis=1)
        pose_count += len(tracker.update(frame))
        if index % 1000 == 0:
            resident_megabytes.append(read_resident_megabytes())
    report.record(
        "tracking, 5,000 frames",
        pose_count=pose_count,
        wall_seconds=time.perf_counter() - start,
        resident_megabytes=resident_megabytes,
    )


def run_suite(report: Report, mode: Literal["costs", "formats"], demo_directory: Path) -> None:
    {"costs": measure_costs, "formats": compare_formats}[mode](report, demo_directory)
