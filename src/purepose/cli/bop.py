"""purepose bop predict, score and protocol"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from purepose.cli.input_options import check_stage_options, check_unit_applies
from purepose.cli.options import (
    AsJson,
    Device,
    DiffusionSteps,
    Minutes,
    Models,
    Overwrite,
    Seed,
    Stage,
    Steps,
    Symmetry,
    Trunk,
    Weights,
    reads_meshes,
)
from purepose.cli.strict_command import StrictCommand
from purepose.errors import InputError

if TYPE_CHECKING:
    from purepose.evaluation.bop_score import Scores

app = typer.Typer(help="Run and score on a BOP dataset.", no_args_is_help=True, rich_markup_mode=None)

Dataset = Annotated[Path, Argument(help="The dataset's folder, as BOP lays it out.")]
Split = Annotated[str | None, Option(help="The split's folder.  [default: test, or else val]")]


@app.command(cls=StrictCommand)
@reads_meshes
def predict(
    dataset: Dataset,
    models: Models,
    output: Annotated[Path, Option("--output", "-o", help="The results CSV to write.")],
    detections: Annotated[
        Path | None, Option(help="Boxes and masks, in BOP's JSON.  [default: search the photos]")
    ] = None,
    true_boxes: Annotated[bool, Option("--true-boxes", help="Use the labelled boxes instead.")] = False,
    masks: Annotated[bool, Option("--masks", help="Use the detections' masks too.")] = False,
    depth: Annotated[bool, Option("--depth", help="Use the depth images too.")] = False,
    settle: Annotated[
        bool, Option("--settle", help="Correct the distances of parts that stand on one support plane.")
    ] = False,
    split: Split = None,
    symmetry: Symmetry = "auto",
    weights: Weights = None,
    stage: Stage = "refined",
    diffusion_steps: DiffusionSteps = 1,
    overwrite: Overwrite = False,
    **mesh: Any,
) -> None:
    """Estimate every target's pose, and write the official results CSV."""
    from purepose.evaluation import bop_predict
    from purepose.files.atomic import check_replaceable
    from purepose.files.bop import BopDataset
    from purepose.files.bop_results import read_detections, write_results
    from purepose.loading import load
    from purepose.team import join_team

    if detections and true_boxes:
        raise InputError("give --detections or --true-boxes, not both")
    if masks and not detections:
        raise InputError("--masks needs --detections")
    check_stage_options(stage, settle=settle, has_depth=depth, diffusion_steps=diffusion_steps)
    check_unit_applies(models, mesh)
    check_replaceable(output, overwrite)
    data = BopDataset(dataset, split)
    estimator = load(
        models,
        **mesh,
        symmetry=symmetry,
        weights=weights,
        stage=stage,
        diffusion_steps=diffusion_steps,
    )
    boxes = read_detections(detections, masks) if detections else None
    if true_boxes:
        boxes = bop_predict.true_boxes(data)
    results = bop_predict.predict(estimator, data, boxes, depth, settle=settle)
    if join_team(on_cpu=True).is_leader:
        write_results(output, results)
        typer.echo(f"Wrote {len(results)} estimates of {len(data.images)} images to {output}.", err=True)


@app.command(cls=StrictCommand)
def score(
    dataset: Dataset,
    results: Annotated[Path, Argument(help="A results CSV.")],
    objects: Annotated[str, Option(help="Score only these objects, such as 6,8.", show_default=False)] = "",
    split: Split = None,
    rules: Annotated[
        Literal["bop", "itodd", "tless", "ycbv"] | None,
        Option(
            help="Where ADD-S applies, and VSD's tolerance.  [default: the directory's name, or else bop]"
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the results' scores, in percent."""
    from purepose.evaluation.bop_score import score_results
    from purepose.files.bop import BopDataset
    from purepose.files.bop_results import read_results

    try:
        chosen = [int(number) for number in objects.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--objects takes numbers such as 6,8, not '{objects}'") from None
    _print(score_results(BopDataset(dataset, split), read_results(results), chosen, rules), as_json)


@app.command(cls=StrictCommand)
def protocol(
    name: Annotated[Literal["lm", "lmo", "ycbv", "hb"], Argument(help="The dataset to test on.")],
    datasets: Annotated[Path, Argument(help="The folder that holds lm, lmo, ycbv and hb.")],
    output: Annotated[Path, Option("--output", "-o", help="A folder for the model and the results.")],
    preset: Annotated[str, Option(help="The network and its recipe: compact, gpu or paper.")] = "paper",
    trunk: Trunk = None,
    minutes: Minutes = None,
    steps: Steps = None,
    dataset_share: Annotated[
        float, Option(help="The share of samples from train_pbr; the rest are ours.")
    ] = 1.0,
    stage: Stage = "direct",
    seed: Seed = 0,
    device: Device = None,
    weights: Weights = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Train on train_pbr, then search and score the real photos, as the EA6D paper does."""
    from purepose.protocols import run_protocol

    scores = run_protocol(
        name,
        datasets,
        output,
        stage,
        overwrite=overwrite,
        preset=preset,
        trunk=trunk,
        minutes=minutes,
        steps=steps,
        dataset_share=dataset_share,
        seed=seed,
        device=device,
        weights=weights,
    )
    if scores:
        _print(scores, as_json)


def _print(scores: Scores, as_json: bool) -> None:
    if as_json:
        details = {"objects": scores.objects, "rules": scores.rules.name, "notes": scores.notes}
        typer.echo(json.dumps(scores.overall | details))
    else:
        names = [name for name in scores.overall if name != "targets"]
        typer.echo("object targets" + "".join(f"{name:>11}" for name in names))
        for label, row in [*scores.objects.items(), ("all", scores.overall)]:
            typer.echo(f"{label:>6}{row['targets']:8}" + "".join(f"{row[name]:11.2f}" for name in names))
    for note in scores.rules.describe(), *scores.notes:
        typer.echo(note, err=True)
