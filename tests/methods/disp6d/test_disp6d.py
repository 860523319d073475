"""DISP6D's components and training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import run_cli
from scipy.spatial.transform import Rotation

import purepose
from purepose import InputError
from purepose.geometry.harmonics import encode_rotations
from purepose.geometry.pose import (
    Pose,
    normalise_vectors,
    rotation_from_axis_angle,
    rotation_from_z_axis,
    sample_rotation,
)
from purepose.methods.disp6d import onboarding
from purepose.methods.disp6d.category_scale import backproject_decoded_depth, estimate_scale
from purepose.methods.disp6d.model import compute_amodal_box, make_depth_camera, solve_translation
from purepose.methods.disp6d.training.network import ConditionedBlock, Disp6d
from purepose.methods.disp6d.training.onnx_graphs import export_disp6d
from purepose.methods.disp6d.training.recipe import Prototypes, compute_reconstruction_loss
from purepose.methods.disp6d.training.sampler import ShapeSampler
from purepose.methods.disp6d.training.shape_dataset import read_shapes
from purepose.methods.registry import read_model
from purepose.networks.disp6d_settings import PRESETS
from purepose.rendering.rasteriser import SurfaceRender
from purepose.runtime.inference import OnnxNetwork
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.categories import generate_shape
from purepose.synthesis.examples import EXAMPLE_CAMERA
from purepose.training import loop

NARROW_PAPER_SETTINGS = replace(
    PRESETS["paper"],
    encoder_widths=(4, 4, 8, 8),
    decoder_widths=(4, 4),
    conditioning_width=4,
    batch_size=4,
)


@pytest.fixture(scope="module")
def shape_directory(tmp_path_factory):
    shape_directory = tmp_path_factory.mktemp("shapes")
    assert (
        run_cli("shapes", shape_directory, "--count", 2, "--category", "mug", "--category", "can").returncode
        == 0
    )
    return shape_directory


def train_disp6d(meshes, output, **options):
    return purepose.train(
        meshes,
        output,
        **{"method": "disp6d", "preset": NARROW_PAPER_SETTINGS, "steps": 3, "quiet": True, **options},
    )


def rotation_from_euler(*degrees):
    return Rotation.from_euler("ZXZ", degrees, degrees=True).as_matrix()[None]


def compute_cosine_similarity(first, second, kind):
    return (
        normalise_vectors(encode_rotations(first, kind)) @ normalise_vectors(encode_rotations(second, kind)).T
    ).item()


def test_euler_harmonics_match_published_vector_and_are_discontinuous():
    (code,) = encode_rotations(rotation_from_euler(90, 60, 30), "euler")
    assert code.shape == (128,) and np.count_nonzero(code == 0) == 25
    assert np.allclose(code[:8], [0.2251, 0, 0.2924, 0, 0.1712, 0, -0.1815, -0.1048], atol=1e-4)
    assert (
        compute_cosine_similarity(
            rotation_from_euler(-9.5, 60, 30), rotation_from_euler(-8.5, 60, 30), "euler"
        )
        < 0.3
    )


def test_quaternion_harmonics_are_continuous(rng):
    axis = rng.normal(size=3)
    pairs = [
        (rotation_from_axis_angle(axis, angle - 0.01), rotation_from_axis_angle(axis, angle + 0.01))
        for angle in (0, np.pi, 2)
    ]
    for first, second in [
        *pairs,
        (rotation_from_euler(-9.5, 60, 30)[0], rotation_from_euler(-8.5, 60, 30)[0]),
    ]:
        assert compute_cosine_similarity(first[None], second[None], "quaternion") > 0.99
    assert (
        compute_cosine_similarity(np.eye(3)[None], rotation_from_axis_angle(axis, 1.5)[None], "quaternion")
        < 0.6
    )


def test_paper_preset_matches_published_parameter_counts():
    with torch.device("meta"):
        network = Disp6d(PRESETS["paper"], has_categories=True)

    def count_million_parameters(*modules):
        return sum(weight.numel() for module in modules for weight in module.parameters()) / 1e6

    assert count_million_parameters(network.encoder, network.shape, network.pose) == pytest.approx(
        19, abs=0.5
    )
    assert count_million_parameters(network.decoders[0]) == pytest.approx(15, abs=0.5)
    assert count_million_parameters(network.block) == pytest.approx(2.3, abs=0.05)


@pytest.mark.parametrize("is_conditioned", [True, False])
def test_conditioned_block_uses_detached_shape_code(is_conditioned):
    torch.manual_seed(0)
    block = ConditionedBlock(replace(PRESETS["compact"], conditions_on_shape=is_conditioned))
    shapes = torch.randn(2, 128, requires_grad=True)
    codes = block(shapes, torch.randn(1, 5, 100))
    codes.sum().backward()
    assert shapes.grad is None and torch.allclose(codes[0], codes[1]) != is_conditioned


def test_prototypes_converge_to_shape_codes():
    torch.manual_seed(0)
    prototypes, codes, shapes = (
        Prototypes(3, momentum=0.5, initial_std=1),
        torch.randn(3, 128),
        torch.arange(3),
    )
    first, *_, last = (prototypes(codes, shapes) for _ in range(12))
    assert last < 0.001 < 0.3 < first and prototypes.eval()(codes, shapes.roll(1)) > 10


def test_reconstruction_loss_averages_top_quartile():
    prediction = torch.tensor([0.1, 0.1, 0.1, 0.5]).view(1, 1, 2, 2)
    assert compute_reconstruction_loss(prediction, torch.zeros_like(prediction)) == pytest.approx(0.25)


def test_translation_is_recovered_from_amodal_box(rng):
    offsets = generate_shape("laptop", rng).hull_vertices @ sample_rotation(rng).T
    centre = np.array([*rng.uniform(-0.3, 0.3, 2), rng.uniform(2, 8)])
    amodal_box = compute_amodal_box(offsets @ rotation_from_z_axis(centre).T + centre, tan_half_fov=0.2)
    assert np.allclose(solve_translation(amodal_box, 0.2, offsets), centre, atol=0.02)


def test_scale_estimation_is_robust_to_depth_outliers(rng):
    pose = Pose(sample_rotation(rng), (0, 0, 3))
    normalised_depth = np.clip(
        SurfaceRender(make_depth_camera(48, 3)).draw(generate_shape("mug", rng), pose).depth - 2.5, 0, 1
    )
    surface = backproject_decoded_depth(normalised_depth, 3) + pose.translation
    measured_points = 0.15 * surface + rng.normal(0, 0.002, surface.shape)
    measured_points[::8] *= 1.5
    assert estimate_scale(surface, measured_points) == pytest.approx(0.15, rel=0.02)
    assert estimate_scale(surface, measured_points[:5]) is None


@pytest.mark.parametrize("settings", [PRESETS["compact"], NARROW_PAPER_SETTINGS], ids=["compact", "paper"])
def test_onnx_agrees_with_pytorch(settings):
    torch.manual_seed(0)
    network = Disp6d(settings, has_categories=True).eval()
    inputs = (
        torch.randn(3, 12, 12, 384).half()
        if settings.has_trunk
        else torch.randint(256, (3, 128, 128, 3)).byte()
    )
    graphs = export_disp6d(network, inputs[:2])
    shape, pose, _, _ = (tensor.detach() for tensor in network.encode(inputs))
    harmonics = torch.from_numpy(encode_rotations(Rotation.random(7, rng=0).as_matrix(), settings.harmonics))
    for name, graph_inputs in (
        ("encode", [inputs]),
        ("decode", [shape, pose]),
        ("condition", [shape[:1], harmonics]),
    ):
        outputs = OnnxNetwork(graphs[name])(*(tensor.numpy() for tensor in graph_inputs))
        for actual, expected in zip(outputs, getattr(network, name)(*graph_inputs), strict=True):
            assert np.allclose(actual, expected.detach(), atol=2e-3)


def test_shape_sampler_reuse_is_deterministic_by_index(shape_directory):
    class StubBackbone:
        size, grid, calls = 168, 12, 0

        def __call__(self, crop):
            self.calls += 1
            return crop[::14, ::14]

    settings, backbone = replace(PRESETS["compact"], batch_size=12), StubBackbone()
    initial, resumed = (
        ShapeSampler(
            read_shapes([shape_directory], None), Backgrounds(0, generated_count=1), settings, 0, backbone
        ).make_batch_loader()
        for _ in range(2)
    )
    batches = [initial[step] for step in range(3)]
    assert backbone.calls == 3 * 12 // settings.reuse
    assert all(map(np.array_equal, batches[2], resumed[2], strict=True))


def test_category_training_resumes_and_estimates(shape_directory, tmp_path, monkeypatch):
    uninterrupted_result = train_disp6d(shape_directory, tmp_path / "whole.pose", device="cpu")
    original_step, steps = loop.TrainingLoop._train_step, []

    def step_or_interrupt(self, stage, batch, optimisers, history):
        steps.append(history.step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        original_step(self, stage, batch, optimisers, history)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop.TrainingLoop, "_train_step", step_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_disp6d(shape_directory, tmp_path / "a.pose", device="cpu")
    resumed = read_model(train_disp6d(shape_directory, tmp_path / "a.pose", device="cpu").model).method
    uninterrupted = read_model(uninterrupted_result.model).method
    assert steps == [0, 1, 2, 2] and resumed.graphs == uninterrupted.graphs
    assert np.array_equal(resumed.shape_library.prototypes, uninterrupted.shape_library.prototypes)

    estimator = purepose.load(uninterrupted_result.model, category="mug")
    (estimate,) = estimator.estimate(np.zeros((480, 480, 3), np.uint8), EXAMPLE_CAMERA, [(100, 100, 80, 80)])
    assert estimator.categories == ["can", "mug"] and sorted(estimate.nearest_shapes) == [
        "mug_0000",
        "mug_0001",
    ]
    with pytest.raises(InputError, match="holds no object"):
        purepose.load(uninterrupted_result.model)


def test_network_without_categories_onboards_part(shape_directory, example_directory, tmp_path, monkeypatch):
    network = train_disp6d(shape_directory / "mug", tmp_path / "a.pose").model
    with pytest.raises(InputError, match="trained on categories"):
        purepose.load(network, category="any")
    monkeypatch.setattr(
        onboarding, "sample_template_rotations", lambda _: Rotation.random(5, rng=0).as_matrix()
    )
    purepose.onboard(
        example_directory / "support.stl", tmp_path / "b.pose", unit="mm", encoder=network, quiet=True
    )
    network.unlink()  # The onboarded file embeds the network.
    estimator = purepose.load(tmp_path / "b.pose", stage="direct")
    (estimate,) = estimator.estimate(example_directory / "photo.png", EXAMPLE_CAMERA, [(140, 140, 200, 200)])
    centre = EXAMPLE_CAMERA.project(estimate.cam_from_obj.apply(estimator.parts["support"].mesh.centre))
    assert (
        np.allclose(centre, 240, atol=50)
        and len(read_model(tmp_path / "b.pose").method.codebooks[0].codes) == 15
    )


def test_train_rejects_invalid_shape_directories(shape_directory, example_directory, tmp_path):
    for meshes, expected_message in [
        (tmp_path, "holds no mesh"),
        (example_directory / "support.stl", "was given 1"),
        ([shape_directory, example_directory / "support.stl"], "has no category"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            train_disp6d(meshes, tmp_path / "a.pose")
    assert not any(tmp_path.iterdir())
    assert "exists already" in run_cli("shapes", shape_directory).stderr
