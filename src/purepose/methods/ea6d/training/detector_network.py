"""The detector network: a dense prediction of the part and its box for each image cell."""

from pathlib import Path

import torch
from torch import Tensor, nn

from purepose.methods.ea6d.training.network import normalise_images
from purepose.methods.ea6d.training.unet import UNetDecoder
from purepose.networks.backbone import Backbone
from purepose.networks.blocks import make_conv_block
from purepose.networks.settings import Settings


class DetectorNetwork(nn.Module):
    def __init__(
        self, settings: Settings, part_count: int, backbone_weights_path: Path | None = None
    ) -> None:
        super().__init__()
        frozen_layers = settings.detector_frozen if settings.pretrained else ()
        self.backbone = Backbone(
            settings.detector_trunk,
            (2, 3, 4),
            frozen_layers,
            backbone_weights_path,
            freeze_batch_norm=settings.pretrained,
        )
        widths = settings.detector_widths
        self.decoder = UNetDecoder(self.backbone.widths, widths, block_count=0)
        self.box_head = nn.Sequential(make_conv_block(widths[0], widths[0], 1), nn.Conv2d(widths[0], 4, 1))
        self.class_head = nn.Conv2d(widths[0], part_count, 1)
        self.class_head.bias = nn.Parameter(torch.full((part_count,), -4.0))  # Most cells are background.

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return per-part logits and box encodings for each 8-pixel cell.

        `images` is uint8 RGB (batch, height, width, 3), with height and width multiples of 32. The four box
        values are those of `detection.box_coding.encode_boxes`.
        """
        features = self.decoder(self.backbone(normalise_images(images)))
        return self.class_head(features).float(), self.box_head(features).float()
