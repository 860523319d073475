"""Generation of a random shape of a named category."""

import numpy as np

from purepose.errors import InputError
from purepose.geometry.categories import CATEGORIES
from purepose.geometry.mesh import Mesh
from purepose.synthesis.categories.cameras import generate_camera
from purepose.synthesis.categories.containers import generate_bottle, generate_can
from purepose.synthesis.categories.laptops import generate_laptop
from purepose.synthesis.categories.primitives import assemble_mesh, choose_option
from purepose.synthesis.categories.tableware import generate_bowl, generate_mug

UNTEXTURED_PROBABILITY = 0.12
FACETED_PROBABILITY = 0.2
_GENERATORS = {
    "bottle": generate_bottle,
    "bowl": generate_bowl,
    "camera": generate_camera,
    "can": generate_can,
    "laptop": generate_laptop,
    "mug": generate_mug,
}


def generate_shape(category: str, rng: np.random.Generator) -> Mesh:
    """Generate a mesh in the NOCS frame: y up, with a centred bounding box of diagonal 1.

    A mug's handle and a camera's lens point along +x. A laptop opens towards +x, about a hinge along z.
    """
    if category not in CATEGORIES:
        raise InputError(f"there is no category {category!r}; choose from {', '.join(CATEGORIES)}")
    segment_count = choose_option(rng, 8, 10, 12, 16, 20) if rng.random() < FACETED_PROBABILITY else 32
    mesh = assemble_mesh(_GENERATORS[category](rng, segment_count))
    vertices = (mesh.vertices - mesh.centre) / np.linalg.norm(mesh.extents)
    if rng.random() < UNTEXTURED_PROBABILITY:
        return Mesh(vertices, mesh.faces)
    return Mesh(vertices, mesh.faces, uv=mesh.uv, texture=mesh.texture)
