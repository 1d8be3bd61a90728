"""How much of a model's error lies in a subset of its cases."""

import numpy as np
from numpy.typing import ArrayLike

from derm_utils.stats.bootstrap import Interval, compute_percentile_bounds, generate_resample_weights
from derm_utils.stats.metrics import Scorer


def compute_exclusion_gain(
    labels: np.ndarray,
    scores: np.ndarray,
    is_excluded: np.ndarray,
    groups: ArrayLike | None = None,
    *,
    resamples: int = 2000,
    seed: int = 0,
) -> Interval:
    """Return the AUC of `scores` [n] for binary `labels` [n] without the cases `is_excluded` [n], minus that with them.

    Both AUCs use the same `resamples` bootstrap samples of `groups` [n], from `seed`, so the interval is paired. The
    values are NaN if the remaining cases lack a class.
    """
    scorer = Scorer(labels, scores, predicted=labels)

    def compute_gains(weights: np.ndarray) -> np.ndarray:
        remaining_aucs = scorer.compute_weighted(weights * ~is_excluded, ["auc"])["auc"]
        return remaining_aucs - scorer.compute_weighted(weights, ["auc"])["auc"]

    (value,) = compute_gains(np.ones((1, len(labels)), np.int64))
    samples = [compute_gains(weights) for weights in generate_resample_weights(labels, groups, resamples, seed)]
    low, high = compute_percentile_bounds(np.concatenate(samples))
    return Interval(float(value), float(low), float(high))
