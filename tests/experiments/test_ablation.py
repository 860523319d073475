import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import TINY_SETTINGS, run_cli

from purepose.datasets.bop import BopDataset
from purepose.experiments.ablation import study
from purepose.experiments.ablation.processes import Ddm, Ddpm, DenoiserPrediction, Eddm
from purepose.experiments.ablation.variants import VARIANTS, VariantNetwork
from purepose.methods.ea6d.training.losses import build_symmetry_table
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import make_crop_loader
from purepose.networks.settings import PRESETS
from purepose.synthesis.backgrounds import Backgrounds


@pytest.mark.parametrize("process", [Eddm(), Ddm(), Ddpm()], ids=["eddm", "ddm", "ddpm"])
def test_reverse_step_with_oracle_matches_forward_marginals(process):
    torch.manual_seed(0)
    pure, image = (torch.full((1, 1, 200, 200), value) for value in (0.7, -0.4))

    def compute_mean_and_sigma(t):
        mean, mean_plus_sigma = (
            process.state(pure, image, torch.tensor(n), torch.tensor([t])) for n in (0.0, 1.0)
        )
        return mean, mean_plus_sigma - mean

    state = process.state(0 * pure, image, torch.randn_like(pure), torch.ones(1))
    for t, u in pairwise(np.linspace(1, 0, 11).tolist()):
        mean, sigma = compute_mean_and_sigma(t)
        state = process.step(
            state, DenoiserPrediction(pure, (state - mean) / sigma), image, t, u, torch.randn_like(pure)
        )
        mean, sigma = compute_mean_and_sigma(u)
        assert abs(state.mean() - mean.mean()) < 0.02 and abs(state.std() - sigma.mean()) < 0.02


@pytest.mark.parametrize("name", VARIANTS)
def test_pose_gradient_reaches_latent_only_in_control_variant(dataset_directory, name):
    parts, network = (
        [BopDataset(dataset_directory).get_part(1)],
        VariantNetwork(VARIANTS[name], TINY_SETTINGS, 1, None),
    )
    batch = make_crop_loader(
        TrainingSampler(parts, TINY_SETTINGS, 0, Backgrounds(0, generated_count=1)), 2
    ).get_batch(0)
    losses = network.compute_losses(build_symmetry_table(parts), batch, torch.Generator())
    losses.pop("pose").backward()
    assert (network.ea6d.latent_head.weights.weight.grad is not None) == (name == "control") == (not losses)


def test_ablate_scores_each_step_count_and_reuses_runs(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "REVERSE_STEPS", (1, 5))
    monkeypatch.setitem(PRESETS, "compact", TINY_SETTINGS)
    options = "--variant", "decoded", "--variant", "control", "--steps", 2, "--crops", 2, "--json"

    def run_ablation():
        result = run_cli(
            "ablate",
            dataset_directory / "models/obj_000001.ply",
            "--dataset",
            dataset_directory,
            "-o",
            tmp_path,
            *options,
        )
        records = map(json.loads, result.stdout.splitlines())
        return [(row["variant"], row["reverse_steps"], row["crops"], row["ar2"]) for row in records]

    first_rows = run_ablation()
    assert [row[:3] for row in first_rows] == [
        *[("decoded", 1, 3), ("decoded", 1, 2), ("decoded", 5, 2)],
        *[("control", 1, 3), ("control", 1, 2)],
    ]
    monkeypatch.setattr("purepose.training.loop.TrainingLoop._train_step", None)
    assert run_ablation() == first_rows
