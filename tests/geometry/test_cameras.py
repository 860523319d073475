import json
import struct
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import CAMERA, CAMERAS, run_cli
from PIL import ExifTags, Image

import purepose
from purepose import Camera, InputError, Pose
from purepose.geometry.camera_resolver import CameraResolver
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.io.video_writer import open_video_writer

OPEN3D_FIELDS = {"width": 640, "height": 480, "intrinsic_matrix": [572, 0, 0, 0, 573, 0, 325, 242, 1]}
CAMERA_FILES = {
    "open3d.json": json.dumps(OPEN3D_FIELDS),
    "open3d view.json": json.dumps({"extrinsic": [], "intrinsic": OPEN3D_FIELDS}),
    "scene_camera.json": json.dumps({key: {"cam_K": CAMERA.matrix.ravel().tolist()} for key in "12"}),
    "cameras.txt": "# Camera list\n1 PINHOLE 640 480 572 573 325.5 242.5\n2 PINHOLE 64 48 57 57 32 24\n",
    "K.txt": "5.72e+02 0 325\n0 573 242\n0 0 1\n",
    "K.csv": "572,0,325\n0,573,242\n0,0,1",
    "quoted.csv": 'sep=,\n"572","0","325"\n"0","573","242"\n"0","0","1"',
    "german.csv": "572,0;0;325,000\n0;573,0;242\n0;0;1",
    "numpy.txt": "[[572.   0. 325.]\n [  0. 573. 242.]\n [  0.   0.   1.]]",
    "rows.json": json.dumps(CAMERA.matrix.tolist()),
    "typed.YML": "FX: 572,0\nFy: 573\ncx: '325'\ncy: 242.\nWidth: 640\nHEIGHT: 4.8e2  # für Kamera 1\n",
}


def test_from_file_reads_bop_opencv_and_ros(tmp_path):
    bop = {"fx": 572, "fy": 573, "cx": 325, "cy": 242, "width": 640, "height": 480, "depth_scale": 1}
    (tmp_path / "bop.json").write_text(json.dumps(bop), "utf-8-sig")
    assert Camera.from_file(tmp_path / "bop.json") == CAMERA

    for name in "opencv.yml", "opencv.json", "opencv.xml":
        storage = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
        storage.write("image_width", 640)
        storage.write("image_height", 480)
        storage.write("camera_matrix", CAMERAS[1].matrix)
        storage.write("distortion_coefficients", np.array([CAMERAS[1].distortion]))
        storage.release()
        assert Camera.from_file(tmp_path / name) == CAMERAS[1]

    (tmp_path / "ros.yaml").write_text(
        "height: 480\nwidth: 640\ndistortion_model: equidistant\nD: [0.03, -0.01, 2e-3, 0]\n"
        "K: [400, 0, 325, 0, 401, 242, 0, 0, 1]\n---\n"
    )
    assert Camera.from_file(tmp_path / "ros.yaml") == CAMERAS[2]


@pytest.mark.parametrize("camera", CAMERAS)
def test_from_file_round_trips_camera_fields(tmp_path, camera):
    (tmp_path / "a.json").write_text(json.dumps(vars(camera)))
    assert Camera.from_file(tmp_path / "a.json") == camera


@pytest.mark.parametrize("name", CAMERA_FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_from_file_accepts_common_encodings_and_newlines(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(CAMERA_FILES[name], encoding, newline=newline)
    assert Camera.from_file(tmp_path / name, (640, 480)) == CAMERA


def test_from_file_reads_binary_colmap_fisheye(tmp_path):
    values = 400, 401, 325.5, 242.5, *CAMERAS[2].distortion
    (tmp_path / "cameras.bin").write_bytes(struct.pack("<QIiQQ8d", 1, 1, 5, 640, 480, *values))
    assert Camera.from_file(tmp_path / "cameras.bin") == CAMERAS[2]


def test_camera_resolver_selects_bop_camera_by_image(tmp_path):
    entries = {n: {"cam_K": replace(CAMERA, cx=n).matrix.ravel().tolist()} for n in (3, 4)}
    (path := tmp_path / "scene_camera.json").write_text(json.dumps(entries))
    assert CameraResolver(path).get_camera(Path("000004.png"), (640, 480)).cx == 4


@pytest.mark.parametrize(
    ("text", "size", "expected_message"),
    [
        ("fx: 1,075\nfy: 1075\ncx: 1\ncy: 1", None, "may be 1075 or 1.075"),
        (CAMERA_FILES["K.txt"], None, "does not state the size"),
        (CAMERA_FILES["K.txt"], (1280, 960), "about 650×484, not 1280×960"),
        (CAMERA_FILES["cameras.txt"], None, "holds 2 cameras"),
        ("1 FOV 640 480 1 1 1 1 1", None, "model FOV"),
        ("572 0 (325) 0 573 242 0 0 1", (640, 480), "negative number"),
        ("572 0 325 0 573 242", None, "9 numbers"),
    ],
)
def test_from_file_rejects_ambiguous_camera(tmp_path, text, size, expected_message):
    (tmp_path / "camera.txt").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        Camera.from_file(tmp_path / "camera.txt", size)


@pytest.mark.parametrize(
    "tags",
    [
        {"FocalLengthIn35mmFilm": 36},
        {
            "FocalLength": 6.0,
            "FocalPlaneXResolution": 2000.0,
            "FocalPlaneResolutionUnit": 3,
            "ExifImageWidth": 1200,
        },
    ],
)
def test_from_exif_returns_approximate_camera_for_rotated_image(tmp_path, tags):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    Image.new("RGB", (300, 200)).save(tmp_path / "a.jpg", exif=exif)
    camera = Camera.from_exif(tmp_path / "a.jpg")
    assert (camera.width, camera.height, camera.is_guessed) == (
        200,
        300,
        True,
    ) and camera.fx == pytest.approx(300)


def render_board_views(board, camera, count, tilt=0.5, max_offset=0.4):
    """Yield `count` views of `board`, printed 0.2 m wide, from random viewpoints."""
    rng, rays = np.random.default_rng(0), camera.rays(camera.make_pixel_grid())
    resized_board = cv2.GaussianBlur(
        cv2.resize(board, None, None, *(500 / board.shape[1],) * 2, cv2.INTER_AREA), (0, 0), 0.8
    )
    for _ in range(count):
        rotation = rotation_from_axis_angle((*rng.normal(size=2), 0), tilt) @ rotation_from_axis_angle(
            (0, 0, 1), rng.normal(1.5, 0.2)
        )
        board_from_cam = Pose(
            rotation, np.append(rng.uniform(-max_offset, max_offset, 2) * (0.3, 0.2), camera.fx / 1400)
        ).inverse()
        board_rays = rays @ board_from_cam.rotation.T
        intersections = (
            board_from_cam.translation[:2]
            - board_rays[..., :2] * board_from_cam.translation[2] / board_rays[..., 2:]
        )
        pixels = (2500 * intersections + np.divide(resized_board.shape[::-1], 2)).astype(np.float32)
        yield np.dstack([cv2.remap(resized_board, pixels, None, cv2.INTER_LINEAR, borderValue=200)] * 3)


def has_same_projection(actual, expected):
    pixels = expected.make_pixel_grid()[100:400:20, 120:520:20]
    return np.abs(actual.project(expected.rays(pixels)) - pixels).max() < 2


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    path = tmp_path_factory.mktemp("board") / "board.png"
    assert (
        run_cli("calibrate", "--board", path).returncode
        == run_cli("calibrate", "--board", path.with_suffix(".pdf")).returncode
        == 0
    )
    assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    return np.asarray(Image.open(path).convert("L"))


@pytest.mark.parametrize("camera", CAMERAS[1:], ids=["barrel", "fisheye"])
def test_calibrate_recovers_camera_from_board_video(board, camera, tmp_path):
    with open_video_writer(tmp_path / "a.mp4", 5, 640, 480) as write_frame:
        for image in render_board_views(board, camera, 14):
            write_frame(image)
    result = run_cli(
        "calibrate", tmp_path / "a.mp4", "-o", tmp_path / "camera.json", *["--fisheye"] * camera.fisheye
    )
    assert "reprojection error of 0." in result.stdout, result.stderr
    assert has_same_projection(Camera.from_file(tmp_path / "camera.json"), camera)
    assert "--overwrite" in run_cli("calibrate", tmp_path / "a.mp4", "-o", tmp_path / "camera.json").stderr


def test_calibrate_accepts_checkerboard_and_reports_degenerate_views():
    squares = np.pad(np.indices((10, 7)).sum(axis=0) % 2 * 255, 1, constant_values=255).astype(np.uint8)
    checkerboard = squares.repeat(60, axis=0).repeat(60, axis=1)
    calibration = purepose.calibrate(render_board_views(checkerboard, CAMERA, 8, max_offset=0.05), (6, 9))
    assert calibration.camera.fx == pytest.approx(CAMERA.fx, rel=0.01) and calibration.error < 0.3
    assert "near the corners" in calibration.warnings[0]
    with pytest.raises(InputError, match="faces one way"):
        purepose.calibrate(render_board_views(checkerboard, CAMERA, 5, tilt=0), (6, 9))
    with pytest.raises(InputError, match=r"shows in 0 of 2.*give checkerboard"):
        purepose.calibrate(render_board_views(checkerboard, CAMERA, 2))
