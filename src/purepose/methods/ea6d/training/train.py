"""Training of EA6D and its detector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from purepose.datasets.bop import BopDataset
from purepose.detection.box_coding import DIAMETER_RANGE_PIXELS
from purepose.evaluation.synthetic import CORRECT_MSSD, PRECISE_MSSD, EvaluationSample, compute_recall
from purepose.geometry.part import Part, check_part_names
from purepose.io.pretrained import find_weights
from purepose.methods.ea6d.storage import Ea6dGraphs
from purepose.methods.ea6d.training.bop_sampler import BopSampler
from purepose.methods.ea6d.training.detector_network import DetectorNetwork
from purepose.methods.ea6d.training.detector_recipe import DETECTOR_BUDGET_FRACTION, make_detector_stage
from purepose.methods.ea6d.training.joint_recipe import JointRecipe
from purepose.methods.ea6d.training.network import Ea6d
from purepose.methods.ea6d.training.onnx_graphs import export_detector, export_graphs, wrap_torch_networks
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.staged_recipe import StagedRecipe
from purepose.methods.ea6d.training.validation import Validator, render_worst_cases, summarise_results
from purepose.methods.interface import TrainRequest
from purepose.model_file import ModelFile
from purepose.networks.backbone import validate_backbone_name
from purepose.networks.quantisation import quantise_convolutions
from purepose.networks.settings import PRESETS, Settings
from purepose.parts.description import describe_part
from purepose.parts.mesh_io import read_part
from purepose.parts.symmetry_mode import assign_symmetries
from purepose.rendering.drawing import make_image_grid
from purepose.runtime.inference import Network, OnnxNetwork
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.samples import Sample
from purepose.training.budget import TrainingBudget
from purepose.training.loop import TrainingStage
from purepose.training.report import render_report
from purepose.training.results import TrainingResult
from purepose.training.run import TrainingOptions, TrainingRun, make_options, resolve_preset

RECIPES: dict[str, type[JointRecipe | StagedRecipe]] = {"joint": JointRecipe, "staged": StagedRecipe}
_METRIC_DESCRIPTION = (
    f"A pose is right when no point of the part is off by {CORRECT_MSSD} diameters, "
    f"and precise under {PRECISE_MSSD}."
)

DEFAULT_MINUTES_PER_PART = 15
DEFAULT_DATASET_FRACTION = 0.5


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
    settings = resolve_preset(request.preset, PRESETS, Settings)
    train_detector = request.train_detector
    steps = request.steps
    if request.backbone is not None:
        backbone = request.backbone.removeprefix("timm/")
        validate_backbone_name(backbone)
        settings = replace(settings, trunk=backbone)
    if request.minutes is None and steps is None and settings.usual_steps:
        steps = round(settings.usual_steps / (1 - DETECTOR_BUDGET_FRACTION * train_detector))
    stage_count = 2 + (settings.recipe == "staged") + train_detector
    default_minutes = settings.usual_minutes or DEFAULT_MINUTES_PER_PART * len(request.mesh_paths)
    budget = TrainingBudget(request.minutes, steps, default_minutes, stage_count, request.start_time)
    parts = [read_part(path, **request.mesh_options) for path in request.mesh_paths]
    check_part_names([part.name for part in parts])
    parts = [assign_symmetries(part, request.symmetry) for part in parts]
    bop_sampler = None
    if request.dataset_directory is not None:
        bop_sampler = BopSampler(BopDataset(request.dataset_directory, request.split), parts)
    dataset_fraction = request.dataset_fraction or DEFAULT_DATASET_FRACTION
    return train_ea6d(parts, settings, train_detector, budget, options, bop_sampler, dataset_fraction)


def train_ea6d(
    parts: list[Part],
    settings: Settings,
    train_detector: bool,
    budget: TrainingBudget,
    options: TrainingOptions,
    bop_sampler: BopSampler | None = None,
    dataset_fraction: float = 0.0,
) -> TrainingResult:
    dataset_key = bop_sampler and (bop_sampler.fingerprint, dataset_fraction)
    run = TrainingRun(options, budget, parts, (settings, train_detector, dataset_key))
    state, device = run.state, options.device
    find_pretrained = partial(find_backbone_weights, settings, run, options)
    for part in parts:
        options.console.print(describe_part(part))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        network = Ea6d(settings, len(parts), find_pretrained(settings.trunk))
        detector = (
            DetectorNetwork(settings, len(parts), find_pretrained(settings.detector_trunk))
            if train_detector
            else None
        )
    networks = torch.nn.ModuleList([network, detector] if detector else [network])
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    backgrounds = Backgrounds(options.sample_seed, options.background_images)
    sampler = TrainingSampler(
        parts, settings, options.sample_seed, backgrounds, bop_sampler, dataset_fraction
    )
    ea6d_fraction = 1 - DETECTOR_BUDGET_FRACTION if detector else 1
    stages: list[TrainingStage] = [*RECIPES[settings.recipe](network, sampler, ea6d_fraction, device).stages]
    if detector:
        stages.append(make_detector_stage(detector, sampler, settings.scene_batch_size, device))
    samples = [sampler.generate_sample(sample_index)[0] for sample_index in range(48)]
    validator = Validator(parts, settings, options.seed, budget)

    def validate() -> tuple[float, float]:
        estimator = validator.build_estimator(wrap_torch_networks(network))
        return _compute_recalls(validator.run_periodic_evaluation(estimator, state.step))

    def finalise_run() -> TrainingResult:
        graphs = export_graphs(network)
        detector_graph = export_detector(detector) if detector else None
        if settings.rounds_trunk:
            calibration_crops = np.array([sample.image for sample in samples])
            graphs["condition"] = quantise_convolutions(graphs["condition"], calibration_crops)
        onnx_networks: dict[str, Network] = {name: OnnxNetwork(graph) for name, graph in graphs.items()}
        onnx_detector = OnnxNetwork(detector_graph) if detector_graph else None
        estimator = validator.build_estimator(onnx_networks, onnx_detector)
        detected = validator.run_detection_evaluation(estimator, state.step) if detector else []
        if detected:
            options.console.print(
                f"With no boxes, it finds {sum(detected)} of {len(detected)} parts in held-out scenes."
            )
        results = validator.run_final_evaluation(estimator, state.step)
        state.validations.append((state.step, *_compute_recalls(results)))
        summaries = [summarise_results(part.name, results) for part in parts]
        training_record = run.build_training_record(settings, summaries)
        method_data = Ea6dGraphs(
            graphs,
            settings.crop_size,
            settings.crop_padding,
            training_record,
            detector_graph,
            DIAMETER_RANGE_PIXELS,
        )
        report_html = render_report(
            state, summaries, _METRIC_DESCRIPTION, render_worst_cases(results), make_sample_grid(samples)
        )
        return run.save_model(ModelFile(parts, method_data), summaries, report_html)

    run.train_stages(networks, stages, make_sample_grid(samples), validate)
    return options.process_group.run_and_broadcast(finalise_run)


def find_backbone_weights(
    settings: Settings, run: TrainingRun, options: TrainingOptions, name: str
) -> Path | None:
    """Return the path of the pretrained weights. Return None if unused, or if the run is resumed."""
    return (
        find_weights(f"timm/{name}", options.weights_directory)
        if settings.pretrained and not run.checkpoint
        else None
    )


def make_sample_grid(samples: Sequence[Sample]) -> np.ndarray:
    """Return an image grid of each sample's crop beside its pure render."""
    return make_image_grid([np.hstack([sample.image, sample.pure]) for sample in samples], 6)


def _compute_recalls(results: list[EvaluationSample]) -> tuple[float, float]:
    return compute_recall(results, CORRECT_MSSD), compute_recall(results, PRECISE_MSSD)
