"""Appearance models, which discriminate a part from the background."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy

from purepose.detection.colour_histogram import (
    HISTOGRAM_SHAPE,
    compute_colour_bins,
    count_colours,
    normalise_histogram,
)
from purepose.errors import InputError, wrap_read_errors
from purepose.features.cache import get_cache_path
from purepose.features.encoder import ImageEncoder, downsample_area
from purepose.features.regression import RunningCovariance
from purepose.geometry.part import Part
from purepose.io.atomic import check_writable, write_atomically
from purepose.model_file import (
    KeyTable,
    decode_fields,
    encode_fields,
)
from purepose.runtime.progress import make_stderr_console, open_progress_bar
from purepose.runtime.threads import map_in_threads
from purepose.synthesis.backgrounds import get_default_backgrounds
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.scenes import SceneGenerator

SCENE_COUNT = 250
APPEARANCE_KEYS: KeyTable = {"direction": "direction", "palette": "colour_histogram"}


@dataclass(frozen=True, eq=False)
class AppearanceModel:
    """A linear patch classifier and a colour model of one part.

    `direction` holds the classifier's weights in feature space. `colour_histogram` is accumulated under
    random lighting, and is all zero for an untextured mesh.
    """

    direction: np.ndarray
    colour_histogram: np.ndarray

    def __post_init__(self) -> None:
        if self.direction.ndim != 1 or self.colour_histogram.shape != (np.prod(HISTOGRAM_SHAPE),):
            raise InputError(
                f"an appearance model is corrupt: direction has shape {self.direction.shape}, "
                f"colour_histogram {self.colour_histogram.shape}; "
                f"expected (n,) and ({np.prod(HISTOGRAM_SHAPE)},)"
            )


def fit_appearance(
    part: Part, encoder: ImageEncoder, on_progress: Callable[[float], None]
) -> AppearanceModel:
    """Fit the model on renders of the encoder's input size, in which the part spans at least a third."""
    scene_generator = SceneGenerator([part], get_default_backgrounds(), encoder.size)

    def render_and_encode(scene_index: int) -> tuple[np.ndarray, np.ndarray]:
        scene = scene_generator.generate_scene(
            np.random.default_rng([0, RandomStream.APPEARANCE_SCENES, scene_index]),
            (encoder.size / 3, encoder.size),
        )
        visible_mask = np.zeros(scene.depth.shape, bool)
        for instance in scene.instances:
            visible_mask |= instance.visible_mask
        rows = np.column_stack(
            [encoder(scene.image), downsample_area(visible_mask, encoder.grid_size).ravel()]
        )
        return rows, count_colours(compute_colour_bins(scene.image[visible_mask]))

    statistics, colour_counts = RunningCovariance(), np.zeros(())
    for completed_count, (rows, counts) in enumerate(
        map_in_threads(render_and_encode, range(SCENE_COUNT)), 1
    ):
        statistics.add_rows(rows)
        colour_counts = colour_counts + counts
        on_progress(completed_count / SCENE_COUNT)
    return AppearanceModel(
        statistics.solve_ridge_regression(1)[:, 0].astype(np.float32),
        normalise_histogram(colour_counts * part.mesh.has_colour),
    )


def load_or_fit_appearance(
    part: Part, get_encoder: Callable[[], ImageEncoder], quiet: bool
) -> AppearanceModel:
    """Load the part's appearance model from the cache, or fit and cache it."""
    path = get_cache_path(part, None, ".safetensors")
    with suppress(InputError), wrap_read_errors(path, "cached"):
        return AppearanceModel(**decode_fields(safetensors.numpy.load(path.read_bytes()), APPEARANCE_KEYS))
    check_writable(path)
    encoder = get_encoder()
    with open_progress_bar(make_stderr_console(quiet)) as show_progress:
        appearance = fit_appearance(part, encoder, partial(show_progress, "Fitting the appearance model"))
    write_atomically(path, safetensors.numpy.save(encode_fields(appearance, APPEARANCE_KEYS)))
    return appearance
