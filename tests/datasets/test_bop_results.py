"""Reading BOP result and detection files."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from conftest import sample_pose

from purepose import InputError
from purepose.datasets.bop import ImageId
from purepose.datasets.bop_results import BopResult, read_detections, read_results, write_results

SPREADSHEET_ENCODERS = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n") + ",,,,,,\r\n").encode(),
    "german": lambda text: ("sep=;\n" + text.replace(",", ";").replace(".", ",")).encode(),
    "unicode text": lambda text: text.replace(",", "\t").upper().encode("utf-16"),
    "typeset": lambda text: text.replace("-", "−").replace(",", ", ").replace("\n", "\r").encode(),
    "no header": lambda text: text.partition("\n")[2].replace("2,3,6", '"2.0",3,+6').encode(),
}


@pytest.mark.parametrize("variant", SPREADSHEET_ENCODERS)
def test_read_results_accepts_spreadsheet_exports(tmp_path, variant):
    result = BopResult(ImageId(2, 3), 6, 0.5, sample_pose(np.random.default_rng(0)), 0.25)
    write_results(path := tmp_path / "a.csv", [result])
    assert path.read_text().startswith("scene_id,im_id,obj_id,score,R,t,time\n2,3,6,")
    path.write_bytes(SPREADSHEET_ENCODERS[variant](path.read_text()))
    (loaded,) = read_results(path)
    assert (loaded.image_id, loaded.object_id, loaded.score, loaded.seconds) == ((2, 3), 6, 0.5, 0.25)
    assert np.allclose(loaded.cam_from_obj.matrix, result.cam_from_obj.matrix)


def test_read_detections_accepts_key_and_number_variants(tmp_path):
    row = {"Scene_ID": "2", "IMAGE_ID": 3.0, "categoryId": 6, "Score": "0,5", "bbox": [1, "2", 3e1, 4]}
    (tmp_path / "a.json").write_text(json.dumps([row]), "utf-16")
    assert astuple(read_detections(tmp_path / "a.json")[0])[:4] == ((2, 3), 6, 0.5, (1, 2, 30, 4))
    (tmp_path / "a.json").write_text(json.dumps([row | {"categoryId": 6.5}]))
    with pytest.raises(InputError, match="not a whole number"):
        read_detections(tmp_path / "a.json")
