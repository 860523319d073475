"""8-bit quantisation of ONNX graphs, for faster CPU inference."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)


class CalibrationReader(CalibrationDataReader):
    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        self._feeds = (
            {f"input_{index}": array[None] for index, array in enumerate(example)}
            for example in zip(*inputs, strict=True)
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise_matmuls(graph: bytes, excluded_nodes: Sequence[str]) -> bytes:
    """Apply dynamic quantisation to all MatMul nodes except `excluded_nodes`."""
    return _quantise_graph(
        quantize_dynamic, graph, op_types_to_quantize=["MatMul"], nodes_to_exclude=excluded_nodes
    )


def quantise_convolutions(graph: bytes, *calibration_inputs: np.ndarray) -> bytes:
    """Apply static quantisation. `calibration_inputs`, one batch per input, set activation ranges."""
    return _quantise_graph(
        quantize_static,
        _copy_shared_initialisers(graph),
        calibration_data_reader=CalibrationReader(calibration_inputs),
        op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
        quant_format=QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
    )


def _copy_shared_initialisers(graph: bytes) -> bytes:
    """Replace each Identity node of an initialiser with a copy of that initialiser.

    The exporter deduplicates equal tensors, such as the zero biases of untrained frozen layers, through
    Identity nodes. The quantiser requires every weight and bias to be an initialiser.
    """
    model = onnx.load_from_string(graph)
    initialisers = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "Identity" and node.input[0] in initialisers:
            tensor_copy = model.graph.initializer.add()
            tensor_copy.CopyFrom(initialisers[node.input[0]])
            tensor_copy.name = node.output[0]
            model.graph.node.remove(node)
    return model.SerializeToString()


def _quantise_graph(quantise: Callable[..., None], graph: bytes, **options: Any) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.onnx"), Path(directory, "quantised.onnx")
        input_path.write_bytes(graph)
        # Without a handler, the quantiser's warnings would configure the root logger.
        null_handler = logging.NullHandler()
        logging.root.addHandler(null_handler)
        try:
            # Use 7-bit weights: 8-bit weights overflow on x86 CPUs without VNNI.
            quantise(input_path, output_path, per_channel=True, reduce_range=True, **options)
        finally:
            logging.root.removeHandler(null_handler)
        return output_path.read_bytes()
