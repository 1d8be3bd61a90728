"""Features from a backbone that is fine-tuned on the training rows of one split."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.data.augmentation import Augmentation, augment_array
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Protocol, hold_out
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.classifier_training import TrainingConfig, train_classifier
from derm_utils.models.device import DeviceConfig, get_device_config, use_seed
from derm_utils.models.features import compute_cached_activations, iterate_activations
from derm_utils.models.networks import Classifier

_HISTORY_COLUMNS = ["epoch", "train_loss", "train_auc", "validation_loss", "validation_auc"]


@dataclass(frozen=True)
class FineTuningResult:
    """The `features` [images, channels], NaN outside the split, and the `history` of `train_classifier`."""

    features: np.ndarray
    history: pd.DataFrame
    best_epoch: int


@dataclass(frozen=True, kw_only=True)
class FineTuner:
    """Trains a backbone and a linear head by cross-entropy, and extracts the pooled features that the head receives.

    Attributes:
        backbone: The name of the pretrained network.
        trainable_layers: The number of final layers to train, or None for all. With None, every batch is augmented
            anew. Otherwise the frozen layers run once, on each image and on `copy_count` augmented copies of it.
        copy_count: The number of those copies.
        config: The hyperparameters. An epoch has as many samples as training images, and at least `epoch_size`.
        preprocess: Maps uint8 images [n, h, w, 3] to the network's uint8 inputs, each independently of the others.
        validation_fraction: The fraction of the training images that is held out to select the best epoch.
    """

    backbone: str
    trainable_layers: int | None
    copy_count: int
    config: TrainingConfig
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray
    validation_fraction: float

    def fit(
        self,
        data: Dataset,
        *,
        sample_indices: np.ndarray,
        train_indices: np.ndarray,
        test_indices: np.ndarray,
        protocol: Protocol,
        seed: int,
    ) -> FineTuningResult:
        """Train on `train_indices` of `data`, and extract the features of `sample_indices` and `test_indices`.

        `sample_indices` is a sorted superset of `train_indices`. Splits of one sample share the frozen layers' work.
        `protocol` determines the validation split, and `seed` that and the training. The result is cached.
        """
        assert data.pixels is not None
        subsets = hold_out(data, train_indices, self.validation_fraction, protocol, seed)
        train_rows, validation_rows = (np.searchsorted(sample_indices, indices) for indices in subsets)
        labels = np.where(np.isin(sample_indices, train_indices), data.labels[sample_indices], -1)
        other_indices = np.setdiff1d(test_indices, sample_indices)
        images = data.pixels[sample_indices], data.pixels[other_indices]
        arrays = compute_cached_arrays(
            self._train_and_extract, *images, labels, train_rows, validation_rows, seed, get_device_config()
        )
        features = np.full((len(data), arrays["features"].shape[1]), np.nan, np.float32)
        features[np.concatenate([sample_indices, other_indices])] = arrays["features"]
        history = pd.DataFrame({name: arrays[name] for name in _HISTORY_COLUMNS})
        return FineTuningResult(features, history, int(arrays["best_epoch"]))

    def _train_and_extract(
        self,
        sample_images: np.ndarray,
        other_images: np.ndarray,
        labels: np.ndarray,
        train_rows: np.ndarray,
        validation_rows: np.ndarray,
        seed: int,
        device_config: DeviceConfig,
    ) -> dict[str, np.ndarray]:
        def run_network(network: nn.Module, inputs: list[np.ndarray]) -> list[np.ndarray]:
            batches = iterate_activations(network, inputs, device_config, "features")
            return [np.concatenate(outputs) for outputs in zip(*batches, strict=True)]

        trunk, tail, channel_count = _load_network(self.backbone, self.trainable_layers)
        config = replace(self.config, epoch_size=max(len(train_rows), self.config.epoch_size or 0))
        inputs = [compute_cached_arrays(_preprocess_images, self.preprocess, sample_images)["images"]]
        if trunk:
            inputs = compute_cached_activations(trunk, [self._append_copies(inputs[0])], "frozen layers")
            train_rows = (train_rows + len(labels) * np.arange(1 + self.copy_count)[:, None]).ravel()
            labels = np.tile(labels, 1 + self.copy_count)
            config = replace(config, augmentation=None)

        build = partial(_build_classifier, tail, channel_count, class_count=int(labels.max()) + 1)
        result = train_classifier(
            build,
            inputs,
            labels,
            train_rows,
            validation_rows,
            _compute_loss,
            config,
            seed,
            self.backbone,
            checkpoint=False,
        )
        extractor = result.model.get_submodule("features")
        features = run_network(extractor, [array[: len(sample_images)] for array in inputs])
        if len(other_images):
            other_inputs = [self.preprocess(other_images)]
            features += run_network(extractor, run_network(trunk, other_inputs) if trunk else other_inputs)
        history = {name: result.history[name].to_numpy() for name in _HISTORY_COLUMNS}
        return {"features": np.concatenate(features), "best_epoch": np.array(result.best_epoch)} | history

    def _append_copies(self, images: np.ndarray) -> np.ndarray:
        generator = torch.Generator().manual_seed(0)  # the same copies in every split, so that they are cached once
        augmentation = self.config.augmentation or Augmentation()
        copies = [augment_array(images, augmentation, generator) for _ in range(self.copy_count)]
        return np.concatenate([images, *copies])


@lru_cache(maxsize=1)
def _load_network(name: str, trainable_layers: int | None) -> tuple[nn.Module | None, nn.Module, int]:
    """The frozen layers, if any, the trainable layers, and their channel count. Callers must copy before they train."""
    with use_seed(0):
        backbone = load_backbone(name)
    if trainable_layers is None:
        return None, backbone.requires_grad_(), backbone.network.num_features
    split = split_backbone(backbone, trainable_layers)
    return split.trunk, split.tail, split.channel_count


def _compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.ndim == 1:
        return functional.binary_cross_entropy_with_logits(logits, labels.float())
    return functional.cross_entropy(logits, labels)


def _preprocess_images(preprocess: Callable[[np.ndarray], np.ndarray], images: np.ndarray) -> dict[str, np.ndarray]:
    return {"images": preprocess(images)}


def _build_classifier(tail: nn.Module, channel_count: int, class_count: int) -> Classifier:
    return Classifier(tail, nn.Sequential(nn.Linear(channel_count, 1 if class_count == 2 else class_count)))
