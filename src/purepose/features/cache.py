"""Paths of onboarding results in the cache, keyed by mesh content and settings."""

import hashlib
from pathlib import Path

from purepose.features.dinov2 import DINOV2
from purepose.geometry.part import Part
from purepose.io.pretrained import get_cache_directory
from purepose.model_file import pack_part

CACHE_VERSION = 1  # Increment when onboarding changes, to invalidate cached codebooks.


def get_cache_path(part: Part, symmetry: str | None, suffix: str) -> Path:
    key = hashlib.sha256(repr((CACHE_VERSION, DINOV2, symmetry)).encode() + pack_part(part)).hexdigest()
    return get_cache_directory() / "objects" / f"{key[:32]}{suffix}"
