"""The page's event handlers. Users' text reaches the page only in text boxes, or escaped."""

import html
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from purepose.app import advice
from purepose.app.job import Request, Result
from purepose.app.previews import Corners, draw_corners, read_preview
from purepose.app.worker import Failure, Progress, Worker
from purepose.errors import InputError

FILE_UNIT = "the file's own"


@dataclass
class _Run:
    """A browser tab's latest run. `result` is None until it has finished."""

    request: Request
    cancelled: threading.Event = field(default_factory=threading.Event)
    result: Result | None = None


class EventHandlers:
    """A handler that takes `inputs` gets the values of `Request`'s fields, in order."""

    def __init__(self, worker: Worker, directory: Path) -> None:
        self._worker, self._directory = worker, directory
        self._runs: dict[str, _Run] = {}

    def run_job(self, session: gr.Request, *inputs: Any) -> Iterator[tuple[str, Any, Any]]:
        """Yield the progress bar, and the states of the Run and Cancel buttons."""
        self.cancel_run(session)
        run = self._runs[session.session_hash] = _Run(_build_request(*inputs))
        start_time = time.monotonic()
        for message in self._worker.run_job(run.request, run.cancelled):
            if isinstance(message, Progress):
                yield _format_progress(message, time.monotonic() - start_time), *_update_buttons(True)
            else:
                run.result = (
                    Result(f"Error: {message.message}", True) if isinstance(message, Failure) else message
                )
        run.result = run.result or Result("Cancelled.")
        yield "", *_update_buttons(False)

    def cancel_run(self, session: gr.Request) -> None:
        if run := self._runs.get(session.session_hash):
            run.cancelled.set()

    def close_session(self, session: gr.Request) -> None:
        self.cancel_run(session)
        self._runs.pop(session.session_hash, None)

    def show_result(self, session: gr.Request, *inputs: Any) -> tuple[Any, ...]:
        """Return the text, overlay, 3D scene and downloads of the run that had these `inputs`, if any."""
        self.discard_stale_result(session, *inputs)
        run = self._runs.get(session.session_hash)
        return _update_outputs(
            run.result if run and run.result else self._check_photo(_build_request(*inputs))
        )

    def discard_stale_result(self, session: gr.Request, *inputs: Any) -> Any:
        """Cancel the run and clear the outputs, unless the run had these `inputs`."""
        request, run = _build_request(*inputs), self._runs.get(session.session_hash)
        if run and run.request == request:
            return gr.skip()
        self.close_session(session)
        return _update_outputs(self._check_photo(request))

    def _check_photo(self, request: Request) -> Result:
        try:
            with advice.add_advice(advice.PHOTO_ADVICE, self._directory):
                if request.photo_path:
                    read_preview(request.photo_path)
        except InputError as error:
            return Result(f"Error: {error}", True)
        return Result("")


def clear_outputs() -> tuple[Any, ...]:
    return _update_outputs(Result(""))


def show_photo(photo_path: str | None) -> tuple[np.ndarray | None, Corners]:
    """Return the photo with no box. `discard_stale_result` reports one that is unreadable."""
    try:
        return read_preview(photo_path) if photo_path else None, []
    except InputError:
        return None, []


def add_corner(photo_path: str, corners: Corners, click: gr.SelectData) -> tuple[np.ndarray, Corners]:
    """Two clicks make a box, and a third starts another."""
    height, width = read_preview(photo_path).shape[:2]
    corners = [*corners[: len(corners) % 2], (click.index[0] / width, click.index[1] / height)]
    return draw_corners(photo_path, corners), corners


def _build_request(
    mesh_paths: list[str] | None,
    unit: str,
    photo_path: str | None,
    camera_path: str | None,
    is_resized: bool,
    fov: float | None,
    corners: Corners,
    is_rectified: bool,
    allow_unusual: bool,
    camera_id: str | None,
) -> Request:
    """Gradio's paths are a subclass of `str`, which would make the worker import Gradio to unpickle them."""
    photo_path, camera_path = (str(path) if path else None for path in (photo_path, camera_path))
    own_unit = None if unit == FILE_UNIT else unit
    paths = tuple(map(str, mesh_paths or ()))
    return Request(
        paths,
        own_unit,
        photo_path,
        camera_path,
        is_resized,
        fov or None,
        tuple(corners),
        is_rectified,
        allow_unusual,
        (camera_id or "").strip() or None,
    )


def _format_progress(progress: Progress, elapsed_seconds: float) -> str:
    value = "" if progress.fraction is None else f' value="{progress.fraction:.3f}"'
    percentage = "" if progress.fraction is None else f", {progress.fraction:.0%}"
    return f"{html.escape(progress.stage)}{percentage} ({elapsed_seconds:.0f} s)<progress{value}></progress>"


def _update_buttons(is_running: bool) -> tuple[Any, Any]:
    return gr.update(interactive=not is_running), gr.update(interactive=is_running)


def _update_outputs(result: Result) -> tuple[Any, ...]:
    text = gr.update(value=result.text, elem_classes=["failed"] if result.is_error else [])
    return text, result.overlay, result.scene_path, result.download_paths
