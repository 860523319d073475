"""Training of DISP6D on a set of shapes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from purepose.errors import InputError, Parameter
from purepose.features.dinov2 import DINOV2, find_encoder_weights, load_encoder
from purepose.geometry.pose import normalise_vectors
from purepose.methods.disp6d.category_retrieval import CORRECT_ROTATION_DEGREES
from purepose.methods.disp6d.model import CROP_PADDING
from purepose.methods.disp6d.storage import Disp6dGraphs, ShapeLibrary
from purepose.methods.disp6d.training.network import Disp6d
from purepose.methods.disp6d.training.onnx_graphs import export_disp6d
from purepose.methods.disp6d.training.recipe import Disp6dRecipe, Prototypes
from purepose.methods.disp6d.training.sampler import ShapeBatch, ShapeSampler
from purepose.methods.disp6d.training.shape_dataset import TrainingShape, read_shapes
from purepose.methods.interface import TrainRequest
from purepose.model_file import ModelFile
from purepose.networks import disp6d_settings
from purepose.networks.dinov2 import PatchTokens
from purepose.networks.disp6d_settings import Disp6dSettings
from purepose.parts.mesh_io import list_set_options
from purepose.rendering.drawing import make_image_grid
from purepose.synthesis.backgrounds import Backgrounds
from purepose.training.batches import BatchLoader, move_to_device
from purepose.training.budget import TrainingBudget
from purepose.training.loop import TrainingStage
from purepose.training.optimiser import OptimiserConfig
from purepose.training.report import render_report
from purepose.training.results import TrainingResult, ValidationSummary
from purepose.training.run import TrainingOptions, TrainingRun, make_options, resolve_preset

STORED_ROTATION_COUNT = 768  # Reference rotations in the model file.
PRECISE_DEGREES = 10
MAX_VALIDATION_BATCHES = 4
_METRIC_DESCRIPTION = (
    f"A rotation is right within {CORRECT_ROTATION_DEGREES}°, and precise within {PRECISE_DEGREES}°. "
    "Without categories, it is retrieved among the templates of one batch."
)

DEFAULT_MINUTES = 60


def train_from_request(request: TrainRequest) -> TrainingResult:
    options = make_options(
        request.output_path,
        request.seed,
        request.device,
        request.backgrounds,
        request.weights_directory,
        request.overwrite,
        request.quiet,
    )
    set_options = list_set_options(request.mesh_options)
    set_options += ["dataset"] * (request.dataset_directory is not None)
    set_options += ["trunk"] * (request.backbone is not None)
    if unsupported := [option for option in set_options if option not in ("unit", "up")]:
        raise InputError(t"{Parameter(unsupported[0])} is for {Parameter('method', 'ea6d')}")
    budget = TrainingBudget(request.minutes, request.steps, DEFAULT_MINUTES, 1, request.start_time)
    settings = resolve_preset(request.preset, disp6d_settings.PRESETS, Disp6dSettings)
    shapes = read_shapes(request.mesh_paths, request.mesh_options.get("up"))
    return train_disp6d(shapes, settings, budget, options)


class _Disp6dValidationSummary(ValidationSummary):
    advice = "Train for longer, or on more shapes."


def train_disp6d(
    shapes: list[TrainingShape], settings: Disp6dSettings, budget: TrainingBudget, options: TrainingOptions
) -> TrainingResult:
    categories, seed, device = [shape.category for shape in shapes], options.seed, options.device
    run = TrainingRun(options, budget, [shape.part for shape in shapes], (settings, categories))
    category_names = sorted(set(filter(None, categories)))
    category_description = f"of {', '.join(category_names)}" if category_names else "with no categories"
    options.console.print(f"{len(shapes)} shapes, {category_description}.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Disp6d(settings, bool(category_names))
        prototypes = Prototypes(len(shapes), settings.prototype_memory, settings.prototype_spread)
    networks = torch.nn.ModuleList([network, prototypes])
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    # On a CPU, the quantised backbone runs in the sampler. On a GPU, it runs on each batch.
    run_backbone_on_gpu = settings.has_trunk and device.type == "cuda"
    encoder = load_encoder() if settings.has_trunk and not run_backbone_on_gpu else None
    backbone = (
        _load_torch_backbone(options.weights_directory, device)
        if run_backbone_on_gpu
        else torch.nn.Identity()
    )
    recipe = Disp6dRecipe(network, prototypes, shapes, backbone, device)
    sample_seed = options.sample_seed
    sampler = ShapeSampler(
        shapes, Backgrounds(sample_seed, options.background_images), settings, sample_seed, encoder
    )
    validation_sampler = ShapeSampler(
        shapes, Backgrounds(seed + 1, generated_count=16), replace(settings, rivals=1), seed + 1, encoder
    )
    get_validation_batch = cache(
        BatchLoader(validation_sampler.get_sample_arrays, ShapeBatch, settings.batch_size).get_batch
    )

    def compute_errors() -> np.ndarray:
        batch_count = np.clip(run.state.step // 200, 1, MAX_VALIDATION_BATCHES)
        return np.concatenate(
            [
                recipe.compute_rotation_errors(move_to_device(get_validation_batch(index), device))
                for index in range(batch_count)
            ]
        )

    def validate() -> tuple[float, float]:
        return _compute_recalls(compute_errors())

    learning_rates = dict.fromkeys(networks, settings.rate)
    stage = TrainingStage(
        "DISP6D",
        1,
        learning_rates,
        sampler.make_batch_loader(),
        recipe.compute_losses,
        is_validated=True,
        optimiser_config=OptimiserConfig(settings.uses_muon),
    )
    sample_grid = make_image_grid(
        [_make_preview(*sampler.render_sample(5 * index)[:2]) for index in range(36)], 6
    )
    run.train_stages(networks, [stage], sample_grid, validate)

    def finalise_run() -> TrainingResult:
        networks.eval()
        final_errors = compute_errors()
        summary = _Disp6dValidationSummary(
            ", ".join(category_names) or "all shapes", len(final_errors), *_compute_recalls(final_errors)
        )
        run.state.validations.append((run.state.step, summary.right, summary.precise))
        shape_library = (
            _build_shape_library(shapes, settings, prototypes, recipe.reference_rotations)
            if category_names
            else None
        )
        backbone_id = DINOV2 if settings.has_trunk else None
        training_record = run.build_training_record(settings, [summary])
        example_batch = move_to_device(get_validation_batch(0), device)
        graphs = export_disp6d(network, backbone(example_batch.inputs[:2, 0]))
        method_data = Disp6dGraphs(
            graphs, settings.crop_size, backbone_id, training_record, shape_library, CROP_PADDING
        )
        return run.save_model(
            ModelFile([], method_data),
            [summary],
            render_report(run.state, [summary], _METRIC_DESCRIPTION, "", sample_grid),
        )

    return options.process_group.run_and_broadcast(finalise_run)


def _load_torch_backbone(weights_directory: Path | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    module = PatchTokens(
        DINOV2.name, DINOV2.crop_size, DINOV2.blocks, find_encoder_weights(weights_directory)
    )
    module.to(device).eval().requires_grad_(False)
    return lambda crops: module(crops).unflatten(1, module.model.patch_embed.grid_size).half()


def _compute_recalls(errors: np.ndarray) -> tuple[float, float]:
    return float(np.mean(errors < CORRECT_ROTATION_DEGREES)), float(np.mean(errors < PRECISE_DEGREES))


def _make_preview(crops: np.ndarray, target_images: np.ndarray) -> np.ndarray:
    return np.hstack([crops[0], cv2.resize(target_images[:3].transpose(1, 2, 0), crops.shape[1:3])])


def _build_shape_library(
    shapes: list[TrainingShape], settings: Disp6dSettings, prototypes: Prototypes, rotations: np.ndarray
) -> ShapeLibrary:
    return ShapeLibrary(
        [shape.part.name for shape in shapes],
        [str(shape.category) for shape in shapes],
        settings.harmonics,
        settings.depth_distance,
        normalise_vectors(prototypes.sums.cpu().numpy()).astype(np.float32),
        np.array([shape.part.mesh.extents for shape in shapes]),
        _sample_farthest_rotations(rotations, STORED_ROTATION_COUNT),
    )


def _sample_farthest_rotations(rotations: np.ndarray, count: int) -> np.ndarray:
    """Select `count` of `rotations` by farthest point sampling."""
    flattened, selected_indices = rotations.reshape(-1, 9), [0]
    max_similarity = flattened @ flattened[0]
    while len(selected_indices) < count:
        selected_indices.append(int(max_similarity.argmin()))
        max_similarity = np.maximum(max_similarity, flattened @ flattened[selected_indices[-1]])
    return rotations[selected_indices]
