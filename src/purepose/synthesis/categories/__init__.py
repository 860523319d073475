"""Procedural bottles, bowls, cameras, cans, laptops and mugs for category-level training."""

from purepose.synthesis.categories.generate import generate_shape

__all__ = ["generate_shape"]
