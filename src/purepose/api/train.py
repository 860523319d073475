"""`purepose.train`: train a `.pose` file from meshes."""

import time
from os import PathLike
from pathlib import Path
from typing import Unpack

from purepose.errors import InputError, Parameter
from purepose.io.images import read_backgrounds
from purepose.io.paths import PathsLike, as_paths
from purepose.methods.interface import TrainRequest
from purepose.methods.registry import METHODS
from purepose.networks.disp6d_settings import Disp6dSettings
from purepose.networks.settings import Settings
from purepose.parts.mesh_io import MeshOptions
from purepose.parts.symmetry_mode import SymmetryMode
from purepose.training.results import TrainingResult


def train(
    meshes: PathsLike,
    output: str | PathLike[str],
    *,
    symmetry: SymmetryMode = "auto",
    minutes: float | None = None,
    steps: int | None = None,
    method: str = "ea6d",
    preset: str | Settings | Disp6dSettings = "compact",
    trunk: str | None = None,
    detector: bool = True,
    dataset: str | PathLike[str] | None = None,
    split: str = "train_pbr",
    dataset_share: float | None = None,
    backgrounds: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    started: float | None = None,
    **mesh: Unpack[MeshOptions],
) -> TrainingResult:
    """Train on `meshes`, from synthetic renders or a BOP `dataset`. Repeat the call to resume a run.

    The options match `purepose train`. `minutes` counts from `started`, a `time.monotonic()` value.
    """
    paths, started = as_paths(meshes), started or time.monotonic()
    if dataset_share is not None and (dataset is None or not 0 < dataset_share <= 1):
        raise InputError(
            t"{Parameter('dataset_share')} needs a {Parameter('dataset')}, and must be above 0 and at most 1"
        )
    train_functions = {name: entry.train for name, entry in METHODS.items() if entry.train}
    if method not in train_functions:
        raise InputError(f"'{method}' is not a method: use {' or '.join(train_functions)}")
    request = TrainRequest(
        mesh_paths=paths,
        mesh_options=mesh,
        output_path=Path(output),
        symmetry=symmetry,
        minutes=minutes,
        steps=steps,
        preset=preset,
        backbone=trunk,
        train_detector=detector,
        dataset_directory=None if dataset is None else Path(dataset),
        split=split,
        dataset_fraction=dataset_share,
        backgrounds=[] if backgrounds is None else read_backgrounds(Path(backgrounds)),
        weights_directory=None if weights is None else Path(weights),
        seed=seed,
        device=device,
        overwrite=overwrite,
        quiet=quiet,
        start_time=started,
    )
    return train_functions[method](request)
