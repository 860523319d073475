"""OpenCV's LINE-2D and rapid, for the `baselines` suite. It needs opencv-contrib-python-headless.

Each request on stdin is a pickled (function name, arguments). Each response on stdout is the pickled result.
"""

import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np


@cache
def get_detectors():
    """LINE-2D is single-threaded, so each of two cores gets a detector with half of the objects."""
    return [cv2.linemod.getDefaultLINE() for _ in range(2)]


def add_template(part_index, image, mask):
    """Return the template id, or −1 on failure, and the top-left corner of its features."""
    template_id, box = get_detectors()[part_index % 2].addTemplate([image], str(part_index), mask)
    return template_id, box[:2]


def match_templates(image, threshold):
    """Return the best (template id, x, y, similarity) of each object, and the time in seconds."""
    detectors, start = get_detectors(), time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        match_lists = list(pool.map(lambda detector: detector.match([image], threshold)[0], detectors))
    seconds, best_matches = time.perf_counter() - start, {}
    for match in (match for matches in match_lists for match in matches):
        best_matches.setdefault(int(match.class_id), (match.template_id, match.x, match.y, match.similarity))
    return best_matches, seconds


def track_frames(
    class_name, line_count, search_radius, max_iterations, vertices, faces, intrinsics, frames, initial_poses
):
    """Return each frame's pose and time. A 4×4 matrix in `initial_poses` resets the tracker at that frame."""
    tracker, poses, seconds = (
        getattr(cv2.rapid, class_name).create(vertices.astype(np.float32), faces),
        [],
        [],
    )
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, max_iterations, 0.5
    for frame, initial_pose in zip(frames, initial_poses, strict=True):
        if initial_pose is not None:
            rvec, tvec = cv2.Rodrigues(initial_pose[:3, :3])[0], initial_pose[:3, 3:].copy()
            tracker.clearState()
        start = time.perf_counter()
        try:
            _, rvec, tvec = tracker.compute(
                frame, line_count, search_radius, intrinsics, rvec, tvec, criteria
            )
            poses.append((cv2.Rodrigues(rvec)[0], tvec.ravel().copy()))
        except cv2.error:  # The part is out of view.
            poses.append(None)
        seconds.append(time.perf_counter() - start)
    return poses, seconds


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        function_name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[function_name](*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()
