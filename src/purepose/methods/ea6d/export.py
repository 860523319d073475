"""`purepose.export`: write a trained model's ONNX graphs for other runtimes."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from purepose.errors import InputError
from purepose.io.atomic import check_replaceable, check_writable
from purepose.io.output_directories import stage_directory
from purepose.methods.ea6d.model import GRAPH_NAMES
from purepose.methods.ea6d.storage import MANIFEST_KEY, read_entries
from purepose.model_file import open_archive
from purepose.runtime.inference import open_graphs
from purepose.synthesis.backgrounds import Backgrounds
from purepose.synthesis.samples import CropGenerator, CropSettings

NamedArrays = dict[str, np.ndarray]


def export(model: str | PathLike[str], folder: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write each graph with named inputs and outputs, an example of both, and the index `graphs.json`.

    An existing file with one of those names is replaced only if `overwrite` is true.
    """
    import onnx

    path, folder = Path(model), Path(folder)
    check_writable(folder / "graphs.json")
    with open_archive(path) as archive:
        if MANIFEST_KEY not in archive.manifest:
            raise InputError("only a file of purepose train --method ea6d can be exported")
        parts, method = archive.parts, read_entries(archive)
    crop_settings = CropSettings(method.crop_size, method.crop_padding)
    crop = (
        CropGenerator(parts, Backgrounds(0, generated_count=1))
        .generate_training_sample(np.random.default_rng(0), 0, crop_settings)
        .image
    )
    graphs = method.graphs | ({"detector": method.detector} if method.detector else {})
    graph_index: dict[str, Any] = {
        "crop_size": method.crop_size,
        "crop_padding": method.crop_padding,
        "objects": [
            {
                "name": part.name,
                "centre": part.mesh.centre.tolist(),
                "diameter": part.mesh.diameter,
                "spine": part.canonical_axis.tolist(),
            }
            for part in parts
        ],
    }
    with stage_directory(folder) as staging_directory:
        for name, (inputs, outputs) in _run_examples(graphs, crop, path).items():
            graph = onnx.load_model_from_string(graphs[name])
            _rename_graph_values(graph.graph, list(inputs), list(outputs))
            (staging_directory / f"{name}.onnx").write_bytes(graph.SerializeToString())
            np.savez_compressed(
                staging_directory / f"{name}.example.npz", allow_pickle=False, **inputs, **outputs
            )
            graph_index[name] = {"inputs": _describe_arrays(inputs), "outputs": _describe_arrays(outputs)}
        (staging_directory / "graphs.json").write_text(json.dumps(graph_index, indent=1))
        for file in sorted(staging_directory.iterdir()):
            check_replaceable(folder / file.name, overwrite)


def _run_examples(
    graphs: dict[str, bytes], crop: np.ndarray, path: Path
) -> dict[str, tuple[NamedArrays, NamedArrays]]:
    networks, examples = open_graphs(graphs, GRAPH_NAMES, path), {}

    def run_graph(name: str, inputs: NamedArrays, outputs: list[str], extra_prefix: str = "") -> NamedArrays:
        values = networks[name](*inputs.values())
        names = outputs + [f"{extra_prefix}_{i}" for i in range(len(values) - len(outputs))]
        examples[name] = inputs, dict(zip(names, values, strict=True))
        return dict(examples[name][1])

    condition_maps = run_graph("condition", {"crops": crop[None]}, ["latent"], "map")
    latent, part_input = condition_maps.pop("latent"), {"part": np.zeros(1, np.int64)}
    initial_inputs = {
        "state": latent + np.random.default_rng(0).standard_normal(latent.shape, np.float32),
        "t": np.ones(1, np.float32),
    }
    head_names = ["generated", "coordinates", "log_error", "mask_logits"]
    levels = run_graph("denoise", initial_inputs | part_input | condition_maps, head_names, "level")
    generated, *_ = [levels.pop(name) for name in head_names]
    run_graph("noise", initial_inputs | {"latent": latent} | levels, ["noise"])
    run_graph("pose", {"generated": generated} | part_input, ["rotation", "site"])
    run_graph("decode", {"generated": generated}, ["pure"])
    if "detector" in graphs:
        run_graph("detector", {"photo": crop[None]}, ["logits", "boxes"])
    return examples


def _rename_graph_values(graph: Any, inputs: list[str], outputs: list[str]) -> None:
    names = {f"input_{i}": name for i, name in enumerate(inputs)}
    names |= {value.name: name for value, name in zip(graph.output, outputs, strict=True)}
    node_output_names = {name for node in graph.node for name in node.output}
    names |= {name: f"inner_{name}" for name in node_output_names & {*inputs, *outputs} - set(names)}
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for value_names in node.input, node.output:
            value_names[:] = [names.get(name, name) for name in value_names]


def _describe_arrays(arrays: NamedArrays) -> dict[str, Any]:
    return {name: {"type": str(array.dtype), "shape": array.shape} for name, array in arrays.items()}
