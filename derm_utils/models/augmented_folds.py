"""One cross-validation fold of a binary task, whose positive class may have synthetic images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Protocol, Split, assign_folds, split_train_validation
from derm_utils.models.classifier_training import TrainingConfig, predict_probabilities, train_classifier

_PREDICTION_BATCH_SCALE = 2  # inference stores no activations


@dataclass(frozen=True)
class FoldResult:
    """A trained `model`, its positive probabilities `scores` for the test images, and its `validation_auc`."""

    model: nn.Module
    scores: np.ndarray
    validation_auc: float


def compute_binary_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean binary cross-entropy of `logits` [n] for integer `labels` [n]."""
    return binary_cross_entropy_with_logits(logits, labels.float())


@dataclass(frozen=True)
class AugmentedFold:
    """The images `real` [n, size, size, 3] with `real_labels` [n], and the positive images `synthetic`, if any.

    `split` indexes the real images followed by the synthetic ones. `seed` is the seed of the fold's models, and
    `index` is its position in the cross-validation.
    """

    real: np.ndarray
    real_labels: np.ndarray
    split: Split
    seed: int
    index: int = 0
    synthetic: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """The labels of the real images, then of the synthetic ones."""
        synthetic_count = 0 if self.synthetic is None else len(self.synthetic)
        return np.concatenate([self.real_labels, np.ones(synthetic_count, np.int64)])

    @property
    def positive_train_indices(self) -> np.ndarray:
        """The indices in `split.train` of the positive class."""
        return self.split.train[self.labels[self.split.train] == 1]

    def map_images(self, transform: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """Apply `transform` to the real and the synthetic images separately, so that folds share its cached results."""
        if self.synthetic is None:
            return transform(self.real)
        return np.concatenate([transform(self.real), transform(self.synthetic)])

    def extend_training(self, indices: np.ndarray) -> Self:
        """A copy whose training set also has `indices`, which may repeat."""
        return replace(self, split=replace(self.split, train=np.concatenate([self.split.train, indices])))

    def add_synthetic(self, images: np.ndarray) -> Self:
        """A copy of this fold of real images, with the positive `images` [m, size, size, 3] in its training set."""
        return replace(self, synthetic=images).extend_training(len(self.real) + np.arange(len(images)))

    def oversample_positives(self, ratio: float) -> Self:
        """A copy whose training set has `ratio` repeats, on average, of each of its positive images."""
        indices = self.positive_train_indices
        return self.extend_training(np.resize(indices, round(ratio * len(indices))))

    def fit_classifier(self, build: Callable[[], nn.Module], inputs: np.ndarray, config: TrainingConfig) -> FoldResult:
        """Train the one-logit model `build()` under `config` on `inputs`, which has a row for each of `labels`."""
        split = self.split
        result = train_classifier(
            build, [inputs], self.labels, split.train, split.validation, compute_binary_loss, config, seed=self.seed
        )
        scores = predict_probabilities(result.model, [inputs], split.test, _PREDICTION_BATCH_SCALE * config.batch_size)
        return FoldResult(result.model, scores, float(result.history["validation_auc"].iloc[result.best_epoch - 1]))


def split_folds(
    dataset: Dataset, protocol: Protocol, fold_count: int, validation_fraction: float, seed: int
) -> list[Split]:
    """The `fold_count` splits of a cross-validation of `dataset` under `protocol`, shuffled by `seed`.

    Each split takes `validation_fraction` of the cases outside its test fold for validation.
    """
    fold_indices = assign_folds(dataset, np.arange(len(dataset)), protocol, fold_count, seed)
    tests = [np.flatnonzero(fold_indices == index) for index in range(fold_count)]
    return [split_train_validation(dataset, test, validation_fraction, protocol, seed) for test in tests]


def build_folds(images: np.ndarray, labels: np.ndarray, splits: Sequence[Split], seed: int) -> list[AugmentedFold]:
    """A fold of the real `images` and `labels` for each of `splits`, with the seeds `seed`, `seed + 1`, and so on."""
    return [AugmentedFold(images, labels, split, seed + index, index) for index, split in enumerate(splits)]


def append_synthetic_cases(dataset: Dataset, count: int) -> Dataset:
    """The cases of `dataset`, followed by `count` positive ones, each in a group of its own. It has no pixels."""
    added_cases = pd.DataFrame({"image": "synthetic", "label": 1, "group": -1 - np.arange(count)})
    return replace(dataset, cases=pd.concat([dataset.cases, added_cases], ignore_index=True), pixels=None)
