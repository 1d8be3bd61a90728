"""Data with hidden labels, and the training loop of a binary classifier that also learns from unlabelled images."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Protocol, Split, compute_stratified_quantiles
from derm_utils.models.candidates import compute_auc_from_logits, get_small_network_config
from derm_utils.models.classifier_training import predict_probabilities
from derm_utils.models.device import ArrayOrTensor, get_device_config, use_seed
from derm_utils.models.trainer import History, train


@dataclass(frozen=True)
class SemiSupervisedData:
    """All that training is given. The hidden labels and the test labels are absent.

    `views` holds a frozen backbone's features [n, channels] for each view, of which view 0 is not augmented. `train`,
    its subset `labeled`, and `validation` are image indices. `labels` and `validation_labels` belong to the last two.
    """

    views: list[np.ndarray]
    train: np.ndarray
    labeled: np.ndarray
    labels: np.ndarray
    validation: np.ndarray
    validation_labels: np.ndarray

    def sample_balanced(self, count: int) -> np.ndarray:
        """`count` indices into `labeled`, with both classes equally likely."""
        weights = torch.from_numpy(1 / np.bincount(self.labels)[self.labels])
        return torch.multinomial(weights, count, replacement=True).numpy()

    def drop_unlabeled(self) -> SemiSupervisedData:
        """A copy whose `train` repeats `labeled`, so that an epoch has as many steps."""
        return replace(self, train=np.resize(self.labeled, len(self.train)))


def hide_labels(
    dataset: Dataset, views: list[np.ndarray], split: Split, *, fraction: float, protocol: Protocol, seed: int
) -> SemiSupervisedData:
    """The `views` [n, channels] of `dataset`, with labels for a stratified `fraction` of `split.train`, by `seed`.

    If `protocol` is "strict", a group keeps all of its labels or none.
    """
    labeled = split.train[compute_stratified_quantiles(dataset, split.train, protocol, seed + 1) < fraction]
    labels = dataset.labels[labeled]
    if len(np.unique(labels)) < 2:
        raise DermError(f"At a fraction of {fraction}, a class has no labelled image. Raise `labelled` or `fractions`.")
    return SemiSupervisedData(views, split.train, labeled, labels, split.validation, dataset.labels[split.validation])


@dataclass(frozen=True)
class SemiSupervisedBatch:
    """Features [n, channels] of `labeled` images, of `real` training images, and of those again when `augmented`.

    `labels` [n] belong to `labeled`, and `is_unlabeled` [n] to `real`.
    """

    labeled: Tensor
    labels: Tensor
    real: Tensor
    augmented: Tensor
    is_unlabeled: Tensor


class SemiSupervisedTask(ABC):
    """A training task for `classifier` on `ssl_data`, for `config.epochs` epochs in batches of `config.batch_size`.

    `classifier(*inputs)` returns logits [n, 1], and `classifier.encode(*inputs)` features [n, channels]. The inputs
    are `ssl_data.views`, or with `maps` those of a fine-tuned backbone, whose batches a `FineTuningGroup` supplies.
    `best_classifier` has the weights of the epoch with the highest validation AUC.
    """

    def __init__(
        self, classifier: Any, ssl_data: SemiSupervisedData, config: Any, maps: Sequence[ArrayOrTensor]
    ) -> None:
        self.ssl_data = ssl_data
        self.config = config
        self.is_fine_tuned = bool(maps)
        self.validation_labels = ssl_data.validation_labels
        self.device_config = get_device_config() if maps else get_small_network_config()
        self.views = [maps] if maps else [[self.device_config.preload_array(view)] for view in ssl_data.views]
        self.classifier: Any = self.device_config.move_model(classifier).eval()
        self.best_classifier = copy.deepcopy(self.classifier)

    @abstractmethod
    def train_step(self, ramp: Tensor, labels: Tensor, is_unlabeled: Tensor, *inputs: Tensor) -> Tensor:
        """Update the networks, and return the discriminator's and the generator's loss [2].

        `ramp` rises from 0 in the first epoch to 1 in the last. `inputs` [3n, ...] hold the labelled, real and
        augmented images in turn. `labels` [n] and `is_unlabeled` [n] are as in `SemiSupervisedBatch`.
        """

    @abstractmethod
    def compute_validation_losses(self) -> dict[str, float]:
        """Further metrics of an epoch of fine-tuning, by name."""

    def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        """`function(*arguments)` in the device's precision. A `CandidateGroup` replaces this method."""
        with self.device_config.autocast():
            return function(*arguments)

    def load_inputs(self, indices: ArrayOrTensor, view: int = 0) -> list[Tensor]:
        """The classifier's inputs for `view` of the images `indices` [n]."""
        return [self.device_config.make_batch(array, indices) for array in self.views[view]]

    def iterate_inputs(self, indices: np.ndarray) -> Iterator[list[Tensor]]:
        """The classifier's inputs for the plain images `indices` [n], in batches."""
        batches = torch.tensor(indices, device=self.device_config.device).split(4 * self.config.batch_size)
        return map(self.load_inputs, batches)

    @torch.no_grad()
    def encode_images(self, indices: np.ndarray) -> Tensor:
        """The features [n, channels] of the plain images `indices` [n]."""
        with self.device_config.autocast():
            return torch.cat([self.classifier.encode(*inputs) for inputs in self.iterate_inputs(indices)])

    def iterate_indices(self, epoch_index: int) -> Iterator[tuple[Tensor, ...]]:
        """The labelled and real indices, ramp, labels and is_unlabeled of each full batch of epoch `epoch_index`."""
        ssl_data = self.ssl_data
        order = ssl_data.train[torch.randperm(len(ssl_data.train)).numpy()]
        sampled = ssl_data.sample_balanced(len(order))
        columns = [order, ssl_data.labeled[sampled], ssl_data.labels[sampled], ~np.isin(order, ssl_data.labeled)]
        table = torch.tensor(np.stack(columns), device=self.device_config.device)  # one transfer per epoch
        ramp = table.new_full((), epoch_index / max(1, self.config.epochs - 1), dtype=torch.float32)
        batch_count = max(1, len(order) // self.config.batch_size)
        for real, labeled, labels, is_unlabeled in table.split(self.config.batch_size, dim=1)[:batch_count]:
            yield labeled, real, ramp, labels, is_unlabeled.bool()

    def iterate_batches(self, epoch_index: int) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of `train_step` for epoch `epoch_index`, from random views of the frozen features."""
        for labeled, real, *arguments in self.iterate_indices(epoch_index):
            inputs = self.load_inputs(labeled, view=int(torch.randint(0, len(self.views), ())))
            inputs += self.load_inputs(real) + self.load_inputs(real, view=int(torch.randint(1, len(self.views), ())))
            yield *arguments, torch.cat(inputs)

    @torch.no_grad()
    def compute_validation_logits(self) -> Tensor:
        """The classifier's logits [n] for the validation images."""
        batches = self.iterate_inputs(self.ssl_data.validation)
        return torch.cat([self.run(partial(self.classifier, *inputs))[..., 0] for inputs in batches], dim=-1)

    def finish_epoch(self, losses: Tensor, history: History) -> dict[str, float]:
        """Validate after the epoch that follows `history` and had `losses` [steps, 2], and return its metrics."""
        loss_d, loss_g = losses.mean(0).tolist()
        auc = compute_auc_from_logits(self.validation_labels, self.compute_validation_logits())
        if all(auc > epoch["validation_auc"] for epoch in history):
            self.best_classifier.load_state_dict(self.classifier.state_dict())
        metrics = {"epoch": len(history) + 1, "discriminator": loss_d, "generator": loss_g, "validation_auc": auc}
        return metrics | (self.compute_validation_losses() if self.is_fine_tuned else {})

    def train_epoch(self, history: History) -> dict[str, float]:
        """Train on the frozen features for the epoch after `history`, and return its metrics."""
        losses = [self.train_step(*batch) for batch in self.iterate_batches(len(history))]
        return self.finish_epoch(torch.stack(losses), history)


def compute_test_scores(
    task_class: Callable[..., Any], ssl_data: SemiSupervisedData, config: Any, test: np.ndarray, seed: int
) -> np.ndarray:
    """The cached scores [n] for the indices `test` [n] of `task_class(ssl_data, config)`, trained from `seed`."""

    def train_and_predict() -> dict[str, np.ndarray]:
        task, _ = train(partial(task_class, ssl_data, config), config.epochs, seed, checkpoint=False)
        return {"score": predict_probabilities(task.best_classifier, ssl_data.views[:1], test, batch_size=512)}

    return compute_cached_arrays(train_and_predict)["score"]


def sample_feature_vectors(
    task_class: Callable[..., Any], ssl_data: SemiSupervisedData, config: Any, test: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Train `task_class(ssl_data, config)`, which has `generate(count)`, from `seed`, and sample its last epoch.

    Returns cached vectors [n, channels]: `real` for up to 1,000 of the indices `test`, and as many `fake` and
    `training` ones. `auc` [epochs] holds the validation AUCs.
    """

    def train_and_sample() -> dict[str, np.ndarray]:
        task, history = train(partial(task_class, ssl_data, config), config.epochs, seed, checkpoint=False)
        rng = np.random.default_rng(seed)
        real = task.encode_images(rng.permutation(test)[:1000])
        training = task.encode_images(rng.permutation(ssl_data.train)[: len(real)])
        with torch.no_grad(), use_seed(seed):
            samples = {"real": real, "fake": task.generate(len(real)), "training": training}
        arrays = {name: vectors.float().cpu().numpy() for name, vectors in samples.items()}
        return arrays | {"auc": history["validation_auc"].to_numpy()}

    return compute_cached_arrays(train_and_sample)
