import itertools
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from conftest import NARROW_PAPER_SETTINGS, TINY_SETTINGS
from PIL import Image

import purepose
from purepose import InputError
from purepose.methods.ea6d.training.sampler import TrainingSampler
from purepose.methods.ea6d.training.targets import make_crop_loader
from purepose.methods.registry import read_model
from purepose.parts.mesh_io import read_part
from purepose.synthesis.backgrounds import Backgrounds
from purepose.training import budget, loop
from purepose.training.optimiser import Muon


def train_example(example_directory, output, **options):
    return purepose.train(
        example_directory / "support.stl",
        output,
        **{"unit": "mm", "preset": TINY_SETTINGS, "quiet": True, **options},
    )


def interrupt_at_step(monkeypatch, step):
    original_step = loop.TrainingLoop._train_step

    def step_or_interrupt(self, stage, batch, optimisers, history):
        if history.step == step:
            raise KeyboardInterrupt
        original_step(self, stage, batch, optimisers, history)

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop.TrainingLoop, "_train_step", step_or_interrupt)


def test_interrupted_training_resumes_to_identical_weights(example_directory, tmp_path, monkeypatch):
    uninterrupted_result = train_example(example_directory, tmp_path / "whole.pose", steps=8, device="cpu")
    path = tmp_path / "stopped.pose"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 3)
        train_example(example_directory, path, steps=8, device="cpu")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 7)  # In the detector's stage.
        train_example(example_directory, path, steps=8, device="cpu")
    assert not path.exists()
    with pytest.raises(InputError, match="other meshes or options"):
        train_example(example_directory, path, steps=8, up="z")
    interrupt_at_step(monkeypatch, 4)  # A run that restarted would reach this step.
    train_example(example_directory, path, steps=8, device="cpu")
    resumed, uninterrupted = read_model(path).method, read_model(uninterrupted_result.model).method
    assert (
        resumed.graphs == uninterrupted.graphs
        and uninterrupted.detector
        and resumed.detector == uninterrupted.detector
    )
    assert sorted(file.name for file in (tmp_path / "stopped.pose.run").iterdir()) == [
        "report.html",
        "samples.png",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="sampling processes require Linux")
def test_batch_loader_processes_match_threads(example_directory):
    parts = [read_part(example_directory / "support.stl", "mm")]
    batches = make_crop_loader(TrainingSampler(parts, TINY_SETTINGS, 3, Backgrounds(0, generated_count=4)), 4)
    expected = list(itertools.islice(batches.iterate_with_threads(0), 5))[2:]
    with closing(batches.iterate_with_processes(2, process_count=2)) as process_batches:
        for batch in expected:
            torch.testing.assert_close(next(process_batches), batch, rtol=0, atol=0)


def test_staged_recipe_freezes_earlier_stages(example_directory, tmp_path, monkeypatch):
    original_step, updated_modules, learning_rates = loop.TrainingLoop._train_step, {}, {}

    def step_and_record(self, stage, batch, optimisers, history):
        before = {name: value.clone() for name, value in self.network[0].state_dict().items()}
        original_step(self, stage, batch, optimisers, history)
        after = self.network[0].state_dict()
        updated_modules[stage.name] = {
            name.split(".")[0] for name in before if not before[name].equal(after[name])
        }
        learning_rates.setdefault(stage.name, (optimisers[1].param_groups[0]["lr"], len(batch.part_index)))

    monkeypatch.setattr(loop.TrainingLoop, "_train_step", step_and_record)
    train_example(
        example_directory,
        tmp_path / "a.pose",
        steps=4,
        preset=replace(NARROW_PAPER_SETTINGS, crop_size=64),
        detector=False,
    )
    assert updated_modules == {
        "VAE": {"vae"},
        "EDDM": {"backbone", "encoder", "environment_decoder", "latent_head", "noise_decoder", "noise_head"},
        "Pose decoder": {"pose_decoder", "dense_decoder", "dense_head"},
    }
    assert list(learning_rates.values()) == [(1e-4, 4), (2e-4, 12), (2e-4, 24)]


def test_training_stops_at_time_budget(example_directory, tmp_path, monkeypatch):
    class FakeClock:
        monotonic = itertools.count(1, 0.5).__next__

    monkeypatch.setattr(budget, "time", FakeClock)
    result = train_example(example_directory, tmp_path / "a.pose", minutes=1, started=1)
    assert 54 < result.seconds < 66 and result.steps > 20


def test_train_stores_several_parts_and_escapes_names(example_directory, tmp_path):
    names = ["support", "<b>[red] würfel"]
    trimesh.creation.box((30, 20, 10)).export(tmp_path / f"{names[1]}.ply")
    Image.new("RGB", (40, 30)).save(tmp_path / "desk.JPG")
    meshes = [example_directory / "support.stl", tmp_path / f"{names[1]}.ply"]
    settings = replace(TINY_SETTINGS, rotation="quaternion")
    result = purepose.train(
        meshes, tmp_path / "a.pose", unit="mm", steps=3, preset=settings, backgrounds=tmp_path
    )
    assert list(purepose.load(result.model).parts) == [summary.name for summary in result.verdicts] == names
    report_html = result.report.read_text("utf-8")
    assert "&lt;b&gt;[red] würfel: not ready" in report_html and "<b>" not in report_html


def test_train_requires_overwrite_to_replace_model(example_directory, tmp_path):
    (tmp_path / "a.pose").write_text("original")
    with pytest.raises(InputError, match="give overwrite=True"):
        train_example(example_directory, tmp_path / "a.pose", steps=3)
    assert (tmp_path / "a.pose").read_text() == "original"
    method = read_model(
        train_example(example_directory, tmp_path / "a.pose", steps=2, detector=False, overwrite=True).model
    ).method
    assert method.training["steps"] == 2 and method.detector is None


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"unit": None}, "give unit or length"),
        ({"up": "w"}, "not an axis"),
        ({"minutes": 0}, "above zero"),
        ({"minutes": 1, "steps": 5}, "not both"),
        ({"preset": "huge"}, "not a preset"),
        ({"trunk": "swan"}, "not a model of timm"),
        ({"trunk": "convnext_atto"}, "one of its family"),
        ({"dataset_share": 0.5}, "dataset_share needs a dataset"),
        ({"device": "abacus"}, "not a device"),
        ({"backgrounds": "nowhere"}, "nowhere"),
    ],
)
def test_train_rejects_invalid_options_before_writing(example_directory, tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        train_example(example_directory, tmp_path / "a.pose", **options)
    assert not any(tmp_path.iterdir())


def test_muon_update_is_approximately_orthogonal(rng):
    weight = torch.zeros(16, 8, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    weight.grad = torch.empty_like(weight).copy_(torch.tensor(rng.normal(size=weight.shape)))
    weight.grad *= torch.linspace(1, 10, 16)[:, None, None, None]
    gradient = weight.grad.clone()
    Muon([{"params": [weight], "lr": 1.0}], torch.float32).step()
    singular_values = np.linalg.svd(weight.detach().flatten(1).numpy(), compute_uv=False)
    assert singular_values.max() < 2 * singular_values.min() and (weight * gradient).sum() < 0
