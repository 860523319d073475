import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from conftest import run_cli, sample_pose
from trimesh import creation

from benchmarks.fixtures.meshes import make_flat_bracket, make_keyed_shaft
from purepose import InputError, Pose
from purepose.evaluation.pose_errors import compute_mssd
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.io.images import read_image
from purepose.parts.mesh_io import encode_stl, read_part
from purepose.parts.symmetry_detection import find_symmetries
from purepose.parts.symmetry_mode import assign_symmetries, get_loss_symmetries
from purepose.synthesis.examples import concatenate_meshes, extrude_polygon, make_circle, make_shaft_support


def convert_mesh(shape):
    return Mesh(shape.vertices * 0.05, shape.faces)


def make_disc(*holes, thickness=2):
    return concatenate_meshes(
        [
            extrude_polygon(
                [make_circle(0, 0, 50, segment_count=90), *(make_circle(*hole) for hole in holes)],
                0,
                thickness,
            )
        ]
    )


def make_gear(tooth_count):
    angles, radii = (
        np.arange(4 * tooth_count) * np.pi / (2 * tooth_count),
        np.tile([26, 36, 36, 26], tooth_count),
    )
    return concatenate_meshes(
        [extrude_polygon([radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])], 0, 10)]
    )


def make_coloured_tube(get_intensity):
    tube = creation.cylinder(0.4, 1, sections=48).subdivide_to_size(0.08)
    return replace(
        convert_mesh(tube), colours=np.repeat(255 * get_intensity(*tube.vertices.T)[:, None], 3, axis=1)
    )


BOLT_HOLES = [(35 * np.cos(angle), 35 * np.sin(angle), 3) for angle in np.arange(5) * 2 * np.pi / 5]
# Expected counts: exact discrete symmetries, exact axes, near discrete symmetries, near axes.
SHAPES = {
    "brick": (convert_mesh(creation.box((1, 2, 3))), (3, 0, 0, 0)),
    "square bar": (convert_mesh(creation.box((1, 1, 3))), (7, 0, 0, 0)),
    "nearly square bar": (convert_mesh(creation.box((1, 1.06, 2))), (3, 0, 1, 0)),
    "cube": (convert_mesh(creation.box()), (23, 0, 0, 0)),
    "cylinder of 24 facets": (convert_mesh(creation.cylinder(1, 2, sections=24)), (1, 1, 0, 0)),
    "cone": (convert_mesh(creation.cone(1, 3, sections=37)), (0, 1, 0, 0)),
    "gear": (make_gear(17), (33, 0, 0, 0)),
    "flange": (make_disc(*BOLT_HOLES), (9, 0, 0, 1)),
    "disc with a small hole": (make_disc((30, 10, 1.5)), (1, 0, 0, 1)),
    "keyed shaft": (make_keyed_shaft(), (0, 0, 1, 1)),
    "ringed tube": (make_coloured_tube(lambda x, y, z: z > 0.25), (0, 1, 1, 0)),
    "marked tube": (make_coloured_tube(lambda x, y, z: (x > 0.35) & (z > 0.2)), (0, 0, 1, 1)),
    "support": (make_shaft_support(), (0, 0, 0, 0)),
    "bracket": (make_flat_bracket(), (0, 0, 0, 0)),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("seed", [None, 1])
def test_symmetry_detection_is_invariant_to_mesh_pose(name, seed):
    mesh, counts = SHAPES[name]
    if seed:
        mesh = replace(mesh, vertices=sample_pose(np.random.default_rng(seed), 3, 2).apply(mesh.vertices))
    exact, near = find_symmetries(mesh)
    assert (len(exact.discrete), len(exact.axes), len(near.discrete), len(near.axes)) == counts
    for transform in map(Pose.from_matrix, exact.as_matrices(5)):
        transformed = replace(mesh, vertices=transform.apply(mesh.vertices))
        assert np.allclose(
            [transformed.centre, transformed.extents], [mesh.centre, mesh.extents], atol=0.01 * mesh.diameter
        )


def test_detected_symmetries_cover_tless_annotations(data_directory):
    covered_count = 0
    for path in sorted(data_directory.glob("tless/models_cad/*.ply")):
        part = read_part(path, "mm")
        detected = assign_symmetries(Part(part.name, part.mesh), "near").symmetries.as_matrices()
        listed = map(Pose.from_matrix, part.symmetries.as_matrices(36))
        max_error = max(
            compute_mssd(transform, Pose.identity(), part.mesh.hull_vertices, detected)
            for transform in listed
        )
        covered_count += max_error < 0.03 * part.mesh.diameter
    assert covered_count >= 26


def test_near_symmetries_are_merged_only_in_near_mode():
    shaft = Part("shaft", make_keyed_shaft())
    auto, near, none = (assign_symmetries(shaft, mode) for mode in ("auto", "near", "none"))
    assert not auto.symmetries and auto.near_symmetries.axes
    assert near.symmetries.axes and len(near.symmetries.discrete) == 1 and not near.near_symmetries
    assert not none.symmetries and not none.near_symmetries
    with pytest.raises(InputError, match="auto, near, none"):
        assign_symmetries(shaft, "all")


@pytest.mark.parametrize(
    ("mesh", "discrete_count", "axis_count"),
    [
        (make_keyed_shaft(), 1, 1),
        (SHAPES["marked tube"][0], 1, 1),
        (make_coloured_tube(lambda x, y, z: (z > 0) | (x > 0.38)), 0, 1),
        (make_coloured_tube(lambda x, y, z: (x > 0) & (z > -0.2)), 0, 0),
        (SHAPES["nearly square bar"][0], 3, 0),
    ],
    ids=["keyway", "small mark", "two ends", "label", "two equivalent poses"],
)
def test_loss_symmetries_exclude_those_broken_by_colour(mesh, discrete_count, axis_count):
    loss_symmetries = get_loss_symmetries(assign_symmetries(Part("part", mesh), "auto"))
    assert (len(loss_symmetries.discrete), len(loss_symmetries.axes)) == (discrete_count, axis_count)


def test_inspect_writes_description_preview_and_editable_json(tmp_path):
    cuboid = trimesh.creation.box((10, 20, 30), trimesh.transformations.translation_matrix((100, 0, 0)))
    (tmp_path / "brick.stl").write_bytes(encode_stl(Mesh(cuboid.vertices / 1000, cuboid.faces), "mm"))
    arguments = "inspect", tmp_path / "brick.stl", "--unit", "mm"
    stdout = run_cli(*arguments, "-o", tmp_path / "brick.png").stdout
    assert (
        "10 × 20 × 30 mm" in stdout
        and "origin is outside" in stdout
        and "z through (100.00, 0.00, 0.00) mm" in stdout
    )
    assert np.abs(read_image(tmp_path / "brick.png") - np.array([220, 0, 220])).sum(axis=2).min() < 60

    info = json.loads(run_cli(*arguments, "--json").stdout)
    del info["brick"]["symmetries_discrete"][1:]
    (tmp_path / "models_info.json").write_text(json.dumps(info))
    part = assign_symmetries(read_part(tmp_path / "brick.stl", "mm"), "auto")
    (symmetry,) = part.symmetries.discrete
    assert (
        np.allclose(symmetry.apply(part.mesh.centre), (0.1, 0, 0)) and len(part.near_symmetries.discrete) == 1
    )
