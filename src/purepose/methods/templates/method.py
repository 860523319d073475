"""The template method's entry in the registry."""

from collections.abc import Sequence
from pathlib import Path

from purepose.detection.appearance import load_or_fit_appearance
from purepose.features.dinov2 import DINOV2, check_encoder
from purepose.geometry.part import Part
from purepose.methods.interface import LoadedMethod, LoadOptions, Method, OnboardOptions
from purepose.methods.templates.generator import TemplateGenerator
from purepose.methods.templates.onboarding import onboard_parts
from purepose.methods.templates.storage import MANIFEST_KEY, TemplateModelData, read_entries
from purepose.model_file import ModelFile


def load_models(
    models: Sequence[tuple[Path, ModelFile[TemplateModelData]]], options: LoadOptions
) -> LoadedMethod:
    """Create one generator for all `models`, so that each crop is encoded once."""
    loaded = LoadedMethod()
    for path, model in models:
        check_encoder(model.method.encoder, path)
        names = [part.name for part in model.parts]
        loaded.appearances.update(zip(names, model.method.appearances or (), strict=False))
    parts = [part for _, model in models for part in model.parts]
    codebooks = [codebook for _, model in models for codebook in model.method.codebooks]
    loaded.generators.append(TemplateGenerator(options.get_encoder(), parts, codebooks))
    return loaded


def build_model(parts: Sequence[Part], options: OnboardOptions) -> ModelFile[TemplateModelData]:
    parts, codebooks = onboard_parts(parts, options.symmetry, options.get_encoder, options.quiet)
    appearances = [load_or_fit_appearance(part, options.get_encoder, options.quiet) for part in parts]
    return ModelFile(parts, TemplateModelData(DINOV2, codebooks, appearances))


METHOD = Method(
    "templates", MANIFEST_KEY, read_entries, load_models, encoder_name="dinov2", onboard=build_model
)
