"""The bundled encoder, and the pretrained weights that it is exported from."""

import shutil

import numpy as np
import pytest
from conftest import run_cli_subprocess

from purepose import InputError
from purepose.features.dinov2 import DINOV2, REVISION, find_encoder_weights, load_encoder
from purepose.networks.dinov2 import export_patch_tokens
from purepose.runtime.inference import OnnxNetwork


def test_bundled_encoder_matches_export_of_pretrained_weights():
    size = DINOV2.crop_size
    crop = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
    graph = export_patch_tokens(DINOV2.name, size, DINOV2.blocks, find_encoder_weights(None))
    expected, actual = OnnxNetwork(graph)(crop[None])[0][0], load_encoder()(crop)
    # Another CPU may round the interpolated position embedding differently, which quantisation amplifies.
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def test_find_encoder_weights_verifies_weights_in_directory(tmp_path):
    with pytest.raises(
        InputError, match=f"are not there.*{DINOV2.name}/resolve/{REVISION}/model.safetensors"
    ):
        find_encoder_weights(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"other weights")
    with pytest.raises(InputError, match="not the weights of"):
        find_encoder_weights(tmp_path)
    shutil.copy(find_encoder_weights(None), tmp_path / "model.safetensors")
    assert find_encoder_weights(tmp_path) == tmp_path / "model.safetensors"


def test_offline_training_reports_weights_url(example_directory, tmp_path, monkeypatch):
    for name, value in {"HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    options = "--unit", "mm", "--steps", 10, "-o", tmp_path / "a.pose"
    result = run_cli_subprocess("train", example_directory / "support.stl", *options)
    assert result.returncode == 2 and not (tmp_path / "a.pose").exists()
    assert "resnet18.tv_in1k/resolve/main/model.safetensors" in result.stderr and "--weights" in result.stderr
