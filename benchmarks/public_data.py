"""The public data in $PUREPOSE_DATA."""

import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np

import purepose
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import read_detections
from purepose.io.images import read_backgrounds, read_image
from purepose.synthesis.backgrounds import Backgrounds

# The placeholder keeps the suites importable; the command line checks the variable before a suite runs.
DATA_DIRECTORY = Path(os.environ.get("PUREPOSE_DATA", "$PUREPOSE_DATA"))
LMO_DIRECTORY, COCO_DIRECTORY = DATA_DIRECTORY / "lmo", DATA_DIRECTORY / "photos"
LMO_CAMERA, LMO_DETECTIONS = LMO_DIRECTORY / "camera.json", LMO_DIRECTORY / "detections.json"
CAT_AND_DRILLER = [LMO_DIRECTORY / f"models/obj_{object_id:06d}.ply" for object_id in (6, 8)]
TEST_ENVIRONMENTS = "lebombo", "st_fagans_interior", "potsdamer_platz", "forest_slope"

type EstimateInput = tuple[np.ndarray, purepose.Camera, purepose.Detection]


def get_hdri_paths(names: Iterable[str]) -> list[Path]:
    return [DATA_DIRECTORY / f"hdri/{name}_512.hdr" for name in names]


def load_coco_backgrounds() -> Backgrounds:
    return Backgrounds(0, read_backgrounds(COCO_DIRECTORY), generated_count=0)


def iterate_lmo_inputs(names: Container[str]) -> Iterator[EstimateInput]:
    """Yield the image, camera and highest-scoring detection of each detected LM-O target in `names`."""
    dataset = BopDataset(LMO_DIRECTORY)
    detections = sorted(read_detections(LMO_DETECTIONS), key=lambda detection: detection.score)
    best_boxes = {(detection.image_id, detection.object_id): detection.box for detection in detections}
    for image_id, targets in dataset.get_targets().items():
        image, camera = read_image(dataset.get_image_path(image_id)), dataset.get_camera(image_id, 640, 480)
        for instance in dataset.read_ground_truth(image_id):
            name, key = f"obj_{instance.object_id:06d}", (image_id, instance.object_id)
            if name in names and instance.object_id in targets and key in best_boxes:
                yield image, camera, purepose.Detection(best_boxes[key], name)
