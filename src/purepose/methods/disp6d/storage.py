"""DISP6D's entries in a model file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from purepose.errors import InputError
from purepose.features.encoder import ENCODER_ID_KEYS, EncoderId
from purepose.geometry.harmonics import HarmonicsKind
from purepose.model_file import (
    ArchiveWriter,
    KeyTable,
    ModelArchive,
    decode_fields,
    encode_fields,
    parse_crop_padding,
    parse_crop_size,
)

CODE_DIMENSION = 128
MANIFEST_KEY = "disp6d"
# The padding of a network whose file records none. It is part of the format, so it must never change.
DEFAULT_CROP_PADDING = 1.2
_GRAPH_ENTRY = "disp6d/{}.onnx"
_SHAPE_LIBRARY_ENTRY = "disp6d/catalogue.safetensors"
_CODES_ENTRY = "codes/{}.safetensors"
_CODES_KEYS: KeyTable = {"rotations": "rotations", "codes": "codes"}
_SHAPE_LIBRARY_MANIFEST_KEYS: KeyTable = {
    "names": "names",
    "categories": "categories",
    "harmonics": "harmonics",
    "distance": "distance",
}
_SHAPE_LIBRARY_ARRAY_KEYS: KeyTable = {
    "prototypes": "prototypes",
    "extents": "extents",
    "rotations": "rotations",
}


@dataclass(frozen=True, eq=False)
class ShapeLibrary:
    """The training shapes of a category model.

    Each shape has a name, a category, a shape code in `prototypes`, and `extents` at a unit diagonal.
    `rotations` are the reference rotations. `distance` is the camera distance of the decoded depth, in
    diagonals.
    """

    names: list[str]
    categories: list[str]
    harmonics: HarmonicsKind
    distance: float
    prototypes: np.ndarray
    extents: np.ndarray
    rotations: np.ndarray

    def __post_init__(self) -> None:
        shape_count = len(self.names)
        array_shapes = (
            len(self.categories),
            self.prototypes.shape,
            self.extents.shape,
            self.rotations.shape[1:],
        )
        if array_shapes != (shape_count, (shape_count, CODE_DIMENSION), (shape_count, 3), (3, 3)):
            raise InputError(
                f"the shape library is corrupt: array shapes {array_shapes} do not match {shape_count} names"
            )


@dataclass(frozen=True, eq=False)
class Disp6dGraphs:
    """The serialised ONNX graphs. They take the patch tokens of `backbone`, or the crop if it is None.

    `crop_padding` is that of the training crops. It is None if the file does not record it.
    """

    graphs: dict[str, bytes]
    crop_size: int
    backbone: EncoderId | None
    training: dict[str, Any]
    shape_library: ShapeLibrary | None = None
    crop_padding: float | None = None

    def write_entries(self, writer: ArchiveWriter) -> dict[str, Any]:
        writer.write_graphs(_GRAPH_ENTRY, self.graphs)
        section = {
            "graphs": list(self.graphs),
            "crop_size": self.crop_size,
            "trunk": self.backbone and encode_fields(self.backbone, ENCODER_ID_KEYS),
        }
        if self.crop_padding is not None:
            section["crop_padding"] = self.crop_padding
        if self.shape_library:
            writer.write_arrays(
                _SHAPE_LIBRARY_ENTRY, encode_fields(self.shape_library, _SHAPE_LIBRARY_ARRAY_KEYS)
            )
            section["catalogue"] = encode_fields(self.shape_library, _SHAPE_LIBRARY_MANIFEST_KEYS)
        return {MANIFEST_KEY: section, "training": self.training}


@dataclass(frozen=True, eq=False)
class PoseCodebook:
    """A part's codebook: the pose code (n, 128) of its pure render at each of `rotations` (n, 3, 3)."""

    rotations: np.ndarray
    codes: np.ndarray

    def __post_init__(self) -> None:
        if (self.rotations.shape[1:], self.codes.shape) != ((3, 3), (len(self.rotations), CODE_DIMENSION)):
            raise InputError(
                f"a codebook is corrupt: rotations have shape {self.rotations.shape} and codes "
                f"{self.codes.shape}; expected (n, 3, 3) and (n, {CODE_DIMENSION})"
            )


@dataclass(frozen=True, eq=False)
class Disp6dModelData:
    """One codebook per part, in order, and the network that encoded them."""

    network: Disp6dGraphs
    codebooks: list[PoseCodebook]

    def write_entries(self, writer: ArchiveWriter) -> dict[str, Any]:
        manifest = self.network.write_entries(writer)
        writer.write_records(_CODES_ENTRY, self.codebooks, _CODES_KEYS)
        return manifest


def read_network(archive: ModelArchive) -> Disp6dGraphs:
    section, shape_library = archive.manifest[MANIFEST_KEY], None
    graphs = archive.read_graphs(_GRAPH_ENTRY, section["graphs"])
    if "catalogue" in section:
        shape_library = ShapeLibrary(
            **decode_fields(section["catalogue"], _SHAPE_LIBRARY_MANIFEST_KEYS),
            **decode_fields(archive.read_arrays(_SHAPE_LIBRARY_ENTRY), _SHAPE_LIBRARY_ARRAY_KEYS),
        )
    encoder = section["trunk"] and EncoderId(**decode_fields(section["trunk"], ENCODER_ID_KEYS))
    crop_size = parse_crop_size(section["crop_size"])
    crop_padding = parse_crop_padding(section["crop_padding"]) if "crop_padding" in section else None
    return Disp6dGraphs(graphs, crop_size, encoder, archive.manifest["training"], shape_library, crop_padding)


def read_entries(archive: ModelArchive) -> Disp6dModelData | Disp6dGraphs:
    """Return the network alone if the file has no parts."""
    network = read_network(archive)
    if not archive.parts:
        return network
    return Disp6dModelData(network, archive.read_records(_CODES_ENTRY, PoseCodebook, _CODES_KEYS))
