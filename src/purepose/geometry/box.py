"""Axis-aligned boxes in image coordinates."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

from purepose.errors import InputError


class Box(NamedTuple):
    """Left, top, width and height in pixels."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Box:
        """Validate and convert (x, y, width, height). Raise InputError unless finite with a positive size."""
        try:
            box = cls(*map(float, values))
        except TypeError, ValueError:
            raise InputError(f"a box is four numbers X,Y,W,H, not {values!r}") from None
        if not (np.isfinite(box).all() and box.width > 0 and box.height > 0):
            raise InputError(f"the box {box} must be finite, with a width and height above zero")
        return box

    @classmethod
    def from_points(cls, pixels: np.ndarray) -> Box:
        """Return the bounding box of `pixels` (n, 2)."""
        (left, right), (top, bottom) = ((float(values.min()), float(values.max())) for values in pixels.T)
        return cls(left, top, right - left, bottom - top)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Box:
        """Return the bounding box of the non-zero pixels of `mask`."""
        return cls(*map(float, cv2.boundingRect(mask.astype(np.uint8))))

    @property
    def centre(self) -> np.ndarray:
        return np.array([self.x + self.width / 2, self.y + self.height / 2])

    def clip_to_image(self, width: int, height: int) -> Box:
        """Return the intersection with an image of this size. Its width or height is 0 if it is empty."""
        left, right = (float(min(max(x, 0), width)) for x in (self.x, self.x + self.width))
        top, bottom = (float(min(max(y, 0), height)) for y in (self.y, self.y + self.height))
        return Box(left, top, right - left, bottom - top)

    def fit_to_mask(self, mask: np.ndarray) -> Box:
        """Return the bounding box of the non-zero pixels of `mask` in this box; size 0 if there are none."""
        left, top = int(self.x), int(self.y)
        right, bottom = np.ceil([self.x + self.width, self.y + self.height]).astype(int)
        x, y, width, height = Box.from_mask(mask[top:bottom, left:right])
        return Box(left + x, top + y, width, height)

    def intersects_image(self, width: int, height: int) -> bool:
        """Whether the intersection with an image of this size is at least one pixel wide and high."""
        return min(self.clip_to_image(width, height)[2:]) >= 1

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)
