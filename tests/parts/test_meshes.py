import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from conftest import run_cli
from PIL import Image
from scipy.spatial import KDTree

from purepose import Camera, InputError, Pose
from purepose.methods.ea6d.storage import Ea6dGraphs
from purepose.methods.registry import read_model
from purepose.model_file import ModelFile, write_model
from purepose.parts.mesh_io import read_mesh, read_part
from purepose.parts.simplification import MAX_TRIANGLES, SIMPLIFICATION_TOLERANCE
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.lighting import sample_material

BOX = trimesh.creation.box((40, 20, 10))
JIG = (
    Path(__file__).parents[1] / "data/jig.step"
)  # In inches: a red plate and two blue pins, from OpenCASCADE.
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def sample_colours(mesh, positions):
    """Return the albedo at each (x, y) of `positions`, in millimetres, viewed along +z."""
    albedo = SurfaceRender(Camera(1000, 1000, 0, 0, 100, 20)).draw(mesh, Pose(np.eye(3), (0, 0, 1))).albedo
    return [tuple(np.rint(255 * albedo[y, x]).tolist()) for x, y in positions]


def format_square_vertices(x):
    return f"v {x} 0 0\nv {x + 10} 0 0\nv {x + 10} 10 0\nv {x} 10 0\n"


@pytest.mark.parametrize("name", ["a.stl", "a.ply", "a.obj", "a.off", "B.STL"])
def test_read_mesh_requires_plausible_unit(tmp_path, name):
    BOX.export(tmp_path / name)
    mesh = read_mesh(tmp_path / name, "mm")
    assert np.allclose(mesh.extents, (0.04, 0.02, 0.01)) and not mesh.has_colour
    with pytest.raises(InputError, match=r"(give|check) unit.*40 × 20 × 10 mm"):
        read_mesh(tmp_path / name)
    with pytest.raises(InputError, match="not believable"):
        read_mesh(tmp_path / name, "m")


def test_gltf_uses_metres_and_node_transforms(tmp_path):
    scene, box_mesh = trimesh.Scene(), BOX.copy().apply_scale(0.001)
    scene.add_geometry(box_mesh)
    scene.add_geometry(box_mesh, transform=trimesh.transformations.translation_matrix((0.1, 0, 0)))
    scene.export(tmp_path / "a.glb")
    assert np.allclose(read_mesh(tmp_path / "a.glb").extents, (0.14, 0.02, 0.01))


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"# W\xfcrfel aus Stahl\r\n"])
def test_obj_accepts_windows_encodings(tmp_path, prefix):
    (tmp_path / "a.obj").write_bytes(prefix + b"v 0 0 0\r\nv 10 0 0\r\nv 0 20 0\r\nv 5 5 90\r\nf 1 2 3\r\n")
    assert np.allclose(read_mesh(tmp_path / "a.obj", "mm").extents, (0.01, 0.02, 0))


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_truncated_ply_is_rejected(tmp_path, encoding):
    (tmp_path / "a.ply").write_bytes(BOX.export(file_type="ply", encoding=encoding)[:-40])
    with pytest.raises(InputError, match=r"a\.ply"):
        read_mesh(tmp_path / "a.ply", "mm")


def test_missing_material_logs_warning(tmp_path, caplog):
    (tmp_path / "a.obj").write_text("mtllib gone.mtl\n" + BOX.export(file_type="obj"))
    assert not read_mesh(tmp_path / "a.obj", "mm").has_colour
    assert "no gone.mtl; going on without it" in caplog.text


def test_read_mesh_loads_bop_texture(data_directory):
    assert read_mesh(data_directory / "ycbv/models/obj_000003.ply", "mm").texture.std() > 10


def test_step_assembly_provides_unit_bodies_and_optional_colours():
    assembly = read_mesh(JIG, "mm")
    assert np.allclose(assembly.extents, (0.06, 0.04, 0.03)) and not assembly.has_colour
    assert np.allclose(read_mesh(JIG, body="Plate").extents, (0.06, 0.04, 0.01))
    pin = read_mesh(JIG, body="pin")
    assert np.allclose(pin.extents, (0.01, 0.01, 0.02), atol=1e-4) and np.isclose(pin.centre[2], 0.02)
    assert set(map(tuple, read_mesh(JIG, colour="file").colours.tolist())) == {RED, BLUE}
    result = run_cli("inspect", JIG, "--body", "nut")
    assert (
        result.returncode == 2
        and "no body 'nut'" in result.stderr
        and "are jig, pin, pin_1, plate" in result.stderr
    )
    assert "60 × 40 × 10 mm" in run_cli("inspect", JIG, "--body", "plate", "--symmetry", "none").stdout


@pytest.mark.parametrize(("unit", "metres"), [("millimeter", 0.001), ("inch", 0.0254), (None, 0.001)])
def test_3mf_uses_declared_unit(tmp_path, unit, metres):
    scene = trimesh.Scene({"lid": BOX, "foot": trimesh.creation.box((5, 5, 5))})
    scene.export(tmp_path / "plain.3mf")
    with (
        zipfile.ZipFile(tmp_path / "plain.3mf") as original,
        zipfile.ZipFile(tmp_path / "a.3mf", "w") as modified,
    ):
        for name in original.namelist():
            modified.writestr(
                name,
                original.read(name).replace(
                    b' unit="millimeter"', f' unit="{unit}"'.encode() if unit else b""
                ),
            )
    assert np.allclose(read_mesh(tmp_path / "a.3mf").extents, BOX.extents * metres)
    assert np.allclose(read_mesh(tmp_path / "a.3mf", body="foot").extents, 5 * metres)


def test_read_mesh_accepts_length_instead_of_unit(tmp_path):
    BOX.copy().apply_scale(7.3).export(path := tmp_path / "Schlüssel 部品 1.ply")
    assert np.allclose(read_mesh(path, length="Y = 2,0 cm").extents, (0.04, 0.02, 0.01))
    assert read_mesh(path, length="120mm").diameter == pytest.approx(0.12)
    assert "40 × 20 × 10 mm" in run_cli("inspect", path, "--length", "x=40mm", "--symmetry", "none").stdout
    with pytest.raises(InputError, match="not a length"):
        read_mesh(path, length="120")


def test_colour_and_finish_options_are_stored_and_applied(tmp_path):
    BOX.export(tmp_path / "a.stl")
    part = read_part(tmp_path / "a.stl", "mm", colour="C8A032", finish="Metal")
    write_model(tmp_path / "a.pose", ModelFile([part], Ea6dGraphs({}, 128, 1.3, {})))
    (part,), rng = read_model(tmp_path / "a.pose").parts, np.random.default_rng(0)
    assert (part.mesh.colours == (200, 160, 50)).all()
    metal_fractions = [
        np.mean([sample_material(rng, True, False, finish)[4] > 0 for _ in range(200)])
        for finish in (part.finish, "any")
    ]
    assert metal_fractions[0] > 0.75 and metal_fractions[1] < 0.1


def test_obj_preserves_all_materials_and_textures(tmp_path):
    """The texture has a case-insensitive Windows path, and its UV coordinates wrap."""
    Image.fromarray(np.array([[RED, GREEN]], np.uint8).repeat(8, axis=1)).save(tmp_path / "Two tone.PNG")
    (tmp_path / "a.mtl").write_text("newmtl print\nmap_Kd C:\\scans\\two tone.png\nnewmtl paint\nKd 0 0 1\n")
    (tmp_path / "a.obj").write_text(
        f"mtllib a.mtl\n{format_square_vertices(0)}{format_square_vertices(20)}"
        "vt 0 0\nvt 2 0\nvt 2 1\nvt 0 1\n"
        "o label\nusemtl print\nf 1/1 2/2 3/3 4/4\no cap\nusemtl paint\nf 5 6 7 8\n"
    )
    assert sample_colours(read_mesh(tmp_path / "a.obj", "mm"), [(1, 5), (4, 5), (6, 5), (25, 5)]) == [
        RED,
        GREEN,
        RED,
        BLUE,
    ]
    assert read_mesh(tmp_path / "a.obj", "mm", body="cap").centre[0] == pytest.approx(0.025)


def test_gltf_preserves_node_colours(tmp_path):
    scene, box_mesh = trimesh.Scene(), trimesh.creation.box((0.01, 0.01, 0.001))
    visuals = [trimesh.visual.ColorVisuals(vertex_colors=[RED] * 8)]
    visuals += [
        trimesh.visual.TextureVisuals(material=trimesh.visual.material.PBRMaterial(baseColorFactor=c))
        for c in (GREEN, BLUE)
    ]
    for index, visual in enumerate(visuals):
        transform = trimesh.transformations.translation_matrix((0.005 + 0.02 * index, 0.005, 0))
        scene.add_geometry(
            trimesh.Trimesh(box_mesh.vertices, box_mesh.faces, visual=visual),
            f"node {index}",
            transform=transform,
        )
    scene.export(tmp_path / "a.glb")
    assert sample_colours(read_mesh(tmp_path / "a.glb"), [(5, 5), (25, 5), (45, 5)]) == [RED, GREEN, BLUE]
    assert read_mesh(tmp_path / "a.glb", body="node 1").centre[0] == pytest.approx(0.025)


def test_ply_applies_texture_with_per_face_uv(tmp_path):
    Image.fromarray(np.array([[RED, GREEN]], np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\ncomment TextureFile a.png\nelement vertex 4\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "element face 2\nproperty list uchar int vertex_indices\n"
        + "property list uchar float texcoord\nend_header\n"
        + format_square_vertices(0).replace("v ", "")
        + "3 0 1 2 6 .1 .1 .2 .1 .2 .2\n3 0 2 3 6 .6 .1 .7 .2 .6 .2\n"
    )
    assert sample_colours(read_mesh(tmp_path / "a.ply", "mm"), [(8, 2), (2, 8)]) == [RED, GREEN]


def test_dense_mesh_is_simplified_within_tolerance(tmp_path):
    scan = trimesh.creation.icosphere(7, 50)
    scan.vertices *= 1 + 0.1 * np.sin(scan.vertices[:, :1] / 6)
    scan.visual.vertex_colors = np.where(scan.vertices[:, 2:] > 0, RED, BLUE).astype(np.uint8)
    scan.export(tmp_path / "a.ply")
    mesh = read_mesh(tmp_path / "a.ply", "mm")
    assert len(mesh.faces) <= MAX_TRIANGLES < len(scan.faces)
    points = 1000 * mesh.sample_surface_points(2000)
    nearest = KDTree(scan.vertices).query(points)[1]
    distances = np.vecdot(points - scan.vertices[nearest], scan.vertex_normals[nearest])
    assert np.abs(distances).max() < SIMPLIFICATION_TOLERANCE * np.linalg.norm(scan.extents)
    assert (mesh.colours[mesh.vertices[:, 2] > 0.002] == RED).all() and (mesh.colours == BLUE).all(
        axis=1
    ).any()


@pytest.mark.parametrize("file_type", ["stl", "stl_ascii", "step"])
def test_truncated_stl_or_step_is_rejected(tmp_path, file_type):
    content = JIG.read_bytes() if file_type == "step" else BOX.export(file_type=file_type)
    (path := tmp_path / f"a.{file_type[:4].strip('_')}").write_bytes(
        content[:-200].encode() if isinstance(content, str) else content[:-200]
    )
    with pytest.raises(InputError, match="truncated"):
        read_mesh(path, "mm")


@pytest.mark.parametrize("name", ["../secret.png", "link.png", "ABSOLUTE"])
def test_read_mesh_ignores_assets_outside_its_directory(tmp_path, name, caplog):
    Image.fromarray(np.array([[RED, GREEN]], np.uint8)).save(secret := tmp_path / "secret.png")
    (directory := tmp_path / "inner").mkdir()
    (directory / "link.png").symlink_to(secret)
    (directory / "a.mtl").write_text(f"newmtl m\nmap_Kd {name.replace('ABSOLUTE', str(secret))}\n")
    (directory / "a.obj").write_text(
        f"mtllib a.mtl\n{format_square_vertices(0)}vt 0 0\nvt 1 1\nusemtl m\nf 1/1 2/2 3/2\n"
    )
    assert not read_mesh(directory / "a.obj", "mm").has_colour and "going on without it" in caplog.text


def test_read_mesh_rejects_urls_and_external_step_references(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.socket", lambda *_: pytest.fail("read_mesh opened a socket"))
    tree = json.loads(trimesh.exchange.gltf.export_gltf(trimesh.Scene(BOX), merge_buffers=True)["model.gltf"])
    tree["buffers"][0]["uri"] = "http://mesh.invalid/a.bin"
    (tmp_path / "a.gltf").write_text(json.dumps(tree))
    with pytest.raises(InputError, match="its directory has no http"):
        read_mesh(tmp_path / "a.gltf", "mm")
    (tmp_path / "a.stp").write_text(
        JIG.read_text().replace("DATA;", "DATA;\n#9999=DOCUMENT_FILE('../b.stp','',$,#1,'',$);")
    )
    with pytest.raises(InputError, match="refers to other files"):
        read_mesh(tmp_path / "a.stp")
