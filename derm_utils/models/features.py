"""Run frozen networks over a dataset once, and cache their outputs."""

import copy
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.lib.format import open_memmap
from torch import Tensor, nn

from derm_utils.core.cache import get_cached_path
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.core.progress import track_progress
from derm_utils.data.augmentation import Augmentation, augment_array
from derm_utils.models.architectures import fetch_weights
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.device import DeviceConfig, get_device_config
from derm_utils.models.networks import PooledFeatures

_CHUNK_SIZE = 1024  # transformed images in memory at a time
_BATCH_SIZE_VARIABLE = "DERM_FROZEN_BATCH_SIZE"
_MAX_WORKERS = 8  # more threads would contend for the GIL
_GPU_BATCH_SIZE = 128
_CPU_BATCH_PIXELS = 200_000  # a batch's activations must fit in the CPU cache, yet amortize each operator's overhead
_MIN_CPU_BATCH_SIZE = 8
_MAX_CPU_BATCH_SIZE = 32


def set_frozen_batch_size(images: int | None) -> None:
    """Set the batch size of frozen networks to `images`, here and in child processes. None selects it by device."""
    os.environ[_BATCH_SIZE_VARIABLE] = str(images or "")


def _select_batch_size(inputs: np.ndarray, is_cpu: bool) -> int:
    if requested := os.getenv(_BATCH_SIZE_VARIABLE):
        return int(requested)
    if not is_cpu:
        return _GPU_BATCH_SIZE
    if inputs.ndim != 4 or inputs.dtype != np.uint8:  # not images
        return _MIN_CPU_BATCH_SIZE
    pixel_count = inputs.shape[1] * inputs.shape[2]
    return min(max(_CPU_BATCH_PIXELS // pixel_count, _MIN_CPU_BATCH_SIZE), _MAX_CPU_BATCH_SIZE)


def _set_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # PyTorch initializes a new thread at its first call, which would override the next line
    torch.set_num_threads(thread_count)


def _map_in_threads[Result](
    function: Callable[[np.ndarray], Result], batches: Sequence[np.ndarray]
) -> Iterator[Result]:
    """Map `function` over `batches` in order. For small layers this is faster than intra-operator parallelism."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(batches), _MAX_WORKERS)
    try:
        with ThreadPoolExecutor(
            worker_count, initializer=_set_thread_count, initargs=(thread_count // worker_count,)
        ) as executor:
            yield from executor.map(function, batches, buffersize=2 * worker_count)
    finally:
        torch.set_num_threads(thread_count)


def _convert_to_stored_array(output: Tensor, description: str) -> np.ndarray:
    array = (output.permute(0, 2, 3, 1) if output.ndim == 4 else output).half()
    if array.isinf().any():
        raise DermError(
            f"The activations of {description!r} reach {output.abs().max():.3g}, which exceeds the range of float16. "
            "Use another backbone or another number of trainable layers."
        )
    return array.cpu().numpy()


def map_batches[Result](
    function: Callable[[np.ndarray], Result], inputs: np.ndarray, device_config: DeviceConfig, description: str
) -> Iterator[Result]:
    """Yield `function(rows)` for consecutive batches of the row indices of `inputs` [n, ...], in threads on a CPU.

    `device_config` determines the batch size, and `description` labels the progress bar.
    """
    is_cpu = device_config.device == "cpu"
    batch_size = _select_batch_size(inputs, is_cpu)
    batches = np.split(np.arange(len(inputs)), range(batch_size, len(inputs), batch_size))
    results = _map_in_threads(function, batches) if is_cpu else map(function, batches)
    yield from track_progress(results, description, len(batches))


def compute_activations(
    network: nn.Module, inputs: Sequence[np.ndarray], device_config: DeviceConfig, description: str, rows: np.ndarray
) -> list[np.ndarray]:
    """Return the outputs of `network` for the batch `rows` of `inputs`, as float16 arrays with the channels last.

    `network` must be on the device of `device_config`. `description` names it in an error message.
    """
    with torch.no_grad(), device_config.autocast():
        outputs = network(*(device_config.make_batch(array, rows) for array in inputs))
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    return [_convert_to_stored_array(output, description) for output in outputs]


def iterate_activations(
    network: nn.Module, inputs: Sequence[np.ndarray], device_config: DeviceConfig, description: str
) -> Iterator[list[np.ndarray]]:
    """Yield `compute_activations` of `network` for each batch of `inputs` [n, ...].

    `device_config` is the device and precision, and `description` labels the progress bar.
    """
    network = device_config.move_model(copy.deepcopy(network)).eval()
    compute_batch = functools.partial(compute_activations, network, inputs, device_config, description)
    yield from map_batches(compute_batch, inputs[0], device_config, description)


def compute_cached_activations(
    network: nn.Module, inputs: Sequence[np.ndarray], description: str = "features"
) -> list[np.ndarray]:
    """Return each output of `network` for all rows of `inputs` [n, ...], as read-only float16 memory maps [n, ...].

    They are computed once and cached. `description` labels the progress bar.
    """
    device_config = get_device_config()
    row_count = len(inputs[0])

    def write_activations(directory: Path) -> None:
        directory.mkdir()
        arrays: list[np.memmap] = []
        start = 0
        for outputs in iterate_activations(network, inputs, device_config, description):
            arrays = arrays or [
                open_memmap(directory / f"{index:04}.npy", "w+", output.dtype, (row_count, *output.shape[1:]))
                for index, output in enumerate(outputs)
            ]
            for array, output in zip(arrays, outputs, strict=True):
                array[start : start + len(output)] = output
            start += len(outputs[0])

    key = compute_hash(iterate_activations, network, list(inputs), device_config)
    directory = get_cached_path("features", key, write_activations)
    return [np.load(path, mmap_mode="r") for path in sorted(directory.glob("*.npy"))]


class _FeatureExtractor(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # the pretrained weights replace the random initialization
            split = split_backbone(load_backbone(name), trainable_layers=0)
        self.trunk = split.trunk
        self.features = PooledFeatures(split.tail)

    def forward(self, images: Tensor) -> Tensor:
        return self.features(*self.trunk(images))


@functools.lru_cache(maxsize=4)
def _build_extractor(backbone: str, weights_path: Path, modification_time: int) -> _FeatureExtractor:
    """`weights_path` and `modification_time` only key the memoization, so that replaced weights are loaded again."""
    return _FeatureExtractor(backbone)


def _get_extractor(backbone: str) -> _FeatureExtractor:
    weights_path = fetch_weights(backbone)
    return _build_extractor(backbone, weights_path, weights_path.stat().st_mtime_ns)


def extract_features(backbone: str, pixels: np.ndarray) -> np.ndarray:
    """Return the pooled features [n, channels] of uint8 `pixels` [n, h, w, 3] from the frozen `backbone`."""
    (features,) = compute_cached_activations(_get_extractor(backbone), [pixels], backbone)
    return np.asarray(features, dtype=np.float32)


def extract_transformed_features(
    backbone: str, count: int, make_images: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the pooled features [count, channels] from `backbone` of the uint8 images `make_images(rows)`.

    `make_images` is called with consecutive chunks of `range(count)`, so only one chunk of images is in memory.
    """
    network = _get_extractor(backbone)
    chunks = np.split(np.arange(count), range(_CHUNK_SIZE, count, _CHUNK_SIZE))
    features = [
        compute_cached_activations(network, [make_images(rows)], backbone)[0]
        for rows in track_progress(chunks, "transformed images")
    ]
    return np.concatenate(features, dtype=np.float32)


def extract_augmented_features(
    backbone: str, pixels: np.ndarray, augmentation: Augmentation, copies: int, seed: int
) -> np.ndarray:
    """Return `backbone`'s features [copies, n, channels] of `pixels` [n, h, w, 3] under `augmentation` and `seed`."""
    generator = torch.Generator().manual_seed(seed)

    def augment_rows(rows: np.ndarray) -> np.ndarray:
        return augment_array(pixels[rows], augmentation, generator)

    return np.stack([extract_transformed_features(backbone, len(pixels), augment_rows) for _ in range(copies)])
