"""The AP curves of REAL275, as papers draw them."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from purepose.evaluation.nocs_score import THRESHOLDS, Scores
from purepose.geometry.categories import CATEGORIES

_LABELS = {"rotation": "Rotation error (°)", "translation": "Translation error (cm)", "iou": "3D IoU (%)"}
_COLOURS = {category: f"C{index}" for index, category in enumerate(CATEGORIES)} | {"mean": "black"}


def plot_curves(scores: Scores, kind: str) -> np.ndarray:
    """An RGB plot of AP against one of `THRESHOLDS`, with the two protocols side by side."""
    figure, thresholds = Figure(figsize=(11, 4.5), dpi=110, layout="constrained"), THRESHOLDS[kind]
    protocols = {"Exact protocol": scores.exact, "Published protocol": scores.published}
    for panel, (title, rows) in zip(figure.subplots(1, 2), protocols.items(), strict=True):
        for name, row in rows.items():
            width = 2.5 if name == "mean" else 1.2
            panel.plot(thresholds, row.curves[kind], label=name, color=_COLOURS[name], linewidth=width)
        panel.set(title=title, xlabel=_LABELS[kind], ylabel="AP (%)", xlim=(0, thresholds[-1]), ylim=(0, 102))
        panel.grid(alpha=0.3)
    figure.legend(handles=panel.lines, loc="outside right center")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
