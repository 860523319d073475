"""Frames from a video file, a directory or a camera."""

import os
import threading
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from purepose.errors import InputError, Parameter, wrap_read_errors
from purepose.io.bit_depth import BitDepthConverter
from purepose.io.containers import count_missing_bytes
from purepose.io.image_decoding import MAX_PIXELS
from purepose.io.images import list_images, load_image, observe_bit_depth

DEFAULT_FRAME_RATE = 30.0  # Frames per second, if the source declares none.
_MAX_SKIPPED_PACKETS = 10**7
_MAX_FAILED_READS = 300  # Consecutive failures that mean the end of the stream.


class VideoFrame(NamedTuple):
    """`time` is in seconds from the first frame; `origin` names the file or the camera."""

    origin: str
    time: float
    image: np.ndarray


class VideoSource(NamedTuple):
    frame_rate: float
    frames: Generator[VideoFrame]


def open_video_source(
    source: str, size: tuple[int, int] | None = None, converter: BitDepthConverter | None = None
) -> VideoSource:
    """Open a video file, a directory of images or a camera.

    A numeric `source` that names no file is a camera index, and `size` is requested from that camera.
    `converter` applies to directories.
    """
    path, converter = Path(source), converter or BitDepthConverter()
    if path.is_dir():
        return VideoSource(DEFAULT_FRAME_RATE, _read_directory_frames(list_images(path), converter))
    if converter.bit_depth is not None:
        raise InputError(
            t"{Parameter('bit_depth')} applies to image files, but {source} is a video or a camera"
        )
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # Its warnings would hide the error.
    is_live = source.isdecimal() and len(source) < 4 and not path.exists()
    if is_live:
        capture = cv2.VideoCapture(int(source))
        if not capture.isOpened():
            raise InputError(f"there is no camera {source}, or it is in use")
        if size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
    else:
        # By default OpenCV fails a read after 4,096 packets of other streams, such as a longer audio track.
        os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", str(_MAX_SKIPPED_PACKETS))
        with wrap_read_errors(path, "video"):
            capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
            if not capture.isOpened():
                raise InputError("not a readable video file")
            if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
                raise InputError(f"its frames have more than the limit of {MAX_PIXELS:,} pixels")
    frame_rate = capture.get(cv2.CAP_PROP_FPS)
    frames = (
        iterate_latest_frames(capture, f"camera {source}") if is_live else _read_file_frames(capture, source)
    )
    return VideoSource(frame_rate if 0 < frame_rate < 1e4 else DEFAULT_FRAME_RATE, frames)


def _read_directory_frames(paths: list[Path], converter: BitDepthConverter) -> Generator[VideoFrame]:
    observe_bit_depth(paths, converter)
    for index, path in enumerate(paths):
        yield VideoFrame(str(path), index / DEFAULT_FRAME_RATE, load_image(path, converter))


def _read_file_frames(capture: Any, origin: str) -> Generator[VideoFrame]:
    try:
        frame_rate, frame_time, frame_count = capture.get(cv2.CAP_PROP_FPS), 0.0, 0
        duration = capture.get(cv2.CAP_PROP_FRAME_COUNT) / frame_rate if frame_rate > 0 else 0
        while (result := capture.read())[0]:
            frame_time, frame_count = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, frame_count + 1
            yield VideoFrame(origin, frame_time, cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB))
        if not frame_count:
            raise InputError(f"{origin}: no frame of the video can be decoded")
        if missing_byte_count := count_missing_bytes(Path(origin)):
            raise InputError(
                f"{origin}: the video is truncated, at {frame_time:.1f} of its {duration:.1f} s: "
                f"{missing_byte_count:,} bytes are missing"
            )
        # OpenCV reports a decoding error like the end of the stream, except that later reads succeed.
        if any(capture.grab() for _ in range(_MAX_FAILED_READS)):
            raise InputError(f"{origin}: the video is corrupt: frame {frame_count} cannot be decoded")
    finally:
        capture.release()


def iterate_latest_frames(capture: Any, origin: str) -> Generator[VideoFrame]:
    """Yield the latest frame from a reader thread, dropping those that arrive while the caller is busy."""
    frame_available, stop_event = threading.Condition(), threading.Event()
    latest: list[tuple[float, np.ndarray]] = []

    def read_frames() -> None:
        while not stop_event.is_set():
            is_read, image = capture.read()
            with frame_available:
                if is_read:
                    latest[:] = [(time.monotonic(), image)]
                else:
                    stop_event.set()
                frame_available.notify()

    start_time, reader = time.monotonic(), threading.Thread(target=read_frames, daemon=True)
    reader.start()
    try:
        while True:
            with frame_available:
                frame_available.wait_for(lambda: latest or stop_event.is_set())
                if not latest:
                    raise InputError(f"{origin} stopped sending frames")
                capture_time, image = latest.pop()
            yield VideoFrame(origin, capture_time - start_time, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
    finally:
        stop_event.set()
        reader.join()
        capture.release()
