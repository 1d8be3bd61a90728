"""Cross-validated k-nearest-neighbour accuracy on any feature subset, fast enough to be a search's objective."""

import numpy as np

from derm_utils.core.errors import DermError
from derm_utils.models.device import get_device_config
from derm_utils.selection.neighbors import CpuNeighborFinder, GpuNeighborFinder

NEIGHBOR_COUNT = 5
MAX_ROW_COUNT = 25_000  # the distance matrix takes 4 bytes for each pair of rows
_MIN_GPU_ROW_COUNT = 1500  # each mask waits for the GPU once, which costs more than a small matrix does on the CPU


class MaskScorer:
    """A callable that maps a boolean feature mask [features] to its cross-validated k-NN accuracy.

    `scorer(mask)` equals `cross_val_score(KNeighborsClassifier(k), features[:, mask], labels, cv=folds).mean()`, up
    to ties in distance. Results are memoised by mask.

    Args:
        features: Finite values [rows, features].
        labels: The class of each row [rows].
        fold: The cross-validation fold of each row [rows].
        neighbor_count: k.
    """

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, fold: np.ndarray, neighbor_count: int = NEIGHBOR_COUNT
    ) -> None:
        _check_inputs(features, labels, fold, neighbor_count)
        row_count, self.dimension = features.shape
        self.neighbor_count = neighbor_count
        _, fold, fold_sizes = np.unique(fold, return_inverse=True, return_counts=True)
        order = np.argsort(fold, kind="stable")
        centered = (features[order] - features.mean(0)).astype(np.float32, copy=False)  # centring limits rounding
        device = get_device_config().device
        self._find_neighbors = (
            GpuNeighborFinder(centered, fold_sizes, device)
            if device != "cpu" and row_count >= _MIN_GPU_ROW_COUNT
            else CpuNeighborFinder(centered, fold_sizes)
        )
        classes, class_indices = np.unique(labels, return_inverse=True)
        self._labels = class_indices[order]
        self._one_hot_labels = np.eye(len(classes), dtype=np.int32)[self._labels]
        self._row_weights = 1 / (len(fold_sizes) * fold_sizes[fold[order]])
        self._accuracy_cache: dict[bytes, float] = {}

    def __call__(self, mask: np.ndarray) -> float:
        if mask.shape != (self.dimension,) or mask.dtype != bool:
            raise DermError(
                f"mask must be {self.dimension} booleans, but has dtype {mask.dtype} and shape {mask.shape}."
            )
        if not mask.any():
            raise DermError(f"mask must select at least one feature, but all its {self.dimension} booleans are False.")
        key = np.packbits(mask).tobytes()
        if key not in self._accuracy_cache:
            neighbors = self._find_neighbors(mask, self.neighbor_count)
            votes = self._one_hot_labels.take(neighbors.T, axis=0).sum(0)
            is_correct = votes.argmax(1) == self._labels  # a tied vote goes to the lowest class
            # Rounding makes equal accuracies compare equal, whatever the order of summation.
            self._accuracy_cache[key] = round(float(is_correct @ self._row_weights), 12)
        return self._accuracy_cache[key]


def _check_inputs(features: np.ndarray, labels: np.ndarray, fold: np.ndarray, neighbor_count: int) -> None:
    row_count = len(features)
    if features.ndim != 2 or not np.shape(labels) == np.shape(fold) == (row_count,):
        raise DermError(
            "features, labels and fold must have shapes [rows, features], [rows] and [rows], but have "
            f"{features.shape}, {np.shape(labels)} and {np.shape(fold)}."
        )
    if row_count > MAX_ROW_COUNT:
        raise DermError(f"features has {row_count:,} rows, over the limit of {MAX_ROW_COUNT:,}. Search on a sample.")
    training_row_count = row_count - np.unique(fold, return_counts=True)[1].max(initial=0)
    if not 1 <= neighbor_count <= training_row_count:
        raise DermError(
            f"neighbor_count={neighbor_count} must be between 1 and the {training_row_count} rows outside the "
            "largest fold."
        )
    if non_finite_count := np.count_nonzero(~np.isfinite(features)):
        raise DermError(f"features must be finite, but {non_finite_count:,} of its values are NaN or infinite.")
