"""COCO run-length encoded (RLE) masks, as used in BOP detection files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from purepose.errors import InputError
from purepose.io.image_decoding import MAX_PIXELS


@dataclass(frozen=True, eq=False)
class RleMask:
    """A binary mask as column-major `run_lengths`, starting with a run of background pixels."""

    height: int
    width: int
    run_lengths: np.ndarray

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> RleMask:
        (height, width), counts = map(int, entry["size"]), entry["counts"]
        run_lengths = np.array(_decode_counts(counts) if isinstance(counts, str) else counts, np.int32)
        if run_lengths.min() < 0 or not run_lengths.sum() == height * width <= MAX_PIXELS:
            raise InputError(f"a mask's runs do not add up to its size, {width}×{height}")
        return cls(height, width, run_lengths)

    def as_mask(self) -> np.ndarray:
        return (
            np.repeat(np.arange(len(self.run_lengths)) % 2 == 1, self.run_lengths)
            .reshape(self.width, self.height)
            .T
        )


def _decode_counts(text: str) -> list[int]:
    """Decode a compressed COCO RLE string.

    Each character holds five value bits and a continuation bit. From the fourth run on, the value is the
    difference from the run two positions earlier.
    """
    run_lengths: list[int] = []
    value = bit_count = 0
    for code in (ord(character) - 48 for character in text):
        value, bit_count = value | (code & 31) << bit_count, bit_count + 5
        if not code & 32:
            signed_value = value - (1 << bit_count) if code & 16 else value
            run_lengths.append(signed_value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = bit_count = 0
    return run_lengths
