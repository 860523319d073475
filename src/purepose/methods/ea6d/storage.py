"""EA6D's entries in a model file."""

from dataclasses import dataclass
from typing import Any

from purepose.errors import InputError
from purepose.model_file import ArchiveWriter, ModelArchive, parse_crop_padding, parse_crop_size

MANIFEST_KEY = "ea6d"
# The range of a detector whose file records none. It is part of the format, so it must never change.
DEFAULT_DETECTOR_DIAMETER_RANGE = 30, 180
_MAX_DETECTOR_DIAMETER = (
    1024  # In pixels. A much larger one would leave the detector's pyramid with no level.
)
_GRAPH_ENTRY = "ea6d/{}.onnx"
_DETECTOR_ENTRY = "detector.onnx"


@dataclass(frozen=True, eq=False)
class Ea6dGraphs:
    """The serialised ONNX graphs. `training` is informational, and `detector` is None if none was trained.

    `detector_diameter_range` holds the part diameters that the detector was trained on, in pixels. It is None
    if the file does not record them.
    """

    graphs: dict[str, bytes]
    crop_size: int
    crop_padding: float
    training: dict[str, Any]
    detector: bytes | None = None
    detector_diameter_range: tuple[float, float] | None = None

    def write_entries(self, writer: ArchiveWriter) -> dict[str, Any]:
        writer.write_graphs(_GRAPH_ENTRY, self.graphs)
        section = {
            "graphs": list(self.graphs),
            "crop_size": self.crop_size,
            "crop_padding": self.crop_padding,
        }
        manifest: dict[str, Any] = {MANIFEST_KEY: section, "training": self.training}
        if self.detector is not None:
            manifest["detector"] = _DETECTOR_ENTRY
            writer.write_bytes(_DETECTOR_ENTRY, self.detector)
            if self.detector_diameter_range is not None:
                section["detector_diameter_range"] = self.detector_diameter_range
        return manifest


def read_entries(archive: ModelArchive) -> Ea6dGraphs:
    manifest, section = archive.manifest, archive.manifest[MANIFEST_KEY]
    graphs = archive.read_graphs(_GRAPH_ENTRY, section["graphs"])
    crop_size = parse_crop_size(section["crop_size"])
    crop_padding = parse_crop_padding(section["crop_padding"])
    detector = archive.read_bytes(manifest["detector"]) if "detector" in manifest else None
    diameter_range = None
    if "detector_diameter_range" in section:
        diameter_range = _parse_diameter_range(section["detector_diameter_range"])
    return Ea6dGraphs(graphs, crop_size, crop_padding, manifest["training"], detector, diameter_range)


def _parse_diameter_range(value: Any) -> tuple[float, float]:
    match value:
        case [int() | float() as low, int() | float() as high] if 1 <= low < high <= _MAX_DETECTOR_DIAMETER:
            return low, high
    raise InputError(
        "the model is corrupt: detector_diameter_range must be two increasing numbers in "
        f"[1, {_MAX_DETECTOR_DIAMETER}], got {value}"
    )
