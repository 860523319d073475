"""The EA6D paper's BOP experiments: train on renders, then estimate and score poses in real images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from purepose.api.load import load
from purepose.datasets.bop import BopDataset
from purepose.datasets.bop_results import write_results
from purepose.errors import InputError
from purepose.evaluation.bop_predict import predict_dataset
from purepose.evaluation.bop_score import BopScores, score_results
from purepose.experiments.mesh_registration import align_meshes
from purepose.experiments.training_records import TrainingRecord, describe_training, is_model_reusable
from purepose.geometry.pose import Pose
from purepose.io.atomic import check_replaceable
from purepose.parts.mesh_io import format_size, read_mesh
from purepose.pipeline.estimator import PipelineStage
from purepose.runtime.distributed import init_process_group

_MAX_REGISTRATION_ERROR = 0.02  # Mean distance between two scans of one object, in diameters.


@dataclass(frozen=True)
class BopProtocol:
    """`object_id_map` maps object ids in `training_dataset` to object ids in the test dataset."""

    training_dataset: str
    object_id_map: dict[int, int]
    split: str | None = None
    scene_ids: tuple[int, ...] = ()
    shares_meshes: bool = True
    rules_name: str = "bop"


def _make_identity_map(*object_ids: int) -> dict[int, int]:
    return {object_id: object_id for object_id in object_ids}


PROTOCOLS = {
    # Published results omit the bowl and the cup.
    "lm": BopProtocol("lm", _make_identity_map(1, 2, 4, 5, 6, *range(8, 16))),
    "lmo": BopProtocol("lm", _make_identity_map(1, 5, 6, *range(8, 13))),
    "ycbv": BopProtocol("ycbv", _make_identity_map(*range(1, 22)), rules_name="ycbv"),
    "hb": BopProtocol("lm", {2: 2, 8: 7, 15: 21}, "val_primesense", scene_ids=(2,), shares_meshes=False),
}


def run_protocol(
    name: str,
    datasets_directory: Path,
    output_directory: Path,
    stage: PipelineStage,
    *,
    overwrite: bool = False,
    **training_options: Any,
) -> BopScores | None:
    """Train, predict and score the protocol `name`. Ranks other than the main process return None.

    `datasets_directory` contains the datasets under their BOP names. A model in `output_directory` is reused
    if it was trained on the same meshes with the same `training_options`.
    """
    protocol, training_directory = PROTOCOLS[name], datasets_directory / PROTOCOLS[name].training_dataset
    # BOP distributes LM's training split under both names.
    if name == "lmo" and (datasets_directory / "lmo/train_pbr").is_dir():
        training_directory = datasets_directory / "lmo"
    test_dataset = BopDataset(datasets_directory / name, protocol.split, protocol.scene_ids)
    test_dataset.get_targets()  # Fail on invalid test data before training starts.
    mesh_paths = {
        object_id: training_directory / f"models/obj_{object_id:06d}.ply"
        for object_id in protocol.object_id_map
    }
    train_from_test = {
        object_id: Pose.identity()
        if protocol.shares_meshes
        else _register_test_mesh(test_dataset, test_object_id, mesh_paths[object_id])
        for object_id, test_object_id in protocol.object_id_map.items()
    }
    model_path, record_path = output_directory / f"{name}.pose", output_directory / f"{name}.training.json"
    results_path = (
        output_directory / f"purepose-{stage}_{name}-{test_dataset.split.name.replace('_', '-')}.csv"
    )
    record = TrainingRecord.from_file(record_path)
    for path in record_path, results_path:  # A valid record shows that an earlier run wrote both.
        check_replaceable(path, overwrite or record is not None)
    options = describe_training(mesh_paths.values(), training_options)
    if not model_path.exists() or not is_model_reusable(model_path, record, options, overwrite):
        from purepose.api.train import train

        train(
            list(mesh_paths.values()),
            model_path,
            unit="mm",
            dataset=training_directory,
            overwrite=overwrite,
            **training_options,
        )
        if init_process_group(use_cpu=True).is_main_process:
            TrainingRecord.from_model(model_path, options).write(record_path)
    results = [
        replace(
            result,
            object_id=protocol.object_id_map[result.object_id],
            cam_from_obj=result.cam_from_obj @ train_from_test[result.object_id],
        )
        for result in predict_dataset(
            load(model_path, stage=stage, weights=training_options.get("weights")), test_dataset, None
        )
    ]
    if not init_process_group(use_cpu=True).is_main_process:
        return None
    write_results(results_path, results)
    return score_results(test_dataset, results, protocol.object_id_map.values(), protocol.rules_name)


def _register_test_mesh(test_dataset: BopDataset, object_id: int, training_mesh_path: Path) -> Pose:
    """Return the transform from the test mesh to the training mesh.

    HomebrewedDB rescanned the LM objects in different coordinate frames.
    """
    mesh = test_dataset.get_part(object_id).mesh
    train_from_test, mean_distance = align_meshes(mesh, read_mesh(training_mesh_path, "mm"))
    if mean_distance > _MAX_REGISTRATION_ERROR * mesh.diameter:
        formatted_distance = format_size(np.array([mean_distance]))
        raise InputError(
            f"{training_mesh_path} is not object {object_id} of {test_dataset.root}: "
            f"the mean distance after registration is {formatted_distance}"
        )
    return train_from_test
