"""DiverseScenes: LM-O's cat and driller, path-traced in four environments.

It also draws the latents of one pose in seven environments. Datasets and the model in output_directory are
reused.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

import purepose
from benchmarks.public_data import (
    CAT_AND_DRILLER,
    COCO_DIRECTORY,
    LMO_CAMERA,
    TEST_ENVIRONMENTS,
    get_hdri_paths,
)
from benchmarks.report import Report
from purepose.datasets.bop import BopDataset
from purepose.evaluation.bop_predict import get_ground_truth_boxes, predict_dataset
from purepose.evaluation.bop_score import score_results
from purepose.geometry.crop import Crop
from purepose.io.images import read_image, write_png
from purepose.methods.ea6d.model import Ea6dModel
from purepose.methods.registry import read_model
from purepose.rendering.drawing import draw_diagnostic_panel
from purepose.runtime.inference import OnnxNetwork

LATENT_ENVIRONMENTS = *TEST_ENVIRONMENTS, "dikhololo_night", "venice_sunset", "empty_warehouse_01"


def load_or_render_dataset(
    root: Path, environments: Sequence[str], frame_count: int, samples: int, backgrounds: Path | None = None
) -> BopDataset:
    if not (root / "test").exists():
        purepose.render(
            CAT_AND_DRILLER,
            root,
            unit="mm",
            up="z",
            environments=get_hdri_paths(environments),
            camera=purepose.Camera.from_file(LMO_CAMERA),
            distances=(0.6, 1.2),
            split="test",
            frames=frame_count,
            min_visible=0.7,
            samples=samples,
            backgrounds=backgrounds,
        )
    return BopDataset(root)


def evaluate_environments(report: Report, model_path: Path, dataset: BopDataset) -> None:
    for stage in "direct", "refined":
        results = predict_dataset(
            purepose.load(model_path, stage=stage), dataset, get_ground_truth_boxes(dataset), quiet=True
        )
        rows = [
            score_results(BopDataset(dataset.root, scene_ids=[index]), results).overall for index in range(4)
        ]
        for metric in "add", "ar2":
            values = [row[metric] for row in rows]
            by_environment = dict(zip(TEST_ENVIRONMENTS, values, strict=True))
            report.record(f"{stage}, {metric}", **by_environment, mean=np.mean(values), range=np.ptp(values))


def compare_latents(report: Report, model_path: Path, dataset: BopDataset, image_path: Path) -> None:
    """Draw the latents, and record their standard deviation across environments (root of the mean variance).

    The model's parts must be in ascending order of object id.
    """
    model_data = read_model(model_path).method
    networks = {name: OnnxNetwork(graph) for name, graph in model_data.graphs.items()}
    model, rows = Ea6dModel(networks, model_data.crop_size, model_data.crop_padding), []
    first_image_id = dataset.image_ids[0]
    camera = dataset.get_camera(first_image_id, 640, 480)
    for index, object_id in enumerate(sorted(dataset.get_targets()[first_image_id])):
        (instance,) = [
            instance
            for instance in dataset.read_ground_truth(first_image_id)
            if instance.object_id == object_id
        ]
        crop = Crop.from_box(instance.visible_box, camera, model.crop_size, model.crop_padding)
        crops = [
            crop.warp_image(read_image(dataset.get_image_path(image_id)), camera)
            for image_id in dataset.image_ids
        ]
        input_latents, outputs = networks["condition"](np.stack(crops))[0], model.predict(crops, index)
        generated_latents = np.array([output.latent for output in outputs])
        object_mask = cv2.resize(outputs[0].silhouette, generated_latents.shape[2:]) > 0.5
        for region, mask in ("all cells", np.ones_like(object_mask)), ("on the object", object_mask):
            report.record(
                f"object {object_id}, {region}",
                input_latent_sigma=np.sqrt(input_latents.var(axis=0)[:, mask].mean()),
                generated_latent_sigma=np.sqrt(generated_latents.var(axis=0)[:, mask].mean()),
            )
        pairs = zip(crops, generated_latents, strict=True)
        panels = (
            draw_diagnostic_panel(image, latent, model.decode_image(latent), 96) for image, latent in pairs
        )
        rows.append(np.hstack([np.vstack(np.hsplit(panel, 3)) for panel in panels]))
    write_png(image_path, np.vstack(rows))


def run_suite(report: Report, output_directory: Path, steps: int = 600, samples_per_pixel: int = 9) -> None:
    test_dataset = load_or_render_dataset(
        output_directory / "diverse", TEST_ENVIRONMENTS, 40, samples_per_pixel, COCO_DIRECTORY
    )
    latent_dataset = load_or_render_dataset(
        output_directory / "seven", LATENT_ENVIRONMENTS, 1, samples_per_pixel
    )
    if not (model_path := output_directory / "pair.pose").exists():
        purepose.train(CAT_AND_DRILLER, model_path, unit="mm", up="z", steps=steps, detector=False)
    evaluate_environments(report, model_path, test_dataset)
    compare_latents(report, model_path, latent_dataset, output_directory / "latents.png")
