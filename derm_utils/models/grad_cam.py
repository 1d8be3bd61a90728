"""Grad-CAM saliency maps, and the selection of cases to display."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from captum.attr import LayerGradientXActivation
from torch import Tensor, nn

from derm_utils.models.classifier_training import predict_probabilities
from derm_utils.models.device import get_device_config

_OUTCOMES = {"true positive": (1, 1), "false positive": (0, 1), "true negative": (0, 0), "false negative": (1, 0)}


@contextmanager
def _disable_cudnn() -> Iterator[None]:
    """Disable cuDNN inside the block, because its recurrent layers have no backward pass in evaluation mode."""
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def _convert_to_maps(batch: Tensor) -> np.ndarray:
    """Return the first item of `batch`, [n, channels, h, w] or [n, tokens, channels], as [channels, h, w]."""
    values = batch[0].detach().float().cpu().numpy()
    if values.ndim == 3:
        return values
    grid_size = math.isqrt(len(values))  # class and register tokens precede the patch tokens, which are row-major
    return values[-(grid_size**2) :].T.reshape(-1, grid_size, grid_size)


def compute_grad_cam(
    model: nn.Module,
    layer: nn.Module,
    inputs: Sequence[np.ndarray],
    row: int,
    is_positive: bool,
    positive: Sequence[int] = (),
) -> np.ndarray:
    """Return the Grad-CAM map ReLU(Σ α_k A^k) [h, w] of `model` for `row` of `inputs`.

    The map is for the positive class if `is_positive`, and otherwise for the negative class. For a model with one logit
    per class, `positive` lists the positive classes. A is the output of `layer`, feature maps or tokens, and α_k is
    the mean gradient over the positions of channel k.
    """

    def compute_log_odds(*tensors: Tensor) -> Tensor:
        logits = model(*tensors)
        if not positive:
            return logits
        negative = [index for index in range(logits.shape[1]) if index not in positive]
        return logits[:, positive].logsumexp(1) - logits[:, negative].logsumexp(1)

    device_config = get_device_config()
    tensors = tuple(device_config.make_batch(array, np.array([row])).float().requires_grad_() for array in inputs)
    activations: list[Tensor] = []
    with layer.register_forward_hook(lambda _module, _inputs, output: activations.append(output)), _disable_cudnn():
        gradient = LayerGradientXActivation(compute_log_odds, layer, multiply_by_inputs=False).attribute(tensors)
    weights = _convert_to_maps(gradient).mean((1, 2), keepdims=True)
    return np.maximum((weights * _convert_to_maps(activations[-1])).sum(0) * (1 if is_positive else -1), 0)


def select_median_cases(label: np.ndarray, predicted: np.ndarray, score: np.ndarray) -> dict[str, int]:
    """Map each outcome of binary `label` [n] and `predicted` [n] to the index of its case with the median `score` [n].

    Outcomes, such as "false positive", that do not occur are omitted.
    """
    cases = {}
    for outcome, (true_class, predicted_class) in _OUTCOMES.items():
        rows = np.flatnonzero((label == true_class) & (predicted == predicted_class))
        if len(rows):
            cases[outcome] = rows[np.argsort(score[rows], kind="stable")[len(rows) // 2]]
    return cases


@dataclass(frozen=True)
class ExplainedNetwork:
    """A binary `network` on images of `image_size` pixels, explained at `layer`, with the interface of a Bundle.

    `preprocess` maps uint8 images [n, size, size, 3] to the network's input.
    """

    network: nn.Module
    layer: nn.Module
    image_size: int
    threshold: float = 0.5
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """Return the positive probability [n] of uint8 `pixels` [n, image_size, image_size, 3]."""
        return predict_probabilities(self.network, [self.preprocess(pixels)], np.arange(len(pixels)))

    def compute_grad_cam(self, image: np.ndarray, is_positive: bool) -> np.ndarray:
        """Return the Grad-CAM map [h, w] of the uint8 `image` for the class that `is_positive` selects."""
        return compute_grad_cam(self.network, self.layer, [self.preprocess(image[None])], 0, is_positive)


def compute_heat_fraction(heatmap: np.ndarray, mask: np.ndarray) -> float:
    """Return the fraction of `heatmap` [h, w], stretched over the boolean `mask` [H, W], that lies inside the mask.

    A uniform map gives the mask's fraction of the area. A blank map gives NaN.
    """
    stretched = cv2.resize(heatmap.astype(np.float32), mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
    total = stretched.sum(dtype=float)
    return float(stretched[mask].sum(dtype=float) / total) if total > 0 else math.nan
