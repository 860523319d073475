"""The page's layout, and the wiring of its events."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr

from purepose.app import advice, events
from purepose.app.worker import Worker
from purepose.files.meshes import METRES_PER_UNIT

STYLE = (files("purepose.app") / "page.css").read_text("utf-8")
SCRIPT = f"const MODEL_SUFFIXES = {json.dumps(advice.MODEL_SUFFIXES)};\n" + (
    files("purepose.app") / "slots.js"
).read_text("utf-8")
_VIEW_HEIGHT = 400
# Gradio's own progress display extrapolates from earlier runs, and one slot per event would block other tabs.
_EVENT_OPTIONS: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": None}


def build_page(worker: Worker, directory: Path) -> gr.Blocks:
    """`directory` holds the uploads."""
    handlers = events.EventHandlers(worker, directory)
    with gr.Blocks(title="purepose", analytics_enabled=False, fill_width=True) as page:
        corners = gr.State([])
        with gr.Row():
            with gr.Column(scale=0, min_width=300, elem_id="inputs"):
                gr.Markdown("**purepose** finds your part's pose. Nothing leaves this computer.")
                mesh = _create_slot("mesh", "Mesh and textures, or .pose file", "multiple")
                unit = gr.Radio([events.FILE_UNIT, *METRES_PER_UNIT], value=events.FILE_UNIT, label="Unit")
                photo, camera = _create_slot("photo", "Photo"), _create_slot("camera", "Camera file")
                is_resized = gr.Checkbox(label=advice.RESIZED_LABEL)
                fov = gr.Number(
                    None,
                    label="Or the horizontal field of view, in degrees",
                    info="Across the photo's width, not the diagonal that phones state. The distance rests "
                    "on it. With neither, the photo's EXIF is used.",
                    placeholder="None",
                    elem_id="fov",
                )
                is_rectified = gr.Checkbox(label=advice.RECTIFIED_LABEL)
                allow_unusual = gr.Checkbox(label=advice.UNUSUAL_LABEL)
                camera_id = gr.Textbox(
                    label=advice.CAMERA_ID_LABEL, placeholder="If the file holds several", max_lines=1
                )
            with gr.Column(elem_id="outputs"):
                with gr.Row(equal_height=True):
                    run = gr.Button("Find the pose", variant="primary", scale=0)
                    cancel = gr.Button("Cancel", interactive=False, scale=0, min_width=100)
                    clear_box = gr.Button("Clear the box", scale=0)
                    status = gr.HTML(elem_id="status")
                with gr.Row():
                    marking = _create_view("marking", "Optional: click two corners round the part")
                    overlay = _create_view("overlay", "Overlay")
                result = gr.Textbox(
                    label="Result", lines=8, interactive=False, autoscroll=False, elem_id="result"
                )
                with gr.Row():
                    scene = gr.Model3D(
                        label="3D view",
                        interactive=False,
                        height=_VIEW_HEIGHT,
                        camera_position=(60, 70, None),
                        elem_id="scene",
                    )
                    downloads = gr.File(
                        label="Downloads", file_count="multiple", interactive=False, elem_id="downloads"
                    )
        inputs = [mesh, unit, photo, camera, is_resized, fov, corners, is_rectified, allow_unusual, camera_id]
        outputs = [result, overlay, scene, downloads]
        discard_stale_result = {"fn": handlers.discard_stale_result, "inputs": inputs, "outputs": outputs}
        discard_stale_result |= _EVENT_OPTIONS
        gr.on([each.change for each in inputs], trigger_mode="always_last", **discard_stale_result)
        gr.on(
            [photo.change, clear_box.click],
            events.show_photo,
            photo,
            [marking, corners],
            trigger_mode="always_last",
            **_EVENT_OPTIONS,
        )
        marking.select(events.add_corner, [photo, corners], [marking, corners], **_EVENT_OPTIONS)
        # The 3D view stays empty if a generator sets it, so the result has its own event. The last event
        # covers an input that changed while the result was on its way to the browser.
        (
            run.click(events.clear_outputs, None, outputs, **_EVENT_OPTIONS)
            .then(handlers.run_job, inputs, [status, run, cancel], **_EVENT_OPTIONS)
            .then(handlers.show_result, inputs, outputs, **_EVENT_OPTIONS)
            .then(**discard_stale_result)
        )
        cancel.click(handlers.cancel_run, **_EVENT_OPTIONS)
        page.load(None, None, fov, js="() => null")  # Gradio would show 0 for an empty number.
        page.unload(handlers.close_session)
    return page


def _create_slot(element_id: str, label: str, file_count: str = "single") -> gr.File:
    return gr.File(label=label, file_count=file_count, height=84, elem_id=element_id, elem_classes="slot")


def _create_view(element_id: str, label: str) -> gr.Image:
    return gr.Image(
        label=label,
        interactive=False,
        height=_VIEW_HEIGHT,
        buttons=["fullscreen"],
        format="png",
        elem_id=element_id,
    )
