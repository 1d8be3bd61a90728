"""Cached pixels, trunk activations, and pooled features for several fixed views of each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from derm_utils.core.cache import get_cached_path
from derm_utils.core.hashing import compute_hash
from derm_utils.core.progress import track_progress
from derm_utils.data.augmentation import Augmentation, augment_array
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.features import compute_cached_activations
from derm_utils.models.networks import PooledFeatures

_BLOCK_SIZE = 512


class ComposedNetwork(nn.Module):
    """Passes the output of `trunk`, one tensor or a tuple, to `head` as positional arguments."""

    def __init__(self, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        """The output of `head` for uint8 `images` [n, 3, h, w]."""
        maps = self.trunk(images)
        return self.head(*maps) if isinstance(maps, tuple) else self.head(maps)


@dataclass(frozen=True)
class PrecomputedFeatures:
    """A backbone split into a frozen `trunk` and a trainable `tail`, with its activations.

    `pixels` [n, h, w, 3] is view 0, and `maps` lists the inputs of `tail` for it. `features[view]` holds the pooled
    features [n, channels] of each view.
    """

    pixels: np.ndarray
    trunk: nn.Module
    tail: nn.Module
    maps: list[np.ndarray]
    features: list[np.ndarray]


def _write_transformed(transform: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray, path: Path) -> None:
    output = np.lib.format.open_memmap(path, "w+", pixels.dtype, pixels.shape)
    for start in track_progress(range(0, len(pixels), _BLOCK_SIZE), "transforming images"):
        block = slice(start, start + _BLOCK_SIZE)
        output[block] = transform(np.array(pixels[block]))


def _load_cached_pixels(write: Callable[[Path], None]) -> np.ndarray:
    return np.load(get_cached_path("transformed", compute_hash(write), write), mmap_mode="r")


def transform_cached_pixels(transform: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """The deterministic `transform` of `pixels` [n, h, w, 3], computed in blocks and memory-mapped from the cache."""
    return _load_cached_pixels(partial(_write_transformed, transform, pixels))


def augment_cached_pixels(pixels: np.ndarray, augmentation: Augmentation, seed: int) -> np.ndarray:
    """One copy of `pixels` [n, h, w, 3] with `augmentation` sampled from `seed`, memory-mapped from the cache."""

    def write_augmented(path: Path) -> None:
        generator = torch.Generator().manual_seed(seed)
        _write_transformed(lambda block: augment_array(block, augmentation, generator), pixels, path)

    return _load_cached_pixels(write_augmented)


def precompute_features(backbone: str, trainable_layers: int, views: Sequence[np.ndarray]) -> PrecomputedFeatures:
    """Run the pretrained `backbone`, split before its last `trainable_layers`, on `views` of shape [n, h, w, 3]."""
    split = split_backbone(load_backbone(backbone), trainable_layers)
    trunk: nn.Module = split.trunk
    tail: nn.Module = split.tail
    network = ComposedNetwork(trunk, PooledFeatures(tail))
    if list(trunk.parameters()):
        maps = compute_cached_activations(trunk, [views[0]])
    else:  # no layer is frozen, and the uint8 pixels are smaller than the trunk's output
        tail = ComposedNetwork(trunk, tail)
        trunk = nn.Identity()
        maps = [views[0]]
    outputs = compute_cached_activations(PooledFeatures(tail), maps)
    outputs += [compute_cached_activations(network, [view])[0] for view in views[1:]]
    features = [np.array(output, np.float32) for output in outputs]
    return PrecomputedFeatures(pixels=views[0], trunk=trunk, tail=tail, maps=maps, features=features)
