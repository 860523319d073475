"""`purepose.Tracker`: which instances there are, which is which, and when to look afresh."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from purepose.checking import Image, check_score, checked_photo
from purepose.errors import InputError
from purepose.estimation.findings import SURE, Estimate, Finding, distinct
from purepose.estimation.source import Detection
from purepose.files.bit_depth import BitDepthConverter
from purepose.files.images import load_image
from purepose.geometry.camera import Camera
from purepose.geometry.claim import Claim
from purepose.geometry.pose import Pose
from purepose.pipeline import Estimator
from purepose.tracking.follower import Sight, first_sight, next_sight

SEARCH_EVERY = 100
CHECK_EVERY = 50  # Frames between checks of an instance by the estimator, while all seems well.
RETRY_EVERY, MISSED_FOR = 2, 150  # Frames between searches for a lost instance, and for how many.
HIDDEN_FOR, _HAUNT_PROMISE = 20, 0.25  # Frames in which its last place is tried too, and at what odds.
_DECLINE = 0.8  # Of a sight's quality since the last check, which calls for another.
_LOYALTY = 1.1  # A check's pose must fit this much better to replace the one that was followed.


@dataclass(frozen=True, eq=False)
class Tracked(Estimate):
    id: int

    @property
    def label(self) -> str:
        return f"{self.name} #{self.id} {self.score:.2f}"

    def as_dict(self) -> dict[str, Any]:
        return {"id": self.id, **super().as_dict()}


class Lost(NamedTuple):
    id: int
    name: str


@dataclass(frozen=True, eq=False)
class _Track:
    """`checked` is the estimator's last word on it, in frame `checked_at`, when its sight was `reference`.

    `finding` is what was last reported, in frame `seen_at`.
    """

    finding: Finding
    sight: Sight
    checked: Finding
    reference: Sight
    checked_at: int
    seen_at: int

    def advanced(self, sight: Sight, frame: int) -> _Track:
        """The check's evidence, scaled by how the follower's own has changed since."""
        was, reference = self.checked.evidence, self.reference
        shows = sight.visible / (reference.visible + 1e-6)
        evidence = was._replace(
            outline=min(was.outline * (sight.outline + 0.01) / (reference.outline + 0.01), 1),
            shading=min(was.shading * sight.shading / reference.shading, 1),
            visible=min(was.visible * shows, 1),
        )
        part = self.checked.part
        finding = Finding(
            part,
            part.symmetries.nearest(sight.cam_from_obj, self.finding.cam_from_obj.rotation),
            Claim(part.name, sight.crop, sight.shown),
            min(self.checked.visible_fraction * shows, 1),
            evidence,
            self.checked.calibration,
            self.checked.runner_up
            and sight.cam_from_obj @ self.checked.cam_from_obj.inverse() @ self.checked.runner_up,
        )
        return replace(self, finding=finding, sight=sight, seen_at=frame)

    @property
    def has_declined(self) -> bool:
        sight, reference = self.sight, self.reference
        return sight.quality < _DECLINE * reference.quality or abs(sight.visible - reference.visible) > 0.2


class Tracker:
    """Follows every instance of the estimator's objects through the frames of one camera.

    A new instance is noticed within `search_every` frames, or at once while nothing is being followed.
    """

    def __init__(
        self,
        estimator: Estimator,
        camera: Camera,
        min_score: float | None = None,
        search_every: int = SEARCH_EVERY,
    ) -> None:
        self._least = SURE if min_score is None else min_score
        check_score(self._least)
        if search_every < 1:
            raise InputError(f"the frames between searches must be at least 1, not {search_every}")
        self._estimator, self._camera, self._search_every = estimator, camera, search_every
        self._live: dict[int, _Track] = {}
        self._lost: dict[int, _Track] = {}
        self._frame = -1
        self._bit_depth_converter = BitDepthConverter()

    @property
    def lost(self) -> list[Lost]:
        """The instances that were followed once, and were not found in the last frame."""
        return [Lost(number, track.finding.part.name) for number, track in sorted(self._lost.items())]

    def update(self, frame: Image) -> list[Tracked]:
        """The instances in the next frame, a path or an RGB array, in the order of their ids."""
        photo = checked_photo(load_image(frame, self._bit_depth_converter), self._camera)
        self._frame += 1
        followed = {number: self._followed(photo, track) for number, track in self._live.items()}
        kept = distinct([track.finding for track in followed.values() if track])
        self._live, before = {n: t for n, t in followed.items() if t and t.finding in kept}, self._live
        self._lost |= {number: track for number, track in before.items() if number not in self._live}
        if names := self._wanted():
            self._search(photo, names)
        return [
            Tracked(**vars(track.finding.as_estimate(self._camera)), id=number)
            for number, track in sorted(self._live.items())
        ]

    def _followed(self, photo: np.ndarray, last: _Track) -> _Track | None:
        track = last.advanced(next_sight(photo, self._camera, last.sight), self._frame)
        is_due = self._frame - track.checked_at >= CHECK_EVERY
        if not (is_due or track.has_declined or track.finding.score < self._least):
            return track
        finding, camera = track.finding, self._camera
        boxes = [Detection(finding.outline_box(camera), finding.part.name)]
        for found in self._estimator.examine(photo, camera, None, boxes):
            if found.score >= self._least:
                return self._checked(photo, track, found)
        if track.has_declined or finding.score < self._least:
            return None
        return replace(track, checked_at=self._frame)

    def _checked(self, photo: np.ndarray, track: _Track, found: Finding) -> _Track:
        """The followed pose stays unless the estimator's fits clearly better, so that nothing flips."""
        own = first_sight(photo, self._camera, track.sight.mesh, track.sight.cam_from_obj, found.claim)
        fresh = self._started(photo, found, track.finding.cam_from_obj)
        is_near = found.part.is_near(found.cam_from_obj, own.cam_from_obj)
        if fresh.sight.quality > own.quality * (1 if is_near else _LOYALTY):
            return fresh
        checked = (
            found if is_near else replace(found, cam_from_obj=own.cam_from_obj, runner_up=found.cam_from_obj)
        )
        kept = replace(track, checked=checked, reference=own, checked_at=self._frame)
        return kept.advanced(replace(own, speed=track.sight.speed), self._frame)

    def _started(self, photo: np.ndarray, found: Finding, like: Pose) -> _Track:
        """Of the poses that the part's symmetries make the same, it reports the nearest to `like`."""
        part = found.part
        sight = first_sight(photo, self._camera, part.mesh.light, found.cam_from_obj, found.claim)
        track = _Track(replace(found, cam_from_obj=like), sight, found, sight, self._frame, self._frame)
        return track.advanced(sight, self._frame)

    def _wanted(self) -> set[str]:
        if self._frame % self._search_every == 0 or (not self._live and self._frame % RETRY_EVERY == 0):
            return set(self._estimator.parts)
        return {
            track.finding.part.name
            for track in self._lost.values()
            if self._frame % RETRY_EVERY == 0 and self._frame - track.seen_at < MISSED_FOR
        }

    def _search(self, photo: np.ndarray, names: set[str]) -> None:
        """A new instance takes the id of the nearest lost one of its name, if there is one."""
        known = [track.finding for track in self._live.values()]
        claims = [finding.claim for finding in known]
        # One that has just been hidden is most likely where it was, and may show too little to be detected.
        haunts = [
            Detection(track.finding.outline_box(self._camera), track.finding.part.name, score=_HAUNT_PROMISE)
            for track in self._lost.values()
            if self._frame - track.seen_at < HIDDEN_FOR
        ]
        findings = self._estimator.examine(photo, self._camera, None, haunts, are_guesses=True)
        claims += [finding.claim for finding in findings if finding.score > SURE]
        for found in distinct(findings + self._estimator.search(photo, self._camera, None, names, claims)):
            if found.score < self._least or any(map(found.repeats, known)):
                continue
            gaps = {
                number: float(np.linalg.norm(track.finding.centre - found.centre))
                for number, track in self._lost.items()
                if track.finding.part is found.part
            }
            number = min(gaps, key=gaps.__getitem__, default=len(self._live) + len(self._lost))
            like = self._lost.pop(number).finding if gaps else found
            self._live[number] = self._started(photo, found, like.cam_from_obj)
