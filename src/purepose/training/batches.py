"""Samples gathered into tensors."""

import itertools
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from purepose.runtime import side_by_side, usable_cores

MOST_PROCESSES = 32


class BatchSource[Batch](Protocol):
    """Named tuples of tensors, on any device. A batch depends only on its step."""

    def at(self, step: int) -> Batch: ...

    def stream(self, first_step: int, device: torch.device, workers: int) -> Generator[Batch]:
        """For training on `device`, by one of `workers` processes on this machine."""


@dataclass(frozen=True)
class Batches[Batch](Dataset[list[np.ndarray]]):
    """The batch of each step of a run. `labelled` gives a sample's arrays from its number."""

    labelled: Callable[[int], list[np.ndarray]]
    record: Callable[..., Batch]
    size: int

    def __getitem__(self, step: int) -> list[np.ndarray]:
        return _stacked(map(self.labelled, self._numbers(step)))

    def at(self, step: int) -> Batch:
        samples = side_by_side(self.labelled, self._numbers(step), torch.get_num_threads())
        return self.record(*map(torch.from_numpy, _stacked(samples)))

    def from_threads(self, first_step: int) -> Generator[Batch]:
        yield from map(self.at, itertools.count(first_step))

    def from_processes(self, first_step: int, count: int) -> Generator[Batch]:
        """Made ahead. They are forked, since spawning would run the caller's script again."""
        opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # Its pool does not survive a fork.
        try:
            # Arrays come through a pipe. Tensors would need shared memory, of which Docker gives 64 MB.
            steps = itertools.count(first_step)
            loader = DataLoader(
                self, None, sampler=steps, num_workers=count, collate_fn=list, multiprocessing_context="fork"
            )
            yield from (self.record(*map(torch.from_numpy, columns)) for columns in loader)
        finally:
            cv2.setNumThreads(opencv_threads)

    def stream(self, first_step: int, device: torch.device, workers: int) -> Generator[Batch]:
        """Threads share Python's lock, and make too few samples to feed a GPU. `workers` share the cores."""
        if device.type == "cuda" and sys.platform == "linux":
            # torchrun leaves each of several workers one thread.
            cores = torch.get_num_threads() if workers == 1 else usable_cores() // workers
            return self.from_processes(first_step, min(max(cores, 1), MOST_PROCESSES))
        return self.from_threads(first_step)

    def _numbers(self, step: int) -> range:
        return range(step * self.size, (step + 1) * self.size)


def moved(batch: Any, device: torch.device) -> Any:
    """A named tuple of tensors, on `device`."""
    return batch._make(values.to(device) for values in batch)


def _stacked(samples: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(column) for column in zip(*samples, strict=True)]
