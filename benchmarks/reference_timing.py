"""The reference pass: fp32 ResNet-18 at 224 px, in ONNX Runtime on two threads.

As a script, this prints its median time in milliseconds. The graph has random weights and batch norm folded
into its convolutions, as an export has, so it needs neither PyTorch nor a download.
"""

import os
import time
from typing import Any

import numpy as np

INPUT_SHAPE = 1, 3, 224, 224
THREAD_COUNT, WARMUP_COUNT, REPEAT_COUNT = 2, 5, 50


def build_resnet18() -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    rng = np.random.default_rng(0)
    nodes: list[Any] = []
    initialisers: list[Any] = []

    def add_node(operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"node_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_parameter(*shape: int) -> str:
        name, values = f"parameter_{len(initialisers)}", rng.standard_normal(shape, np.float32)
        initialisers.append(numpy_helper.from_array(values / float(values[0].size) ** 0.5, name))
        return name

    def add_convolution(tensor: str, in_channels: int, out_channels: int, size: int, stride: int) -> str:
        weight, bias = add_parameter(out_channels, in_channels, size, size), add_parameter(out_channels)
        return add_node("Conv", tensor, weight, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    tensor, in_channels = add_node("Relu", add_convolution("image", 3, 64, 7, 2)), 64
    tensor = add_node("MaxPool", tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = channels // in_channels
        shortcut = tensor if stride == 1 else add_convolution(tensor, in_channels, channels, 1, stride)
        tensor = add_node("Relu", add_convolution(tensor, in_channels, channels, 3, stride))
        tensor = add_convolution(tensor, channels, channels, 3, 1)
        tensor, in_channels = add_node("Relu", add_node("Add", tensor, shortcut)), channels
    features = add_node("Flatten", add_node("GlobalAveragePool", tensor))
    logits = add_node("Gemm", features, add_parameter(1000, 512), add_parameter(1000), transB=1)
    inputs = [helper.make_tensor_value_info("image", TensorProto.FLOAT, INPUT_SHAPE)]
    outputs = [helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, 1000))]
    graph = helper.make_graph(nodes, "resnet18", inputs, outputs, initialisers)
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 18)]
    ).SerializeToString()


def measure_reference_ms() -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when ONNX Runtime is imported.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREAD_COUNT
    session = onnxruntime.InferenceSession(build_resnet18(), options, providers=["CPUExecutionProvider"])
    inputs, seconds = {"image": np.random.default_rng(0).random(INPUT_SHAPE, np.float32)}, []
    for _ in range(WARMUP_COUNT + REPEAT_COUNT):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds[WARMUP_COUNT:]))


if __name__ == "__main__":
    print(measure_reference_ms())
