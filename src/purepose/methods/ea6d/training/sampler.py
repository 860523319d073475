"""Training samples from synthetic renders, a BOP dataset, or both."""

from collections.abc import Sequence

import numpy as np

from purepose.detection.box_coding import DIAMETER_RANGE_PIXELS
from purepose.geometry.part import Part
from purepose.methods.ea6d.training.bop_sampler import BopSampler
from purepose.networks.settings import Settings
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.samples import CropGenerator, CropSettings, Sample
from purepose.synthesis.scenes import Scene, SceneGenerator


class TrainingSampler:
    """Draws from `bop_sampler` with probability `dataset_fraction`, and renders otherwise.

    A sample depends only on `seed` and its index, so it is reproducible across threads and resumed runs.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        settings: Settings,
        seed: int,
        backgrounds: Backgrounds,
        bop_sampler: BopSampler | None = None,
        dataset_fraction: float = 0.0,
    ) -> None:
        self.parts = parts
        self._seed = seed
        self._bop_sampler = bop_sampler
        self._dataset_fraction = dataset_fraction
        self._crop_settings = CropSettings(settings.crop_size, settings.crop_padding)
        self._scene_size = settings.scene_size
        self._crop_generator = CropGenerator(parts, backgrounds)
        self._scene_generator = SceneGenerator(parts, backgrounds, settings.scene_size)

    def generate_sample(self, sample_index: int) -> tuple[Sample, int]:
        """Return the sample at `sample_index` and the index of its part."""
        rng = np.random.default_rng([self._seed, RandomStream.TRAINING_CROPS, sample_index])
        part_index = sample_index % len(self.parts)
        generator = (
            self._bop_sampler
            if self._bop_sampler and rng.random() < self._dataset_fraction
            else self._crop_generator
        )
        return generator.generate_training_sample(rng, part_index, self._crop_settings), part_index

    def generate_scene(self, sample_index: int) -> Scene:
        rng = np.random.default_rng([self._seed, RandomStream.TRAINING_SCENES, sample_index])
        if self._bop_sampler and rng.random() < self._dataset_fraction:
            return self._bop_sampler.generate_scene(rng, self._scene_size)
        return self._scene_generator.generate_scene(rng, DIAMETER_RANGE_PIXELS)
