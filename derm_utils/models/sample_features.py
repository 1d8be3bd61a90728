"""Compare samples of images with a generator's training images: by pretrained features, and by duplicate search."""

import functools

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import interpolate

from derm_utils.data.groups import find_cached_duplicates
from derm_utils.data.images import THUMBNAIL_SIZE
from derm_utils.data.resizing import resize_images
from derm_utils.models.backbones import load_backbone
from derm_utils.models.features import compute_cached_activations
from derm_utils.models.networks import PooledFeatures


class _ResizingExtractor(nn.Module):
    def __init__(self, backbone: str, size: int) -> None:
        super().__init__()
        self.features = PooledFeatures(load_backbone(backbone))
        self.size = size

    def forward(self, images: Tensor) -> Tensor:
        is_shrinking = self.size < images.shape[-1]
        return self.features(interpolate(images.float(), self.size, mode="bilinear", antialias=is_shrinking))


@functools.lru_cache(maxsize=1)
def _load_extractor(backbone: str, size: int) -> nn.Module:
    return _ResizingExtractor(backbone, size)


def extract_resized_features(backbone: str, size: int, images: np.ndarray) -> np.ndarray:
    """The pooled features [n, channels] from `backbone` of uint8 `images` [n, h, w, 3], resized to `size` pixels.

    The images are resized on the device, a batch at a time. The result is cached.
    """
    (features,) = compute_cached_activations(_load_extractor(backbone, size), [images], backbone)
    return np.asarray(features, dtype=np.float32)


def find_copies(images: np.ndarray, training_images: np.ndarray) -> np.ndarray:
    """A mask [n] of the uint8 `images` [n, size, size, 3] that the duplicate search links to `training_images`."""
    pairs = find_cached_duplicates(
        resize_images(images, THUMBNAIL_SIZE), resize_images(training_images, THUMBNAIL_SIZE)
    )
    return np.isin(np.arange(len(images)), pairs[:, 0])
