"""The differentiable transforms of adaptive discriminator augmentation (ADA; Karras et al. 2020)."""

import math

import torch
from torch import Tensor

from derm_utils.models.resampling import translate_images


def apply_ada(images: Tensor, p: float | Tensor) -> Tensor:
    """Flip, transpose, translate and color-jitter `images` [n, 3, size, size], each with probability `p`."""
    count, _, size, _ = images.shape
    is_applied = torch.rand(7, count, 1, 1, 1, device=images.device) < p
    is_reflected = is_applied[:3] & (torch.rand(3, count, 1, 1, 1, device=images.device) < 0.5)
    for mask, reflect in zip(is_reflected, (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.mT), strict=True):
        images = torch.where(mask, reflect(images), images)
    offsets = torch.randint(-(size // 8), size // 8 + 1, (count, 2), device=images.device)
    images = translate_images(images, is_applied[3].view(-1, 1) * offsets)
    brightness, contrast, saturation = is_applied[4:] * torch.randn(3, count, 1, 1, 1, device=images.device)
    images = (images + 0.2 * brightness) * torch.exp(0.5 * math.log(2) * contrast)
    gray = images.mean(1, keepdim=True)
    return gray.lerp(images, torch.exp(math.log(2) * saturation)).contiguous(memory_format=torch.channels_last)
