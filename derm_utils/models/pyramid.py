"""Features from several stages of a backbone, pooled over the whole image and over its centre."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from derm_utils.core.errors import DermError
from derm_utils.models.backbones import Backbone, load_backbone
from derm_utils.models.device import use_seed

MAX_STAGE_COUNT = 5


def compute_center_weights(cell_count: int) -> np.ndarray:
    """Weights [cell_count], with mean 1, in proportion to each cell's overlap with the central half of an axis."""
    edges = np.clip(np.linspace(0, 1, cell_count + 1), 0.25, 0.75)
    return 2 * cell_count * np.diff(edges)


class FeaturePyramid(nn.Module):
    """Maps uint8 images [n, 3, h, w] to the concatenated feature maps of up to five stages of `backbone`.

    The stages are evenly spaced, end with the last, and are averaged onto its grid. Each channel occurs twice: as it
    is, and weighted to the central half of the height and width. Global average pooling thus gives each channel's mean
    over the image and over its centre, and Grad-CAM applies as to any feature map.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        if not hasattr(backbone.network, "forward_intermediates"):
            raise DermError(
                f"Backbone {backbone.network.pretrained_cfg.get('architecture', 'from torchvision')} does not expose "
                "its stages. Use a timm model with `forward_intermediates`, such as a ConvNeXt, ResNet or ViT."
            )
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        """Return the float32 map [n, channels, h', w'] of `images`."""
        maps = self.backbone.network.forward_intermediates(
            self.backbone.preprocess(images), norm=True, intermediates_only=True
        )
        stages = maps[:: -max(1, len(maps) // MAX_STAGE_COUNT)][:MAX_STAGE_COUNT]
        grid_size = stages[0].shape[2:]
        whole = torch.cat([functional.adaptive_avg_pool2d(stage.float(), grid_size) for stage in stages], dim=1)
        center_weights = torch.from_numpy(np.outer(*map(compute_center_weights, grid_size)).astype(np.float32))
        return torch.cat([whole, whole * center_weights.to(whole.device)], dim=1)


def load_feature_pyramid(name: str) -> FeaturePyramid:
    """Return the `FeaturePyramid` of the frozen, pretrained backbone `name`."""
    with use_seed(0):  # the discarded random initialization must not advance the global generator
        return FeaturePyramid(load_backbone(name))
