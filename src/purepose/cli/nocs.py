"""purepose nocs predict, purepose nocs score"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from purepose.cli.input_options import check_overwrite_applies
from purepose.cli.options import AsJson, Overwrite, Weights
from purepose.cli.strict_command import StrictCommand

if TYPE_CHECKING:
    from purepose.evaluation.nocs_score import Precisions, Scores

app = typer.Typer(
    help="Estimate and score categories on NOCS's REAL275.", no_args_is_help=True, rich_markup_mode=None
)

_SCORE_COMMAND_NAME = "nocs score"

Dataset = Annotated[Path, Argument(help="The folder that holds real_test, gts and obj_models.")]
Split = Annotated[Literal["real_test", "real_train"], Option(help="The split's folder.")]


@app.command(cls=StrictCommand)
def predict(
    dataset: Dataset,
    output: Annotated[Path, Option("--output", "-o", help="The JSON lines to write.")],
    model: Annotated[
        Path | None, Option("--object", help="A network for categories.  [default: ours]")
    ] = None,
    split: Split = "real_test",
    no_labels: Annotated[bool, Option("--no-labels", help="Keep the categories from the network.")] = False,
    weights: Weights = None,
    overwrite: Overwrite = False,
) -> None:
    """Estimate every instance from its photo, its depth and its labelled mask."""
    from purepose.evaluation.nocs_predict import predict_frame
    from purepose.files.atomic import check_replaceable
    from purepose.files.nocs import NocsDataset, write_results
    from purepose.loading import load

    check_replaceable(output, overwrite)
    frames = NocsDataset(dataset, split)
    estimator = load(model, category="any", weights=weights)
    results = {
        frames.photo_path(frame): predict_frame(estimator, frames, frame, not no_labels)
        for frame in _progress(frames.frames)
    }
    write_results(output, results)
    typer.echo(f"Wrote {sum(map(len, results.values()))} estimates to {output}.", err=True)


@app.command(cls=StrictCommand)
def score(
    dataset: Dataset,
    results: Annotated[Path, Argument(help="JSON lines, as purepose estimate --json prints them.")],
    split: Split = "real_test",
    as_json: AsJson = False,
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for plots of the curves.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print the results' average precision, in percent."""
    from purepose.evaluation.nocs_score import THRESHOLDS, score_results
    from purepose.files.nocs import NocsDataset, read_results
    from purepose.files.result_files import check_result_paths

    check_overwrite_applies(overwrite, output)
    plot_paths = {} if output is None else {kind: output / f"{kind}.png" for kind in THRESHOLDS}
    check_result_paths(_SCORE_COMMAND_NAME, plot_paths.values(), [results], overwrite)
    scores = score_results(NocsDataset(dataset, split), read_results(results), _progress)
    if as_json:
        typer.echo(json.dumps(_as_dict(scores)))
    else:
        typer.echo(f"{_table('exact', scores.exact)}\n\n{_table('published', scores.published)}")
    for note in scores.notes:
        typer.echo(note, err=True)
    if plot_paths:
        _write_plots(scores, plot_paths)


def _progress[Item](frames: Iterable[Item]) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    return track(frames, description="Frames", console=Console(stderr=True), transient=True)


def _table(title: str, rows: dict[str, Precisions]) -> str:
    lines = [f"{title:9}" + "".join(f"{name:>11}" for name in rows["mean"].table)]
    for label, row in rows.items():
        lines.append(f"{label:9}" + "".join(f"{value:11.2f}" for value in row.table.values()))
    return "\n".join(lines)


def _as_dict(scores: Scores) -> dict[str, Any]:
    def protocol(rows: dict[str, Precisions]) -> dict[str, Any]:
        categories = {name: row.table for name, row in rows.items()}
        return categories.pop("mean") | {"categories": categories}

    return protocol(scores.exact) | {
        "published": protocol(scores.published),
        "instances": [asdict(each) | {"frame": each.frame._asdict()} for each in scores.instances],
        "notes": scores.notes,
    }


def _write_plots(scores: Scores, plot_paths: dict[str, Path]) -> None:
    from purepose.evaluation.nocs_plots import plot_curves
    from purepose.files.atomic import write_atomically
    from purepose.files.figures import encode_figure

    for kind, path in plot_paths.items():
        write_atomically(path, encode_figure(plot_curves(scores, kind), _SCORE_COMMAND_NAME))
    typer.echo(f"Wrote {', '.join(map(str, plot_paths.values()))}", err=True)
