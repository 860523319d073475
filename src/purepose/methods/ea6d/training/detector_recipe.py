"""Detector training on full scenes: each cell of an instance regresses the instance's visible box."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from purepose.detection.box_coding import CELL_SIZE, encode_boxes
from purepose.geometry.box import Box
from purepose.methods.ea6d.training.detector_network import DetectorNetwork
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.synthesis.samples import MIN_VISIBLE_FRACTION
from purepose.synthesis.scenes import Scene
from purepose.training.batches import BatchLoader
from purepose.training.loop import TrainingStage
from purepose.training.optimiser import make_autocast

DETECTOR_BUDGET_FRACTION = 1 / 3
LEARNING_RATE, BACKBONE_LEARNING_RATE = 5e-3, 1e-3


class SceneBatch(NamedTuple):
    """Images and per-cell targets: the part index (−1 for background), encoded box and loss weight."""

    images: Tensor
    part_index: Tensor
    boxes: Tensor
    weights: Tensor


def make_detector_stage(
    network: DetectorNetwork, sampler: TrainingSampler, batch_size: int, device: torch.device
) -> TrainingStage[SceneBatch]:
    def get_sample_arrays(sample_index: int) -> list[np.ndarray]:
        return _build_targets(sampler.generate_scene(sample_index))

    def compute_losses(batch: SceneBatch, _: torch.Generator) -> dict[str, Tensor]:
        with make_autocast(device):
            logits, boxes = network(batch.images)
        class_targets = (
            batch.part_index[:, None] == torch.arange(logits.shape[1], device=device)[:, None, None]
        )
        cross_entropy = functional.binary_cross_entropy_with_logits(
            logits, class_targets.float(), reduction="none"
        )
        foreground_weights = batch.weights * (batch.part_index >= 0)
        total_weight = foreground_weights.sum() + 10
        return {
            "presence": (cross_entropy.sum(dim=1) * batch.weights).sum() / total_weight,
            "boxes": 2 * ((boxes - batch.boxes).abs().sum(dim=1) * foreground_weights).sum() / total_weight,
        }

    learning_rates = dict.fromkeys(network.children(), LEARNING_RATE) | {
        network.backbone: BACKBONE_LEARNING_RATE
    }
    return TrainingStage(
        "Detector",
        1.0,
        learning_rates,
        BatchLoader(get_sample_arrays, SceneBatch, batch_size),
        compute_losses,
    )


def _build_targets(scene: Scene) -> list[np.ndarray]:
    grid_size = len(scene.image) // CELL_SIZE
    part_index = np.full((grid_size, grid_size), -1, np.int64)
    boxes = np.zeros((grid_size, grid_size, 4), np.float32)
    weights = np.ones((grid_size, grid_size), np.float32)
    max_coverage = np.zeros((grid_size, grid_size), np.float32)
    for instance in scene.instances:
        coverage = cv2.resize(
            instance.visible_mask.astype(np.float32), (grid_size, grid_size), interpolation=cv2.INTER_AREA
        )
        # The threshold is relative, because a thin part fills no cell.
        assigned = coverage > np.maximum(max_coverage, 0.3 * coverage.max())
        max_coverage[assigned] = coverage[assigned]
        if instance.visible_fraction < MIN_VISIBLE_FRACTION:  # Too occluded to recognise, but not background.
            part_index[assigned], weights[assigned] = -1, 0
        elif assigned.any():
            boxes[assigned] = encode_boxes(
                np.argwhere(assigned)[:, ::-1], Box.from_mask(instance.visible_mask)
            )
            # Upweight small instances.
            part_index[assigned], weights[assigned] = instance.index, 5 / np.sqrt(assigned.sum() + 2)
    return [scene.image, part_index, boxes.transpose(2, 0, 1), weights]
