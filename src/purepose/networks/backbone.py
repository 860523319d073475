"""Pretrained timm backbones as multi-scale feature extractors."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from purepose.errors import InputError


class Backbone(nn.Module):
    """Extracts feature maps at `levels` from images in [-1, 1], with any timm model that provides them.

    `input_size` is the image size in pixels, or 0 if it varies. `freeze_batch_norm` keeps the running
    statistics from pretraining on real images.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        levels: Sequence[int],
        frozen_layers: Sequence[str],
        weights_path: Path | None,
        input_size: int = 0,
        freeze_batch_norm: bool = False,
    ) -> None:
        super().__init__()
        size_options = {"img_size": input_size} if "swin" in name else {}
        logger = logging.getLogger("timm.models._builder")  # It warns about unused classifier weights.
        reject_all = logging.Filter("nothing")
        logger.addFilter(reject_all)
        try:
            self.model = timm.create_model(
                name,
                pretrained=weights_path is not None,
                pretrained_cfg_overlay={"file": weights_path},
                features_only=True,
                out_indices=levels,
                **size_options,
            )
        except (RuntimeError, SafetensorError) as error:
            raise InputError(f"{weights_path}: these are not the weights of timm/{name}") from error
        finally:
            logger.removeFilter(reject_all)
        self.input_size = input_size
        self.widths: list[int] = self.model.feature_info.channels()
        self.strides: list[int] = self.model.feature_info.reduction()
        self.channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        # The early layers are pretrained on real images; fine-tuning on renders would degrade them.
        if not set(frozen_layers) <= set(dict(self.model.named_modules())):
            raise InputError(
                f"timm/{name} lacks the layers of this preset's backbone: name one of its family"
            )
        self.frozen_layers = [
            self.model.get_submodule(layer).requires_grad_(False) for layer in frozen_layers
        ]
        if freeze_batch_norm:
            self.frozen_layers.append(self.model)
        self.register_buffer("mean", 2 * torch.tensor(self.model.pretrained_cfg["mean"]).view(3, 1, 1) - 1)
        self.register_buffer("std", 2 * torch.tensor(self.model.pretrained_cfg["std"]).view(3, 1, 1))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen_layers:
            layer.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        # ONNX Runtime uses channels-last layout here, and broadcasts slowly over an axis of length 3.
        mean, std = (statistic.repeat(1, 1, self.input_size or 1) for statistic in (self.mean, self.std))
        feature_maps = self.model((images - mean) / std)
        return (
            [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
            if self.channels_last
            else feature_maps
        )


def validate_backbone_name(name: str) -> None:
    if not timm.is_model(name):
        raise InputError(f"'{name}' is not a model of timm, such as swin_tiny_patch4_window7_224.ms_in1k")
