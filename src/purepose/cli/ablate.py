"""purepose ablate"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from purepose.cli.options import AsJson, Device, Meshes, Overwrite, Seed, Up, Weights


def ablate(
    meshes: Meshes,
    dataset: Annotated[
        list[Path], Option(help="A BOP dataset of these objects to score on. May be repeated.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A folder for the runs, which resume from it.")],
    steps: Annotated[int, Option(help="Optimiser steps of each variant.")] = 1000,
    variant: Annotated[
        list[str] | None,
        Option(help="eddm, ddm, ddpm, no-vae, decoded or control. May be repeated.  [default: all]"),
    ] = None,
    crops: Annotated[
        int, Option(min=1, help="How many crops each number of reverse steps is scored on.")
    ] = 50,
    preset: Annotated[str, Option(help="The network's sizes: compact, gpu or paper.")] = "compact",
    up: Up = None,
    seed: Seed = 0,
    device: Device = None,
    weights: Weights = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Run the EA6D paper's ablations (its Table 4), and a control without diffusion, on BOP objects."""
    from purepose.ablation.study import run_study
    from purepose.ablation.variants import VARIANTS
    from purepose.files.bop import BopDataset
    from purepose.files.meshes import read_part
    from purepose.inspection.choice import with_symmetries
    from purepose.networks.settings import PRESETS, Settings
    from purepose.training.run import make_options
    from purepose.training.start import settings_of

    settings, datasets = settings_of(preset, PRESETS, Settings), [BopDataset(path) for path in dataset]
    parts = [with_symmetries(read_part(path, "mm", up), "auto") for path in meshes]
    options = make_options(output, seed, device, [], weights, overwrite=overwrite, quiet=False)
    for row in run_study(parts, datasets, variant or list(VARIANTS), settings, steps, crops, options):
        words = (
            f"{row.variant:8} {row.dataset:16} {row.reverse_steps:3} steps {row.crops:5} crops  "
            f"ADD(-S) {row.add:5.1f}  AR2 {row.ar2:5.1f} {row.milliseconds:7.1f} ms"
        )
        typer.echo(json.dumps(asdict(row)) if as_json else words)
