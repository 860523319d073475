"""`purepose export` with a trained model."""

import json

import numpy as np
import onnxruntime
from conftest import run_cli


def test_exported_graphs_match_model_file(trained_model_path, tmp_path):
    assert run_cli("export", trained_model_path, "-o", tmp_path / "onnx").returncode == 0
    manifest = json.loads((tmp_path / "onnx/graphs.json").read_text())
    assert manifest["condition"]["inputs"] == {"crops": {"type": "uint8", "shape": [1, 128, 128, 3]}}
    for name in "condition", "denoise", "noise", "pose", "decode", "detector":
        session, sample = (
            onnxruntime.InferenceSession(tmp_path / f"onnx/{name}.onnx"),
            np.load(tmp_path / f"onnx/{name}.example.npz"),
        )
        outputs = list(manifest[name]["outputs"])
        for key, output in zip(
            outputs, session.run(outputs, {key: sample[key] for key in manifest[name]["inputs"]}), strict=True
        ):
            assert np.allclose(output, sample[key], atol=1e-4)
    assert "exists already" in run_cli("export", trained_model_path, "-o", tmp_path / "onnx").stderr
