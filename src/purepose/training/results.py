"""The result types of `purepose.train`. This module does not import PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from purepose.model_file import KeyTable

SUMMARY_KEYS: KeyTable = {"name": "name", "renders": "renders", "right": "right", "precise": "precise"}


@dataclass(frozen=True)
class ValidationSummary:
    """The validation summary of one part, on `renders` held-out, mostly visible renders.

    `right` and `precise` are the fractions of poses within the loose and the strict error threshold.
    """

    name: str
    renders: int
    right: float
    precise: float
    advice: ClassVar = (
        "Train for longer, give --up if it stands, and check its symmetries with purepose inspect."
    )

    def __str__(self) -> str:
        advice = self.advice
        if self.right >= 0.9 and self.precise >= 0.75:
            rating, advice = "good", "Try it on your images."
        else:
            rating = "usable" if self.right >= 0.7 else "not ready"
        return (
            f"{self.name}: {rating}. Of {self.renders} held-out renders, {self.right:.0%} were right and "
            f"{self.precise:.0%} precise. {advice}"
        )


@dataclass(frozen=True)
class TrainingResult:
    """The paths of the model file and HTML report, the validation summaries, and the run's length."""

    model: Path
    report: Path
    verdicts: list[ValidationSummary]
    steps: int
    seconds: float
