"""DISP6D's two ablations and a mug-only network, each trained for the same steps.

It also plots the shape and pose codes of the bundled network. Shapes and networks in output_directory are
reused.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

import purepose
from benchmarks.processes import run_purepose
from benchmarks.report import Report
from benchmarks.suites.categories import evaluate_renders
from purepose.features.dinov2 import load_encoder
from purepose.geometry.categories import CATEGORIES
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.io.images import write_png
from purepose.methods.disp6d.model import CATEGORIES_MODEL_PATH, Disp6dModel, open_disp6d, render_template
from purepose.methods.disp6d.storage import ShapeLibrary
from purepose.methods.registry import read_model
from purepose.networks.disp6d_settings import PRESETS
from purepose.rendering.drawing import make_image_grid
from purepose.synthesis.categories import generate_shape

BASELINE = PRESETS["compact"]
VARIANTS = {
    "baseline": ("shapes", BASELINE),
    "unconditioned": ("shapes", replace(BASELINE, conditions_on_shape=False)),
    "no-contrast": ("shapes", replace(BASELINE, weights=BASELINE.weights._replace(shape=0))),
    "mugs": ("mugs", BASELINE),
}


def draw_shape_space(library: ShapeLibrary, path: Path) -> None:
    """Plot the prototypes along their first four principal axes."""
    centred = library.prototypes - library.prototypes.mean(axis=0)
    projections, figure = (
        centred @ np.linalg.svd(centred, full_matrices=False)[2].T,
        Figure(figsize=(10, 4.2)),
    )
    for axis, panel in zip((0, 2), figure.subplots(1, 2), strict=True):
        for category in CATEGORIES:
            in_category = np.array(library.categories) == category
            panel.scatter(*projections[in_category, axis : axis + 2].T, s=7, label=category)
        panel.set(
            xlabel=f"principal axis {axis + 1}", ylabel=f"principal axis {axis + 2}", xticks=[], yticks=[]
        )
    figure.legend(*panel.get_legend_handles_labels(), loc="upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=80, bbox_inches="tight")


def draw_code_swaps(model: Disp6dModel, path: Path) -> None:
    """Draw a grid in which each cell decodes the shape code of its row with the pose code of its column."""
    images = []
    for index, category in enumerate(("mug", "laptop", "camera", "bottle", "bowl")):
        elevation, azimuth = np.radians([(20, 55, 35, 15, 65)[index], (0, -60, 170, 0, 0)[index]])
        rotation = rotation_from_axis_angle((1, 0, 0), np.pi + elevation) @ rotation_from_axis_angle(
            (0, 1, 0), azimuth
        )
        mesh = generate_shape(category, np.random.default_rng(3))
        images.append(render_template(mesh, rotation, model.crop_size, model.crop_padding))
    encodings, tiles = [*map(model.encode_crop, images)], [np.full_like(images[0], 255), *images]
    for image, row in zip(images, encodings, strict=True):
        tiles += [image, *(model.decode(row.shape, column.pose)[0] for column in encodings)]
    write_png(
        path, make_image_grid([cv2.resize(tile, (96, 96), interpolation=cv2.INTER_AREA) for tile in tiles], 6)
    )


def run_suite(report: Report, output_directory: Path, steps: int = 700) -> None:
    model_data = read_model(CATEGORIES_MODEL_PATH).method
    model = open_disp6d(model_data, CATEGORIES_MODEL_PATH, load_encoder)
    draw_code_swaps(model, output_directory / "swaps.png")
    draw_shape_space(model_data.shape_library, output_directory / "shape-space.png")
    for name, options in ("shapes", ()), ("mugs", ("--category", "mug")):
        if not (output_directory / name).exists():
            run_purepose("shapes", output_directory / name, *options)
    for name, (dataset, settings) in VARIANTS.items():
        if not (model_path := output_directory / f"{name}.pose").exists():
            purepose.train(
                output_directory / dataset, model_path, method="disp6d", preset=settings, steps=steps
            )
        evaluate_renders(report, name, purepose.load(model_path, category="any"), 100)
