"""The `.pose` file: a ZIP of a JSON manifest, safetensors arrays and ONNX graphs. See docs/model-file.md."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy

from purepose.errors import InputError, wrap_read_errors
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import FINISHES, Part
from purepose.geometry.pose import Pose
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.io.atomic import open_atomically

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_CROP_SIZE = 2048
_MAX_MANIFEST_BYTES = 64 * 2**20
_MANIFEST_ENTRY = "manifest.json"
_PART_ENTRY = "objects/{}.safetensors"

# Maps each name in the file to the attribute that holds its value. The keys are the format: never change one.
type KeyTable = Mapping[str, str]

_MESH_KEYS: KeyTable = {
    "vertices": "vertices",
    "faces": "faces",
    "colours": "colours",
    "uv": "uv",
    "texture": "texture",
}


class MethodData(Protocol):
    """A method's content of a model file."""

    def write_entries(self, writer: ArchiveWriter) -> dict[str, Any]:
        """Write the method's entries, and return the keys that it adds to the manifest."""


@dataclass(frozen=True, eq=False)
class ModelFile[Data: MethodData]:
    """Parts, and one method's data for them. A file that holds only a network has no parts."""

    parts: list[Part]
    method: Data


class ModelArchive:
    """Read access to an open model file: its `manifest`, its `parts` and its entries by name."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        if sum(entry.file_size for entry in zip_file.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"the model unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        if zip_file.getinfo(_MANIFEST_ENTRY).file_size > _MAX_MANIFEST_BYTES:
            raise InputError(f"the model is corrupt: its manifest exceeds {_MAX_MANIFEST_BYTES >> 20} MiB")
        self._zip_file = zip_file
        self.manifest: dict[str, Any] = json.loads(self.read_bytes(_MANIFEST_ENTRY))
        if self.manifest["version"] > FORMAT_VERSION:
            raise InputError(
                f"the model has format version {self.manifest['version']}, and this purepose reads up to "
                f"{FORMAT_VERSION}: upgrade it"
            )
        self.parts = [
            _unpack_part(name, self.read_bytes(_PART_ENTRY.format(index)))
            for index, name in enumerate(self.manifest["objects"])
        ]

    def __contains__(self, entry: str) -> bool:
        return entry in self._zip_file.namelist()

    def read_bytes(self, entry: str) -> bytes:
        return self._zip_file.read(entry)

    def read_arrays(self, entry: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(self.read_bytes(entry))

    def read_graphs(self, entry_format: str, names: Sequence[str]) -> dict[str, bytes]:
        return {name: self.read_bytes(entry_format.format(name)) for name in names}

    def read_records[Record](
        self, entry_format: str, record_type: Callable[..., Record], keys: KeyTable
    ) -> list[Record]:
        """Read one record of arrays for each part. `entry_format` takes the part's index."""
        entries = map(entry_format.format, range(len(self.parts)))
        return [record_type(**decode_fields(self.read_arrays(entry), keys)) for entry in entries]


class ArchiveWriter:
    """Write access to a new model file. Its methods mirror those of `ModelArchive`."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self._zip_file = zip_file

    def write_bytes(self, entry: str, content: bytes) -> None:
        self._zip_file.writestr(entry, content)

    def write_arrays(self, entry: str, arrays: dict[str, np.ndarray]) -> None:
        self.write_bytes(entry, safetensors.numpy.save(arrays))

    def write_graphs(self, entry_format: str, graphs: Mapping[str, bytes]) -> None:
        for name, graph in graphs.items():
            self.write_bytes(entry_format.format(name), graph)

    def write_records(self, entry_format: str, records: Sequence[object], keys: KeyTable) -> None:
        for index, record in enumerate(records):
            self.write_arrays(entry_format.format(index), encode_fields(record, keys))


@contextmanager
def open_archive(path: Path) -> Iterator[ModelArchive]:
    """A parse error inside the `with` block becomes an InputError that names `path`."""
    with wrap_read_errors(path, "model"), zipfile.ZipFile(path) as zip_file:
        yield ModelArchive(zip_file)


def write_model(path: Path, model: ModelFile[Any]) -> None:
    names = [part.name for part in model.parts]
    manifest = {"format": "purepose", "version": FORMAT_VERSION, "objects": names}
    with open_atomically(path) as file, zipfile.ZipFile(file, "w") as zip_file:
        for index, part in enumerate(model.parts):
            zip_file.writestr(_PART_ENTRY.format(index), pack_part(part), zipfile.ZIP_DEFLATED)
        manifest |= model.method.write_entries(ArchiveWriter(zip_file))
        zip_file.writestr(_MANIFEST_ENTRY, json.dumps(manifest, indent=1))


def encode_fields(record: object, keys: KeyTable) -> dict[str, Any]:
    """Return the attributes of `record` under their names in the file."""
    return {key: getattr(record, attribute) for key, attribute in keys.items()}


def decode_fields(values: Mapping[str, Any], keys: KeyTable) -> dict[str, Any]:
    """Return stored `values` under their attribute names. An unknown key raises KeyError."""
    return {keys[key]: value for key, value in values.items()}


def parse_crop_size(value: Any) -> int:
    if not 8 <= (size := int(value)) <= MAX_CROP_SIZE:
        raise InputError(f"the model is corrupt: its crop size must be in [8, {MAX_CROP_SIZE}], got {size}")
    return size


def parse_crop_padding(value: Any) -> float:
    if not 0.5 <= (padding := float(value)) <= 4:
        raise InputError(f"the model is corrupt: crop_padding must be in [0.5, 4], got {padding}")
    return padding


def pack_part(part: Part) -> bytes:
    arrays = encode_fields(part.mesh, _MESH_KEYS) | {"up": part.up}
    if part.finish != "any":
        arrays["finish"] = np.array([FINISHES.index(part.finish)])
    for prefix, symmetries in ("", part.symmetries), ("near_", part.near_symmetries):
        if symmetries:
            transforms = [transform.matrix for transform in symmetries.discrete]
            axes = [(axis.direction, axis.point) for axis in symmetries.axes]
            arrays[f"{prefix}discrete_symmetries"] = np.reshape(transforms, (-1, 4, 4))
            arrays[f"{prefix}symmetry_axes"] = np.reshape(axes, (-1, 2, 3))
    return safetensors.numpy.save({name: array for name, array in arrays.items() if array is not None})


def _unpack_part(name: str, content: bytes) -> Part:
    arrays = safetensors.numpy.load(content)
    exact, near = (
        Symmetries(
            tuple(map(Pose.from_matrix, arrays.get(f"{prefix}discrete_symmetries", ()))),
            tuple(SymmetryAxis(*rows) for rows in arrays.get(f"{prefix}symmetry_axes", ())),
        )
        for prefix in ("", "near_")
    )
    mesh = Mesh(**{attribute: arrays[key] for key, attribute in _MESH_KEYS.items() if key in arrays})
    return Part(str(name), mesh, exact, arrays.get("up"), near, FINISHES[arrays.get("finish", [0])[0]])
