"""Each row's nearest neighbours in the other folds, on any subset of the features.

One matrix holds -|a - b|²/2 for every two rows of different folds, so a row's k largest entries are its neighbours.
Both classes take centred float32 `features` [rows, features] sorted by fold, and the `fold_sizes` [folds].
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

_CHUNK_SIZE = 16
_MIN_CHUNKED_ROW_COUNT = 2000
_MAX_MATRIX_COUNT = 48
_MAX_MATRIX_BYTES = 2**28  # for all stored matrices together; one is always allocated
_MAX_ROUNDING_GROWTH = 4  # an updated matrix may have summed this many times the variance that its mask selects


@dataclass(eq=False)
class _Distances:
    matrix: np.ndarray  # [rows, rows padded to a multiple of _CHUNK_SIZE]; -inf within a fold
    mask: np.ndarray
    summed_variance: float = 0  # of every feature added or subtracted, which bounds the rounding error


class CpuNeighborFinder:
    """Computes half of the symmetric matrix, or updates a recent mask's matrix by the features that differ."""

    def __init__(self, features: np.ndarray, fold_sizes: np.ndarray) -> None:
        self._columns = np.ascontiguousarray(features.T)
        self._variances = np.einsum("ij,ij->i", self._columns, self._columns)
        row_count = len(features)
        self._shape = (row_count, row_count + -row_count % _CHUNK_SIZE)
        self._fold_slices = _make_fold_slices(fold_sizes)[:-1]  # each is multiplied with the later folds
        self._max_matrix_count = np.clip(_MAX_MATRIX_BYTES // (4 * row_count**2), 1, _MAX_MATRIX_COUNT)
        self._recent_masks: deque[int] = deque(maxlen=_MAX_MATRIX_COUNT)
        self._stored: dict[int, _Distances] = {}  # by the mask's bits, least recently used first

    def __call__(self, mask: np.ndarray, neighbor_count: int) -> np.ndarray:
        """The indices [rows, neighbor_count] of each row's nearest neighbours on the boolean `mask` [features]."""
        bits = int.from_bytes(np.packbits(mask).tobytes())
        max_difference = bits.bit_count() // 2
        reference = self._find_reference(mask, bits, max_difference)
        # While a search proposes unrelated masks, one matrix is overwritten, and stays in the CPU cache.
        is_local = any((bits ^ other).bit_count() < max_difference for other in self._recent_masks)
        self._recent_masks.append(bits)
        if not self._stored or (is_local and len(self._stored) < self._max_matrix_count):
            target = _Distances(np.full(self._shape, -np.inf, np.float32), mask)
        else:
            target = self._stored.pop(next(iter(self._stored)))
        self._fill_matrix(target, mask, reference)
        self._stored[bits] = target
        return _find_largest_entries(target.matrix, neighbor_count)

    def _find_reference(self, mask: np.ndarray, bits: int, max_difference: int) -> _Distances | None:
        """The stored matrix whose mask is nearest to `mask`, if updating it is both cheaper and accurate."""
        nearest = min(self._stored, key=lambda other: (bits ^ other).bit_count(), default=None)
        if nearest is None or (bits ^ nearest).bit_count() >= max_difference:
            return None
        reference = self._stored[nearest]
        summed_variance = reference.summed_variance + self._variances @ (mask ^ reference.mask)
        if summed_variance > _MAX_ROUNDING_GROWTH * (self._variances @ mask):
            return None
        self._stored[nearest] = self._stored.pop(nearest)
        return reference

    def _fill_matrix(self, target: _Distances, mask: np.ndarray, reference: _Distances | None) -> None:
        """Compute -|a - b|²/2 as the product of [a, -|a|²/2, 1] and [b, 1, -|b|²/2], with removed features negated."""
        indices = np.flatnonzero(mask ^ reference.mask if reference else mask)
        row_count = self._shape[0]
        right = np.empty((len(indices) + 2, row_count), np.float32)
        self._columns.take(indices, axis=0, out=right[:-2], mode="clip")  # the default mode copies through a buffer
        left = right
        if reference:
            left = right.copy()
            left[:-2] *= np.where(mask[indices], 1, -1).astype(np.float32)[:, None]
        norm_terms = -0.5 * np.einsum("ij,ij->j", left[:-2], right[:-2])
        right[-2] = 1
        right[-1] = norm_terms
        for fold in self._fold_slices:
            later = slice(fold.stop, row_count)
            left[-2, fold] = norm_terms[fold]
            left[-1, fold] = 1
            block = target.matrix[fold, later]
            if reference:
                np.add(reference.matrix[fold, later], left[:, fold].T @ right[:, later], out=block)
            else:
                np.matmul(left[:, fold].T, right[:, later], out=block)
            target.matrix[later, fold] = block.T
        target.summed_variance = (reference.summed_variance if reference else 0) + self._variances[indices].sum()
        target.mask = mask.copy()


class GpuNeighborFinder:
    """Computes the whole matrix on `device`, with one product for each mask."""

    def __init__(self, features: np.ndarray, fold_sizes: np.ndarray, device: str) -> None:
        self._features = torch.from_numpy(features).to(device)
        self._fold_slices = _make_fold_slices(fold_sizes)

    def __call__(self, mask: np.ndarray, neighbor_count: int) -> np.ndarray:
        """The indices [rows, neighbor_count] of each row's nearest neighbours on the boolean `mask` [features]."""
        rows = self._features[:, torch.from_numpy(np.flatnonzero(mask)).to(self._features.device)]
        matrix = torch.addmm(-0.5 * rows.square().sum(1), rows, rows.T)  # a row's own norm changes no ranking
        for fold in self._fold_slices:
            matrix[fold, fold] = -torch.inf
        return matrix.topk(neighbor_count, sorted=False).indices.cpu().numpy()


def _make_fold_slices(fold_sizes: np.ndarray) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(fold_sizes).tolist()])]


def _find_largest_entries(matrix: np.ndarray, k: int) -> np.ndarray:
    """The column indices [rows, k] of each row's largest entries.

    They lie in the k column chunks with the largest maxima, so in a large `matrix` only those chunks are searched.
    """
    row_count = len(matrix)
    if row_count < max(_MIN_CHUNKED_ROW_COUNT, k * _CHUNK_SIZE):
        return _find_top_k(matrix, k)
    chunks = matrix.reshape(row_count, _CHUNK_SIZE, -1)
    chunk_indices = _find_top_k(torch.from_numpy(chunks).amax(1).numpy(), k)
    candidates = np.take_along_axis(chunks, chunk_indices[:, None], axis=2).reshape(row_count, -1)
    candidate_indices = _find_top_k(candidates, k)
    return candidate_indices // k * chunks.shape[2] + np.take_along_axis(chunk_indices, candidate_indices % k, axis=1)


def _find_top_k(matrix: np.ndarray, k: int) -> np.ndarray:
    """`k` passes of a branch-free argmax, which are faster than one partial sort. `matrix` is restored."""
    row_indices = np.arange(len(matrix))
    column_indices = np.empty((k, len(matrix)), np.int64)
    values = np.empty(column_indices.shape, matrix.dtype)
    for rank in range(k):
        matrix.argmax(1, out=column_indices[rank])
        values[rank] = matrix[row_indices, column_indices[rank]]
        matrix[row_indices, column_indices[rank]] = -np.inf
    matrix[row_indices, column_indices] = values
    return column_indices.T
