"""The HTML report of a finished training run."""

import base64
import html
import io

import numpy as np
from matplotlib.figure import Figure

from purepose.io.images import encode_image
from purepose.training.checkpoint import TrainingState
from purepose.training.results import ValidationSummary


def render_report(
    state: TrainingState,
    summaries: list[ValidationSummary],
    metric_description: str,
    failures_html: str,
    sample_grid: np.ndarray,
) -> str:
    """Return a self-contained HTML page. `metric_description` defines the two accuracy thresholds."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>purepose training report</title>
<style>
body {{font: 16px/1.5 sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em}}
img {{width: 100%}}
</style>
<h1>Training report</h1>
<ul>{"".join(f"<li>{html.escape(str(summary))}</li>" for summary in summaries)}</ul>
<p>{state.step} steps in {state.seconds / 60:.1f} minutes.
{metric_description} These figures are from renders; real images are harder.</p>
<h2>Curves</h2>
{embed_image(_plot_curves(state), "png", "Losses and validation against steps")}
{failures_html}
<h2>Training samples</h2>
{embed_image(encode_image(sample_grid, "jpeg"), "jpeg", "Crops beside their pure renders")}
</html>
"""


def _plot_curves(state: TrainingState) -> bytes:
    """Return a PNG plot of the validation accuracy and each loss against the step."""
    figure = Figure(figsize=(12, 5))
    figure.subplots_adjust(0.05, 0.1, 0.98, 0.93, wspace=0.25, hspace=0.45)
    column_count = len(state.losses) // 2 + 1
    validation_axes, *loss_axes = figure.subplots(2, column_count).ravel()
    steps, correct, precise = np.transpose(state.validations)
    validation_axes.plot(steps, 100 * correct, "o-", steps, 100 * precise, "o-")
    validation_axes.set(title="validation (%)", xlabel="step", ylim=(0, 102))
    validation_axes.legend(["right", "precise"])
    for axes, (name, points) in zip(loss_axes, state.losses.items(), strict=False):
        axes.plot(*np.transpose(points), linewidth=0.7)
        axes.set(title=f"{name} loss", xlabel="step")
    for unused_axes in loss_axes[len(state.losses) :]:
        unused_axes.remove()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def embed_image(encoded_image: bytes, image_format: str, alt_text: str) -> str:
    """Return an `<img>` element that contains `encoded_image` as a data URI."""
    return (
        f'<img alt="{alt_text}" '
        f'src="data:image/{image_format};base64,{base64.b64encode(encoded_image).decode()}">'
    )
