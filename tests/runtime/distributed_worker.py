"""The program of each rank in test_distributed.py: interrupt and resume training, then predict."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from conftest import TINY_SETTINGS

import purepose
from purepose.cli.main import app
from purepose.pipeline.estimator import Estimator
from purepose.training import loop

dataset_directory, output_directory = map(Path, sys.argv[1:])
log = {"steps": [], "samples": [], "weights": [], "images": [], "writes": 0}
original_step, original_write, original_estimate = (
    loop.TrainingLoop._train_step,
    loop.write_checkpoint,
    Estimator.estimate,
)


def hash_arrays(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def step_and_record(self, stage, batch, optimisers, history):
    if history.step == 3 and "stopped" not in log:
        log["stopped"] = True
        raise KeyboardInterrupt
    log["steps"].append(history.step)
    original_step(self, stage, batch, optimisers, history)
    log["samples"] += [hash_arrays(image) for image in batch[0].numpy()]
    log["weights"].append(hash_arrays(*(value.numpy() for value in self.network.state_dict().values())))


def write_and_record(*arguments):
    log["writes"] += 1
    original_write(*arguments)


def estimate_and_record(self, image, *arguments, **options):
    log["images"].append(hash_arrays(image))
    return original_estimate(self, image, *arguments, **options)


loop.TrainingLoop._train_step, loop.write_checkpoint, loop.CHECKPOINT_INTERVAL_SECONDS = (
    step_and_record,
    write_and_record,
    0,
)
for _ in range(2):
    with suppress(KeyboardInterrupt):
        mesh_path = dataset_directory / "models/obj_000001.ply"
        purepose.train(
            mesh_path, output_directory / "a.pose", unit="mm", steps=6, preset=TINY_SETTINGS, device="cpu"
        )
Estimator.estimate = estimate_and_record
options = [
    "--object",
    output_directory / "a.pose",
    "--true-boxes",
    "--stage",
    "direct",
    "-o",
    output_directory / "a.csv",
]
app(["bop", "predict", *map(str, [dataset_directory, *options])], standalone_mode=False)
(output_directory / f"{os.environ['RANK']}.json").write_text(json.dumps(log))
