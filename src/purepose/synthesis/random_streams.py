"""Identifiers of the independent random number streams of sample generation."""

from enum import IntEnum


class RandomStream(IntEnum):
    """The stream's entry in a seed sequence: `np.random.default_rng([seed, stream, index])`.

    Changing a value changes every sample of that stream, and so the trained and onboarded models.
    """

    BACKGROUNDS = 1
    TRAINING_CROPS = 2
    EVALUATION_CROPS = 3
    ONBOARDING_CROPS = 4
    TRAINING_SCENES = 5
    APPEARANCE_SCENES = 6
    EVALUATION_SCENES = 7
    SHAPE_SELECTION = 8
    SAMPLE_REUSE = 9
    BASE_VIEWS = 10
    # `purepose.render` puts these first in its seed sequences, so their values may repeat those above.
    DATASET_LAYOUTS = 0
    DATASET_IMAGES = 1
