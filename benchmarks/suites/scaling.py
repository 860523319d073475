"""Time each command and public call on a small input and on one ten times as large.

demo_directory has the files of `purepose example` and the README's support.pose. With filters, only cases
whose label contains one of them run. Commands run in this process, so times exclude Python's start-up.
"""

import io
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import trimesh

import purepose
from benchmarks.metrics import time_call
from benchmarks.public_data import DATA_DIRECTORY
from benchmarks.report import Report
from purepose.app.job import JobRunner, Request
from purepose.cli.main import app
from purepose.io.images import read_image, write_png
from purepose.io.video_writer import open_video_writer
from purepose.methods.registry import read_model
from purepose.model_file import write_model
from purepose.synthesis.examples import EXAMPLE_CAMERA, render_example_image

REAL275_DIRECTORY = DATA_DIRECTORY / "real275"

type Workload = Callable[[], object]


def prepare_command(*arguments: object) -> Workload:
    """Callable arguments are evaluated on each run, which gives each run a new output path."""

    def run_command() -> None:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            app([str(value() if callable(value) else value) for value in arguments], standalone_mode=False)

    return run_command


class WorkloadFactory:
    """Builds the inputs of each case. `scale` multiplies the size of the input."""

    def __init__(self, demo_directory: Path, temporary_directory: Path) -> None:
        self.demo_directory, self._temporary_directory = demo_directory, temporary_directory
        self.model_path, self.image_path = demo_directory / "support.pose", demo_directory / "photo.png"
        self._box = render_example_image()[1]
        self._datasets: dict[int, Path] = {}

    @cached_property
    def estimator(self) -> purepose.Estimator:
        return purepose.load(self.model_path)

    def create_path(self, name: str = "") -> Path:
        return Path(tempfile.mkdtemp(dir=self._temporary_directory), name)

    def resize_example(self, megapixels: int) -> tuple[np.ndarray, purepose.Camera]:
        size = round(1000 * megapixels**0.5)
        return cv2.resize(read_image(self.image_path), (size, size)), EXAMPLE_CAMERA.resized(size, size)

    def scale_box(self, camera: purepose.Camera) -> np.ndarray:
        return np.multiply(self._box, camera.width / EXAMPLE_CAMERA.width)

    def write_image(self, megapixels: int) -> Path:
        write_png(path := self.create_path("photo.png"), self.resize_example(megapixels)[0])
        return path

    def write_mesh(self, scale: int) -> tuple[object, ...]:
        """Write a deformed sphere of 20,000 × `scale` triangles, and return its command-line arguments."""
        sphere = trimesh.creation.uv_sphere(count=[round(72 * scale**0.5)] * 2)
        sphere.vertices *= (
            40 + 6 * np.sin(sphere.vertices @ [[3, 1], [2, -4], [1, 2]] + 1).sum(axis=1)[:, None]
        )
        sphere.export(path := self.create_path("scan.stl"))
        return path, "--unit", "mm"

    def write_video(self, frame_count: int) -> Path:
        image = read_image(self.image_path)
        with open_video_writer(path := self.create_path("clip.mp4"), 30, *image.shape[1::-1]) as write_frame:
            for index in range(frame_count):
                write_frame(np.roll(image, round(60 * np.sin(index / 20)), axis=1))
        return path

    def write_board_images(self, count: int) -> Path:
        prepare_command("calibrate", "--board", path := self.create_path("board.png"))()
        board, rng, directory = (
            cv2.resize(read_image(path), (400, 550)),
            np.random.default_rng(0),
            self.create_path(),
        )
        intrinsics = np.array([[1000, 0, 640], [0, 1000, 480], [0, 0, 1]])
        for index in range(count):
            rotation = cv2.Rodrigues(rng.normal(0, 0.3, 3))[0]
            extrinsics = np.column_stack([rotation[:, :2], (0, 0, 900) - rotation[:, :2] @ (200, 275)])
            write_png(
                directory / f"{index}.png", cv2.warpPerspective(board, intrinsics @ extrinsics, (1280, 960))
            )
        return directory

    def get_dataset(self, frame_count: int) -> Path:
        if frame_count not in self._datasets:
            mesh_path, root = self.demo_directory / "support.stl", self.create_path("dataset")
            purepose.render(mesh_path, root, unit="mm", up="z", split="test", frames=frame_count, quiet=True)
            self._datasets[frame_count] = root
        return self._datasets[frame_count]

    def write_bop_model(self, part_count: int) -> Path:
        """Write the demo's model with `part_count` copies of its part, named as BOP objects."""
        model = read_model(self.model_path)
        parts = [replace(model.parts[0], name=f"obj_{index + 1:06d}") for index in range(part_count)]
        write_model(path := self.create_path("parts.pose"), replace(model, parts=parts))
        return path

    def write_bop_results(self, frame_count: int) -> Path:
        self.prepare_bop_predict(frame_count, path := self.create_path("results.csv"))()
        return path

    def write_nocs_results(self, scale: int) -> Path:
        prepare_command("nocs", "predict", REAL275_DIRECTORY, "-o", path := self.create_path("nocs.jsonl"))()
        text, key = path.read_text(), '"objects": ['
        objects = text.partition(key)[2].rpartition("]}")[0] + ", "
        path.write_text(text.replace(key, key + objects * (scale - 1)))
        return path

    def write_nocs_frames(self, scale: int) -> Path:
        shutil.copytree(REAL275_DIRECTORY, root := self.create_path("real275"))
        for path in list(root.glob("**/*0000*")):
            for index in range(1, scale):
                shutil.copy(path, path.with_name(path.name.replace("0000", f"{index:04d}")))
        return root

    def prepare_bop_predict(self, frame_count: int, output: object) -> Workload:
        root, model_path = self.get_dataset(frame_count), self.write_bop_model(1)
        return prepare_command("bop", "predict", root, "--object", model_path, "--true-boxes", "-o", output)

    def prepare_app_job(self, scale: int) -> Workload:
        run_job, image_path = JobRunner(self.create_path()), str(self.write_image(scale))
        fov_degrees = np.degrees(2 * np.arctan(EXAMPLE_CAMERA.width / 2 / EXAMPLE_CAMERA.fx))
        request = Request((str(self.model_path),), "mm", image_path, None, False, fov_degrees, ())
        return lambda: run_job(request, lambda stage, fraction: None)

    def prepare_estimate(self, scale: int) -> Workload:
        image, camera = self.resize_example(scale)
        self.estimator.estimate(image, camera, min_score=0)  # Warm-up.
        return lambda: self.estimator.estimate(image, camera)

    def prepare_drawing(self, draw: Callable[..., object], scale: int) -> Workload:
        image, camera = self.resize_example(scale)
        estimates = self.estimator.estimate(image, camera, min_score=0)[:1]
        return lambda: draw(image, camera, estimates)

    def prepare_box_estimate(self, box_count: int) -> Workload:
        image, boxes = (
            read_image(self.image_path),
            np.random.default_rng(0).normal(self._box, 3, (box_count, 4)),
        )
        return lambda: self.estimator.estimate(image, EXAMPLE_CAMERA, boxes)

    def prepare_depth_estimate(self, scale: int) -> Workload:
        image, camera = self.resize_example(scale)
        depth, box = np.full(image.shape[:2], 0.36), self.scale_box(camera)
        return lambda: self.estimator.estimate(image, camera, [box], depth)

    def prepare_category_estimate(self, scale: int) -> Workload:
        (image, camera), estimator = self.resize_example(scale), purepose.load(category="mug")
        return lambda: estimator.estimate(image, camera, [self.scale_box(camera)])

    def prepare_tracking(self, scale: int) -> Workload:
        image, camera = self.resize_example(scale)
        tracker = purepose.Tracker(self.estimator, camera, min_score=0.2)
        tracker.update(image)
        return lambda: [tracker.update(image) for _ in range(20)]


def build_cases(factory: WorkloadFactory) -> dict[str, Callable[[int], Workload]]:
    """Map each label to a function from the input's scale `n` to the workload."""
    options = (
        "--object",
        factory.model_path,
        "--camera",
        factory.demo_directory / "camera.json",
        "--rescale-camera",
    )

    def defer_path(name: str = "") -> Callable[[], Path]:
        return lambda: factory.create_path(name)

    def prepare_with_output(output_name: str, *arguments: object) -> Workload:
        return prepare_command(*arguments, "-o", defer_path(output_name))

    return {
        "estimate -o, 1 megapixel": lambda n: prepare_with_output(
            "", "estimate", factory.write_image(n), *options
        ),
        "estimate, 2 images": lambda n: prepare_command("estimate", *[factory.image_path] * 2 * n, *options),
        "track -o, 30 frames": lambda n: prepare_with_output(
            "", "track", factory.write_video(30 * n), *options
        ),
        "inspect -o, 20,000 triangles": lambda n: prepare_with_output(
            "a.png", "inspect", *factory.write_mesh(n)
        ),
        "calibrate, 10 images": lambda n: prepare_with_output(
            "a.json", "calibrate", factory.write_board_images(10 * n)
        ),
        "render, 2 frames": lambda n: prepare_with_output(
            "dataset", "render", *factory.write_mesh(1), "--frames", 2 * n
        ),
        "bop predict, 3 images": lambda n: factory.prepare_bop_predict(3 * n, defer_path("a.csv")),
        "bop score, 3 images": lambda n: prepare_command(
            "bop", "score", factory.get_dataset(3 * n), factory.write_bop_results(3 * n)
        ),
        "nocs score, 5 estimates": lambda n: prepare_command(
            "nocs", "score", REAL275_DIRECTORY, factory.write_nocs_results(n)
        ),
        "nocs predict, 1 frame": lambda n: prepare_with_output(
            "a.jsonl", "nocs", "predict", factory.write_nocs_frames(n)
        ),
        "export, 1 part": lambda n: prepare_with_output("graphs", "export", factory.write_bop_model(n)),
        "app job, 1 megapixel": factory.prepare_app_job,
        "shapes, 2 per category": lambda n: prepare_command("shapes", defer_path("shapes"), "--count", 2 * n),
        "Estimator.estimate, 1 megapixel": factory.prepare_estimate,
        "Estimator.estimate, 3 boxes": lambda n: factory.prepare_box_estimate(3 * n),
        "Estimator.estimate, depth, 1 megapixel": factory.prepare_depth_estimate,
        "CategoryEstimator.estimate, 1 megapixel": factory.prepare_category_estimate,
        "Estimator.overlay, 1 megapixel": lambda n: factory.prepare_drawing(factory.estimator.overlay, n),
        "Estimator.strip, 1 megapixel": lambda n: factory.prepare_drawing(factory.estimator.strip, n),
        "Estimator.scene, 1 megapixel": lambda n: factory.prepare_drawing(factory.estimator.scene, n),
        "Tracker.update × 20, 1 megapixel": factory.prepare_tracking,
        "onboard, 20,000 triangles": lambda n: prepare_with_output(
            "a.pose", "onboard", *factory.write_mesh(n)
        ),
        "train --steps 12, 20,000 triangles": lambda n: prepare_with_output(
            "a.pose", "train", *factory.write_mesh(n), "--steps", 12
        ),
    }


def run_suite(report: Report, demo_directory: Path, filters: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for label, prepare_workload in build_cases(WorkloadFactory(demo_directory, Path(directory))).items():
            if filters and not any(text in label for text in filters):
                continue
            # The first run loads compiled code. A second onboarding would only read the cache.
            repeat_count = 1 if label.startswith(("onboard", "train")) else 2
            workload = prepare_workload(1)
            small_seconds = min(time_call(workload)[1] for _ in range(repeat_count))
            report.record(
                label, small_seconds=small_seconds, large_seconds=time_call(prepare_workload(10))[1]
            )
