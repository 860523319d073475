"""Building a part's template codebook."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import eigh

from purepose.errors import InputError
from purepose.features.cache import get_cache_path
from purepose.features.dinov2 import DINOV2
from purepose.features.encoder import ImageEncoder, downsample_area
from purepose.features.regression import RunningCovariance, regularise_covariance
from purepose.features.viewpoints import build_template_crop, sample_template_rotations
from purepose.geometry.crop import Crop
from purepose.geometry.part import Part, check_part_names
from purepose.io.atomic import check_writable
from purepose.methods.templates.matching import TemplateNeighbourIndex
from purepose.methods.templates.patch_descriptors import BOX_PADDING, TEMPLATE_PADDING, quantise_descriptors
from purepose.methods.templates.storage import Codebook, TemplateModelData, read_entries
from purepose.model_file import ModelFile, open_archive, write_model
from purepose.parts.description import describe_part
from purepose.parts.symmetry_mode import SymmetryMode, assign_symmetries
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.progress import make_stderr_console, open_progress_bar
from purepose.runtime.threads import map_in_threads
from purepose.synthesis.backgrounds import get_default_backgrounds
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.samples import CropGenerator, CropSettings
from purepose.synthesis.views import sample_test_view

SCENE_COUNT = 500
DESCRIPTOR_DIMENSION = 64  # Channels after projection.
TEMPLATES_PER_SAMPLE = 3  # The nearest templates that each training sample is paired with.


@dataclass(frozen=True, eq=False)
class _Template:
    """`centre` and `points` are in half diameters. `points` and `features` have one row per cell."""

    crop: Crop
    rotation: np.ndarray
    centre: np.ndarray
    cells: np.ndarray
    points: np.ndarray
    features: np.ndarray


@dataclass(frozen=True, eq=False)
class _TrainingSample:
    """The encoded patches of a cluttered render.

    `quadrant_visibility` (grid_size², 4) is the visible fraction of each patch quadrant. `feature_pairs`
    holds the features of the same surface points in this render and in templates.
    """

    features: np.ndarray
    quadrant_visibility: np.ndarray
    feature_pairs: tuple[np.ndarray, np.ndarray]


def make_codebook(part: Part, encoder: ImageEncoder, on_progress: Callable[[float], None]) -> Codebook:
    """Build the codebook. `on_progress` receives the completed fraction.

    `encoder` is called concurrently, from one thread per core.
    """
    rotations = sample_template_rotations(part)

    def report_progress(results: Iterator[Any], initial_count: int) -> Iterator[Any]:
        for completed_count, result in enumerate(results, initial_count + 1):
            on_progress(completed_count / (len(rotations) + SCENE_COUNT))
            yield result

    templates = list(
        report_progress(map_in_threads(partial(_encode_template, part, encoder), list(rotations)), 0)
    )
    rotations = np.array([template.rotation for template in templates])
    crop_generator, neighbour_index = (
        CropGenerator([part], get_default_backgrounds()),
        TemplateNeighbourIndex(part, rotations),
    )
    samples = map_in_threads(
        partial(_encode_sample, crop_generator, encoder, templates, neighbour_index), range(SCENE_COUNT)
    )
    head = _fit_head(report_progress(samples, len(rotations)))
    return Codebook(
        head,
        rotations,
        np.array([template.centre for template in templates]),
        np.array([template.crop.tan_half_fov for template in templates]),
        np.cumsum([0, *(len(template.cells) for template in templates)], dtype=np.int64),
        np.concatenate([template.cells for template in templates]).astype(np.uint16),
        np.concatenate([template.points for template in templates]).astype(np.float32),
        np.concatenate(
            [
                quantise_descriptors(template.features @ head[:-1, :-4] + head[-1, :-4])
                for template in templates
            ]
        ),
    )


def _encode_template(part: Part, encoder: ImageEncoder, rotation: np.ndarray) -> _Template:
    mesh = part.mesh
    crop, crop_from_obj = build_template_crop(mesh, rotation, encoder.size, TEMPLATE_PADDING)
    render = SurfaceRender(crop.camera).draw(mesh, crop_from_obj)
    coverage, points = _compute_patch_points(part, render.mask, render.offsets, encoder.grid_size)
    cells, centre = _select_covered_cells(coverage, 0.3), crop_from_obj.apply(mesh.centre) * 2 / mesh.diameter
    features = encoder(render.render_pure_image())[cells].astype(np.float16)
    return _Template(
        crop.resized(encoder.grid_size), crop_from_obj.rotation, centre, cells, points[cells], features
    )


def _compute_patch_points(
    part: Part, mask: np.ndarray, offsets: np.ndarray, grid_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of each patch that the part covers, and its mean normalised surface point."""
    coverage = downsample_area(mask, grid_size).ravel()
    points = downsample_area(offsets, grid_size).reshape(-1, 3) / np.maximum(coverage, 1e-6)[:, None]
    return coverage, points * (2 / part.mesh.diameter)


def _select_covered_cells(coverage: np.ndarray, min_fraction: float) -> np.ndarray:
    return np.flatnonzero(coverage > min_fraction * coverage.max())


def _encode_sample(
    crop_generator: CropGenerator,
    encoder: ImageEncoder,
    templates: list[_Template],
    neighbour_index: TemplateNeighbourIndex,
    sample_index: int,
) -> _TrainingSample:
    rng, (part,), grid_size = (
        np.random.default_rng([0, RandomStream.ONBOARDING_CROPS, sample_index]),
        crop_generator.parts,
        encoder.grid_size,
    )
    sample = crop_generator.generate_sample(
        rng, 0, sample_test_view(rng, part), CropSettings(encoder.size, BOX_PADDING, 0.7)
    )
    features = encoder(sample.image)
    quadrant_visibility = (
        downsample_area(sample.visible_mask, 2 * grid_size)
        .reshape(grid_size, 2, grid_size, 2)
        .swapaxes(1, 2)
        .reshape(-1, 4)
    )
    cells = _select_covered_cells(quadrant_visibility.mean(axis=1), 0.4)
    points = _compute_patch_points(part, sample.silhouette, sample.offsets, grid_size)[1][cells]
    sample_features, template_features = [], []
    for index, symmetry in zip(
        *neighbour_index.find_nearest(sample.cam_from_obj.rotation, TEMPLATES_PER_SAMPLE), strict=True
    ):
        template = templates[index]
        posed_points = (points - symmetry[:, 3]) @ symmetry[:, :3] @ template.rotation.T + template.centre
        cell_positions = np.column_stack(np.divmod(template.cells, grid_size)[::-1])
        bilinear_weights = np.maximum(
            1 - np.abs(template.crop.camera.project(posed_points)[:, None] - cell_positions), 0
        ).prod(axis=2)
        bilinear_weights = bilinear_weights.astype(np.float32)
        is_paired = bilinear_weights.sum(axis=1) > 0.2
        sample_features.append(features[cells[is_paired]])
        template_features.append(
            bilinear_weights[is_paired]
            / bilinear_weights[is_paired].sum(axis=1, keepdims=True)
            @ template.features
        )
    return _TrainingSample(
        features, quadrant_visibility, (np.concatenate(sample_features), np.concatenate(template_features))
    )


def _fit_head(samples: Iterator[_TrainingSample]) -> np.ndarray:
    """Fit the descriptor projection and the visibility predictor, both linear, in closed form.

    The projection keeps the directions in which a point's features correlate best between samples and
    templates, which discards lighting, background and position in the crop. The predictor is a ridge
    regression.
    """
    pair_statistics, mask_statistics = RunningCovariance(), RunningCovariance()
    for sample in samples:
        pair_statistics.add_rows(np.hstack(sample.feature_pairs))
        mask_statistics.add_rows(np.hstack([sample.features, sample.quadrant_visibility]))
    channel_count = len(pair_statistics.mean) // 2
    (sample_covariance, cross_covariance), (_, template_covariance) = pair_statistics.covariance.reshape(
        2, channel_count, 2, channel_count
    ).swapaxes(1, 2)
    eigenvalues, eigenvectors = eigh(
        (cross_covariance + cross_covariance.T) / 2,
        regularise_covariance((sample_covariance + template_covariance) / 2, 0.1),
    )
    descriptor_weights = (eigenvectors * eigenvalues)[:, ::-1][:, :DESCRIPTOR_DIMENSION]
    mean_features = pair_statistics.mean.reshape(2, channel_count).mean(axis=0)

    mask_weights = mask_statistics.solve_ridge_regression(4)
    biases = np.append(
        -mean_features @ descriptor_weights,
        mask_statistics.mean[-4:] - mask_statistics.mean[:-4] @ mask_weights,
    )
    return np.vstack([np.hstack([descriptor_weights, mask_weights]), biases]).astype(np.float32, order="C")


def onboard_parts(
    parts: Sequence[Part], symmetry: SymmetryMode, get_encoder: Callable[[], ImageEncoder], quiet: bool
) -> tuple[list[Part], list[Codebook]]:
    """Return the parts with their symmetries, and their codebooks.

    Each codebook is cached by content and settings once it is built, so an interrupted run resumes.
    """
    check_part_names([part.name for part in parts])
    console, onboarded_parts, codebooks = make_stderr_console(quiet), [], []
    for part_number, input_part in enumerate(parts, 1):
        path = get_cache_path(input_part, symmetry, ".pose")
        cached_part, codebook = _read_cached(path)
        part = (
            replace(cached_part, name=input_part.name)
            if cached_part
            else assign_symmetries(input_part, symmetry)
        )
        console.print(describe_part(part))
        if codebook is None:
            check_writable(path)
            encoder, title = get_encoder(), f"Onboarding {part_number} of {len(parts)}"
            with open_progress_bar(console) as show_progress:
                codebook = make_codebook(part, encoder, partial(show_progress, title))
            write_model(path, ModelFile([part], TemplateModelData(DINOV2, [codebook])))
        onboarded_parts.append(part)
        codebooks.append(codebook)
    return onboarded_parts, codebooks


def _read_cached(path: Path) -> tuple[Part, Codebook] | tuple[None, None]:
    with suppress(InputError), open_archive(path) as archive:  # A missing or corrupt entry is rebuilt.
        return archive.parts[0], read_entries(archive).codebooks[0]
    return None, None
