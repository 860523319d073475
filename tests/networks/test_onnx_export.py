import warnings

import numpy as np
import pytest
import torch
from torch import nn

from purepose.networks.blocks import make_conv_block
from purepose.networks.onnx_export import export_module
from purepose.networks.quantisation import quantise_convolutions
from purepose.runtime.inference import OnnxNetwork


class WarningModule(nn.Module):
    def forward(self, values):
        warnings.warn("from the module", UserWarning, stacklevel=1)
        return values * len(values)  # `len` causes a TracerWarning.


def test_export_suppresses_only_exporter_warnings():
    with pytest.warns(UserWarning, match="from the module") as records:
        export_module(WarningModule(), (torch.ones(2),))
    assert {record.category for record in records} == {UserWarning}


def test_quantise_convolutions_accepts_equal_biases():
    torch.manual_seed(0)
    network, images = (
        nn.Sequential(make_conv_block(3, 8), make_conv_block(8, 8)).eval(),
        torch.rand(4, 3, 8, 8),
    )
    graph = export_module(network, (images,))
    (expected,) = OnnxNetwork(graph)(images.numpy())
    (actual,) = OnnxNetwork(quantise_convolutions(graph, images.numpy()))(images.numpy())
    assert np.allclose(actual, expected, atol=0.05 * expected.max())
