"""purepose train"""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from purepose.cli.options import (
    Device,
    Meshes,
    Minutes,
    Output,
    Overwrite,
    Seed,
    Steps,
    Symmetry,
    Trunk,
    Weights,
    reads_meshes,
)


@reads_meshes
def train(
    meshes: Meshes,
    output: Output,
    symmetry: Symmetry = "auto",
    minutes: Minutes = None,
    steps: Steps = None,
    method: Annotated[
        Literal["ea6d", "disp6d", "matcher"],
        Option(help="ea6d for these meshes. From a directory: disp6d for others like them, matcher for any."),
    ] = "ea6d",
    preset: Annotated[
        str | None,
        Option(
            help="The network and its recipe: compact, gpu or paper.  "
            "[default: compact; gpu for a matcher on CUDA]"
        ),
    ] = None,
    trunk: Trunk = None,
    dataset: Annotated[
        Path | None, Option(help="A BOP dataset whose labelled photos to learn from too.")
    ] = None,
    split: Annotated[str, Option(help="The dataset's folder to learn from.")] = "train_pbr",
    dataset_share: Annotated[
        float | None, Option(help="The share of samples from the dataset; 1 for it alone.  [default: 0.5]")
    ] = None,
    no_detector: Annotated[
        bool, Option("--no-detector", help="Spend the whole run on poses, if you will give boxes.")
    ] = False,
    backgrounds: Annotated[
        Path | None, Option(help="A folder of photos without the part, to mix in.")
    ] = None,
    environments: Annotated[
        Path | None, Option(help="A directory of .hdr environment maps, to light the matcher's scenes.")
    ] = None,
    initial_model: Annotated[
        Path | None, Option(metavar="FILE", help="A trained matcher whose weights to continue from.")
    ] = None,
    ray_tracing: Annotated[
        bool, Option("--ray-tracing", help="Trace the samples on the device, as the matcher's always are.")
    ] = False,
    cuda_graphs: Annotated[
        bool, Option("--cuda-graphs", help="Replay each step as a CUDA graph. Experimental.")
    ] = False,
    seed: Seed = 0,
    device: Device = None,
    weights: Weights = None,
    overwrite: Overwrite = False,
    **mesh: Any,
) -> None:
    """Learn to estimate the meshes' poses, from renders. Repeat the command to resume a stopped run."""
    started = time.monotonic()
    from purepose.training import start

    try:
        start.train(
            meshes,
            output,
            **mesh,
            symmetry=symmetry,
            weights=weights,
            minutes=minutes,
            steps=steps,
            method=method,
            preset=preset,
            trunk=trunk,
            dataset=dataset,
            split=split,
            dataset_share=dataset_share,
            detector=not no_detector,
            backgrounds=backgrounds,
            environments=environments,
            initial_model=initial_model,
            ray_tracing=ray_tracing,
            cuda_graphs=cuda_graphs,
            seed=seed,
            device=device,
            overwrite=overwrite,
            started=started,
        )
    except KeyboardInterrupt:
        typer.echo("Stopped. Run the same command to resume.", err=True)
        raise typer.Exit(130) from None
