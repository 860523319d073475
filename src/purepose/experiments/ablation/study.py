"""The ablation study: train each variant for equal steps, and score it at several reverse step counts."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from timeit import repeat

import numpy as np
import torch

from purepose.datasets.bop import BopDataset, BopGroundTruth, is_visible
from purepose.errors import InputError
from purepose.evaluation.bop_score import score_poses
from purepose.experiments.ablation.variants import VARIANTS, VariantNetwork
from purepose.geometry.camera import Camera
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part
from purepose.io.images import read_image
from purepose.methods.ea6d.site import decode_site
from purepose.methods.ea6d.training.joint_recipe import get_joint_learning_rates, make_short_vae_stage
from purepose.methods.ea6d.training.losses import build_symmetry_table
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import make_crop_loader
from purepose.methods.ea6d.training.train import find_backbone_weights, make_sample_grid
from purepose.networks.settings import Settings
from purepose.synthesis.backgrounds import Backgrounds
from purepose.training.budget import TrainingBudget
from purepose.training.loop import TrainingStage
from purepose.training.run import TrainingOptions, TrainingRun

REVERSE_STEPS = 1, 5, 10, 20, 100
_INFERENCE_BATCH_SIZE = 25


@dataclass(frozen=True)
class AblationResult:
    """`add` is ADD(-S) and `ar2` is AR2, in percent. `milliseconds` is the network's latency for one crop."""

    variant: str
    dataset: str
    reverse_steps: int
    crops: int
    add: float
    ar2: float
    milliseconds: float


@dataclass(frozen=True, eq=False)
class LabelledCrop:
    ground_truth: BopGroundTruth
    part_index: int
    camera: Camera
    crop: Crop
    image: np.ndarray


def run_study(
    parts: list[Part],
    datasets: Sequence[BopDataset],
    variant_names: Sequence[str],
    settings: Settings,
    steps: int,
    subset_size: int,
    options: TrainingOptions,
) -> Iterator[AblationResult]:
    """Yield scores for one reverse step on all crops, and for each step count on `subset_size` crops.

    Existing runs in the directory `options.output_path` are resumed or reused.
    """
    if unknown_names := set(variant_names) - set(VARIANTS):
        raise InputError(f"'{unknown_names.pop()}' is not a variant: use {', '.join(VARIANTS)}")
    crops_by_dataset = [_load_crops(dataset, parts, settings) for dataset in datasets]
    for name in variant_names:
        options.console.print(f"Variant {name}")
        network = _train_variant(
            name, parts, settings, steps, replace(options, output_path=options.output_path / name)
        )
        if not options.process_group.is_main_process:
            continue
        for dataset, all_crops in zip(datasets, crops_by_dataset, strict=True):
            subset_indices = np.random.default_rng(0).permutation(len(all_crops))[:subset_size]
            subset = [all_crops[index] for index in subset_indices]
            step_counts = REVERSE_STEPS if network.variant.process.is_iterative else (1,)
            evaluations = [(all_crops, 1), *((subset, step_count) for step_count in step_counts)]
            for selected_crops, step_count in evaluations:
                add, ar2 = _score_crops(network, dataset, parts, selected_crops, step_count)
                yield AblationResult(
                    name,
                    dataset.name,
                    step_count,
                    len(selected_crops),
                    add,
                    ar2,
                    _measure_milliseconds(network, subset[0], step_count),
                )


def _train_variant(
    name: str, parts: list[Part], settings: Settings, steps: int, options: TrainingOptions
) -> VariantNetwork:
    run = TrainingRun(
        options, TrainingBudget(None, steps, 0, 2, time.monotonic()), parts, (settings, name, steps)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        network = VariantNetwork(
            VARIANTS[name],
            settings,
            len(parts),
            find_backbone_weights(settings, run, options, settings.trunk),
        )
    network.to(options.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    sampler = TrainingSampler(parts, settings, options.sample_seed, Backgrounds(options.sample_seed))
    batch_loader = make_crop_loader(sampler, settings.batch_size)
    compute_losses = partial(network.compute_losses, build_symmetry_table(parts).to(options.device))
    stages = [TrainingStage(name, 1, get_joint_learning_rates(network.ea6d), batch_loader, compute_losses)]
    if network.variant.has_vae:
        stages.insert(0, make_short_vae_stage(network.ea6d.vae, 0.08, batch_loader))
    run.train_stages(
        network,
        stages,
        make_sample_grid([sampler.generate_sample(sample_index)[0] for sample_index in range(12)]),
    )
    return network.eval()


def _load_crops(dataset: BopDataset, parts: list[Part], settings: Settings) -> list[LabelledCrop]:
    """Crop at the ground-truth boxes, so that the scores do not depend on a detector."""
    object_ids, labelled_crops = dataset.resolve_object_ids([part.name for part in parts]), []
    dataset.require_gt_info()
    for image_id in dataset.image_ids:
        instances = [
            instance
            for instance in dataset.read_ground_truth(image_id)
            if instance.object_id in object_ids and is_visible(instance)
        ]
        if not instances:
            continue
        image = read_image(dataset.get_image_path(image_id))
        camera = dataset.get_camera(image_id, *image.shape[1::-1])
        for ground_truth in instances:
            box = ground_truth.visible_box
            if not box or min(box[2:]) <= 0:
                continue
            crop = Crop.from_box(box, camera, settings.crop_size, settings.crop_padding)
            part_index, crop_image = object_ids.index(ground_truth.object_id), crop.warp_image(image, camera)
            labelled_crops.append(LabelledCrop(ground_truth, part_index, camera, crop, crop_image))
    if not labelled_crops:
        raise InputError(f"{dataset.split}: no image there shows these objects")
    return labelled_crops


def _predict_crops(
    network: VariantNetwork, labelled_crops: Sequence[LabelledCrop], step_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    device = next(network.parameters()).device
    for batch in batched(labelled_crops, _INFERENCE_BATCH_SIZE, strict=False):
        crops = torch.tensor(np.array([labelled_crop.image for labelled_crop in batch]), device=device)
        outputs = network(
            crops,
            torch.tensor([labelled_crop.part_index for labelled_crop in batch], device=device),
            step_count,
        )
        yield from zip(*(output.double().cpu().numpy() for output in outputs), strict=True)


def _score_crops(
    network: VariantNetwork,
    dataset: BopDataset,
    parts: list[Part],
    labelled_crops: list[LabelledCrop],
    step_count: int,
) -> tuple[float, float]:
    poses = [
        labelled_crop.crop.crop_from_cam.inverse()
        @ decode_site(*prediction, parts[labelled_crop.part_index].mesh, labelled_crop.crop.camera)
        for labelled_crop, prediction in zip(
            labelled_crops, _predict_crops(network, labelled_crops, step_count), strict=True
        )
    ]
    scores = score_poses(
        dataset,
        [
            (labelled_crop.camera, labelled_crop.ground_truth, pose)
            for labelled_crop, pose in zip(labelled_crops, poses, strict=True)
        ],
    )
    return scores["add"], scores["ar2"]


def _measure_milliseconds(network: VariantNetwork, labelled_crop: LabelledCrop, step_count: int) -> float:
    return 1000 * min(
        repeat(lambda: list(_predict_crops(network, [labelled_crop], step_count)), number=1, repeat=3)
    )
