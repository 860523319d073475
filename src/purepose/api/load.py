"""`purepose.load`: build an estimator from model files and meshes."""

from collections.abc import Callable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, overload

from purepose.detection.appearance import AppearanceModel, load_or_fit_appearance
from purepose.detection.heatmap import HeatmapDetector
from purepose.errors import InputError, Parameter
from purepose.features.dinov2 import DINOV2, load_encoder
from purepose.features.encoder import ImageEncoder
from purepose.geometry.part import check_part_names
from purepose.io.paths import PathsLike, as_paths
from purepose.methods.disp6d.category_estimator import CategoryEstimator
from purepose.methods.disp6d.model import CATEGORIES_MODEL_PATH, open_disp6d
from purepose.methods.disp6d.storage import Disp6dGraphs
from purepose.methods.interface import LoadOptions, Method
from purepose.methods.registry import METHODS, read_model, read_model_with_method
from purepose.methods.templates.onboarding import onboard_parts
from purepose.methods.templates.storage import TemplateModelData
from purepose.model_file import ModelFile
from purepose.parts.mesh_io import MeshOptions, check_mesh_options_apply, list_set_options, read_part
from purepose.parts.scene_parser import MESH_SUFFIXES
from purepose.parts.symmetry_mode import SymmetryMode
from purepose.pipeline.estimator import Estimator, PipelineStage
from purepose.pipeline.interfaces import Detector, HypothesisGenerator

MAX_DIFFUSION_STEPS = 1000
_MODELS, _CATEGORY = Parameter("models"), Parameter("category")


@overload
def load(
    models: PathsLike | None = None, *, category: str, weights: str | PathLike[str] | None = None
) -> CategoryEstimator: ...


@overload
def load(
    models: PathsLike,
    *,
    symmetry: SymmetryMode = "auto",
    weights: str | PathLike[str] | None = None,
    stage: PipelineStage = "refined",
    diffusion_steps: int = 1,
    quiet: bool = False,
    **mesh: Unpack[MeshOptions],
) -> Estimator: ...


def load(
    models: PathsLike | None = None,
    *,
    category: str | None = None,
    symmetry: SymmetryMode = "auto",
    weights: str | PathLike[str] | None = None,
    stage: PipelineStage = "refined",
    diffusion_steps: int = 1,
    quiet: bool = False,
    **mesh: Unpack[MeshOptions],
) -> Estimator | CategoryEstimator:
    """Return an estimator for the objects in `models` (`.pose` files and meshes), or for a `category`.

    A mesh is onboarded with `symmetry` and the `mesh` options, or read from the cache. `stage` stops the
    pipeline at the paper's "direct" pose or at "pnp". `diffusion_steps` is EA6D's number of reverse steps.
    A category, or "any", uses the bundled network, unless `models` names another. `weights` has no effect.
    """
    if not 1 <= diffusion_steps <= MAX_DIFFUSION_STEPS:
        raise InputError(
            f"the diffusion steps must be from 1 to {MAX_DIFFUSION_STEPS}, not {diffusion_steps}"
        )
    paths = [] if models is None else as_paths(models)
    get_encoder = cache(load_encoder)
    set_options = list_set_options(mesh) + ["symmetry"] * (symmetry != "auto")
    if category is not None:
        set_options += ["stage"] * (stage != "refined") + ["diffusion_steps"] * (diffusion_steps != 1)
        if set_options:
            raise InputError(t"{Parameter(set_options[0])} is for an object with a mesh, not for {_CATEGORY}")
        return _load_category_estimator(paths or [CATEGORIES_MODEL_PATH], category, get_encoder)
    if not paths:
        raise InputError(t"give {_MODELS} with a .pose file or a mesh, or give {_CATEGORY}")
    meshes = [read_part(path, **mesh) for path in paths if path.suffix.lower() in MESH_SUFFIXES]
    files = [
        (path, *read_model_with_method(path)) for path in paths if path.suffix.lower() not in MESH_SUFFIXES
    ]
    for path, model, _ in files:
        if not model.parts:
            advice = t". Give {_CATEGORY}, or give it to {Parameter('encoder', prefix='onboard')}"
            raise InputError(t"{path}: this network holds no object{advice}")
    check_part_names(
        [part.name for part in meshes] + [part.name for _, model, _ in files for part in model.parts]
    )
    check_mesh_options_apply(paths, [option for option in set_options if option != "unit"])
    if diffusion_steps != 1 and not any(method.name == "ea6d" for _, _, method in files):
        raise InputError(
            t"{Parameter('diffusion_steps')} applies only to a .pose file that was trained with EA6D"
        )
    if meshes:
        parts, codebooks = onboard_parts(meshes, symmetry, get_encoder, quiet)
        files.append((paths[0], ModelFile(parts, TemplateModelData(DINOV2, codebooks)), METHODS["templates"]))
    return _build_estimator(files, LoadOptions(get_encoder, diffusion_steps), stage, quiet)


def _load_category_estimator(
    paths: list[Path], category: str, get_encoder: Callable[[], ImageEncoder]
) -> CategoryEstimator:
    path, *other_paths = paths
    model_data = None if other_paths or path.suffix.lower() in MESH_SUFFIXES else read_model(path).method
    if not (isinstance(model_data, Disp6dGraphs) and model_data.shape_library):
        raise InputError(
            t"{path}: with {_CATEGORY}, {_MODELS} must be one network that was trained on categories"
        )
    return CategoryEstimator(open_disp6d(model_data, path, get_encoder), model_data.shape_library, category)


def _build_estimator(
    files: list[tuple[Path, ModelFile[Any], Method[Any]]],
    options: LoadOptions,
    stage: PipelineStage,
    quiet: bool,
) -> Estimator:
    """The heatmap detector covers every part that has no detector of its method."""
    generators: list[HypothesisGenerator] = []
    detectors: list[Detector] = []
    appearances: dict[str, AppearanceModel] = {}
    heatmap_parts = {part.name: part for _, model, _ in files for part in model.parts}
    for method in METHODS.values():
        if models := [(path, model) for path, model, file_method in files if file_method is method]:
            loaded = method.load(models, options)
            generators += loaded.generators
            detectors += loaded.detectors
            appearances |= loaded.appearances
            for name in loaded.detected_names:
                del heatmap_parts[name]

    @cache
    def get_appearance(name: str) -> AppearanceModel:
        return appearances.get(name) or load_or_fit_appearance(
            heatmap_parts[name], options.get_encoder, quiet
        )

    detectors.append(HeatmapDetector(list(heatmap_parts), options.get_encoder, get_appearance))
    return Estimator(generators, detectors, stage)
