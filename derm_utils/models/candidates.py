"""Validation curves of a tuner's candidates: trained alone, or together as one batched model."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.core.progress import track_progress
from derm_utils.models.device import DeviceConfig, get_device_config
from derm_utils.models.trainer import History, train
from derm_utils.stats.metrics import compute_auc

MAX_EPOCHS_WITHOUT_IMPROVEMENT = 20
DIVERGED_AUC = 0.0


def get_small_network_config() -> DeviceConfig:
    """The device config for networks of small layers: float32 on CUDA, where casts take longer than they save."""
    config = get_device_config()
    return DeviceConfig("cuda", "float32") if config.device == "cuda" else config


def compute_auc_from_logits(labels: np.ndarray, logits: Tensor) -> float:
    """The AUC of `logits` [n] for binary `labels` [n], or `DIVERGED_AUC` if a logit is NaN."""
    scores = logits.cpu().double().sigmoid().numpy()
    return float(compute_auc(labels, scores)) if np.isfinite(scores).all() else DIVERGED_AUC


def find_stopping_epoch(aucs: Sequence[float] | np.ndarray) -> int | None:
    """The first epoch of `aucs` [epochs], counted from 1, at which training has diverged or stopped improving."""
    for index, auc in enumerate(aucs):
        if auc == DIVERGED_AUC or index - np.argmax(aucs[: index + 1]) >= MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            return index + 1
    return None


def _have_all_stopped(history: History) -> bool:
    curves = np.array([epoch["validation_auc"] for epoch in history]).reshape(len(history), -1).T
    return all(map(find_stopping_epoch, curves))


class _StackedAdam(torch.optim.Optimizer):
    """Adam for `parameters` of shape [candidates, ...], with one of `learning_rates` for each candidate."""

    def __init__(self, parameters: list[Tensor], learning_rates: Sequence[float], defaults: Mapping[str, Any]) -> None:
        super().__init__(parameters, {})
        groups = [
            {"params": [parameter.detach()[index] for parameter in parameters], "lr": rate}
            for index, rate in enumerate(learning_rates)
        ]
        self.adam = torch.optim.Adam(groups, **{**defaults, "capturable": parameters[0].is_cuda})

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for index, group in enumerate(self.adam.param_groups):
            for view, parameter in zip(group["params"], self.param_groups[0]["params"], strict=True):
                view.grad = None if parameter.grad is None else parameter.grad[index]
        self.adam.step()
        self.adam.zero_grad()


class _Caller(nn.ModuleDict):
    """Lets `functional_call` replace the parameters of several networks during a call of any function."""

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


class _BatchedRunner:
    """A task's `run` for all of `configs` at once. Every candidate starts from the weights of `networks`."""

    def __init__(self, networks: Mapping[str, nn.Module], configs: Sequence[Any], config: DeviceConfig) -> None:
        self.caller = _Caller(networks)
        self.device_config = config
        self.config = configs[0]
        self.parameters = {
            name: torch.stack([parameter.detach()] * len(configs)).requires_grad_()
            for name, parameter in self.caller.named_parameters()
        }
        columns = {field.name: [getattr(each, field.name) for each in configs] for field in fields(self.config)}
        self.hyperparameters = {
            name: torch.tensor(values, dtype=torch.float32, device=config.device)
            for name, values in columns.items()
            if len(set(values)) > 1
        }

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def run_candidate(parameters: dict, hyperparameters: dict, tensors: dict) -> Any:
            config = replace(self.config, **hyperparameters)
            values = [config if value is self.config else tensors.get(i, value) for i, value in enumerate(arguments)]
            return torch.func.functional_call(self.caller, parameters, (partial(function, *values),))

        tensors = {index: value for index, value in enumerate(arguments) if isinstance(value, Tensor)}
        # Fused attention kernels do not support `vmap` on every device.
        with self.device_config.autocast(), sdpa_kernel(SDPBackend.MATH):
            outputs = torch.vmap(run_candidate, randomness="same")(self.parameters, self.hyperparameters, tensors)
        if isinstance(outputs, Tensor):
            return self.sum_losses(outputs)
        return tuple(map(self.sum_losses, outputs))

    @staticmethod
    def sum_losses(output: Tensor) -> Tensor:
        """Candidates share no parameter, so the gradient of the sum is each candidate's gradient."""
        return output.sum() if output.ndim == 1 else output


class CandidateGroup:
    """A training task for all of `configs` at once, with the random draws of `build_task(configs[0])`.

    `configs` are dataclasses that differ only in learning rates and in numbers that the losses use as tensors. The task
    has `device_config`, `validation_labels`, `iterate_batches(epoch_index)`, `train_step(*batch)` and
    `compute_validation_logits()`. The rate of its Adam optimizer `PREFIXoptimizer` is the field `PREFIXlearning_rate`.
    It calls its networks only through `run(function, *arguments)`, in which a tensor argument is the output of an
    earlier call, and a scalar output is a loss.
    """

    def __init__(self, build_task: Callable[[Any], Any], configs: Sequence[Any]) -> None:
        self.task = build_task(configs[0])
        attributes = vars(self.task)
        optimizers = {name: value for name, value in attributes.items() if isinstance(value, torch.optim.Adam)}
        trained = {id(weight) for each in optimizers.values() for weight in each.param_groups[0]["params"]}
        networks = {
            name: value
            for name, value in attributes.items()
            if isinstance(value, nn.Module) and not trained.isdisjoint(map(id, value.parameters()))
        }
        runner = self.task.run = _BatchedRunner(networks, configs, self.task.device_config)
        stacked = {id(weight): runner.parameters[name] for name, weight in runner.caller.named_parameters()}
        for name, optimizer in optimizers.items():
            (group,) = optimizer.param_groups
            learning_rates = [getattr(config, name.replace("optimizer", "learning_rate")) for config in configs]
            parameters = [stacked[id(weight)] for weight in group["params"]]
            attributes[name] = _StackedAdam(parameters, learning_rates, optimizer.defaults)

    def train_step(self, *batch: Tensor) -> Tensor:
        """One step of every candidate on the same `batch`."""
        return self.task.train_step(*batch)

    def train_epoch(self, history: History) -> dict[str, list[float]]:
        """Train for the epoch after `history`, and return each candidate's `validation_auc`."""
        for batch in self.task.iterate_batches(len(history)):
            self.train_step(*batch)
        logits = self.task.compute_validation_logits().cpu()
        return {"validation_auc": [compute_auc_from_logits(self.task.validation_labels, row) for row in logits]}


def compute_validation_curves(
    build_task: Callable[[Any], Any], configs: Sequence[Any], seed: int
) -> dict[str, np.ndarray]:
    """`auc` [candidates, epochs]: the validation AUCs of `build_task(config)` for each of `configs`, from `seed`.

    Several `configs` train as a `CandidateGroup`. From its `find_stopping_epoch` on, a candidate's AUC is constant.
    """

    def build() -> Any:
        task = CandidateGroup(build_task, configs) if len(configs) > 1 else build_task(configs[0])
        vars(task)["should_stop"] = _have_all_stopped
        return task

    epoch_count = configs[0].epochs
    _, history = train(build, epoch_count, seed, checkpoint=False)
    curves = np.array(history["validation_auc"].tolist()).reshape(len(history), -1).T
    truncated = [curve[: find_stopping_epoch(curve)] for curve in curves]
    return {"auc": np.array([np.pad(curve, (0, epoch_count - len(curve)), "edge") for curve in truncated])}


def train_candidates(
    build_task: Callable[[Any], Any], configs: Sequence[Any], seed: int, shape_fields: Sequence[str]
) -> np.ndarray:
    """The cached `compute_validation_curves` [candidates, epochs] of `build_task` for `configs`, from `seed`.

    Candidates that are equal in `shape_fields`, the fields that determine tensor shapes, train together.
    """
    # Under float16, one candidate's overflow would make the loss scaler skip every candidate's step.
    can_batch = get_small_network_config().precision != "float16"
    groups = defaultdict(list)
    for index, config in enumerate(configs):
        groups[tuple(getattr(config, name) for name in shape_fields) if can_batch else index].append(index)
    curves = np.empty((len(configs), configs[0].epochs))
    for indices in track_progress(groups.values(), "candidates"):
        group = [configs[index] for index in indices]
        curves[indices] = compute_cached_arrays(compute_validation_curves, build_task, group, seed)["auc"]
    return curves
