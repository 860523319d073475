"""Selection of a part's exact and near symmetries."""

from dataclasses import replace
from typing import Literal, get_args

from purepose.errors import InputError
from purepose.geometry.part import Part
from purepose.geometry.symmetry import Symmetries
from purepose.parts.sampled_surface import SampledSurface
from purepose.parts.symmetry_detection import SAME_ROTATION_ANGLE, find_symmetries, subtract_symmetries

SymmetryMode = Literal["auto", "near", "none"]
# Surface fraction that must change colour for a network to distinguish a rotation.
MIN_RECOLOURED_FRACTION = 0.1


def assign_symmetries(part: Part, mode: SymmetryMode) -> Part:
    """Return `part` with the symmetries that `mode` selects.

    "auto" keeps the part's listed symmetries, or else the exact ones of its mesh, and treats all other
    detected ones as near symmetries. "near" makes those exact too. "none" removes both kinds.
    """
    if mode not in get_args(SymmetryMode):
        raise InputError(f"'{mode}' is not a symmetry mode: use {', '.join(get_args(SymmetryMode))}")
    if mode == "none":
        return replace(part, symmetries=Symmetries(), near_symmetries=Symmetries())
    exact, near = find_symmetries(part.mesh)
    if part.symmetries:
        exact, near = part.symmetries, subtract_symmetries(near.compose(exact), part.symmetries)
    if mode == "near" and near:
        exact = subtract_symmetries(near.compose(exact), Symmetries(), min_angle=SAME_ROTATION_ANGLE)
        near = Symmetries()
    return replace(part, symmetries=exact, near_symmetries=near)


def get_loss_symmetries(part: Part) -> Symmetries:
    """Return the transforms that the training loss treats as equivalent, and the verifier resolves.

    A network trained to separate many similar poses regresses to their mean, which fits none. With only two
    it selects one, so a single near symmetry is excluded.
    """
    near = part.near_symmetries
    if not near.axes and len(near.discrete) < 2:
        return part.symmetries
    surface = SampledSurface(part.mesh)

    def preserves_colours(symmetries: Symmetries) -> bool:
        rotations = symmetries.as_matrices(36)[1:, :3, :3]
        return surface.compute_recoloured_fraction(rotations) < MIN_RECOLOURED_FRACTION

    discrete = tuple(transform for transform in near.discrete if preserves_colours(Symmetries((transform,))))
    axes = tuple(axis for axis in near.axes if preserves_colours(Symmetries(axes=(axis,))))
    return Symmetries(discrete, axes).compose(part.symmetries)
