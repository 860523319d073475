"""EA6D's entry in the registry."""

from collections.abc import Sequence
from pathlib import Path

from purepose.detection.learned import LearnedDetector
from purepose.methods.ea6d.generator import Ea6dGenerator
from purepose.methods.ea6d.model import GRAPH_NAMES, Ea6dModel
from purepose.methods.ea6d.storage import (
    DEFAULT_DETECTOR_DIAMETER_RANGE,
    MANIFEST_KEY,
    Ea6dGraphs,
    read_entries,
)
from purepose.methods.interface import LoadedMethod, LoadOptions, Method, TrainRequest
from purepose.model_file import ModelFile
from purepose.runtime.inference import OnnxNetwork, open_graphs
from purepose.training.results import TrainingResult


def load_models(models: Sequence[tuple[Path, ModelFile[Ea6dGraphs]]], options: LoadOptions) -> LoadedMethod:
    loaded = LoadedMethod()
    for path, model_file in models:
        data, parts = model_file.method, model_file.parts
        networks = open_graphs(data.graphs, GRAPH_NAMES, path)
        model = Ea6dModel(networks, data.crop_size, data.crop_padding, options.diffusion_steps)
        loaded.generators += [Ea6dGenerator(model, part, index) for index, part in enumerate(parts)]
        if data.detector is not None:
            names = [part.name for part in parts]
            network = OnnxNetwork(data.detector, f"the detector in {path}")
            diameter_range = data.detector_diameter_range or DEFAULT_DETECTOR_DIAMETER_RANGE
            loaded.detectors.append(LearnedDetector(network, names, diameter_range))
            loaded.detected_names.update(names)
    return loaded


def train_model(request: TrainRequest) -> TrainingResult:
    from purepose.methods.ea6d.training.train import train_from_request

    return train_from_request(request)


METHOD = Method("ea6d", MANIFEST_KEY, read_entries, load_models, train=train_model)
