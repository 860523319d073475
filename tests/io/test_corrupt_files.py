"""Missing, oversized, corrupt and malicious files."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import trimesh
from geometry.test_cameras import CAMERA_FILES

import purepose
from purepose import Camera, InputError
from purepose.api.pose_file import read_pose
from purepose.datasets.bop_results import read_detections, read_results
from purepose.io.images import read_image
from purepose.methods.registry import read_model
from purepose.parts.mesh_io import read_mesh
from purepose.runtime.inference import OnnxNetwork
from purepose.synthesis.examples import EXAMPLE_CAMERA

READERS = {
    "a.stl": lambda path: read_mesh(path, "mm"),
    "a.ply": lambda path: read_mesh(path, "mm"),
    "a.obj": lambda path: read_mesh(path, "mm"),
    "a.glb": read_mesh,
    "a.3mf": read_mesh,
    "a.step": read_mesh,
    "camera.xml": Camera.from_file,
    "cameras.bin": Camera.from_file,
    "base.txt": read_pose,
    "a.png": read_image,
    "camera.json": Camera.from_file,
    "camera.yaml": Camera.from_file,
    "a.pose": read_model,
    "detections.json": read_detections,
    "results.csv": read_results,
}

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
MASKED_DETECTION = {"scene_id": 1, "image_id": 2, "category_id": 3, "score": 1, "bbox": [1, 2, 3, 4]}
MASKED_DETECTION |= {"segmentation": {"size": [2, 3], "counts": "123"}}
SEED_FILES = {
    **{
        name: (text.encode(), lambda path: Camera.from_file(path, (640, 480)))
        for name, text in CAMERA_FILES.items()
    },
    "cameras.bin": (struct.pack("<QIiQQ4d", 1, 1, 1, 640, 480, 5, 5, 3, 2), Camera.from_file),
    "base.txt": (b"1 0 0 0.5\n0 1 0 0\n0 0 1 0\n0 0 0 1", read_pose),
    "a.csv": (b"scene_id,im_id,obj_id,score,R,t,time\n1,2,3,0.5,1 0 0 0 1 0 0 0 1,1 2 3,-1", read_results),
    "boxes.json": (
        json.dumps([MASKED_DETECTION]).encode(),
        lambda path: [detection.mask.as_mask() for detection in read_detections(path, True)],
    ),
    "a.pose": ((DATA_DIRECTORY / "version1.pose").read_bytes(), read_model),
    "a.stl": (trimesh.creation.box((9, 8, 7)).export(file_type="stl"), lambda path: read_mesh(path, "mm")),
    "a.obj": (
        trimesh.creation.box((9, 8, 7)).export(file_type="obj").encode(),
        lambda path: read_mesh(path, "mm"),
    ),
}
_SPLICES = [b"", b"-", b",", b"nan", b"1e999", b"\0", b"\n", b"[", b'"', b"9" * 30, b"null", b"\xff"]


@pytest.mark.parametrize("name", SEED_FILES)
def test_mutated_file_is_read_or_rejected_with_one_line_error(tmp_path, name):
    (content, reader), rng, rejected_count = SEED_FILES[name], np.random.default_rng(0), 0
    for _ in range(120):
        mutated = bytearray(content)
        for _ in range(rng.integers(1, 4)):
            offset = rng.integers(len(mutated) + 1)
            mutated[offset : offset + rng.integers(4)] = _SPLICES[rng.integers(len(_SPLICES))]
        (tmp_path / name).write_bytes(mutated)
        try:
            reader(tmp_path / name)
        except InputError as error:
            assert name in str(error) and "\n" not in str(error)
            rejected_count += 1
    assert rejected_count > 10


def modify_model_file(model_path, path, modify):
    with zipfile.ZipFile(model_path) as source, zipfile.ZipFile(path, "w") as target:
        entries = {name: source.read(name) for name in source.namelist()}
        manifest = json.loads(entries["manifest.json"])
        modify(entries, manifest)
        for name, content in (entries | {"manifest.json": json.dumps(manifest)}).items():
            target.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "modify",
    [
        lambda entries, manifest: manifest["ea6d"].update(crop_size=64),
        lambda entries, manifest: manifest["ea6d"].update(crop_size=10**6),
        lambda entries, manifest: manifest["ea6d"].update(crop_padding=0),
        lambda entries, manifest: manifest["ea6d"]["graphs"].remove("denoise"),
        lambda entries, manifest: manifest.update(version="one"),
        lambda entries, manifest: entries.update({"ea6d/denoise.onnx": entries["ea6d/denoise.onnx"][:999]}),
        lambda entries, manifest: entries.update({"ea6d/denoise.onnx": entries["ea6d/decode.onnx"]}),
        lambda entries, manifest: entries.pop("objects/0.safetensors"),
    ],
)
def test_modified_model_file_raises_input_error(example_directory, trained_model_path, tmp_path, modify):
    with pytest.raises(InputError, match=r"a\.pose"):
        estimator = purepose.load(modify_model_file(trained_model_path, tmp_path / "a.pose", modify))
        estimator.estimate(example_directory / "photo.png", EXAMPLE_CAMERA, [(100, 100, 200, 200)])


@pytest.mark.parametrize("is_absolute", [False, True])
def test_onnx_network_rejects_external_weights(tmp_path, monkeypatch, is_absolute):
    monkeypatch.chdir(tmp_path)
    (secret := tmp_path / "secret").write_bytes(bytes(16))
    weights = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value=str(secret) if is_absolute else "secret")
    value_infos = [[onnx.helper.make_tensor_value_info(name, 1, [4])] for name in ("input_0", "out")]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Add", ["input_0", "w"], ["out"])], "g", *value_infos, [weights]
    )
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 20)])
    with pytest.raises(InputError, match="does not load"):
        OnnxNetwork(model.SerializeToString(), "the graph in a.pose")(np.zeros(4, np.float32))


def test_read_image_rejects_postscript(tmp_path):
    (tmp_path / "a.png").write_text(
        "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\nshowpage\n%%EOF\n"
    )
    with pytest.raises(InputError, match="cannot identify"):
        read_image(tmp_path / "a.png")


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS requires Linux")
def test_oversized_inputs_are_rejected_under_memory_limit(tmp_path):
    header = b"IHDR" + struct.pack(">II5B", 12_000, 12_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">II", zlib.crc32(header), 0) + b"IDAT"
    (tmp_path / "a.png").write_bytes(png)
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + struct.pack("<I", 20_000_000))
        file.truncate(84 + 50 * 20_000_000)
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 9\nelement face 999999999\nend_header\n"
    )
    for name in "a.pose", "a.3mf":
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("manifest.json", "{}")
            archive.infolist()[0].file_size = 2**35
    aliases = "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
    (tmp_path / "a.yaml").write_text(f"a0: &a0 [1]\n{aliases}K: *a12\n")
    program = """
import resource, trimesh, purepose
from purepose.pipeline.validation import validate_detections
from purepose.io import images
from purepose.methods import registry
from purepose.parts import mesh_io
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
for read, argument in [
    (images.read_image, "a.png"), *((mesh_io.read_mesh, name) for name in ("a.stl", "a.ply", "a.3mf")),
    (purepose.Camera.from_file, "a.stl"), (registry.read_model, images.Path("a.pose")),
    (lambda boxes: validate_detections(boxes, None, []), [None] * 10_001),
    (purepose.Camera.from_file, "a.yaml"),
]:
    try:
        read(argument)
    except purepose.InputError as error:
        print(error)
"""
    *limit_messages, yaml_message = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, text=True
    ).splitlines()
    assert (
        len(limit_messages) == 7
        and all("limit" in line for line in limit_messages)
        and "not a readable camera" in yaml_message
    )


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    "content", [None, b"", b"hello\n", np.random.default_rng(0).bytes(300)], ids=range(4)
)
def test_readers_report_missing_empty_or_corrupt_file(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        READERS[name](tmp_path / name)
