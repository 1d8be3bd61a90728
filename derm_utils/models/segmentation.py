"""A small U-Net that segments the lesion in a thumbnail, and its training."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from derm_utils.models.classifier_training import predict_logits
from derm_utils.models.device import ArrayOrTensor, get_device_config
from derm_utils.models.trainer import History, step_optimizer, train

# Float images [n, size, size, 3] in [0, 255] and masks [n, size, size] in [0, 1], to another such pair.
PairedAugmentation = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_WIDTHS = (16, 24, 32, 48)
_BATCH_SIZE = 24
_LEARNING_RATE = 6e-3


def _build_convolution(input_width: int, output_width: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, output_width, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_width), nn.ReLU())


class UNet(nn.Module):
    """Maps images [n, 3, size, size] in [0, 255] to logits [n, size / 2, size / 2]. `size` is a multiple of 16."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(_build_convolution(previous, width, stride=2), _build_convolution(width, width))
            for previous, width in pairwise((3, *_WIDTHS))
        )
        self.decoder = nn.ModuleList(
            _build_convolution(previous + width, width) for previous, width in pairwise(reversed(_WIDTHS))
        )
        self.head = nn.Conv2d(_WIDTHS[0], 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of `images`."""
        features = images.float()
        features = (features - features.mean((2, 3), keepdim=True)) / 64
        skips = []
        for block in self.encoder:
            features = block(features)
            skips.append(features)
        for block, skip in zip(self.decoder, reversed(skips[:-1]), strict=True):
            features = block(torch.cat([functional.interpolate(features, scale_factor=2), skip], dim=1))
        return self.head(features)[:, 0]


class _SegmentationTask:
    def __init__(self, images: np.ndarray, masks: np.ndarray, augment: PairedAugmentation, step_count: int) -> None:
        self.images = images
        self.masks = masks
        self.augment = augment
        self.step_count = step_count
        self.device_config = get_device_config()
        self.network = self.device_config.move_model(UNet())
        self.optimizer = torch.optim.AdamW(self.network.parameters(), _LEARNING_RATE, fused=True)

    @cached_property
    def preloaded_arrays(self) -> list[ArrayOrTensor]:
        """Lazy, so that a cached run transfers nothing to the device."""
        return [self.device_config.preload_array(array) for array in (self.images, self.masks)]

    def train_step(self, indices: Tensor) -> Tensor:
        images, masks = (self.device_config.index_rows(array, indices).float() for array in self.preloaded_arrays)
        images, masks = self.augment(images, masks)
        logits = self.network(images.permute(0, 3, 1, 2))
        targets = functional.avg_pool2d(masks, 2)
        return step_optimizer(self.optimizer, functional.binary_cross_entropy_with_logits(logits, targets))

    def train_epoch(self, history: History) -> dict[str, float]:
        batches = torch.randint(len(self.images), (self.step_count, _BATCH_SIZE)).to(self.device_config.device)
        lr_scales = np.interp(np.linspace(0, 1, self.step_count), [0, 0.1, 1], [0.1, 1, 0.01])  # warm-up, then decay
        losses = []
        for indices, lr_scale in zip(batches, lr_scales.tolist(), strict=True):
            self.optimizer.param_groups[0]["lr"] = _LEARNING_RATE * lr_scale
            losses.append(self.train_step(indices))
        return {"loss": torch.stack(losses).mean().item()}


def train_segmenter(
    images: np.ndarray, masks: np.ndarray, augment: PairedAugmentation, step_count: int, seed: int
) -> nn.Module:
    """Train a `UNet` on uint8 `images` [n, size, size, 3] and their `masks` [n, size, size], in [0, 1]. It is cached.

    Each of `step_count` batches goes through `augment(images, masks)`. `seed` determines the weights and the batches.
    """
    task, _ = train(partial(_SegmentationTask, images, masks, augment, step_count), 1, seed, "segmenter")
    return task.network.eval()


def predict_masks(segmenter: nn.Module, images: np.ndarray) -> np.ndarray:
    """Return `segmenter`'s lesion probabilities [n, size / 2, size / 2] for uint8 `images` [n, size, size, 3]."""
    return predict_logits(segmenter, [images], np.arange(len(images)), batch_size=64).sigmoid().numpy()


def compute_mean_dice(predicted: np.ndarray, expected: np.ndarray) -> float:
    """Return the mean Dice coefficient of `predicted`, from `predict_masks`, and the `expected` masks [n, size, size].

    Both are thresholded at 0.5. Two empty masks have the coefficient 1.
    """
    is_predicted = predicted.repeat(2, axis=1).repeat(2, axis=2) > 0.5
    is_expected = expected > 0.5
    areas = is_predicted.sum((1, 2)) + is_expected.sum((1, 2))
    overlaps = (is_predicted & is_expected).sum((1, 2))
    return float(np.where(areas > 0, 2 * overlaps / areas.clip(min=1), 1).mean())
