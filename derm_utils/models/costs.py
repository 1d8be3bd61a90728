"""Measure a model's latency, the duration of training steps, and the memory in use."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil
import torch
from torch import nn

from derm_utils.models.classifier_training import predict_probabilities
from derm_utils.models.device import get_device_config


def measure_latencies_ms(
    model: nn.Module, pixels: np.ndarray, preprocessing: Sequence[Callable[[np.ndarray], np.ndarray]]
) -> np.ndarray:
    """The times [n] to apply `preprocessing` and `model` to each of `pixels` [n, h, w, 3], after a warm-up call."""
    durations = []
    for image in [pixels[0], *pixels]:
        start = time.perf_counter()
        batch = np.array(image[None])
        for transform in preprocessing:
            batch = transform(batch)
        predict_probabilities(model, [batch], np.arange(1))
        durations.append(time.perf_counter() - start)
    return 1000 * np.array(durations[1:])


def measure_step_seconds(task: Any) -> float:
    """The mean time of `task.train_step` on two batches of `task.iterate_batches(0)`, after a warm-up step."""
    batches = list(itertools.islice(task.iterate_batches(0), 2))
    task.train_step(*batches[0]).cpu()
    start = time.perf_counter()
    for batch in batches:
        task.train_step(*batch).cpu()  # waits for the device
    return (time.perf_counter() - start) / len(batches)


def measure_memory_gb() -> float:
    """The peak allocation on CUDA, or on other devices the resident memory of this process."""
    is_cuda = get_device_config().device == "cuda"
    return (torch.cuda.max_memory_allocated() if is_cuda else psutil.Process().memory_info().rss) / 2**30


def measure_costs(
    model: nn.Module,
    pixels: np.ndarray,
    preprocessing: Sequence[Callable[[np.ndarray], np.ndarray]],
    task: Any,
    step_count: int,
) -> dict[str, float]:
    """`latency_ms` of `preprocessing` and `model` on `pixels`, `training_s` of `step_count` steps, and `memory_gb`.

    The latency is the median, and `latency_low_ms` and `latency_high_ms` are its 5th and 95th percentiles. The steps
    are extrapolated from `measure_step_seconds(task)`, which changes the weights of `task`.
    """
    low, median, high = np.percentile(measure_latencies_ms(model, pixels, preprocessing), [5, 50, 95])
    return {
        "latency_ms": median,
        "latency_low_ms": low,
        "latency_high_ms": high,
        "training_s": measure_step_seconds(task) * step_count,
        "memory_gb": measure_memory_gb(),
    }
