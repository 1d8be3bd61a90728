"""The parts of a GAN's training task that do not depend on its losses."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from derm_utils.core.errors import DermError
from derm_utils.models.device import ArrayOrTensor, get_device_config, use_seed
from derm_utils.models.generators import generate_images
from derm_utils.models.trainer import History

_BETA2 = 0.99
_PREVIEW_IMAGE_COUNT = 8


@dataclass(frozen=True)
class GanConfig:
    """The generator's `latent_dim`, real images in a step and in an epoch, and Adam's `learning_rate` and `beta1`."""

    latent_dim: int
    batch_size: int
    epoch_size: int
    learning_rate: float
    beta1: float


class GanTask:
    """A task for `train` that fits `generator` and `discriminator` to uint8 `images` [n, size, size, 3] under `config`.

    A subclass defines `train_step`. It may replace `generator_ema`, the network that `sample_images` uses.
    """

    def __init__(self, images: np.ndarray, generator: nn.Module, discriminator: nn.Module, config: GanConfig) -> None:
        self.images = images
        self.config = config
        self.device_config = get_device_config()
        self.generator = generator.to(self.device_config.device)
        self.discriminator = self.device_config.move_model(discriminator)
        build_adam = partial(torch.optim.Adam, lr=config.learning_rate, betas=(config.beta1, _BETA2), fused=True)
        self.generator_optimizer = build_adam(self.generator.parameters())
        self.discriminator_optimizer = build_adam(self.discriminator.parameters())
        self.generator_ema = self.generator

    @cached_property
    def preloaded_images(self) -> ArrayOrTensor:
        """Lazy, so that a cached run transfers nothing to the device."""
        return self.device_config.preload_array(self.images)

    def sample_real_batch(self) -> Tensor:
        """A batch [batch_size, 3, size, size] of `images` in [-1, 1], sampled with replacement on the device."""
        indices = torch.randint(len(self.images), [self.config.batch_size], device=self.device_config.device)
        return self.device_config.make_batch(self.preloaded_images, indices) / 127.5 - 1

    def plan_steps(self, steps: range) -> list[tuple[Any, ...]]:
        """The arguments of `train_step` at each of `steps`, which count from the start of training."""
        return [()] * len(steps)

    def train_step(self, *arguments: Any) -> Tensor:
        """Update both networks, given `arguments` from `plan_steps`. Return the discriminator and generator loss."""
        raise NotImplementedError

    def train_epoch(self, history: History) -> dict[str, Any]:
        """Train the epoch after `history`. Return shown (real samples seen), both mean losses, and a few samples."""
        step_count = math.ceil(self.config.epoch_size / self.config.batch_size)
        steps = range(len(history) * step_count, (len(history) + 1) * step_count)
        self.generator.train()
        losses = torch.stack([self.train_step(*arguments) for arguments in self.plan_steps(steps)]).mean(0).tolist()
        if not np.isfinite(losses).all():
            raise DermError(f"GAN training diverged in epoch {len(history) + 1}: {losses=}. Try another seed.")
        samples_seen = steps.stop * self.config.batch_size
        samples = torch.from_numpy(self.sample_images(_PREVIEW_IMAGE_COUNT, seed=0))
        return {"shown": samples_seen, "discriminator": losses[0], "generator": losses[1], "samples": [samples]}

    def sample_images(self, count: int, seed: int) -> np.ndarray:
        """`count` uint8 images [count, size, size, 3]. `seed` determines their latent vectors and any noise."""
        with use_seed(seed):
            latents = torch.randn(count, self.config.latent_dim)
            return generate_images(self.generator_ema, latents, self.config.batch_size, self.device_config)
