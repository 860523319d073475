import numpy as np
import pytest

from benchmarks.fixtures.meshes import make_flat_bracket
from purepose.geometry.mesh import Mesh
from purepose.geometry.part import Part
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.examples import make_shaft_support
from purepose.synthesis.samples import CropGenerator, CropSettings
from purepose.synthesis.views import sample_test_view, sample_training_view

UP = np.array([0, 0, 1.0])
TRIANGLE = Mesh([(5, 0, 0), (5.1, 0, 0), (5, 0.1, 0)], [(0, 1, 2)])


@pytest.fixture(scope="module")
def crop_generator():
    parts = [
        Part("support", make_shaft_support(), up=UP),
        Part("bracket", make_flat_bracket()),
        Part("sheet", TRIANGLE),
    ]
    return CropGenerator(parts, Backgrounds(0, generated_count=2))


def generate_sample(crop_generator, seed, index=0):
    rng = np.random.default_rng(seed)
    return crop_generator.sample(
        rng, index, sample_training_view(rng, crop_generator.parts[index]), CropSettings(64, 1.3)
    )


@pytest.mark.parametrize("index", range(3))
def test_sample_annotations_match_pose(rng, crop_generator, index):
    sample, mesh = (
        generate_sample(crop_generator, rng.integers(1000), index),
        crop_generator.parts[index].mesh,
    )
    points = sample.cam_from_obj.apply(sample.offsets[sample.silhouette] + mesh.centre)
    assert np.allclose(
        sample.camera.project(points), sample.camera.make_pixel_grid()[sample.silhouette], atol=0.01
    )
    assert np.array_equal(
        sample.pure, SurfaceRender(sample.camera).draw(mesh, sample.cam_from_obj).render_pure_image()
    )
    assert sample.visible.any() and not (sample.visible & ~sample.silhouette).any()


def test_samples_are_deterministic_and_vary_in_occlusion(crop_generator):
    assert np.array_equal(generate_sample(crop_generator, 1).image, generate_sample(crop_generator, 1).image)
    fractions = [generate_sample(crop_generator, seed).visible_fraction for seed in range(100)]
    assert min(fractions) < 0.5 and max(fractions) == 1


def test_training_views_favour_upright_poses_from_above(crop_generator):
    rng = np.random.default_rng(0)
    up_vectors = np.array(
        [sample_training_view(rng, crop_generator.parts[0]).rotation @ UP for _ in range(1000)]
    )
    assert 0.75 < np.mean((up_vectors[:, 1] < 0) & (up_vectors[:, 2] < 0.05)) < 0.95


def test_evaluation_views_are_uniform_without_up_axis(crop_generator):
    rng = np.random.default_rng(0)
    rotations = [sample_test_view(rng, crop_generator.parts[1]).rotation for _ in range(2000)]
    assert np.abs(np.mean(rotations, axis=0)).max() < 0.06


def test_backgrounds_include_user_images():
    image, rng = np.full((50, 80, 3), (1, 2, 3), np.uint8), np.random.default_rng(0)
    backgrounds = Backgrounds(0, [image], generated_count=1)
    assert 30 < sum((backgrounds.sample_patch(rng, 16) == (1, 2, 3)).all() for _ in range(100)) < 70
