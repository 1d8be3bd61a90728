"""Fine-tune several models in lockstep, so that each batch is augmented and passed through the frozen trunk once."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from derm_utils.data.augmentation import Augmentation, augment
from derm_utils.models.candidates import find_stopping_epoch
from derm_utils.models.device import get_device_config
from derm_utils.models.precomputed import PrecomputedFeatures
from derm_utils.models.semi_supervised import SemiSupervisedTask
from derm_utils.models.trainer import History, train


@dataclass(frozen=True)
class FineTuner:
    """Fine-tunes `images.tail` in the `SemiSupervisedTask` that `build_task(config, tail, maps)` returns.

    A batch has three equal parts: labelled images under a fresh sample of `labeled_augmentation`, training images as
    they are, and those again under a fresh sample of `consistency_augmentation`.
    """

    build_task: Callable[..., SemiSupervisedTask]
    images: PrecomputedFeatures
    labeled_augmentation: Augmentation
    consistency_augmentation: Augmentation

    def train(self, configs: Mapping[str, Any], seed: int) -> tuple[dict[str, nn.Module], dict[str, pd.DataFrame]]:
        """Train `configs` as one cached `FineTuningGroup` from `seed`. Return best classifiers and histories."""
        group, history = train(partial(FineTuningGroup, self, configs), next(iter(configs.values())).epochs, seed)
        classifiers = {name: task.best_classifier for name, task in group.tasks.items()}
        return classifiers, {name: pd.DataFrame(history[name].tolist()) for name in configs}

    def select_config(self, configs: Sequence[Any], seed: int) -> Any:
        """The one of the dataclasses `configs` with the highest validation AUC after one epoch from `seed`."""
        if len(configs) == 1:
            return configs[0]
        named_configs = {str(index): replace(config, epochs=1) for index, config in enumerate(configs)}
        _, histories = self.train(named_configs, seed)
        return configs[int(np.argmax([history["validation_auc"].item() for history in histories.values()]))]


class FineTuningGroup:
    """A training task that steps the task of `fine_tuner` for each of `configs`, by name, on the same batches.

    The first of `configs` sets the batch size and the number of epochs. Training also ends when no task improves.
    """

    def __init__(self, fine_tuner: FineTuner, configs: Mapping[str, Any]) -> None:
        images = fine_tuner.images
        self.device_config = get_device_config()
        self.labeled_augmentation = fine_tuner.labeled_augmentation
        self.consistency_augmentation = fine_tuner.consistency_augmentation
        self.pixels = self.device_config.preload_array(images.pixels)
        self.maps = [
            self.pixels if array is images.pixels else self.device_config.preload_array(array) for array in images.maps
        ]
        self.trunk = self.device_config.move_model(copy.deepcopy(images.trunk))
        self.epoch_count = next(iter(configs.values())).epochs
        self.tasks = {}
        for name, config in configs.items():
            with torch.random.fork_rng([]):  # tasks with the same architecture start from the same weights
                self.tasks[name] = fine_tuner.build_task(config, images.tail, self.maps)
            for attribute, value in vars(self.tasks[name]).items():
                if hasattr(value, "state_dict"):  # the trainer checkpoints only direct attributes
                    setattr(self, f"{name}_{attribute}", value)
        self.result_attributes = [f"{name}_best_classifier" for name in configs]

    def iterate_batches(self, epoch_index: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield the arguments of `train_step` for the epoch `epoch_index`."""
        for labeled, real, *arguments in next(iter(self.tasks.values())).iterate_indices(epoch_index):
            pixels = [self.device_config.index_rows(self.pixels, indices) for indices in (labeled, real)]
            yield *pixels, *(self.device_config.make_batch(array, real) for array in self.maps), *arguments

    def train_step(self, labeled_pixels: Tensor, real_pixels: Tensor, *tensors: Tensor) -> Tensor:
        """Step every task, and return the losses [tasks, losses].

        `labeled_pixels` and `real_pixels` are uint8 [n, h, w, 3]. `tensors` are the maps of `real_pixels`, followed by
        the tasks' leading arguments.
        """
        real_maps = tensors[: len(self.maps)]
        arguments = tensors[len(self.maps) :]
        labeled_maps = self._compute_maps(labeled_pixels, self.labeled_augmentation)
        augmented_maps = self._compute_maps(real_pixels, self.consistency_augmentation)
        maps = [torch.cat(parts) for parts in zip(labeled_maps, real_maps, augmented_maps, strict=True)]
        return torch.stack([task.train_step(*arguments, *maps) for task in self.tasks.values()])

    def train_epoch(self, history: History) -> dict[str, dict[str, float]]:
        """Train for the epoch after `history`, and return the metrics of each task by name."""
        losses = torch.stack([self.train_step(*batch) for batch in self.iterate_batches(len(history))], dim=1)
        return {
            name: task.finish_epoch(task_losses, [epoch[name] for epoch in history])
            for (name, task), task_losses in zip(self.tasks.items(), losses, strict=True)
        }

    def should_stop(self, history: History) -> bool:
        """Whether training ends after `history`. The trainer then stores only the best classifiers."""
        curves = [[epoch[name]["validation_auc"] for epoch in history] for name in self.tasks]
        return len(history) >= self.epoch_count or all(map(find_stopping_epoch, curves))

    @torch.no_grad()
    def _compute_maps(self, pixels: Tensor, augmentation: Augmentation) -> tuple[Tensor, ...]:
        images = augment(pixels, augmentation).permute(0, 3, 1, 2)
        with self.device_config.autocast():
            maps = self.trunk(images)
        return maps if isinstance(maps, tuple) else (maps,)
