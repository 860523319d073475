import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from filelock import FileLock
from scipy.spatial.transform import Rotation

import purepose
from benchmarks.fixtures.meshes import make_keyed_shaft
from benchmarks.fixtures.videos import AnimatedMesh, render_video
from purepose import Camera, Pose
from purepose.cli.main import main
from purepose.networks.settings import PRESETS, Settings
from purepose.parts.mesh_io import encode_stl
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import EXAMPLE_CAMERA

CAMERA = Camera(572, 573, 325, 242, 640, 480)
CAMERAS = [
    CAMERA,
    Camera(572, 573, 325, 242, 640, 480, (-0.25, 0.08, 0.001, -0.002, 0.01)),
    Camera(400, 401, 325, 242, 640, 480, (0.03, -0.01, 0.002, 0.0), fisheye=True),
]
TINY_SETTINGS = Settings(
    crop_size=64,
    batch_size=4,
    pretrained=False,
    rounds_trunk=False,
    trunk_frozen=(),
    scene_size=96,
    scene_batch_size=2,
)
NARROW_PAPER_SETTINGS = replace(
    PRESETS["paper"],
    vae_widths=(8, 8, 16),
    vae_blocks=1,
    trunk="swin_tiny_patch4_window7_224",
    trunk_levels=(0, 1),
    pretrained=False,
    encoder_widths=(16, 32),
    encoder_blocks=(1, 1),
    decoder_widths=(16, 32),
    noise_decoder_widths=(16, 32),
    dense_widths=(16, 32),
    time_width=16,
    pose_width=16,
)
# These files are scheduled early, in this order, so that no worker starts a long one at the end of the run.
SLOW_FILES = "test_onboarding.py", "test_lmo_accuracy.py", "test_category_estimation.py", "test_app.py"
# The pytest-xdist workers occupy the cores, and idle OpenMP threads busy-wait.
os.environ["OMP_NUM_THREADS"] = "1"


def sample_pose(rng, distance=0.5, max_offset=0.1):
    return Pose(Rotation.random(rng=rng).as_matrix(), [*rng.uniform(-max_offset, max_offset, 2), distance])


def render_test_image(mesh, poses):
    """Render one instance of `mesh` at each of `poses` with `EXAMPLE_CAMERA`."""
    background = Backgrounds(104, generated_count=1).sample_patch(
        np.random.default_rng(3), EXAMPLE_CAMERA.width
    )
    return next(
        render_video(1, EXAMPLE_CAMERA, background, [AnimatedMesh(mesh, [pose] * 2) for pose in poses])
    )[0]


def run_cli(*arguments, cwd="."):
    """Run `purepose ARGUMENTS` in this process, which avoids the import time."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with (
        chdir(cwd),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        patch("sys.argv", _build_command_line(arguments)[2:]),
    ):
        try:
            main()
        except SystemExit as system_exit:
            status = system_exit.code
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def run_cli_subprocess(*arguments, cwd=None):
    return subprocess.run(
        _build_command_line(arguments), capture_output=True, text=True, cwd=cwd, check=False
    )


def _build_command_line(arguments):
    return [sys.executable, "-m", "purepose", *map(str, arguments)]


def _requires_trained_model(item):
    """Return whether `item` requests the fixture, directly or by a parameter that names it."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "trained_model_path" in item.fixturenames or parameters.get("estimator") == "trained_model_path"


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the markers in its own implementation of this hook.
def pytest_collection_modifyitems(items):
    """Group the tests for pytest-xdist, and schedule the longest groups first.

    One worker trains the model and runs the tests that require it. The other tests are grouped by file, so
    that module-scoped fixtures are built once.
    """
    priorities = {group: index for index, group in enumerate(("trained_model", *SLOW_FILES))}
    groups = {item: "trained_model" if _requires_trained_model(item) else item.path.name for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: priorities.get(groups[item], len(priorities)))


def build_once(directory, build):
    """Return `directory`, which the first worker to request it fills by calling `build(directory)`."""
    marker_path = directory.with_suffix(".complete")
    with FileLock(directory.with_suffix(".lock")):
        if not marker_path.exists():
            shutil.rmtree(directory, ignore_errors=True)  # The output of a failed build.
            directory.mkdir()
            build(directory)
            marker_path.touch()
    return directory


@pytest.fixture(params=range(5))
def rng(request):
    """Parametrise a property test over five seeds."""
    return np.random.default_rng(request.param)


@pytest.fixture(scope="session")
def shared_directory(request, tmp_path_factory):
    """The temporary directory that all workers of this run share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if hasattr(request.config, "workerinput") else base_directory


@pytest.fixture(scope="session", autouse=True)
def cache_directory(shared_directory):
    """Isolate the tests from the user's cache."""
    (directory := shared_directory / "cache").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PUREPOSE_CACHE", str(directory))
        yield directory


@pytest.fixture(scope="session")
def data_directory():
    if "PUREPOSE_DATA" not in os.environ:
        pytest.skip("PUREPOSE_DATA is not set")
    return Path(os.environ["PUREPOSE_DATA"])


@pytest.fixture(scope="session")
def example_directory(shared_directory):
    def write_example(directory):
        assert run_cli("example", directory).returncode == 0

    return build_once(shared_directory / "example", write_example)


@pytest.fixture(scope="session")
def dataset_directory(example_directory, shared_directory):
    """A BOP dataset with the example part as object 1, six training images and three test images."""

    def render_splits(directory):
        options = {"unit": "mm", "up": "z", "min_visible": 0.8, "quiet": True}
        for split, frame_count in ("train_pbr", 6), ("test", 3):
            purepose.render(
                example_directory / "support.stl", directory, split=split, frames=frame_count, **options
            )

    return build_once(shared_directory / "dataset", render_splits)


@pytest.fixture(scope="session")
def first_estimate_result(example_directory, shared_directory):
    """The output of the README's first `estimate` command, which onboards the example part into the cache."""

    def run_estimate(directory):
        options = "--object", "support.stl", "--unit", "mm", "--camera", "camera.json", "--json", "--strip"
        result = run_cli_subprocess("estimate", "photo.png", *options, "-o", "out", cwd=example_directory)
        assert result.returncode == 0, result.stderr
        (directory / "result.json").write_text(json.dumps(vars(result)))

    path = build_once(shared_directory / "first_estimate", run_estimate) / "result.json"
    return subprocess.CompletedProcess(**json.loads(path.read_text()))


@pytest.fixture(scope="session")
def onboarded_model_path(example_directory, first_estimate_result, shared_directory):
    """A model file with the example part and a keyed shaft."""

    def onboard_parts(directory):
        (directory / "shaft.stl").write_bytes(encode_stl(make_keyed_shaft(), "mm"))
        mesh_paths = example_directory / "support.stl", directory / "shaft.stl"
        result = run_cli("onboard", *mesh_paths, "--unit", "mm", "-o", directory / "both.pose")
        assert result.returncode == 0, result.stderr

    return build_once(shared_directory / "onboarded", onboard_parts) / "both.pose"


@pytest.fixture(scope="session")
def trained_model_path(example_directory):
    """The output of the README's `train` command. Only the worker of the group `trained_model` runs it."""
    options = "--unit", "mm", "--up", "z", "--steps", 180, "-o", "support.pose"
    result = run_cli_subprocess("train", "support.stl", *options, cwd=example_directory)
    assert result.returncode == 0, result.stderr
    return example_directory / "support.pose"
