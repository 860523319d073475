"""Simulation of RGB and depth sensor artefacts."""

from functools import cache

import cv2
import numpy as np

_NOISE_SIZE = 1024


def simulate_sensor(rng: np.random.Generator, image: np.ndarray, min_resolution: float = 0.35) -> np.ndarray:
    """Apply random blur, downsampling, sharpening, a tone curve, noise and JPEG compression.

    `image` is square uint8 RGB. `min_resolution` is the smallest downsampling factor.
    """
    size = len(image)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.45, 0.9) + (rng.random() < 0.15) * rng.random())
    if rng.random() < 0.1:
        image = cv2.filter2D(image, -1, _sample_motion_blur_kernel(rng))
    reduced_size = int(size * min(rng.uniform(min_resolution, 1.25), 1))
    image = cv2.resize(image, (reduced_size, reduced_size))
    if rng.random() < 0.5:
        amount = rng.uniform(0.2, 1.4)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (5, 5), 1.0), -amount, 0)
    if rng.random() < 0.5:  # Chroma subsampling, as in demosaicing and video codecs.
        planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
        planes[..., 1:] = cv2.blur(planes, (3, 3))[..., 1:]
        image = cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)
    tone_curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0.03, 0.17))
    tone_curve += rng.uniform(-0.15, 0.5) * tone_curve * (1 - tone_curve) * (2 * tone_curve - 1)
    image = cv2.LUT(image, np.clip(255 * tone_curve + 0.5, 0, 255).astype(np.uint8))
    noise_size = _NOISE_SIZE * (reduced_size // _NOISE_SIZE + 1)
    top, left = rng.integers(noise_size - reduced_size, size=2)
    noise = _get_noise_image(noise_size)[top : top + reduced_size, left : left + reduced_size]
    image = cv2.addWeighted(image, 1, noise, 9 * rng.random() ** 2, 0, dtype=cv2.CV_8U)
    if rng.random() < 0.2:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return cv2.resize(image, (size, size))


def simulate_depth_sensor(rng: np.random.Generator, depth: np.ndarray) -> np.ndarray:
    """Simulate a structured-light sensor: lateral jitter, noise, quantisation and holes (0).

    Holes appear at depth discontinuities and in random patches.
    """
    height, width = depth.shape

    def sample_smooth_noise(cell_size: int, channels: int) -> np.ndarray:
        noise = rng.standard_normal((height // cell_size + 2, width // cell_size + 2, channels), np.float32)
        return cv2.resize(noise, (width, height))

    pixels = (
        np.indices((width, height), np.float32).T
        + sample_smooth_noise(3, 2)
        + rng.normal(0, 0.7, 2).astype(np.float32)
    )
    jittered = cv2.remap(
        depth.astype(np.float32), pixels, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    depth_step = rng.uniform(0.001, 0.004) * np.median(depth)
    measured = (
        np.round(jittered / depth_step + sample_smooth_noise(2, 1) + 0.5 * sample_smooth_noise(40, 1))
        * depth_step
    )
    is_edge = cv2.morphologyEx(jittered, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0.02 * jittered
    return np.where(is_edge | (sample_smooth_noise(12, 1) > rng.uniform(0.4, 1.5)), 0, measured).astype(
        np.float32
    )


@cache
def _get_noise_image(reduced_size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((reduced_size, reduced_size, 3), np.float32)


def _sample_motion_blur_kernel(rng: np.random.Generator) -> np.ndarray:
    kernel, end = np.zeros((7, 7), np.float32), rng.integers(-3, 4, 2)
    cv2.line(kernel, (3 - end).tolist(), (3 + end).tolist(), 1.0)
    return kernel / kernel.sum()
