"""The template method's entries in a model file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from purepose.detection.appearance import APPEARANCE_KEYS, AppearanceModel
from purepose.errors import InputError
from purepose.features.encoder import ENCODER_ID_KEYS, EncoderId
from purepose.model_file import (
    ArchiveWriter,
    KeyTable,
    ModelArchive,
    decode_fields,
    encode_fields,
)

DESCRIPTOR_SCALE = 127  # The norm of a descriptor quantised to int8.
MANIFEST_KEY = "encoder"
_CODEBOOK_ENTRY = "codebooks/{}.safetensors"
_APPEARANCE_ENTRY = "appearances/{}.safetensors"
_CODEBOOK_KEYS: KeyTable = {
    "head": "head",
    "rotations": "rotations",
    "centres": "centres",
    "reaches": "tan_half_fovs",
    "starts": "starts",
    "cells": "cells",
    "points": "points",
    "descriptors": "descriptors",
}


@dataclass(frozen=True, eq=False)
class Codebook:
    """The templates of one part: the encoded patches of its pure render at each reference rotation.

    `head` (features + 1, d + 4) is an affine map from a patch's encoder features to its descriptor and the
    part's visibility in its four quadrants.

    Template i has rotation `rotations[i]`, centre `centres[i]` and a crop of `tan_half_fovs[i]`. Its patches
    are rows `starts[i]` to `starts[i + 1]` of the other arrays: `cells` holds the row-major indices of the
    patches that the part covers, and `points` their surface points. Lengths are in half diameters.
    """

    head: np.ndarray
    rotations: np.ndarray
    centres: np.ndarray
    tan_half_fovs: np.ndarray
    starts: np.ndarray
    cells: np.ndarray
    points: np.ndarray
    descriptors: np.ndarray

    def __post_init__(self) -> None:
        """Validate the arrays, which JIT kernels index without bounds checks."""
        template_count, row_count, descriptor_dimension = (
            len(self.tan_half_fovs),
            len(self.cells),
            self.head.shape[-1] - 4,
        )
        expected = {
            "head": ((len(self.head), descriptor_dimension + 4), np.float32),
            "rotations": ((template_count, 3, 3), np.float64),
            "centres": ((template_count, 3), np.float64),
            "tan_half_fovs": ((template_count,), np.float64),
            "starts": ((template_count + 1,), np.int64),
            "cells": ((row_count,), np.uint16),
            "points": ((row_count, 3), np.float32),
            "descriptors": ((row_count, descriptor_dimension), np.int8),
        }
        is_consistent = all(
            (array.shape, array.dtype) == expected[name] for name, array in vars(self).items()
        )
        if not (is_consistent and template_count and (np.diff([0, *self.starts, row_count]) >= 0).all()):
            raise InputError(
                "a codebook is corrupt: its array shapes, dtypes or row offsets are inconsistent"
            )


@dataclass(frozen=True, eq=False)
class TemplateModelData:
    """One codebook per part, in order. `appearances` is optional, since only detection needs it."""

    encoder: EncoderId
    codebooks: list[Codebook]
    appearances: list[AppearanceModel] | None = None

    def write_entries(self, writer: ArchiveWriter) -> dict[str, Any]:
        writer.write_records(_CODEBOOK_ENTRY, self.codebooks, _CODEBOOK_KEYS)
        writer.write_records(_APPEARANCE_ENTRY, self.appearances or (), APPEARANCE_KEYS)
        return {MANIFEST_KEY: encode_fields(self.encoder, ENCODER_ID_KEYS)}


def read_entries(archive: ModelArchive) -> TemplateModelData:
    encoder = EncoderId(**decode_fields(archive.manifest[MANIFEST_KEY], ENCODER_ID_KEYS))
    appearances = None
    if _APPEARANCE_ENTRY.format(0) in archive:
        appearances = archive.read_records(_APPEARANCE_ENTRY, AppearanceModel, APPEARANCE_KEYS)
    return TemplateModelData(
        encoder, archive.read_records(_CODEBOOK_ENTRY, Codebook, _CODEBOOK_KEYS), appearances
    )
