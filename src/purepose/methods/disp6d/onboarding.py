"""Building a part's codebook of DISP6D pose codes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from purepose.features.viewpoints import sample_template_rotations
from purepose.geometry.part import Part, check_part_names
from purepose.geometry.pose import rotation_from_axis_angle
from purepose.methods.disp6d.model import (
    PARTS_MODEL_PATH,
    Disp6dModel,
    open_disp6d,
    prepare_encoder_input,
    render_template,
)
from purepose.methods.disp6d.storage import Disp6dModelData, PoseCodebook, read_network
from purepose.methods.interface import OnboardOptions
from purepose.model_file import ModelFile, open_archive
from purepose.parts.description import describe_part
from purepose.parts.symmetry_mode import assign_symmetries
from purepose.runtime.progress import make_stderr_console, open_progress_bar
from purepose.runtime.threads import map_in_threads

ROLL_DEGREES = -20, 0, 20  # Rotating the token map is much cheaper than running the backbone again.


def make_pose_codebook(part: Part, model: Disp6dModel, on_progress: Callable[[float], None]) -> PoseCodebook:
    """Encode the part's templates. `on_progress` receives the completed fraction."""

    def encode_rotation(rotation: np.ndarray) -> list[np.ndarray]:
        template = render_template(part.mesh, rotation, model.crop_size, model.crop_padding)
        inputs = prepare_encoder_input(template, model.backbone)
        rotated_inputs = np.array(
            [_rotate_image(inputs.astype(np.float32), roll) for roll in ROLL_DEGREES], inputs.dtype
        )
        return [encoding.pose for encoding in model.encode(rotated_inputs)]

    references, codes = sample_template_rotations(part), []
    for completed_count, rotation_codes in enumerate(map_in_threads(encode_rotation, list(references)), 1):
        codes += rotation_codes
        on_progress(completed_count / len(references))
    rolls = np.array([rotation_from_axis_angle((0, 0, 1), np.radians(roll)) for roll in ROLL_DEGREES])
    rotations = (rolls @ references[:, None]).reshape(-1, 3, 3)
    return PoseCodebook(rotations.astype(np.float32), np.array(codes, np.float16))


def _rotate_image(image: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate `image`, with any number of channels, clockwise by `degrees`."""
    return ndimage.rotate(image, -degrees, reshape=False, order=1, mode="nearest") if degrees else image


def build_model(parts: Sequence[Part], options: OnboardOptions) -> ModelFile[Disp6dModelData]:
    """Return a model file with a pose codebook for each part, and the network that encoded them."""
    check_part_names([part.name for part in parts])
    path = options.network_path or PARTS_MODEL_PATH
    with open_archive(path) as archive:
        network = read_network(archive)
    console = make_stderr_console(options.quiet)
    model = open_disp6d(network, path, options.get_encoder)
    codebooks = []
    parts = [assign_symmetries(part, options.symmetry) for part in parts]
    for part_number, part in enumerate(parts, 1):
        console.print(describe_part(part))
        with open_progress_bar(console) as show_progress:
            on_progress = partial(show_progress, f"Onboarding {part_number} of {len(parts)}")
            codebooks.append(make_pose_codebook(part, model, on_progress))
    return ModelFile(parts, Disp6dModelData(network, codebooks))
