"""The spelling of parameters in messages, and the distinction between bad input and defects."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

from purepose import Camera, InputError
from purepose.api import pose_file
from purepose.api.calibrate import CalibrationResult
from purepose.app.advice import spell_control
from purepose.cli.messages import spell_option
from purepose.datasets.bop_results import read_detections
from purepose.datasets.safe_pickle import read_pickle
from purepose.errors import format_message, prefix_errors, spell_keyword
from purepose.runtime.inference import OnnxNetwork


@pytest.mark.parametrize(
    ("spell", "expected_ending"),
    [
        (spell_keyword, "calibrated. If the camera is correct, give allow_unusual=True"),
        (
            spell_option,
            "calibrated, and give --rescale-camera for scaled images. If the camera is correct, "
            "give --allow-unusual-camera (allow_unusual=True in Python)",
        ),
        (
            spell_control,
            'calibrated, and tick "The photo was resized" for scaled images. If the camera is correct, '
            'tick "Accept an unusual camera"',
        ),
    ],
)
def test_front_ends_spell_parameters_after_prefixing_and_pickling(spell, expected_ending):
    with pytest.raises(InputError) as raised, prefix_errors(Path("{a}--b.json")):
        Camera(700, 700, 100, 100, 640, 480).check_plausibility()
    error = pickle.loads(pickle.dumps(raised.value))
    message = format_message(error.template, spell)
    assert message.startswith("{a}--b.json: the principal point (cx=100, cy=100)")
    assert message.endswith(expected_ending)
    assert str(error) == format_message(error.template, spell_keyword)


def test_calibration_warnings_are_spelled_for_the_front_end():
    result = CalibrationResult(Camera.from_fov(60, 640, 480), error=9, views=9, coverage=1, tilt=90)
    assert result.warnings[0].endswith("try fisheye=True")
    assert result.format_warnings(spell_option)[0].endswith("try --fisheye")


@pytest.mark.parametrize(
    ("introduce_defect", "expected_type"),
    [
        (lambda patch: patch.delattr(pose_file, "read_numbers"), NameError),
        (lambda patch: patch.setattr(pose_file, "read_numbers", lambda: None), TypeError),
        (lambda patch: patch.setattr(pose_file, "read_numbers", None), TypeError),
        (lambda patch: patch.delattr(np, "reshape"), AttributeError),
    ],
)
def test_defect_in_reader_propagates_unchanged(tmp_path, monkeypatch, introduce_defect, expected_type):
    (path := tmp_path / "pose.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0")
    with monkeypatch.context() as patch, pytest.raises(expected_type):
        introduce_defect(patch)
        pose_file.read_pose(path)


@pytest.mark.parametrize(
    "content", ["[1]", "[null]", '[{"score": 1, "bbox": 2}]', '[{"score": 1, "bbox": [2]}]']
)
def test_document_with_wrong_structure_raises_input_error(tmp_path, content):
    (path := tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=r"a\.json: not a readable detections file"):
        read_detections(path)


def test_pickle_with_wrong_call_raises_input_error(tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(b"cnumpy.core.multiarray\nscalar\n)R.")
    with pytest.raises(InputError, match=r"a\.pkl: not a readable ground truth file"):
        read_pickle(path, "ground truth")


def test_onnx_network_reports_only_a_stored_graph_as_bad_input():
    value_infos = [[onnx.helper.make_tensor_value_info(name, 1, [4])] for name in ("input_0", "out")]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["input_0"], ["out"])], "g", *value_infos)
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 20)])
    stored_network = OnnxNetwork(model.SerializeToString(), "the graph in a.pose")
    with pytest.raises(InputError, match=r"a\.pose does not fit its inputs"):
        stored_network(np.zeros(5, np.float32))
    with pytest.raises(TypeError, match="got float64"):
        stored_network(np.zeros(4))
    with pytest.raises(Exception, match="INVALID_ARGUMENT") as raised:
        OnnxNetwork(model.SerializeToString())(np.zeros(5, np.float32))
    assert not isinstance(raised.value, InputError)
