"""Writing BOP datasets, training on them, and the paper's protocols."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import trimesh
from conftest import TINY_SETTINGS, run_cli, sample_pose

import purepose
from benchmarks.fixtures.meshes import make_flat_bracket
from purepose import Box, Camera, InputError
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import BopResult
from purepose.evaluation.bop_predict import predict_dataset
from purepose.evaluation.bop_score import score_results
from purepose.experiments import bop_protocols
from purepose.geometry.mesh import Mesh
from purepose.io.images import read_image, read_mask
from purepose.methods.ea6d.training.bop_sampler import BopSampler
from purepose.networks.settings import PRESETS
from purepose.parts.mesh_io import encode_bop_ply, read_part
from purepose.rendering.gltf import encode_glb
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.examples import make_shaft_support
from purepose.synthesis.samples import CropSettings
from purepose.synthesis.tabletop import get_stable_up_vectors


def test_rendered_dataset_matches_its_annotations(dataset_directory):
    test_split, results = BopDataset(dataset_directory), []
    for image in test_split.image_ids:
        (ground_truth,), camera = test_split.read_ground_truth(image), test_split.get_camera(image, 640, 480)
        render, visible = (
            SurfaceRender(camera).draw(test_split.get_part(1).mesh, ground_truth.cam_from_obj),
            read_mask(test_split.get_visible_mask_path(image, 0)),
        )
        assert np.abs(test_split.read_depth(image) - render.depth)[visible & render.mask].max() < 2e-4
        assert ground_truth.visible_fraction == pytest.approx(visible.sum() / render.mask.sum(), abs=0.01)
        assert ground_truth.visible_fraction >= 0.8 and np.add(
            ground_truth.visible_box, (0, 0, 1, 1)
        ).tolist() == list(Box.from_mask(visible))
        results.append(BopResult(image, 1, 1, ground_truth.cam_from_obj))
    assert len(test_split.listed_targets) == 3 and score_results(test_split, results).overall["ar"] == 100
    (train_ground_truth,) = BopDataset(dataset_directory, "train_pbr").read_ground_truth(
        test_split.image_ids[0]
    )
    assert not np.allclose(train_ground_truth.cam_from_obj.matrix, results[0].cam_from_obj.matrix, atol=0.01)


def test_render_does_not_overwrite_dataset(example_directory, dataset_directory, tmp_path):
    result = run_cli("render", example_directory / "support.stl", "--unit", "mm", "-o", dataset_directory)
    assert result.returncode == 2 and "train_pbr exists already" in result.stderr
    trimesh.creation.box((30, 20, 10)).export(tmp_path / "other.stl")
    with pytest.raises(InputError, match="holds other meshes"):
        purepose.render(tmp_path / "other.stl", dataset_directory, unit="mm", split="val")
    assert {path.name for path in dataset_directory.iterdir() if path.is_dir()} == {
        "models",
        "test",
        "train_pbr",
    }


def test_stable_up_vectors_of_plate_favour_large_faces():
    assert np.mean(np.abs(get_stable_up_vectors(make_flat_bracket())[:, 2]) > 0.999) > 0.6


def test_path_traced_image_matches_its_mask(tmp_path):
    mesh, texture = make_shaft_support(), np.zeros((8, 8, 3), np.uint8)
    texture[:4, :, 0] = texture[4:, :, 2] = 255  # Red above, blue below.
    (tmp_path / "part.glb").write_bytes(
        encode_glb(Mesh(mesh.vertices, mesh.faces, None, np.full((len(mesh.vertices), 2), 0.8), texture))
    )
    cv2.imwrite(str(tmp_path / "sky.hdr"), np.ones((16, 32, 3), np.float32))
    (tmp_path / "table").mkdir()
    cv2.imwrite(str(tmp_path / "table/green.png"), np.full((9, 9, 3), (0, 200, 0), np.uint8))
    camera, root = Camera(400, 420, 90, 52, 160, 120), tmp_path / "set"
    options = {
        "camera": camera,
        "distances": (0.45, 0.6),
        "min_visible": 1,
        "backgrounds": tmp_path / "table",
    }
    purepose.render(
        tmp_path / "part.glb", root, frames=1, environments=[tmp_path / "sky.hdr"] * 2, samples=16, **options
    )
    train_split = BopDataset(root, "train_pbr")
    assert np.array_equal(train_split.get_part(1).mesh.texture, texture) and len(train_split.image_ids) == 2
    for image in train_split.image_ids:
        red, green, blue = read_image(train_split.get_image_path(image)).astype(float).transpose(2, 0, 1)
        red_mask, mask = (
            (red > green) & (red > 2 * blue),
            read_mask(train_split.get_visible_mask_path(image, 0)),
        )
        red_mask &= cv2.dilate(mask.astype(np.uint8), np.ones((7, 7))) > 0
        assert (red_mask & mask).sum() > 0.88 * (red_mask | mask).sum()
        assert np.allclose(np.argwhere(red_mask).mean(axis=0), np.argwhere(mask).mean(axis=0), atol=0.4)


def test_bop_sampler_images_match_their_masks(dataset_directory, rng):
    part = read_part(dataset_directory / "models/obj_000001.ply", "mm", "z")
    train_split = BopDataset(dataset_directory, "train_pbr")
    train_split.get_image_path = lambda image: train_split.get_visible_mask_path(
        image, 0
    )  # The image is white on the part.
    sampler = BopSampler(train_split, [part])
    sample, scene = (
        sampler.generate_training_sample(rng, 0, CropSettings(128, 1.3)),
        sampler.generate_scene(rng, 256),
    )
    for image, visible in (sample.image, sample.visible_mask), (scene.image, scene.instances[0].visible_mask):
        white = image[..., 1] > 127
        assert (white & visible).sum() > 0.85 * (white | visible).sum()
    assert np.array_equal(
        sample.pure, SurfaceRender(sample.camera).draw(part.mesh, sample.cam_from_obj).render_pure_image()
    )


def test_bop_sampler_rejects_mismatched_mesh(example_directory, dataset_directory):
    train_split = BopDataset(dataset_directory, "train_pbr")
    with pytest.raises(InputError, match="does not fit its mask"):
        BopSampler(train_split, [read_part(dataset_directory / "models/obj_000001.ply", "cm")])
    with pytest.raises(InputError, match="not a BOP object"):
        BopSampler(train_split, [replace(read_part(example_directory / "support.stl", "mm"), name="nut")])
    with pytest.raises(InputError, match="no image there shows obj_000002"):
        BopSampler(train_split, [replace(train_split.get_part(1), name="obj_000002")])


def test_protocol_trains_on_dataset_images_and_scores_results(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(bop_protocols.PROTOCOLS, "ycbv", bop_protocols.BopProtocol("ycbv", {1: 1}))
    monkeypatch.setitem(PRESETS, "paper", TINY_SETTINGS)
    monkeypatch.setattr("purepose.synthesis.samples.CropGenerator.generate_training_sample", None)
    (tmp_path / "ycbv").symlink_to(dataset_directory)
    result = run_cli("bop", "protocol", "ycbv", tmp_path, "-o", tmp_path / "out", "--steps", 3, "--json")
    assert json.loads(result.stdout)["targets"] == 3, result.stderr
    assert (tmp_path / "out/purepose-direct_ycbv-test.csv").exists()


def test_homebreweddb_protocol_maps_object_ids_and_frames(dataset_directory, tmp_path, monkeypatch):
    """The mocked estimator returns each ground-truth pose in LM's object frame."""
    source, mesh = BopDataset(dataset_directory), make_shaft_support()
    hb_from_lm, scene = (
        sample_pose(np.random.default_rng(0), 0.02, 0.02),
        tmp_path / "hb/val_primesense/000002",
    )
    shutil.copytree(dataset_directory / "models", tmp_path / "lm/models")
    shutil.copytree(dataset_directory / "test/000000", scene)
    (scene.parent / "000003").mkdir()
    shutil.copy(scene / "scene_camera.json", scene.parent / "000003")
    (models := tmp_path / "hb/models").mkdir()
    (models / "obj_000007.ply").write_bytes(
        encode_bop_ply(replace(mesh, vertices=hb_from_lm.apply(mesh.vertices)), "")
    )
    (models / "models_info.json").write_text(json.dumps({"7": {"diameter": 1000 * mesh.diameter}}))
    poses = {image: source.read_ground_truth(image)[0].cam_from_obj for image in source.image_ids}
    hb_poses = {image.image: pose @ hb_from_lm.inverse() for image, pose in poses.items()}
    ground_truths = {
        key: [
            {
                "obj_id": 7,
                "cam_R_m2c": pose.rotation.tolist(),
                "cam_t_m2c": (1000 * pose.translation).tolist(),
            }
        ]
        for key, pose in hb_poses.items()
    }
    (scene / "scene_gt.json").write_text(json.dumps(ground_truths))
    monkeypatch.setattr("purepose.api.train.train", lambda _, path, **__: path.write_bytes(b"model"))
    monkeypatch.setitem(
        bop_protocols.PROTOCOLS, "hb", replace(bop_protocols.PROTOCOLS["hb"], object_id_map={1: 7})
    )
    monkeypatch.setattr(bop_protocols, "load", lambda *_, **__: None)
    results = [BopResult(image._replace(scene=2), 1, 1, pose) for image, pose in poses.items()]
    monkeypatch.setattr(bop_protocols, "predict_dataset", lambda *_: results)
    scores = bop_protocols.run_protocol("hb", tmp_path, tmp_path, "direct")
    assert (scores.objects[7]["targets"], scores.overall["add"], scores.overall["mssd"]) == (
        3,
        100,
        100,
    )

    (models / "obj_000007.ply").write_bytes(encode_bop_ply(make_flat_bracket(), ""))
    with pytest.raises(InputError, match="is not object 7"):
        bop_protocols.run_protocol("hb", tmp_path, tmp_path, "direct")


def test_protocol_objects_match_lmo_and_ycbv_targets(data_directory):
    lmo = {obj for counts in BopDataset(data_directory / "lmo").get_targets().values() for obj in counts}
    assert (
        lmo
        == set(bop_protocols.PROTOCOLS["lmo"].object_id_map)
        < set(bop_protocols.PROTOCOLS["lm"].object_id_map)
    )
    ycbv = {obj for counts in BopDataset(data_directory / "ycbv").get_targets().values() for obj in counts}
    assert ycbv and ycbv <= set(bop_protocols.PROTOCOLS["ycbv"].object_id_map)


def test_predict_maps_mesh_names_to_rendered_object_ids(tmp_path):
    mesh_paths = [tmp_path / "part.stl", tmp_path / "obj_000001.stl"]
    for path in mesh_paths:
        trimesh.creation.box((30, 20, 10)).export(path)
    cv2.imwrite(str(tmp_path / "table.png"), np.zeros((8, 8, 3), np.uint8))
    options = {"camera": Camera(90, 90, 48, 48, 96, 96), "backgrounds": tmp_path, "symmetry": "none"}
    purepose.render(mesh_paths, tmp_path, unit="mm", split="test", frames=1, quiet=True, **options)
    rendered_dataset = BopDataset(tmp_path)
    assert rendered_dataset.resolve_object_ids(["part", "obj_000001"]) == [2, 1]
    with pytest.raises(InputError, match="both have the object id 2"):
        rendered_dataset.resolve_object_ids(["part", "obj_000002"])

    (pose,) = (
        ground_truth.cam_from_obj
        for ground_truth in rendered_dataset.read_ground_truth(rendered_dataset.image_ids[0])
        if ground_truth.object_id == 2
    )
    estimate = SimpleNamespace(name="part", score=1, cam_from_obj=pose)
    estimator = SimpleNamespace(parts={"part": None}, estimate=lambda *_, **__: [estimate])
    assert (
        score_results(
            rendered_dataset, predict_dataset(estimator, rendered_dataset, None, quiet=True), [2]
        ).overall["add"]
        == 100
    )
