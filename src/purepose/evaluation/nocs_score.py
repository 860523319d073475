"""Scores of results on REAL275. docs/nocs.md defines each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from purepose.errors import InputError
from purepose.evaluation.matching import match
from purepose.evaluation.nocs_errors import (
    Cuboid,
    exact_iou,
    published_iou,
    rotation_error,
    translation_error,
)
from purepose.files.nocs import Frame, NocsDataset, Result, Truth
from purepose.geometry.categories import CATEGORIES

# In degrees, centimetres and percent.
THRESHOLDS = {"rotation": np.arange(61.0), "translation": np.arange(31) / 2, "iou": np.arange(101.0)}
TABLE_IOUS = 25, 50, 75
TABLE_POSES = (5, 2), (5, 5), (10, 2), (10, 5), (10, 10)
FOUND_IOU = 0.1  # The published protocol leaves out of pose AP whatever is unmatched at this IoU.
_POSE_LIMITS = np.array(
    [
        *((degrees, 100) for degrees in THRESHOLDS["rotation"]),
        *((360, cm) for cm in THRESHOLDS["translation"]),
        *TABLE_POSES,
    ]
)


@dataclass(frozen=True, eq=False)
class Precisions:
    """AP in percent: the figures that papers list, and a curve over each of `THRESHOLDS`."""

    table: dict[str, float]
    curves: dict[str, np.ndarray]

    @classmethod
    def from_arrays(cls, by_iou: np.ndarray, by_pose: np.ndarray) -> Precisions:
        rotation, translation, listed = np.split(by_pose, [len(THRESHOLDS["rotation"]), -len(TABLE_POSES)])
        table = {f"iou_{percent}": float(by_iou[percent]) for percent in TABLE_IOUS}
        for (degrees, cm), value in zip(TABLE_POSES, listed, strict=True):
            table[f"{degrees}deg_{cm}cm"] = float(value)
        return cls(table, {"rotation": rotation, "translation": translation, "iou": by_iou})


@dataclass(frozen=True)
class Errors:
    degrees: float
    centimetres: float
    iou: float
    published_iou: float


@dataclass(frozen=True)
class Outcome:
    """`index` is the instance's place among the frame's truths. `errors` is None if it has no estimate."""

    frame: Frame
    index: int
    category: str
    errors: Errors | None


@dataclass(frozen=True)
class Scores:
    """Each protocol has an entry for every category that has instances, and then "mean"."""

    exact: dict[str, Precisions]
    published: dict[str, Precisions]
    instances: list[Outcome]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Case:
    """One category in one frame. The errors are (estimates, instances), the best-scored estimate first."""

    scores: np.ndarray
    degrees: np.ndarray
    centimetres: np.ndarray
    iou: np.ndarray
    published_iou: np.ndarray

    @classmethod
    def measure(cls, results: list[Result], truths: list[Truth]) -> _Case:
        ranked = sorted(results, key=lambda result: -result.score)
        errors = [[_measure(result, truth) for truth in truths] for result in ranked]
        by_kind = np.reshape(errors, (len(ranked), len(truths), 4)).transpose(2, 0, 1)
        return cls(np.array([result.score for result in ranked]), *by_kind)

    def only_found(self) -> _Case:
        claims = match(-self.published_iou, -FOUND_IOU, np.ones(self.iou.shape[1], bool))
        kept = np.ix_(claims >= 0, np.sort(claims[claims >= 0]))
        return _Case(self.scores[claims >= 0], *(errors[kept] for errors in self._errors))

    def iou_hits(self, iou: np.ndarray) -> np.ndarray:
        return _hits(-iou, iou > THRESHOLDS["iou"][:, None, None] / 100)

    def pose_hits(self) -> np.ndarray:
        degrees, cm = _POSE_LIMITS.T[..., None, None]
        return _hits(self.degrees + self.centimetres, (self.degrees <= degrees) & (self.centimetres <= cm))

    def nearest_errors(self) -> dict[int, Errors]:
        """By instance, whatever the scores: estimates are shared out so that their centres lie nearest."""
        return {
            int(column): Errors(*(float(errors[row, column]) for errors in self._errors))
            for row, column in zip(*linear_sum_assignment(self.centimetres), strict=True)
        }

    @property
    def _errors(self) -> tuple[np.ndarray, ...]:
        return self.degrees, self.centimetres, self.iou, self.published_iou


def score_results(
    dataset: NocsDataset,
    results: Mapping[Path, Sequence[Result]],
    progress: Callable[[list[Frame]], Iterable[Frame]] = iter,
) -> Scores:
    """Score every frame of the dataset. `results` is by the photo's path."""
    found: dict[Frame | None, list[Result]] = defaultdict(list)
    for photo, of_photo in results.items():
        found[dataset.frame_of(photo)] += of_photo
    if results and found.keys().isdisjoint(dataset.frames):
        raise InputError(
            f"no result is of a photo in {dataset.root / dataset.split}: the first is of "
            f"{next(iter(results))}; check the split, and that paths end like scene_1/0000_color.png"
        )
    cases: dict[str, list[_Case]] = defaultdict(list)
    outcomes: list[Outcome] = []
    for frame in progress(dataset.frames):
        truths = dataset.truths(frame)
        metric_results = [result for result in found.get(frame, ()) if result.scale_is_known]
        errors: dict[int, Errors] = {}
        for category in CATEGORIES:
            indices = [index for index, truth in enumerate(truths) if truth.category == category]
            own = [result for result in metric_results if result.category == category]
            if own or indices:
                cases[category].append(case := _Case.measure(own, [truths[index] for index in indices]))
                errors |= {indices[column]: each for column, each in case.nearest_errors().items()}
        outcomes += [Outcome(frame, i, truth.category, errors.get(i)) for i, truth in enumerate(truths)]

    if not outcomes:
        raise InputError(f"{dataset.root / dataset.split}: no frame has a labelled instance")
    present = sorted({outcome.category for outcome in outcomes})
    return Scores(
        _with_mean({category: _exact(cases[category]) for category in present}),
        _with_mean({category: _published(cases[category]) for category in present}),
        outcomes,
        list(_notes(dataset, found, present)),
    )


def _measure(result: Result, truth: Truth) -> tuple[float, float, float, float]:
    poses, handle = (result.cam_from_obj, truth.cam_from_obj), truth.handle_is_visible
    boxes = Cuboid(result.cam_from_obj, result.size), Cuboid(truth.cam_from_obj, truth.size)
    return (
        rotation_error(truth.category, *poses, handle),
        100 * translation_error(*poses),
        exact_iou(truth.category, *boxes, handle),
        published_iou(truth.category, *boxes, handle),
    )


def _hits(costs: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """Which estimates claim an instance at each threshold. `passes` is (thresholds, estimates, instances)."""
    # Most thresholds pass the same pairs as the one before, and need no matching of their own.
    is_new = np.append(True, (passes[1:] != passes[:-1]).any(axis=(1, 2)))
    free = np.ones(costs.shape[1], bool)
    claims = np.array([match(np.where(pairs, costs, np.inf), np.inf, free) for pairs in passes[is_new]])
    return claims[np.cumsum(is_new) - 1] >= 0


def _average_precisions(cases: list[_Case], hits: list[np.ndarray]) -> np.ndarray:
    """At each threshold, the whole area under the precision envelope; BOP only samples it."""
    order = np.argsort(-np.concatenate([case.scores for case in cases]), kind="stable")
    correct = np.hstack(hits)[:, order]
    precision = correct.cumsum(axis=1) / np.arange(1, len(order) + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return 100 * (envelope * correct).sum(axis=1) / max(sum(case.iou.shape[1] for case in cases), 1)


def _exact(cases: list[_Case]) -> tuple[np.ndarray, np.ndarray]:
    by_iou = _average_precisions(cases, [case.iou_hits(case.iou) for case in cases])
    return by_iou, _average_precisions(cases, [case.pose_hits() for case in cases])


def _published(cases: list[_Case]) -> tuple[np.ndarray, np.ndarray]:
    by_iou = _average_precisions(cases, [case.iou_hits(case.published_iou) for case in cases])
    found = [case.only_found() for case in cases]
    return by_iou, _average_precisions(found, [case.pose_hits() for case in found])


def _with_mean(rows: dict[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, Precisions]:
    by_iou, by_pose = (np.mean(each, axis=0) for each in zip(*rows.values(), strict=True))
    return {name: Precisions.from_arrays(*row) for name, row in (rows | {"mean": (by_iou, by_pose)}).items()}


def _notes(
    dataset: NocsDataset, found: dict[Frame | None, list[Result]], present: list[str]
) -> Iterator[str]:
    frames = set(dataset.frames)
    if absent := [category for category in CATEGORIES if category not in present]:
        yield f"The mean leaves out what has no instance: {', '.join(absent)}."
    if lacking := len(frames - found.keys()):
        yield f"{lacking} of {len(frames)} frames are not in the results, so their instances are missed."
    if stray := sum(len(found[frame]) for frame in found.keys() - frames):
        yield f"{stray} estimates are of photos that are not in {dataset.split}, and are ignored."
    if guessed := sum(not result.scale_is_known for frame in frames for result in found.get(frame, ())):
        yield f"{guessed} estimates have no known scale, and are left out, so their instances are missed."
