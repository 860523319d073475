"""Reading and writing of colour images, masks and depth images."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from purepose.errors import InputError, wrap_read_errors
from purepose.io.atomic import write_atomically
from purepose.io.bit_depth import BitDepthConverter
from purepose.io.image_decoding import (
    MAX_PIXELS,
    decode_deep_image,
    decode_stored_values,
    get_orientation,
    open_image,
)

MAX_BACKGROUNDS = 1000
DEPTH_RANGE = 0.01, 100  # Metres. A median outside it indicates a wrong unit.
_SUFFIXES = ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm"
_BIT_DEPTH_SAMPLE_COUNT = 16


def read_image(path: str | PathLike[str], bit_depth: int | None = None) -> np.ndarray:
    """Return RGB bytes (height, width, 3), with the EXIF orientation applied.

    `bit_depth` is the number of significant bits in a 16-bit file's samples.
    """
    return load_image(path, BitDepthConverter(bit_depth))


def load_image(source: str | PathLike[str] | np.ndarray, converter: BitDepthConverter) -> np.ndarray:
    """Return RGB bytes from a file or an array. The images of a sequence share one `converter`."""
    if not isinstance(source, str | PathLike):
        return as_rgb(np.asarray(source), converter)
    with wrap_read_errors(Path(source), "image"), open_image(source) as image:
        if (deep_image := decode_deep_image(image, Path(source))) is None:
            ImageOps.exif_transpose(image, in_place=True)
            return as_rgb(np.asarray(image.convert("RGB")), converter)
        rgb = as_rgb(deep_image.samples, converter, deep_image.bit_depth)
        return ~rgb if deep_image.is_white_zero else rgb


def observe_bit_depth(paths: Sequence[Path], converter: BitDepthConverter) -> None:
    """Infer a sequence's bit depth from evenly spaced files, so that dark first frames do not decide it."""
    if converter.bit_depth is not None:
        return
    for path in paths[:: math.ceil(len(paths) / _BIT_DEPTH_SAMPLE_COUNT)]:
        # An unreadable file is reported when the sequence reaches it.
        with suppress(InputError), wrap_read_errors(path, "image"), open_image(path) as image:
            if (deep_image := decode_deep_image(image, path)) and not deep_image.bit_depth:
                converter.observe_samples(_drop_alpha(deep_image.samples))


def read_size(path: Path) -> tuple[int, int]:
    """Return the stored width and height, reading only the header."""
    with wrap_read_errors(path, "image"), open_image(path) as image:
        return image.size


def read_exif(path: Path) -> tuple[tuple[int, int], dict[int, Any]]:
    """Return the width and height after EXIF orientation, and the EXIF tags."""
    with wrap_read_errors(path, "image"), open_image(path) as image:
        exif, (width, height) = image.getexif(), image.size
        # Pillow reports a TIFF's size with the orientation applied.
        is_transposed = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
        upright_size = (height, width) if is_transposed else (width, height)
        return upright_size, dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)


def read_orientation(path: Path) -> int:
    with wrap_read_errors(path, "image"), open_image(path) as image:
        return get_orientation(image)


def read_values(path: Path) -> np.ndarray:
    """Return the raw values of a single-channel image, such as a depth image."""
    with wrap_read_errors(path, "image"), open_image(path) as image:
        return decode_stored_values(image)


def read_mask(path: str | PathLike[str]) -> np.ndarray:
    """Return a mask that is true where the image is neither black nor transparent."""
    with wrap_read_errors(Path(path), "mask"), open_image(path) as image:
        if deep_image := decode_deep_image(image, Path(path)):
            values = deep_image.samples
            values = values.max() - values if deep_image.is_white_zero else values
        else:
            ImageOps.exif_transpose(image, in_place=True)
            is_opaque_grey = image.mode == "L" and not image.has_transparency_data
            values = np.asarray(image if is_opaque_grey else image.convert("RGBA"))
    if values.ndim == 3:
        is_opaque = (values[..., 3:] > np.iinfo(values.dtype).max // 2).all(axis=2)
        values = values[..., :3].max(axis=2) * is_opaque
    return values > values.max() / 2


def as_rgb(
    image: np.ndarray, converter: BitDepthConverter | None = None, file_bit_depth: int | None = None
) -> np.ndarray:
    """Convert an 8- or 16-bit grey, RGB or RGBA image to uint8 RGB."""
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))) or image.size == 0:
        raise InputError(f"an image has shape (height, width, 3), not {image.shape}")
    if image.dtype.kind not in "ui":
        raise InputError(f"an image holds 8- or 16-bit integers, not {image.dtype}")
    image = (converter or BitDepthConverter()).convert_samples(_drop_alpha(image), file_bit_depth)
    return np.ascontiguousarray(image.repeat(3, axis=2) if image.shape[2] == 1 else image)


def _drop_alpha(image: np.ndarray) -> np.ndarray:
    return np.atleast_3d(image)[..., :3]


def read_depth(path: Path, millimetres_per_unit: float) -> np.ndarray:
    """Read depth in metres from a single-channel image or a NumPy file."""
    if path.suffix.lower() == ".npy":
        with wrap_read_errors(path, "depth"):
            values = np.load(path, mmap_mode="r")
            if values.size > MAX_PIXELS:
                raise InputError(f"it has {values.size:,} values; the limit is {MAX_PIXELS:,}")
            values = np.array(values.astype(np.float32, casting="same_kind"))
    else:
        with wrap_read_errors(path, "image"), open_image(path) as image:
            if image.mode == "P":
                raise InputError("depth has one number a pixel, but this has palette colours")
            values = decode_stored_values(image)
    if values.ndim != 2:
        raise InputError(f"{path}: depth has one number a pixel, but this has shape {values.shape}")
    return values.astype(np.float32) * np.float32(millimetres_per_unit / 1000)


def as_depth(depth: np.ndarray, width: int, height: int) -> np.ndarray:
    """Validate a depth array in metres, and return it as float32 with 0 for invalid pixels."""
    depth = np.asarray(depth)
    if depth.dtype.kind != "f":
        raise InputError(f"depth holds floats in metres, not {depth.dtype}; divide millimetres by 1000")
    if depth.shape not in ((height, width), (height, width, 1)):
        depth_size = "×".join(map(str, depth.shape[::-1]))
        raise InputError(
            f"the depth is {depth_size}, but the image is {width}×{height}; align it to the image"
        )
    depth = depth.reshape(height, width).astype(np.float32)
    depth[~((depth > 0) & (depth < np.inf))] = 0
    measurements = depth[depth > 0]
    if len(measurements):
        median = np.median(measurements[:: len(measurements) // 10_000 + 1])
        if not DEPTH_RANGE[0] < median < DEPTH_RANGE[1]:
            raise InputError(f"the median depth is {median:g} m, so its unit must be wrong")
    return depth


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def filter_image_paths(directory: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the image files in `paths`, except hidden files and the outputs of `estimate`."""
    output_suffixes = ".overlay.png", ".strip.png"
    image_paths = [
        path
        for path in paths
        if is_image_path(path) and path.name[0] != "." and not path.name.endswith(output_suffixes)
    ]
    if not image_paths:
        raise InputError(f"{directory}: not a directory with images in it ({', '.join(_SUFFIXES)})")
    return image_paths


def list_images(directory: Path) -> list[Path]:
    """Return the image files in natural sort order, so that 9.png precedes 10.png."""

    def get_sort_key(path: Path) -> list[Any]:
        return [
            int(token) if i % 2 else token for i, token in enumerate(re.split(r"(\d+)", path.name.casefold()))
        ]

    return sorted(filter_image_paths(directory, directory.iterdir()), key=get_sort_key)


def read_backgrounds(directory: Path, max_size: int = 512) -> list[np.ndarray]:
    """Read and downscale the images under `directory`, subsampled evenly to `MAX_BACKGROUNDS`."""
    paths = sorted(filter_image_paths(directory, directory.rglob("*")))
    images = []
    for path in paths[:: math.ceil(len(paths) / MAX_BACKGROUNDS)]:
        image = Image.fromarray(read_image(path))
        image.thumbnail((max_size, max_size))
        images.append(np.asarray(image))
    return images


def encode_image(image: np.ndarray, file_format: str = "png") -> bytes:
    content = io.BytesIO()
    Image.fromarray(image).save(content, file_format, compress_level=1, quality=92)
    return content.getvalue()


def write_png(path: Path, image: np.ndarray) -> None:
    write_atomically(path, encode_image(image))
