from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import NARROW_PAPER_SETTINGS
from scipy.spatial.transform import Rotation

from purepose.geometry.part import Part
from purepose.geometry.symmetry import Symmetries, SymmetryAxis
from purepose.methods.ea6d.diffusion import apply_reverse_step, compute_forward_state
from purepose.methods.ea6d.model import Ea6dModel
from purepose.methods.ea6d.training.losses import (
    build_symmetry_table,
    compute_pose_loss,
    find_nearest_equivalent,
)
from purepose.methods.ea6d.training.network import Ea6d
from purepose.methods.ea6d.training.onnx_graphs import export_graphs, wrap_torch_networks
from purepose.methods.ea6d.training.pose_decoder import rotation_from_6d, rotation_from_wxyz
from purepose.networks.settings import PRESETS
from purepose.runtime.inference import OnnxNetwork
from purepose.synthesis.examples import make_shaft_support


@pytest.mark.parametrize("steps", [1, 2, 10, 100])
def test_reverse_step_with_oracle_matches_forward_marginals(rng, steps):
    pure, image = 0.7, -0.4
    state = compute_forward_state(pure, image - pure, rng.normal(size=20_000), 1.0)
    for t, u in pairwise(np.linspace(1, 0, steps + 1)):
        noise = (state - pure - t * (image - pure)) / t**0.5
        state = apply_reverse_step(state, image - pure, noise, t, u, rng.normal(size=state.shape))
        assert state.mean() == pytest.approx(pure + u * (image - pure), abs=0.03)
        assert state.var() == pytest.approx(u, rel=0.05, abs=1e-12)


def test_rotation_parameterisations_decode_to_matrices(rng):
    rotations = Rotation.random(4, rng=rng)
    wxyz, matrices = torch.tensor(rotations.as_quat(scalar_first=True)), torch.tensor(rotations.as_matrix())
    assert torch.allclose(rotation_from_wxyz(-3 * wxyz), matrices)
    assert torch.allclose(rotation_from_6d(2 * matrices[:, :2].flatten(1)), matrices)


def test_losses_accept_any_symmetric_equivalent(rng):
    mesh, axis = make_shaft_support(), SymmetryAxis(np.array([0, 0, 1.0]), np.array([0.01, 0.02, 0]))
    table = build_symmetry_table([Part("round", mesh, Symmetries(axes=(axis,))), Part("plain", mesh)])
    transform = table[0, rng.integers(20, 100)]
    ground_truth = torch.tensor(rng.normal(size=(3, 50)), dtype=torch.float32).expand(2, 3, 50)
    transformed = transform[:, :3] @ ground_truth + transform[:, 3:]
    target = find_nearest_equivalent(transformed, ground_truth, torch.ones(2, 1, 50), table)
    assert torch.allclose(target[0], transformed[0], atol=1e-5) and torch.allclose(target[1], ground_truth[1])

    site, identity = torch.zeros(1, 3), torch.eye(3)[None]
    assert compute_pose_loss(transform[None, :, :3], site, identity, site, table[:1]) < 1e-5
    assert compute_pose_loss(transform[None, :, :3], site, identity, site, table[1:]) > 0.3
    quaternion = Rotation.from_matrix(transform[:, :3].numpy()).as_quat(canonical=True)
    loss = compute_pose_loss(transform[None, :, :3], site, identity, site, table[1:], use_quaternions=True)
    assert loss.item() == pytest.approx(np.linalg.norm(quaternion - (0, 0, 0, 1)), abs=0.02)


@pytest.mark.parametrize("settings", [PRESETS["gpu"], NARROW_PAPER_SETTINGS], ids=["gpu", "paper"])
def test_onnx_agrees_with_pytorch_over_several_steps(settings):
    torch.manual_seed(0)
    network, crop_size = Ea6d(settings, 3).eval(), settings.crop_size
    exported = {name: OnnxNetwork(graph) for name, graph in export_graphs(network).items()}
    crops = list(np.random.default_rng(0).integers(256, size=(3, crop_size, crop_size, 3), dtype=np.uint8))

    def compute_outputs(networks):
        model = Ea6dModel(networks, crop_size, 1.3, diffusion_steps=3)
        output = model.predict(crops, 2)[1]
        return [
            *vars(output).values(),
            *model.decode_pose(output.latent, 2),
            model.decode_image(output.latent) / 1e3,
        ]

    assert compute_outputs(exported)[0].shape == (3, crop_size // 4, crop_size // 4)
    for actual, expected in zip(
        compute_outputs(exported), compute_outputs(wrap_torch_networks(network)), strict=True
    ):
        assert np.allclose(actual, expected, atol=2e-3)
