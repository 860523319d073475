"""Error messages for the page, which has controls where the command has options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from purepose.errors import InputError
from purepose.files.bodies import MESH_SUFFIXES

RESIZED_LABEL = "The photo was resized"
RECTIFIED_LABEL = "The photo is rectified"
UNUSUAL_LABEL = "Accept an unusual camera"
CAMERA_ID_LABEL = "Camera id"
MODEL_SUFFIXES = (*MESH_SUFFIXES, ".pose")
MESH_ADVICE = f"Mesh takes one of {', '.join(MODEL_SUFFIXES)}, together with its materials and textures."
PHOTO_ADVICE = "Photo takes a JPEG, PNG, TIFF, WebP or BMP image."
CAMERA_ADVICE = (
    "Camera file takes this camera's calibration as JSON, YAML, XML or text. "
    "If you have none, remove the file and enter a field of view."
)
FOV_ADVICE = (
    "Enter the horizontal field of view in degrees, such as 65, or drop a calibration on Camera file."
)
SCALED_ADVICE = f'If it was only scaled, tick "{RESIZED_LABEL}". Otherwise use the original photo.'
CROPPED_ADVICE = "It was cropped or rotated: use the original photo, or a camera file for this size."
NOTHING_FOUND_ADVICE = (
    "Click two corners of a box round the part in the photo, and run again. "
    "Check too that the size below is the real part's, and that the camera is the photo's."
)
NOTHING_IN_BOX_ADVICE = (
    "Check that the box encloses the part, that the size below is the real part's, "
    "and that the camera is the photo's."
)
_CONTROL_NAMES = {
    "--unit or --length": "a unit",
    "check --unit": "check the unit",
    "--camera or --fov": "a camera file or a field of view",
    "give --allow-unusual-camera (allow_unusual=True in Python)": f'tick "{UNUSUAL_LABEL}"',
    "select one with --camera-id (camera_id in Python)": f'enter one under "{CAMERA_ID_LABEL}"',
    "give --rescale-camera": f'tick "{RESIZED_LABEL}"',
    "--rescale-camera requires": f'"{RESIZED_LABEL}" requires',
    "without --rectified": f'and untick "{RECTIFIED_LABEL}"',
    "its folder has no": "the uploaded files do not include",
}
_OFF_PAGE_REFERENCE = re.compile(r"(?<![\w-])--[a-z]|\bCamera\.[a-z]|\bin Python\b|\bpurepose [a-z]")
_CLAUSE = re.compile(r"(?:^|[.;:] |, (?=so |and give |or give ))(?:(?![.;:] |, (?:so|and give|or give) ).)*")


def adapt_message(message: str, directory: Path) -> str:
    """Remove the paths under `directory`, parser diagnostics, and clauses that name options or Python."""
    message = re.sub(rf"{re.escape(str(directory))}[\\/][^\\/]+[\\/]", "", message)
    message = re.sub(r"(not a readable \w+ file) \(.*\)", r"\1", message)
    for text, replacement in _CONTROL_NAMES.items():
        message = message.replace(text, replacement)
    clauses = [clause for clause in _CLAUSE.findall(message) if not _OFF_PAGE_REFERENCE.search(clause)]
    return ("".join(clauses).strip(".;:, ") or message.replace("--", "").rstrip(".")) + "."


@contextmanager
def add_advice(advice: str, directory: Path) -> Iterator[None]:
    """Rewrite an `InputError` for the page, and append a line of `advice`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{adapt_message(str(error), directory)}\n{advice}".strip()) from error
