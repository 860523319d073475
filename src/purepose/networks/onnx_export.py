"""Export of PyTorch modules as ONNX graphs."""

import io
import warnings

import torch
from torch import Tensor, nn


class MethodWrapper(nn.Module):
    """Exposes the method `method_name` of `network` as `forward`, for export."""

    def __init__(self, network: nn.Module, method_name: str) -> None:
        super().__init__()
        self.network, self.method_name = network, method_name

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return getattr(self.network, self.method_name)(*inputs)


def export_module(
    module: nn.Module, inputs: tuple[Tensor, ...], dynamic_axes: tuple[int, ...] = (0,)
) -> bytes:
    """Trace `module` on `inputs` and return the ONNX graph. `dynamic_axes` applies to every input."""
    input_names, buffer = [f"input_{i}" for i in range(len(inputs))], io.BytesIO()
    # The TorchScript exporter is deprecated, but exports the default EA6D and detector graphs in 1 s of CPU
    # time. The dynamo exporter takes 24 s (PyTorch 2.16), which would come out of the run's time budget.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            module,
            inputs,
            buffer,  # type: ignore[arg-type]
            input_names=input_names,
            dynamic_axes={
                name: {axis: f"{name}_axis_{axis}" for axis in dynamic_axes} for name in input_names
            },
            opset_version=20,
            dynamo=False,
        )
    return buffer.getvalue()
