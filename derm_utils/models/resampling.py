"""Separable resampling and translation of feature maps, in forms that suit each device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import firwin
from torch import Tensor, nn


@dataclass(frozen=True)
class LayerSpec:
    """How one layer's feature maps are sampled. Rates and frequencies are per image width."""

    channels: int
    size: int  # samples on a side, including the margins
    sampling_rate: int
    cutoff: float  # the highest frequency that the filter passes
    half_width: float  # of the filter's transition band


def build_lowpass_matrix(spec: LayerSpec, fine_size: int, fine_rate: int, tap_count: int) -> Tensor:
    """The Kaiser-windowed sinc filter of `spec`, as weights [fine_size, spec.size] between its grid and a finer one.

    The finer grid has `fine_size` samples at `fine_rate`, and both grids are centered on the image. The filter is
    `tap_count` samples of the coarser grid long.
    """
    factor = fine_rate // spec.sampling_rate
    taps = firwin(tap_count * factor, spec.cutoff, width=2 * spec.half_width, fs=fine_rate)
    fine, coarse, offsets = (np.arange(count) - (count - 1) / 2 for count in (fine_size, spec.size, len(taps)))
    return torch.tensor(np.interp(fine[:, None] - factor * coarse, offsets, taps, left=0, right=0)).float()


def _uses_cpu_kernels(maps: Tensor) -> bool:
    return maps.is_cpu


def resample_maps(maps: Tensor, matrix: Tensor) -> Tensor:
    """`matrix @ maps @ matrix.T` for `maps` [..., size, size] and `matrix` [new_size, size].

    On a CPU, each axis is filtered while it is contiguous, which makes each product one large matrix multiplication.
    A GPU is limited by memory bandwidth, and uses a batched product that needs no transposed copy.
    """
    if not _uses_cpu_kernels(maps):
        return matrix @ (maps @ matrix.T)
    if maps.stride(-2) < maps.stride(-1):
        return resample_maps(maps.mT, matrix).mT
    return ((maps @ matrix.T).mT.contiguous() @ matrix.T).mT


def translate_images(images: Tensor, offsets: Tensor) -> Tensor:
    """Shift `images` [n, c, size, size] up and left by integer `offsets` [n, 2], reflecting them at the border.

    With offsets below half the size, the gradient is deterministic on a GPU, unlike that of reflection padding: each
    axis adds at most two terms per pixel, so their order does not matter.
    """
    last_index = images.shape[-1] - 1
    indices = torch.arange(last_index + 1, device=images.device) + offsets.T[..., None]
    rows, columns = last_index - (last_index - indices.abs()).abs()
    images = images.gather(2, rows[:, None, :, None].expand_as(images))
    return images.gather(3, columns[:, None, None, :].expand_as(images))


def split_cpu_batch[Layer: nn.Module](forward: Callable[[Layer, Tensor], Tensor]) -> Callable[[Layer, Tensor], Tensor]:
    """Make the method `forward` process one image at a time on a CPU, so that its intermediates stay in the cache.

    `forward` must treat the images of a batch independently.
    """

    def forward_per_image(layer: Layer, batch: Tensor) -> Tensor:
        if not _uses_cpu_kernels(batch):
            return forward(layer, batch)
        return torch.cat([forward(layer, image) for image in batch.split(1)])

    return forward_per_image
