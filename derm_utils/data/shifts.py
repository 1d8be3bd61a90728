"""Simulated differences between clinics: magnification, colour, dark borders, rulers, ink and stickers.

Each function takes float `images` [n, size, size, 3] in [0, 255] on any device, and returns a new tensor like it.
Random values come from that device's global generator, and nothing is transferred from the host.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from derm_utils.core.random_state import seed_global_generators

Shift = Callable[[Tensor], Tensor]

_CHUNK_SIZE = 64  # float images in memory at a time
_ASPECT_RATIO = 4 / 3  # of a typical photograph, before it is resized to a square


def sample_uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Return random values [n, *shape], uniform on [`low`, `high`), on the device of `images` [n, ...]."""
    return torch.empty(len(images), *shape, device=images.device).uniform_(low, high)


def _get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return x [1, size] and y [size, 1], from -1 to 1."""
    axis = torch.linspace(-1, 1, images.shape[1], device=images.device)
    return axis[None, :], axis[:, None]


def rescale_images(images: Tensor, scales: Tensor, centers: Tensor, fill: Tensor) -> Tensor:
    """Magnify `images` [n, size, size, channels] by `scales` [n], and move their centres to `centers` [n, 2].

    A centre is (x, y), each from -1 to 1. Pixels that an image no longer covers get its `fill` [n, channels].
    """
    image_count, size, _, channel_count = images.shape
    identity = torch.eye(2, device=images.device).expand(image_count, 2, 2)
    theta = torch.cat([identity, -centers[:, :, None]], dim=2) / scales[:, None, None]
    grid = functional.affine_grid(theta, [image_count, channel_count, size, size], align_corners=False)
    residuals = (images - fill[:, None, None]).permute(0, 3, 1, 2)
    return functional.grid_sample(residuals, grid, align_corners=False).permute(0, 2, 3, 1) + fill[:, None, None]


def compute_edge_color(images: Tensor) -> Tensor:
    """Return the median colour [n, 3] of the outermost pixels of `images`, which is usually that of the skin."""
    edges = torch.cat([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], dim=1)
    return edges.sort(dim=1).values[:, edges.shape[1] // 2]


def shrink_lesions(images: Tensor) -> Tensor:
    """Shrink each of `images` to between 0.3 and 0.6 of its width, and pad it with its edge colour."""
    scales = sample_uniform(images, 0.3, 0.6)
    return rescale_images(images, scales, sample_uniform(images, -0.2, 0.2, 2), compute_edge_color(images))


def jitter_colors(images: Tensor, strength: float = 1.0) -> Tensor:
    """Vary the saturation, contrast, brightness and colour balance of `images`, in proportion to `strength`."""

    def sample_factors(amplitude: float, channel_count: int = 1) -> Tensor:
        return 1 + strength * sample_uniform(images, -amplitude, amplitude, 1, 1, channel_count)

    saturated = images.mean(3, keepdim=True).lerp(images, sample_factors(0.4))
    contrasted = saturated.mean((1, 2), keepdim=True).lerp(saturated, sample_factors(0.35))
    return (contrasted * (sample_factors(0.25) * sample_factors(0.15, channel_count=3))).clamp(0, 255)


def add_dark_borders(images: Tensor, probability: float = 1.0) -> Tensor:
    """With `probability` for each of `images`, darken its edges: from a soft vignette to a black circular frame."""
    x, y = _get_coordinates(images)
    distances = torch.hypot(x, y / _ASPECT_RATIO)
    sharpness = sample_uniform(images, 1, 3.5, 1, 1).exp()
    opacities = (sharpness * (distances - sample_uniform(images, 0.7, 1.1, 1, 1) - 1 / sharpness)).sigmoid()
    opacities = opacities * (sample_uniform(images, 0, 1, 1, 1) < probability)
    return images * (1 - opacities[..., None])


def add_rulers(images: Tensor, probability: float = 1.0) -> Tensor:
    """With `probability` for each of `images`, draw a row of dark tick marks near its lower edge."""
    x, y = _get_coordinates(images)
    phases = x * sample_uniform(images, 5, 9, 1, 1)
    is_tick = (phases % 1 < 0.25) & ((y - sample_uniform(images, 0.65, 0.85, 1, 1)).abs() < 0.07)
    is_tick = is_tick & (sample_uniform(images, 0, 1, 1, 1) < probability)
    return torch.where(is_tick[..., None], 0.25 * images, images)


def add_markers(images: Tensor, probability: float = 1.0) -> Tensor:
    """With `probability` for each of `images`, draw a disc of any colour at its edge, like a sticker or an ink mark."""
    x, y = _get_coordinates(images)
    angles = sample_uniform(images, 0, 2 * math.pi, 1, 1)
    radii = sample_uniform(images, 0.15, 0.7, 1, 1)
    offsets = radii + sample_uniform(images, 0.55, 0.8, 1, 1)
    is_marker = torch.hypot(x - offsets * angles.cos(), y - offsets * angles.sin()) < radii
    is_marker = is_marker & (sample_uniform(images, 0, 1, 1, 1) < probability)
    return torch.where(is_marker[..., None], sample_uniform(images, 0, 255, 1, 1, 3), images)


def add_artifacts(images: Tensor, probability: float = 0.3) -> Tensor:
    """Add a marker, a ruler and a dark border to each of `images`, each independently with `probability`."""
    return add_dark_borders(add_rulers(add_markers(images, probability), probability), probability)


def apply_shift(shift: Shift, images: np.ndarray, seed: int) -> np.ndarray:
    """Return `shift`, a function of float images, applied to uint8 `images` [n, size, size, 3] with `seed`."""
    with seed_global_generators(seed):
        chunks = np.split(images, range(_CHUNK_SIZE, len(images), _CHUNK_SIZE))
        return np.concatenate([shift(torch.tensor(chunk).float()).round().byte().numpy() for chunk in chunks])
