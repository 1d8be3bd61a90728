"""Two-sided tests between models scored on the same cases, and DeLong's interval for one model's AUC."""

import math
from collections.abc import Mapping
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from derm_utils.stats.boundary import compute_exact_lower_bound
from derm_utils.stats.cases import check_binary, check_classes, check_groups, count_groups_per_class
from derm_utils.stats.metrics import divide_or_nan

Z_95 = NormalDist().inv_cdf(0.975)
ZERO_TOLERANCE = 1e-13  # a standard error or a difference of AUCs below this is zero


class AucInterval(NamedTuple):
    """An AUC and the bounds of its 95% interval."""

    auc: float
    low: float
    high: float


class DeLongTest(NamedTuple):
    """Two models' AUCs, the test statistic, and the two-sided p-value."""

    auc_a: float
    auc_b: float
    z: float
    p: float


def delong_interval(label: ArrayLike, score: ArrayLike, group: ArrayLike | None = None) -> AucInterval:
    """The AUC with its 95% interval, clipped to [0, 1]. It needs each class in at least two groups."""
    positive, placement = _compute_placements(label, score)
    auc = _compute_auc(positive, placement)
    groups = check_groups(group, len(positive))
    margin = Z_95 * _compute_standard_error(positive, placement, groups)
    if auc in (0, 1) and margin == 0:
        bound = compute_exact_lower_bound(count_groups_per_class(positive, groups).min())
        return AucInterval(auc, bound, 1.0) if auc else AucInterval(auc, 0.0, 1 - bound)
    return AucInterval(auc, *np.clip([auc - margin, auc + margin], 0, 1).tolist())


def delong_test(label: ArrayLike, a: ArrayLike, b: ArrayLike, group: ArrayLike | None = None) -> DeLongTest:
    """DeLong's paired test of two models' AUCs. `z` is positive when `a` has the higher one."""
    positive, placement_a = _compute_placements(label, a)
    _, placement_b = _compute_placements(label, b)
    return _test_placements(positive, placement_a, placement_b, check_groups(group, len(positive)))


def delong_difference_interval(
    label: ArrayLike, a: ArrayLike, b: ArrayLike, group: ArrayLike | None = None
) -> tuple[float, float]:
    """The bounds of the paired 95% interval for the AUC of the scores `a` [n] minus that of `b` [n].

    `label` [n] is binary. Cases with the same `group` [n] are one cluster.
    """
    positive, placement_a = _compute_placements(label, a)
    _, placement_b = _compute_placements(label, b)
    differences = placement_a - placement_b
    difference = _compute_auc(positive, differences)
    margin = Z_95 * _compute_standard_error(positive, differences, check_groups(group, len(positive)))
    return difference - margin, difference + margin


def delong_pairs(label: ArrayLike, scores: Mapping[str, ArrayLike], group: ArrayLike | None = None) -> pd.DataFrame:
    """DeLong's test for every pair of named models. Columns: a, b, auc_a, auc_b, z, p and Holm's p_holm."""
    positive = check_classes(label, 2) == 1
    groups = check_groups(group, len(positive))
    placement = {name: _compute_placements(label, score)[1] for name, score in scores.items()}
    tests = [
        (a, b, *_test_placements(positive, placement[a], placement[b], groups)) for a, b in combinations(scores, 2)
    ]
    pairs = pd.DataFrame(tests, columns=["a", "b", *DeLongTest._fields])
    return pairs.assign(p_holm=holm(pairs["p"]))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values, in the order given. An undefined one stays so, and does not count as a test."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted


def _compute_placements(label: ArrayLike, score: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mask of positive cases, and the fraction of the other class that each case is correctly ranked against."""
    positive, scores = check_binary(label, score)
    unique_scores, rank = np.unique(scores, return_inverse=True)

    def compute_fraction_below(cases: np.ndarray) -> np.ndarray:
        count = np.bincount(rank[cases], minlength=len(unique_scores))
        return divide_or_nan(count.cumsum() - count / 2, count.sum())[rank]

    return positive, np.where(positive, compute_fraction_below(~positive), 1 - compute_fraction_below(positive))


def _compute_auc(positive: np.ndarray, placement: np.ndarray) -> float:
    return float(placement[positive].mean()) if positive.any() else math.nan


def _test_placements(positive: np.ndarray, a: np.ndarray, b: np.ndarray, groups: np.ndarray) -> DeLongTest:
    auc_a = _compute_auc(positive, a)
    auc_b = _compute_auc(positive, b)
    error = _compute_standard_error(positive, a - b, groups)
    degenerate_z = 0.0 if abs(auc_a - auc_b) < ZERO_TOLERANCE else math.nan  # 0 for models that rank alike
    z = degenerate_z if error < ZERO_TOLERANCE else (auc_a - auc_b) / error
    return DeLongTest(auc_a, auc_b, z, math.erfc(abs(z) / math.sqrt(2)))


def _compute_standard_error(positive: np.ndarray, placement: np.ndarray, groups: np.ndarray) -> float:
    """Obuchowski's (1997) estimate for clustered cases, which is DeLong's when each case is its own group."""
    group_count = groups.max(initial=0) + 1
    variance = 0.0
    residuals = []
    for cases in (positive, ~positive):
        class_group_count = np.count_nonzero(np.bincount(groups[cases]))
        if class_group_count < 2:
            return math.nan
        residual = np.bincount(groups[cases], placement[cases] - placement[cases].mean(), group_count) / cases.sum()
        variance += class_group_count / (class_group_count - 1) * (residual @ residual)
        residuals.append(residual)
    variance += 2 * group_count / (group_count - 1) * (residuals[0] @ residuals[1])  # groups that hold both classes
    return math.sqrt(max(variance, 0.0))
