"""Supervised training with AdamW and early stopping on validation AUC, as a task for the trainer."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from derm_utils.core.errors import DermError
from derm_utils.data.augmentation import Augmentation, augment
from derm_utils.models.device import ArrayOrTensor, DeviceConfig, get_device_config, use_seed
from derm_utils.models.trainer import History, step_optimizer, train

Loss = Callable[[Tensor, Tensor], Tensor]  # (logits, integer labels) -> mean loss

_CUDA_VALIDATION_SCALE = 8  # validation stores no activations, and each of its batches synchronizes once


@dataclass(frozen=True)
class TrainingConfig:
    """Hyperparameters of `train_classifier`.

    Training runs for at most `epochs` epochs of AdamW with `learning_rate`, `batch_size` and `weight_decay`. It stops
    early after `patience` epochs in which validation AUC has not improved by more than `min_delta`. `epoch_size` is the
    number of samples per epoch (default: each training row once). `augmentation` requires a single input of uint8
    images, and applies to training batches only.
    """

    epochs: int
    learning_rate: float
    batch_size: int = 32
    weight_decay: float = 0.0
    patience: int = 10
    min_delta: float = 0.001
    epoch_size: int | None = None
    augmentation: Augmentation | None = None


@dataclass(frozen=True)
class TrainingResult:
    """The `model` with the weights of `best_epoch`, and the `history` with one row per epoch.

    The columns are epoch, train_loss, train_auc, validation_loss and validation_auc.
    """

    model: nn.Module
    history: pd.DataFrame
    best_epoch: int


def _compute_logits(
    model: nn.Module, inputs: Sequence[ArrayOrTensor], rows: ArrayOrTensor, device_config: DeviceConfig
) -> Tensor:
    with device_config.autocast():
        return model(*(device_config.make_batch(array, rows) for array in inputs)).float().squeeze(1)


@torch.no_grad()
def _run_inference(
    model: nn.Module, inputs: Sequence[ArrayOrTensor], rows: np.ndarray, device_config: DeviceConfig, batch_size: int
) -> Tensor:
    model.eval()
    batches = np.split(rows, range(batch_size, len(rows), batch_size))
    return torch.cat([_compute_logits(model, inputs, batch, device_config) for batch in batches]).cpu()


def _convert_to_probabilities(logits: Tensor) -> np.ndarray:
    return (logits.double().sigmoid() if logits.ndim == 1 else logits.double().softmax(1)).numpy()


def predict_logits(model: nn.Module, inputs: Sequence[ArrayOrTensor], rows: np.ndarray, batch_size: int = 32) -> Tensor:
    """Return the float32 outputs [n, ...] of `model` for `rows` [n] of each of `inputs`, in batches of `batch_size`."""
    device_config = get_device_config()
    return _run_inference(device_config.move_model(model), inputs, rows, device_config, batch_size)


def predict_probabilities(
    model: nn.Module, inputs: Sequence[ArrayOrTensor], rows: np.ndarray, batch_size: int = 32
) -> np.ndarray:
    """Apply `model` to `rows` [n] of each array in `inputs`, in batches of `batch_size`.

    Return probabilities of shape [n] for a model with one logit, and [n, class_count] otherwise.
    """
    return _convert_to_probabilities(predict_logits(model, inputs, rows, batch_size))


@dataclass(frozen=True)
class _Subset:
    rows: np.ndarray
    labels: np.ndarray  # of `rows` only, so that no test label reaches the task or its cache key


class _WeightSnapshot:
    __slots__ = ("weights",)  # without a `__dict__`, new weights do not invalidate the task's CUDA graphs

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Tensor]:
        return self.weights

    def load_state_dict(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights


class _ClassifierTask:
    result_attributes = ("best",)

    def __init__(
        self,
        model: nn.Module,
        inputs: list[np.ndarray],
        training: _Subset,
        validation: _Subset,
        loss: Loss,
        config: TrainingConfig,
        seed: int,
    ) -> None:
        self.inputs = inputs
        self.training = training
        self.validation = validation
        self.loss = loss
        self.config = config
        self.seed = seed
        self.device_config = get_device_config()
        self.model = self.device_config.move_model(model)
        self.best = _WeightSnapshot()
        parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            parameters, lr=config.learning_rate, weight_decay=config.weight_decay, fused=True
        )

    @cached_property
    def preloaded_inputs(self) -> list[ArrayOrTensor]:
        """Lazy, so that a cached run transfers nothing to the device."""
        return [self.device_config.preload_array(array) for array in self.inputs]

    def train_epoch(self, history: History) -> dict[str, float]:
        epoch = len(history) + 1
        self.best.weights = copy.deepcopy(self.best.weights)  # stop sharing memory with the model
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.training.rows))
        order = np.resize(order, self.config.epoch_size or len(order))
        labels = torch.from_numpy(self.training.labels[order])
        batch_size = self.config.batch_size
        # Batch normalization cannot train on a batch of one, so a single remaining row joins the previous batch.
        boundaries = list(range(batch_size, len(order) - 1, batch_size))
        batches = torch.as_tensor(self.training.rows[order], device=self.device_config.device).tensor_split(boundaries)
        targets = labels.to(self.device_config.device).tensor_split(boundaries)

        self.model.train()
        logits = torch.cat([self.train_step(rows, target) for rows, target in zip(batches, targets, strict=True)])
        validation_batch_size = batch_size * (_CUDA_VALIDATION_SCALE if self.device_config.device == "cuda" else 1)
        validation_logits = _run_inference(
            self.model, self.preloaded_inputs, self.validation.rows, self.device_config, validation_batch_size
        )
        self.model.train()  # a CUDA graph is reused only if the next epoch starts in the mode of its capture
        metrics = {
            "epoch": epoch,
            **self.compute_metrics("train", logits.cpu(), labels),
            **self.compute_metrics("validation", validation_logits, torch.from_numpy(self.validation.labels)),
        }
        if self.find_best_epoch([*history, metrics]) == epoch:
            self.best.weights = self.model.state_dict()  # shared tensors are stored once in the checkpoint
        return metrics

    def train_step(self, rows: Tensor, target: Tensor) -> Tensor:
        inputs = self.preloaded_inputs
        if self.config.augmentation:
            (images,) = inputs
            inputs = [augment(self.device_config.index_rows(images, rows), self.config.augmentation)]
            rows = torch.arange(len(rows), device=rows.device)
        logits = _compute_logits(self.model, inputs, rows, self.device_config)
        step_optimizer(self.optimizer, self.loss(logits, target))
        return logits.detach()

    def compute_metrics(self, prefix: str, logits: Tensor, labels: Tensor) -> dict[str, float]:
        if not logits.isfinite().all():
            raise DermError(f"Training diverged at learning_rate={self.config.learning_rate}. Lower it.")
        auc = roc_auc_score(labels.numpy(), _convert_to_probabilities(logits), multi_class="ovr")
        return {f"{prefix}_loss": float(self.loss(logits, labels)), f"{prefix}_auc": float(auc)}

    def find_best_epoch(self, history: History) -> int:
        best = history[0]
        for metrics in history[1:]:
            if metrics["validation_auc"] > best["validation_auc"] + self.config.min_delta:
                best = metrics
        return int(best["epoch"])

    def should_stop(self, history: History) -> bool:
        return len(history) - self.find_best_epoch(history) >= self.config.patience


def train_classifier(
    build: Callable[[], nn.Module],
    inputs: Sequence[np.ndarray],
    labels: np.ndarray,
    train_rows: np.ndarray,
    validation_rows: np.ndarray,
    loss: Loss,
    config: TrainingConfig,
    seed: int = 0,
    description: str = "training",
    *,
    checkpoint: bool = True,
) -> TrainingResult:
    """Train the model that `build` returns on `train_rows`, and keep its weights with the best validation AUC.

    The model is called with one batch from each array in `inputs` [n, ...], and `loss` with its logits and the integer
    `labels` [n]. `config` holds the hyperparameters, and early stopping uses `validation_rows`. `seed`, `description`
    and `checkpoint` are as in `train`.
    """
    if config.epochs < 1:
        raise DermError(f"epochs={config.epochs} must be at least 1.")
    training = _Subset(train_rows, labels[train_rows].astype(np.int64))
    validation = _Subset(validation_rows, labels[validation_rows].astype(np.int64))
    if len(classes := np.unique(validation.labels)) < 2:
        raise DermError(
            f"validation_rows must contain more than one class for early stopping on AUC; got {classes.tolist()}."
        )
    with use_seed(seed):
        model = build()  # the cache key covers the initial model, and nothing else that `build` refers to
    build_task = partial(
        _ClassifierTask,
        model=model,
        inputs=list(inputs),
        training=training,
        validation=validation,
        loss=loss,
        config=replace(config, epochs=0),  # not in the cache key, so a longer run continues a shorter one
        seed=seed,
    )
    task, history = train(build_task, config.epochs, seed, description, checkpoint=checkpoint)
    task.model.load_state_dict(task.best.weights)
    return TrainingResult(task.model.eval(), history, task.find_best_epoch(history.to_dict("records")))
