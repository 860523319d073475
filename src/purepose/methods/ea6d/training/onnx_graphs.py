"""EA6D's networks behind the NumPy inference interface: as PyTorch wrappers or ONNX graphs."""

import copy
from functools import partial

import numpy as np
import torch

from purepose.methods.ea6d.model import GRAPH_NAMES
from purepose.methods.ea6d.training.detector_network import DetectorNetwork
from purepose.methods.ea6d.training.network import Ea6d
from purepose.networks.onnx_export import MethodWrapper, export_module
from purepose.runtime.inference import Network


def wrap_torch_networks(network: Ea6d) -> dict[str, Network]:
    """Wrap each graph method of `network`, on its current device. The caller must set `eval` mode."""

    @torch.no_grad()
    def run_method(name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        device = network.vae.latent_scale.device
        outputs = getattr(network, name)(*(torch.tensor(array, device=device) for array in inputs))
        return [output.cpu().numpy() for output in outputs]

    return {name: partial(run_method, name) for name in GRAPH_NAMES}


@torch.no_grad()
def export_graphs(network: Ea6d) -> dict[str, bytes]:
    """Return the ONNX graphs by name. Each has a dynamic batch size and only the weights it uses."""
    network = copy.deepcopy(network).cpu().eval()
    crop_size = network.settings.crop_size
    crops = torch.zeros(2, crop_size, crop_size, 3, dtype=torch.uint8)
    t = torch.ones(2)
    part_index = torch.zeros(2, dtype=torch.long)
    latent, *conditions = network.condition(crops)
    state = latent.clone()
    generated_latent, _, _, _, *skips = network.denoise(state, t, part_index, *conditions)
    example_inputs = {
        "condition": (crops,),
        "denoise": (state, t, part_index, *conditions),
        "noise": (state, t, latent, *skips),
        "pose": (generated_latent, part_index),
        "decode": (generated_latent,),
    }
    return {
        name: export_module(MethodWrapper(network, name).eval(), example_inputs[name]) for name in GRAPH_NAMES
    }


@torch.no_grad()
def export_detector(network: DetectorNetwork) -> bytes:
    image = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    return export_module(copy.deepcopy(network).cpu().eval(), (image,), dynamic_axes=(1, 2))
