"""`purepose.render`: render meshes into a labelled dataset in BOP format."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, product
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np

from purepose.datasets.bop import METRES_PER_MM, OBJECT_IDS_FILE, TARGETS_FILE, BopDataset, check_distinct_ids
from purepose.datasets.bop_writer import Annotation, SceneWriter, write_models
from purepose.errors import InputError, Parameter
from purepose.geometry.camera import Camera
from purepose.geometry.part import Part, check_part_names
from purepose.io.atomic import write_atomically
from purepose.io.images import read_backgrounds
from purepose.io.output_directories import check_empty_directory, stage_directory
from purepose.io.paths import PathsLike, as_paths
from purepose.parts.description import as_models_info, describe_part
from purepose.parts.mesh_io import MeshOptions, parse_bop_id, read_part
from purepose.parts.symmetry_mode import SymmetryMode, assign_symmetries
from purepose.runtime.progress import make_stderr_console, open_progress_bar
from purepose.runtime.threads import map_in_threads
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.path_tracing import MATERIALS, PathTracer
from purepose.synthesis.random_streams import RandomStream
from purepose.synthesis.tabletop import TabletopGenerator, rasterise_scene

DEFAULT_CAMERA = Camera(600, 600, 319.5, 239.5, 640, 480)
MAX_FRAMES, MAX_PIXELS, MAX_SAMPLES = 999_999, 16_000_000, 65_536
DEFAULT_SAMPLES = 64
_MATERIAL, _ENVIRONMENT = Parameter("material"), Parameter("environments", prefix="an")


def render(
    meshes: PathsLike,
    output: str | PathLike[str],
    *,
    symmetry: SymmetryMode = "auto",
    split: str = "train_pbr",
    frames: int = 100,
    camera: Camera = DEFAULT_CAMERA,
    distances: tuple[float, float] | None = None,
    min_visible: float = 0.0,
    backgrounds: str | PathLike[str] | None = None,
    environments: PathsLike = (),
    material: str = "matte",
    samples: int | None = None,
    seed: int = 0,
    quiet: bool = False,
    **mesh: Unpack[MeshOptions],
) -> None:
    """Render one split of the dataset at `output`. The options match `purepose render`."""
    root, environment_paths = Path(output), as_paths(environments)
    if samples is not None and not environment_paths:
        raise InputError(t"{Parameter('samples')} applies to path tracing, which needs {_ENVIRONMENT}")
    if mesh.get("finish") is not None:
        raise InputError(
            t"{Parameter('finish')} does not apply to render: give {_MATERIAL} with {_ENVIRONMENT}"
        )
    samples = DEFAULT_SAMPLES if samples is None else samples
    _validate_options(split, frames, camera, min_visible, material, samples, bool(environment_paths))
    check_empty_directory(root / split)
    if split == "test" and (root / TARGETS_FILE).exists():
        raise InputError(
            f"{root / TARGETS_FILE} exists already, and lists the targets of another test split: "
            "remove it, or choose another output directory"
        )
    tracers = [PathTracer(path, material, samples) for path in environment_paths]
    input_parts, console = [read_part(path, **mesh) for path in as_paths(meshes)], make_stderr_console(quiet)
    check_part_names([part.name for part in input_parts])
    assigned_ids = _assign_object_ids(input_parts)
    parts = [
        replace(assign_symmetries(part, symmetry), name=f"obj_{object_id:06d}")
        for part, object_id in zip(input_parts, assigned_ids, strict=True)
    ]
    for part, input_part in zip(parts, input_parts, strict=True):
        console.print(
            describe_part(part)
            if part.name == input_part.name
            else f"{input_part.name} is {describe_part(part)}"
        )
    near, far = distances or _compute_default_distances(parts, camera)
    if not 0 < near < far < math.inf:
        raise InputError(
            t"{Parameter('distances')} must be NEAR,FAR in metres with 0 < NEAR < FAR, got {near:g},{far:g}"
        )
    generator = TabletopGenerator(parts, camera, (near, far), min_visible)
    background_images = [] if backgrounds is None else read_backgrounds(Path(backgrounds))
    table_textures = (
        Backgrounds(seed, background_images, generated_count=0) if background_images else Backgrounds(seed)
    )
    depth_scale = 10.0 ** math.ceil(math.log10(3 * far / METRES_PER_MM / 2**16))
    split_seed = [seed, *split.encode()]  # Otherwise a test split would repeat the training split.

    def render_frame(indices: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, list[Annotation]]:
        # Seeded without the environment index, so that every environment gets the same layouts.
        layout_rng = np.random.default_rng([RandomStream.DATASET_LAYOUTS, indices[1], *split_seed])
        scene = generator.generate_scene(layout_rng)
        rng = np.random.default_rng([RandomStream.DATASET_IMAGES, *indices, *split_seed])
        if tracers:
            image = tracers[indices[0]].render_image(
                rng, scene, table_textures.sample_patch(rng, 768, zoom=3)
            )
        else:
            image = rasterise_scene(rng, scene, table_textures)
        annotations = [
            Annotation(
                assigned_ids[instance.posed_mesh.index or 0],
                instance.posed_mesh.cam_from_obj,
                instance.silhouette,
                instance.visible_mask,
                instance.area,
                instance.box,
            )
            for instance in scene.annotations
        ]
        return image, scene.depth, annotations

    frame_indices = list(product(range(len(environment_paths) or 1), range(frames)))
    with stage_directory(root / split) as staging_directory, open_progress_bar(console) as on_progress:
        write_models(root / "models", parts, as_models_info(parts, "mm"))
        writers = [
            SceneWriter(staging_directory / f"{scene_id:06d}", camera, depth_scale)
            for scene_id in range(len(environment_paths) or 1)
        ]
        # Mitsuba is already multithreaded.
        for index, rendered_frame in enumerate(
            map_in_threads(render_frame, frame_indices, 1 if tracers else None)
        ):
            writers[index // frames].add_image(*rendered_frame)
            on_progress("Frames", (index + 1) / len(frame_indices))
        for writer in writers:
            writer.write_annotations()
    object_ids = {
        part.name: object_id
        for part, object_id in zip(input_parts, assigned_ids, strict=True)
        if parse_bop_id(part.name) is None
    }
    _write_metadata(root, split, camera, depth_scale, object_ids)


def _validate_options(
    split: str,
    frames: int,
    camera: Camera,
    min_visible: float,
    material: str,
    samples: int,
    is_path_traced: bool,
) -> None:
    if not split.replace("_", "").isalnum() or split.startswith("models"):
        raise InputError(f"'{split}' is not a valid split name: use one such as train_pbr or test")
    for name, value, minimum, maximum in (
        ("frames", frames, 1, MAX_FRAMES),
        ("samples", samples, 1, MAX_SAMPLES),
        ("min-visible", min_visible, 0, 1),
    ):
        if not minimum <= value <= maximum:
            raise InputError(f"--{name} must be from {minimum} to {maximum:,}, not {value}")
    if not camera.is_pinhole or camera.width * camera.height > MAX_PIXELS:
        raise InputError(f"the camera must have no lens distortion and at most {MAX_PIXELS:,} pixels")
    if material not in MATERIALS or (material != "matte" and not is_path_traced):
        raise InputError(t"{_MATERIAL} must be one of {', '.join(MATERIALS)}, and metal needs {_ENVIRONMENT}")


def _assign_object_ids(parts: Sequence[Part]) -> list[int]:
    """A part with a BOP name keeps its id, and the others get the lowest unused ids."""
    named_ids = [parse_bop_id(part.name) for part in parts]
    unused_ids = (object_id for object_id in count(1) if object_id not in named_ids)
    object_ids = [next(unused_ids) if object_id is None else object_id for object_id in named_ids]
    check_distinct_ids([part.name for part in parts], object_ids)
    return object_ids


def _compute_default_distances(parts: Sequence[Part], camera: Camera) -> tuple[float, float]:
    """Return the distances at which the median diameter spans 1/4 and 1/8 of the image width."""
    full_width_distance = float(np.median([part.mesh.diameter for part in parts])) * camera.fx / camera.width
    return 4 * full_width_distance, 8 * full_width_distance


def _write_metadata(
    root: Path, split: str, camera: Camera, depth_scale: float, object_ids: dict[str, int]
) -> None:
    """Write the dataset-level files, unless another split has already written them."""
    intrinsics = {name: getattr(camera, name) for name in ("fx", "fy", "cx", "cy", "width", "height")}
    contents: dict[Path, object] = {root / "camera.json": intrinsics | {"depth_scale": depth_scale}}
    if object_ids:
        contents[root / OBJECT_IDS_FILE] = object_ids
    if split == "test":
        contents[root / TARGETS_FILE] = [
            {"scene_id": image.scene, "im_id": image.image, "obj_id": obj, "inst_count": count}
            for image, counts in BopDataset(root, split).get_targets().items()
            for obj, count in counts.items()
        ]
    for path, content in contents.items():
        if not path.exists():
            write_atomically(path, json.dumps(content, indent=1).encode())
