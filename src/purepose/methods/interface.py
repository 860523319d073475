"""What a method provides to `load`, `onboard` and `train`, and the options that it receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from purepose.detection.appearance import AppearanceModel
from purepose.features.encoder import ImageEncoder
from purepose.geometry.part import Part
from purepose.model_file import MethodData, ModelArchive, ModelFile
from purepose.parts.mesh_io import MeshOptions
from purepose.parts.symmetry_mode import SymmetryMode
from purepose.pipeline.interfaces import Detector, HypothesisGenerator
from purepose.training.results import TrainingResult


@dataclass(frozen=True)
class LoadOptions:
    """`get_encoder` returns the shared DINOv2 encoder, and loads it on its first call."""

    get_encoder: Callable[[], ImageEncoder]
    diffusion_steps: int


@dataclass
class LoadedMethod:
    """`detectors` cover the parts in `detected_names`. The heatmap detector covers all other parts, and
    fits the appearance of any that is not in `appearances`."""

    generators: list[HypothesisGenerator] = field(default_factory=list)
    detectors: list[Detector] = field(default_factory=list)
    detected_names: set[str] = field(default_factory=set)
    appearances: dict[str, AppearanceModel] = field(default_factory=dict)


@dataclass(frozen=True)
class OnboardOptions:
    """`network_path` is the file that `--encoder` names, or None for the method's default network."""

    symmetry: SymmetryMode
    network_path: Path | None
    get_encoder: Callable[[], ImageEncoder]
    quiet: bool


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    """The arguments of `purepose.train`. A method raises InputError for those that do not apply to it."""

    mesh_paths: list[Path]
    mesh_options: MeshOptions
    output_path: Path
    symmetry: SymmetryMode
    minutes: float | None
    steps: int | None
    preset: object
    backbone: str | None
    train_detector: bool
    dataset_directory: Path | None
    split: str
    dataset_fraction: float | None
    backgrounds: list[np.ndarray]
    weights_directory: Path | None
    seed: int
    device: str | None
    overwrite: bool
    quiet: bool
    start_time: float


@dataclass(frozen=True)
class Method[Data: MethodData]:
    """A pose estimation method. `name` is its value of `--method`, and `encoder_name` that of `--encoder`.

    A model file belongs to the method whose `manifest_key` is in its manifest. `load` receives all of the
    method's files at once, so that they can share a network. `train` imports PyTorch only when it is called.
    """

    name: str
    manifest_key: str
    read: Callable[[ModelArchive], Data]
    load: Callable[[Sequence[tuple[Path, ModelFile[Data]]], LoadOptions], LoadedMethod]
    encoder_name: str | None = None
    onboard: Callable[[Sequence[Part], OnboardOptions], ModelFile[Data]] | None = None
    train: Callable[[TrainRequest], TrainingResult] | None = None
