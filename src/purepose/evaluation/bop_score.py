"""Scores of a results file on a BOP dataset. docs/bop.md defines each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from purepose.errors import InputError
from purepose.evaluation import pose_errors
from purepose.evaluation.bop_rules import ScoringRules, select_rules
from purepose.evaluation.matching import average_precision, match
from purepose.files.bop import BopDataset, ImageId, Truth, is_visible
from purepose.files.bop_results import Result
from purepose.files.images import read_size
from purepose.geometry.camera import Camera
from purepose.geometry.pose import Pose

STEPS = np.arange(1, 11)
# In diameters, or for MSPD in pixels of an image 640 wide.
THRESHOLDS = {"mssd": 0.05 * STEPS, "mspd": 5.0 * STEPS, "vsd": 0.05 * STEPS}
AUC_REACH = 0.1  # Metres.
MOST_DETECTIONS = 100


@dataclass(frozen=True)
class Scores:
    """In percent. `objects` has the same keys as `overall`; `notes` says what was left out and why."""

    overall: dict[str, float]
    objects: dict[int, dict[str, float]]
    notes: list[str]
    rules: ScoringRules


@dataclass(frozen=True, eq=False)
class _Case:
    """One object in one image: its estimates, best first, and its true instances."""

    dataset: BopDataset
    camera: Camera
    obj: int
    results: list[Result]
    truths: list[Truth]

    def errors(self, error: Callable[[Pose, Pose], float], count: int | None = None) -> np.ndarray:
        results = self.results[:count]
        values = [
            [error(result.cam_from_obj, truth.cam_from_obj) for truth in self.truths] for result in results
        ]
        return np.reshape(values, (len(results), len(self.truths)))

    def surface_errors(self, symmetries: np.ndarray) -> dict[str, np.ndarray]:
        points, diameter = self.dataset.part(self.obj).mesh.vertices, self.dataset.diameter(self.obj)
        return {
            "mssd": self.errors(lambda e, t: pose_errors.mssd(e, t, points, symmetries)) / diameter,
            "mspd": self.errors(lambda e, t: pose_errors.mspd(e, t, points, symmetries, self.camera))
            * (640 / self.camera.width),
        }


def score_results(
    dataset: BopDataset,
    results: Sequence[Result],
    objects: Collection[int] = (),
    rules_name: str | None = None,
) -> Scores:
    """Score every target, or only those of `objects`. A target with no estimate is a miss."""
    rules = select_rules(dataset, rules_name)
    targets, detection_images = dataset.targets(), set(dataset.detection_images)
    lacking = sum(not dataset.has_depth(image) for image in targets)
    found: dict[ImageId, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: -result.score):
        found[result.image].append(result)

    tallies: dict[int, _Tally] = {}
    for image in dataset.images:
        camera, truths = dataset.camera(image, *read_size(dataset.photo_path(image))), dataset.truths(image)
        depth = None if lacking else dataset.depth(image)
        scene = None if depth is None else pose_errors.DepthScene(depth, camera, rules.occlusion_tolerance)
        ranked = found[image][:MOST_DETECTIONS]
        for obj in sorted({truth.obj for truth in truths} | set(targets.get(image, ()))):
            if objects and obj not in objects:
                continue
            own = [result for result in found[image] if result.obj == obj]
            case = _Case(dataset, camera, obj, own, [truth for truth in truths if truth.obj == obj])
            if obj not in tallies:
                tallies[obj] = _Tally(dataset, obj, rules)
            errors = case.surface_errors(tallies[obj].symmetries)
            if count := targets.get(image, {}).get(obj):
                tallies[obj].add_localisation(case, errors, count, scene)
            if image in detection_images:
                tallies[obj].add_detection(case, errors, sum(result.obj == obj for result in ranked))

    per_object = {obj: tally.scores() for obj, tally in sorted(tallies.items()) if tally.targets}
    if not per_object:
        raise InputError(
            f"{dataset.root}: the dataset has no targets{' of those objects' if objects else ''}"
        )
    notes = [f"VSD and AR are left out: {lacking} of {len(targets)} images have no depth."] if lacking else []
    if missing_ids := sorted(set(objects) - per_object.keys()):
        notes.append(f"Objects with no targets are left out: {', '.join(map(str, missing_ids))}.")
    if stray := sum(len(found[image]) for image in found.keys() - set(dataset.images)):
        notes.append(f"{stray} estimates are of images that the dataset does not list, and are ignored.")
    return Scores(_overall(list(per_object.values())), per_object, notes, rules)


def score_poses(dataset: BopDataset, pairs: Iterable[tuple[Camera, Truth, Pose]]) -> dict[str, float]:
    """The overall scores, without VSD, of poses that were each estimated for one known instance."""
    tallies: dict[int, _Tally] = {}
    for camera, truth, pose in pairs:
        if truth.obj not in tallies:
            tallies[truth.obj] = _Tally(dataset, truth.obj, select_rules(dataset))
        case = _Case(dataset, camera, truth.obj, [Result(ImageId(0, 0), truth.obj, 1, pose)], [truth])
        tallies[truth.obj].add_localisation(case, case.surface_errors(tallies[truth.obj].symmetries), 1, None)
    return _overall([tally.scores() for tally in tallies.values()])


def _overall(rows: list[dict[str, float]]) -> dict[str, float]:
    """BOP's recalls are pooled over targets; papers average the others over objects."""
    counts, pooled = [row["targets"] for row in rows], ("mssd", "mspd", "ar2", "vsd", "ar")
    means = {
        name: float(np.average([row[name] for row in rows], weights=counts if name in pooled else None))
        for name in rows[0]
    }
    return means | {"targets": sum(counts)}


def _recalled(errors: np.ndarray, thresholds: np.ndarray | list[float], allowed: np.ndarray) -> float:
    """How many instances are matched, on average over the thresholds."""
    return float(np.mean([np.count_nonzero(match(errors, limit, allowed) >= 0) for limit in thresholds]))


class _Tally:
    """One object's running sums."""

    def __init__(self, dataset: BopDataset, obj: int, rules: ScoringRules) -> None:
        part = dataset.part(obj)
        self.mesh, self.diameter, self.symmetries = (
            part.mesh,
            dataset.diameter(obj),
            part.symmetries.matrices(),
        )
        self.is_symmetric = obj in rules.add_s_ids if rules.add_s_ids else bool(part.symmetries)
        self.targets = self.instances = 0
        self.sums: dict[str, float] = defaultdict(float)
        self.old_vsd_hits: list[bool] = []
        self.detections: dict[tuple[str, float], list[tuple[float, bool]]] = defaultdict(list)

    def add_localisation(
        self, case: _Case, errors: dict[str, np.ndarray], count: int, scene: pose_errors.DepthScene | None
    ) -> None:
        """BOP19: the `count` best estimates against the `count` most visible instances."""
        self.targets += count
        fractions = np.array([truth.visible_fraction or 0 for truth in case.truths])
        allowed = np.argsort(np.argsort(-fractions, kind="stable")) < count
        points = self.mesh.vertices
        nearest = case.errors(lambda e, t: pose_errors.add_s(e, t, points), count)
        either = (
            nearest if self.is_symmetric else case.errors(lambda e, t: pose_errors.add(e, t, points), count)
        )
        projected = case.errors(lambda e, t: pose_errors.projection(e, t, points, case.camera), count)
        self.sums["add"] += _recalled(either, [0.1 * self.diameter], allowed)
        for name, distances in ("add_auc", either), ("add_s_auc", nearest):
            claims = match(distances, AUC_REACH, allowed)
            self.sums[name] += float(np.sum(1 - distances[claims >= 0, claims[claims >= 0]] / AUC_REACH))
        self.sums["projection"] += _recalled(projected, [5.0], allowed)
        for name, values in errors.items():
            self.sums[name] += _recalled(values[:count], THRESHOLDS[name], allowed)
        if scene is not None:
            self._add_vsd(case, count, allowed, scene)

    def _add_vsd(self, case: _Case, count: int, allowed: np.ndarray, scene: pose_errors.DepthScene) -> None:
        truths = [scene.distances(self.mesh, truth.cam_from_obj) for truth in case.truths]
        estimates = [scene.distances(self.mesh, result.cam_from_obj) for result in case.results[:count]]
        tolerances = 0.05 * STEPS * self.diameter
        errors = [
            [scene.vsd(estimate, truth, tolerances, True) for truth in truths] for estimate in estimates
        ]
        by_tolerance = np.reshape(errors, (len(estimates), len(truths), len(STEPS))).transpose(2, 0, 1)
        self.sums["vsd"] += float(
            np.mean([_recalled(each, THRESHOLDS["vsd"], allowed) for each in by_tolerance])
        )
        shown = [distances for distances, truth in zip(truths, case.truths, strict=True) if is_visible(truth)]
        old = [
            scene.vsd(best, truth, np.array([0.02]), False)[0] for best in estimates[:1] for truth in shown
        ]
        self.old_vsd_hits.append(min(old, default=1) < 0.3)

    def add_detection(self, case: _Case, errors: dict[str, np.ndarray], count: int) -> None:
        """BOP24: any instance may be matched, but the hardly visible ones are dropped with their matches."""
        counted = np.array([is_visible(truth) for truth in case.truths], bool)
        self.instances += int(counted.sum())
        for name, values in errors.items():
            for limit in THRESHOLDS[name]:
                claims = match(values[:count], limit, np.ones_like(counted))
                self.detections[name, limit] += [
                    (result.score, claim >= 0)
                    for result, claim in zip(case.results, claims, strict=False)
                    if claim < 0 or counted[claim]
                ]

    def scores(self) -> dict[str, float]:
        scores = {name: 100 * total / self.targets for name, total in self.sums.items()}
        scores["ar2"] = (scores["mssd"] + scores["mspd"]) / 2
        if "vsd" in scores:
            scores["ar"] = (scores["vsd"] + scores["mssd"] + scores["mspd"]) / 3
            scores["vsd_20mm"] = 100 * float(np.mean(self.old_vsd_hits))
        ranked = [np.reshape(rows, (-1, 2)).T for rows in self.detections.values()]
        precisions = [average_precision(score, correct, self.instances) for score, correct in ranked]
        return {"targets": self.targets, **scores, "ap": 100 * float(np.mean(precisions or [0]))}
