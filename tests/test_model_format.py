"""The `.pose` format. Never rewrite the frozen version 1 files: they represent users' files."""

import json
import zipfile
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import trimesh

import purepose
from purepose import InputError
from purepose.features.dinov2 import DINOV2
from purepose.methods.ea6d.storage import Ea6dGraphs
from purepose.methods.registry import read_model
from purepose.model_file import ModelFile, pack_part, write_model
from purepose.parts.mesh_io import read_part

BOX_MESH = trimesh.creation.box((40, 20, 10))

DATA_DIRECTORY = Path(__file__).parent / "data"
TRAINING_RECORD = {"steps": 0, "seconds": 0, "seed": 0}


def read_zip_entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_frozen_file(kind):
    path = DATA_DIRECTORY / f"version1-{kind}.pose"
    return read_model(path), read_zip_entries(path)


def assert_entry_equals(entry, **arrays):
    """The keywords are the array names of the format, and must cover the entry."""
    expected_arrays = safetensors.numpy.load(entry)
    assert arrays.keys() == expected_arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected_arrays[name], err_msg=name, strict=True)


def assert_is_support_part(model_file, entries):
    (part,) = model_file.parts
    assert (part.name, part.finish) == ("support", "any") and not part.symmetries and not part.near_symmetries
    assert_entry_equals(
        entries["objects/0.safetensors"], vertices=part.mesh.vertices, faces=part.mesh.faces, up=part.up
    )


@pytest.mark.parametrize("path", sorted(DATA_DIRECTORY.glob("version1-*.pose")), ids=lambda path: path.stem)
def test_write_model_reproduces_every_entry(path, tmp_path):
    """version1.pose is not among them: it stores empty symmetry arrays, which the writer omits."""
    write_model(tmp_path / "copy.pose", read_model(path))
    assert read_zip_entries(tmp_path / "copy.pose") == read_zip_entries(path)


def test_read_model_returns_near_symmetries_and_finish():
    model_file, entries = read_frozen_file("appearances")
    (part,) = model_file.parts
    (flip,), (axis,) = part.near_symmetries.discrete, part.near_symmetries.axes
    assert (part.name, part.finish, part.up) == ("shaft", "metal", None) and not part.symmetries
    assert_entry_equals(
        entries["objects/0.safetensors"],
        vertices=part.mesh.vertices,
        faces=part.mesh.faces,
        colours=part.mesh.colours,
        finish=np.array([3]),
        near_discrete_symmetries=flip.matrix[None],
        near_symmetry_axes=np.array([(axis.direction, axis.point)]),
    )


def test_read_model_returns_codebooks_and_appearances():
    model_file, entries = read_frozen_file("appearances")
    (codebook,), (appearance,) = model_file.method.codebooks, model_file.method.appearances
    assert model_file.method.encoder == DINOV2
    assert_entry_equals(
        entries["codebooks/0.safetensors"],
        head=codebook.head,
        rotations=codebook.rotations,
        centres=codebook.centres,
        reaches=codebook.tan_half_fovs,
        starts=codebook.starts,
        cells=codebook.cells,
        points=codebook.points,
        descriptors=codebook.descriptors,
    )
    assert_entry_equals(
        entries["appearances/0.safetensors"],
        direction=appearance.direction,
        palette=appearance.colour_histogram,
    )


def test_read_model_returns_ea6d_graphs_and_detector():
    model_file, entries = read_frozen_file("detector")
    model_data, graph_names = model_file.method, ("condition", "denoise", "noise", "pose", "decode")
    assert_is_support_part(model_file, entries)
    assert model_data.graphs == {name: entries[f"ea6d/{name}.onnx"] for name in graph_names}
    assert model_data.detector == entries["detector.onnx"]
    assert (model_data.crop_size, model_data.crop_padding, model_data.training) == (32, 1.3, TRAINING_RECORD)


def test_read_model_returns_pose_codebook():
    model_file, entries = read_frozen_file("codes")
    network, (codebook,) = model_file.method.network, model_file.method.codebooks
    assert_is_support_part(model_file, entries)
    assert network.graphs == {name: entries[f"disp6d/{name}.onnx"] for name in ("encode", "decode")}
    assert (network.crop_size, network.trunk, network.shape_library) == (168, DINOV2, None)
    assert network.training == TRAINING_RECORD
    assert_entry_equals(entries["codes/0.safetensors"], rotations=codebook.rotations, codes=codebook.codes)


def test_read_model_returns_shape_library():
    """The file's graphs are placeholders."""
    model_file, entries = read_frozen_file("catalogue")
    network, shape_library = model_file.method, model_file.method.shape_library
    assert model_file.parts == []
    assert network.graphs == {name: name.encode() for name in ("encode", "decode", "condition")}
    assert (network.crop_size, network.trunk, network.training) == (128, None, TRAINING_RECORD)
    assert (shape_library.names, shape_library.categories) == (["mug_0", "can_0"], ["mug", "can"])
    assert (shape_library.harmonics, shape_library.distance) == ("quaternion", 3.0)
    assert_entry_equals(
        entries["disp6d/catalogue.safetensors"],
        prototypes=shape_library.prototypes,
        extents=shape_library.extents,
        rotations=shape_library.rotations,
    )


def test_read_model_rejects_manifest_without_method(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pose", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"version": 1, "objects": []}))
    with pytest.raises(purepose.InputError, match=r"a\.pose.*none of the keys"):
        read_model(tmp_path / "a.pose")


def test_model_file_round_trips_parts(tmp_path, rng):
    trimesh.Trimesh(BOX_MESH.vertices, BOX_MESH.faces, vertex_colors=rng.integers(256, size=(8, 3))).export(
        tmp_path / "obj_000006.ply"
    )
    info = {
        "symmetries_discrete": [[-1, 0, 0, 5, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]],
        "symmetries_continuous": [{"axis": [1, 0, 0], "offset": [0, 2, 0]}],
    }
    (tmp_path / "models_info.json").write_text(json.dumps({"6": info}))
    part = read_part(tmp_path / "obj_000006.ply", "mm", "-Y")
    write_model(tmp_path / "a.pose", ModelFile([part], Ea6dGraphs({"pose": b"graph"}, 128, 1.3, {})))
    model_file = read_model(tmp_path / "a.pose")
    (loaded,) = model_file.parts
    assert pack_part(loaded) == pack_part(part) and model_file.method.graphs == {"pose": b"graph"}
    assert loaded.name == "obj_000006" and loaded.mesh.has_colour and loaded.up.tolist() == [0, -1, 0]
    assert (
        loaded.symmetries.discrete[0].translation[0] == 0.005 and loaded.symmetries.axes[0].point[1] == 0.002
    )


def test_read_model_returns_all_version_1_fields():
    """The fixture is frozen: never write it again. Its graph is a placeholder, to keep it small."""
    model_file = read_model(DATA_DIRECTORY / "version1.pose")
    coloured_part, textured_part = model_file.parts
    assert astuple(model_file.method)[:3] == ({"pose": b"graph"}, 128, 1.3)
    assert (coloured_part.name, coloured_part.up.tolist(), coloured_part.mesh.colours.sum()) == (
        "painted",
        [0, 0, 1],
        276,
    )
    assert len(coloured_part.symmetries.as_matrices(4)) == 8 and np.allclose(
        coloured_part.mesh.extents, (0.04, 0.02, 0.01)
    )
    assert (
        textured_part.up is None and not textured_part.symmetries and (textured_part.mesh.texture == 7).all()
    )


def test_read_model_rejects_newer_version(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pose", "w") as archive:
        archive.writestr("manifest.json", '{"version": 99}')
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        read_model(tmp_path / "a.pose")
