"""The mesh, mask and box of the example part, and the pose error metric."""

from purepose import Box
from purepose.evaluation.pose_errors import compute_add
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.examples import EXAMPLE_CAMERA, EXAMPLE_POSE, make_shaft_support

MESH = make_shaft_support()

MASK = SurfaceRender(EXAMPLE_CAMERA).draw(MESH, EXAMPLE_POSE).mask

BOX = Box.from_mask(MASK)


def compute_relative_add(pose, ground_truth=EXAMPLE_POSE, mesh=MESH):
    """Return the ADD error as a fraction of the diameter of `mesh`."""
    return compute_add(pose, ground_truth, mesh.vertices) / mesh.diameter
