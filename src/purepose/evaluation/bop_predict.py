"""Running an estimator over a BOP dataset."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from purepose.errors import InputError, naming
from purepose.files.bop import BopDataset, ImageId
from purepose.files.bop_results import BopDetection, Result
from purepose.files.images import read_image
from purepose.pipeline import Detection, Estimator
from purepose.progress import progress_bar, stderr_console
from purepose.team import join_team

TRIES = 3  # Detections for each target instance.


def true_boxes(dataset: BopDataset) -> list[BopDetection]:
    """The labelled box round what shows of each instance, in place of a detector's."""
    dataset.check_infos()
    return [
        BopDetection(image, truth.obj, min(truth.visible_fraction, 1.0), truth.visible_box, 0.0)
        for image in dataset.images
        for truth in dataset.truths(image)
        if truth.visible_box and truth.visible_fraction
    ]


def predict(
    estimator: Estimator,
    dataset: BopDataset,
    detections: Sequence[BopDetection] | None,
    uses_depth: bool = False,
    quiet: bool = False,
    settle: bool = False,
) -> list[Result]:
    """Every estimate for `dataset.images`, which a team shares out. With no `detections`, they are searched.

    Times include the detector's.
    """
    team = join_team(on_cpu=True)
    own, results = dataset.images[team.rank :: team.size], []
    with progress_bar(stderr_console(quiet or not team.is_leader)) as show:
        for done, each in enumerate(_by_image(estimator, dataset, own, detections, uses_depth, settle), 1):
            results += each
            show("Images", done / len(own))
    return sorted(team.gathered(results), key=lambda result: result.image)


def _by_image(
    estimator: Estimator,
    dataset: BopDataset,
    images: Sequence[ImageId],
    detections: Sequence[BopDetection] | None,
    uses_depth: bool,
    settle: bool,
) -> Iterator[list[Result]]:
    numbers = dict(zip(estimator.parts, dataset.resolve_object_ids(list(estimator.parts)), strict=True))
    names = {number: name for name, number in numbers.items()}
    if detections is not None and not {detection.image for detection in detections} & set(dataset.images):
        raise InputError(f"none of the detections is of an image in {dataset.split}")
    if uses_depth and not any(map(dataset.has_depth, dataset.images)):
        raise InputError(f"{dataset.split}: no photo has a depth image")
    ranked: dict[tuple[ImageId, int], list[BopDetection]] = defaultdict(list)
    for detection in sorted(detections or (), key=lambda detection: -detection.score):
        ranked[detection.image, detection.obj].append(detection)

    for image in images:
        photo = read_image(dataset.photo_path(image))
        camera = dataset.camera(image, *photo.shape[1::-1])
        counts = (dataset.listed_targets or {}).get(image)
        tried = []
        for number in numbers.values():
            most = None if counts is None else TRIES * counts.get(number, 0)
            tried += [
                each
                for each in ranked[image, number][:most]
                if each.box.shows_in(camera.width, camera.height)
            ]
        depth = dataset.depth(image) if uses_depth else None
        boxes = [
            Detection(each.box, names[each.obj], each.mask.as_mask() if each.mask else None, each.score)
            for each in tried
        ]
        start = time.perf_counter()
        with naming(dataset.photo_path(image)):
            found = estimator.estimate(
                photo, camera, None if detections is None else boxes, depth, min_score=0, settle=settle
            )
        seconds = time.perf_counter() - start + max((detection.seconds for detection in tried), default=0)
        yield [Result(image, numbers[each.name], each.score, each.cam_from_obj, seconds) for each in found]
