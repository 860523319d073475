"""DISP6D's entry in the registry."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from purepose.methods.disp6d.generator import Disp6dGenerator
from purepose.methods.disp6d.model import open_disp6d
from purepose.methods.disp6d.onboarding import build_model
from purepose.methods.disp6d.storage import MANIFEST_KEY, Disp6dModelData, read_entries
from purepose.methods.interface import LoadedMethod, LoadOptions, Method, TrainRequest
from purepose.model_file import ModelFile
from purepose.training.results import TrainingResult


def load_models(
    models: Sequence[tuple[Path, ModelFile[Disp6dModelData]]], options: LoadOptions
) -> LoadedMethod:
    loaded = LoadedMethod()
    for path, model_file in models:
        model = open_disp6d(model_file.method.network, path, options.get_encoder)
        loaded.generators.append(Disp6dGenerator(model, model_file.parts, model_file.method.codebooks))
    return loaded


def train_model(request: TrainRequest) -> TrainingResult:
    from purepose.methods.disp6d.training.train import train_from_request

    return train_from_request(request)


METHOD: Method[Any] = Method(
    "disp6d",
    MANIFEST_KEY,
    read_entries,
    load_models,
    encoder_name="disp6d",
    onboard=build_model,
    train=train_model,
)
