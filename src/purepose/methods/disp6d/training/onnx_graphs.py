"""DISP6D's networks as ONNX graphs."""

import copy

import torch
from torch import Tensor

from purepose.geometry.harmonics import ENCODING_WIDTHS
from purepose.methods.disp6d.training.network import Disp6d
from purepose.networks.onnx_export import MethodWrapper, export_module


@torch.no_grad()
def export_disp6d(network: Disp6d, inputs: Tensor) -> dict[str, bytes]:
    """Return the ONNX graphs by name. `inputs` is an example encoder input for tracing."""
    network, inputs = copy.deepcopy(network).cpu().eval(), inputs.cpu()
    shape_code, pose_code, _, _ = network.encode(inputs)
    example_inputs: dict[str, tuple[Tensor, ...]] = {"encode": (inputs,), "decode": (shape_code, pose_code)}
    if network.has_categories:
        example_inputs["condition"] = (
            shape_code[:1],
            torch.ones(3, ENCODING_WIDTHS[network.settings.harmonics]),
        )
    return {
        name: export_module(MethodWrapper(network, name).eval(), graph_inputs)
        for name, graph_inputs in example_inputs.items()
    }
