"""`purepose app` with a stub estimator, which onboards nothing.

A mesh named `slow` loads until it is cancelled, one named `crash` kills the worker, and one named `absent` is
never detected. Any other mesh is detected at the example's pose.
"""

import os
import sys
import time
from types import SimpleNamespace

from purepose.geometry.box import Box
from purepose.parts.mesh_io import read_part
from purepose.pipeline.estimator import Estimator
from purepose.pipeline.results import Estimate
from purepose.pipeline.scoring import Uncertainty
from purepose.runtime.progress import make_stderr_console, open_progress_bar
from purepose.synthesis.examples import EXAMPLE_POSE


class StubEstimator(Estimator):
    def __init__(self, paths, unit, quiet):
        self.parts = {path.stem: read_part(path, unit) for path in paths}
        if "crash" in self.parts:
            os._exit(1)
        with open_progress_bar(make_stderr_console(quiet)) as report_progress:
            report_progress("Onboarding <b>", 0.4)
            time.sleep(600 * ("slow" in self.parts))

    def estimate(self, image, camera, boxes):
        fields = 0.9, EXAMPLE_POSE, Box(1, 1, 9, 9), 1.0, Uncertainty(1, 0.001, 0.001), None
        return [Estimate(name, *fields) for name in self.parts if name != "absent"]


# The worker process imports this module too.
sys.modules["purepose.api.load"] = SimpleNamespace(load=StubEstimator)

if __name__ == "__main__":
    from purepose.app.server import serve

    serve(None, False)
