"""DISP6D's T-LESS protocol on rendered clutter: train on parts 1 to 18, test on all 30.

It measures recall at VSD < 0.3 (τ = 20 mm, δ = 15 mm) over instances that are more than 10% visible.
Files in output_directory are reused.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import purepose
from benchmarks.public_data import DATA_DIRECTORY, load_coco_backgrounds
from benchmarks.report import Report
from purepose.evaluation.pose_errors import DepthScene
from purepose.geometry.mesh import Mesh
from purepose.rendering.rasteriser import SurfaceRender
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.scenes import Instance, Scene, SceneGenerator

TRAINING_PART_COUNT = 18


def is_recalled(scene: Scene, mesh: Mesh, instance: Instance, estimates: Sequence[purepose.Estimate]) -> bool:
    """Scene objects differ in scale, so the test depth is that of `instance` alone, on its visible pixels."""
    instance_depth = SurfaceRender(scene.camera).draw(mesh, instance.cam_from_obj).depth
    depth_scene = DepthScene(np.where(instance.visible_mask, instance_depth, 1e-3), scene.camera)
    expected = depth_scene.render_distances(mesh, instance.cam_from_obj)
    errors = (
        depth_scene.compute_vsd(
            depth_scene.render_distances(mesh, estimate.cam_from_obj), expected, np.array([0.02]), False
        )
        for estimate in estimates
    )
    return any(error < 0.3 for (error,) in errors)


def evaluate_part(model_path: Path, backgrounds: Backgrounds, scene_count: int) -> Iterator[tuple[str, bool]]:
    """Yield the name of each estimation variant, and whether it recalls the instance, for each instance."""
    direct, refined = (purepose.load(model_path, stage=stage, quiet=True) for stage in ("direct", "refined"))
    (part,) = refined.parts.values()
    generator = SceneGenerator([part], backgrounds, 400)
    for index in range(scene_count):
        scene = generator.generate_scene(np.random.default_rng([13, int(part.name[4:]), index]), (80, 160))
        targets = [instance for instance in scene.instances if instance.visible_fraction > 0.1]
        detected = refined.estimate(scene.image, scene.camera, min_score=0)[: len(targets)] if targets else []
        for instance in targets:
            box = purepose.Box.from_mask(instance.visible_mask)
            for variant, estimator in ("true boxes, unrefined", direct), ("true boxes", refined):
                estimates = estimator.estimate(scene.image, scene.camera, [box], min_score=0)
                yield variant, is_recalled(scene, part.mesh, instance, estimates)
            yield "detected boxes", is_recalled(scene, part.mesh, instance, detected)


def run_suite(report: Report, output_directory: Path, steps: int = 1200, scenes_per_part: int = 3) -> None:
    mesh_paths = sorted(DATA_DIRECTORY.glob("tless/models_cad/obj_*.ply"))
    if not (network_path := output_directory / "network.pose").exists():
        purepose.train(mesh_paths[:TRAINING_PART_COUNT], network_path, method="disp6d", steps=steps)
    backgrounds, outcomes_by_group = load_coco_backgrounds(), defaultdict(list)
    for index, mesh_path in enumerate(mesh_paths):
        if not (model_path := output_directory / f"{mesh_path.stem}.pose").exists():
            purepose.onboard(mesh_path, model_path, unit="mm", encoder=network_path)
        for variant, outcome in evaluate_part(model_path, backgrounds, scenes_per_part):
            outcomes_by_group[variant, "1 to 18" if index < TRAINING_PART_COUNT else "19 to 30"].append(
                outcome
            )
    for (variant, part_range), outcomes in sorted(outcomes_by_group.items()):
        report.record(
            f"parts {part_range}, {variant}", instance_count=len(outcomes), recall=np.mean(outcomes)
        )
