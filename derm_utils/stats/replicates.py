"""Intervals that cover the variation between training seeds as well as between cases."""

import numpy as np
from scipy import stats

from derm_utils.stats.bootstrap import Interval
from derm_utils.stats.boundary import TAIL_PROBABILITY
from derm_utils.stats.folds import paired_t


def add_seed_variance(case_interval: Interval, values: np.ndarray) -> Interval:
    """Widen `case_interval`, the bootstrap interval of the mean of `values` [seeds], by the variance between seeds.

    The two variances are added, and the Welch-Satterthwaite equation gives the degrees of freedom.
    """
    value, low, high = case_interval
    case_variance = ((high - low) / (2 * stats.norm.isf(TAIL_PROBABILITY))) ** 2
    seed_variance = values.var(ddof=1) / len(values)
    if seed_variance == 0:
        return case_interval
    variance = case_variance + seed_variance
    degrees_of_freedom = (len(values) - 1) * (variance / seed_variance) ** 2
    half_width = float(stats.t.isf(TAIL_PROBABILITY, degrees_of_freedom) * np.sqrt(variance))
    return Interval(value, min(low, value - half_width), max(high, value + half_width))


def cover_fold_variance(case_interval: Interval, values: np.ndarray) -> Interval:
    """Widen `case_interval` to at least the corrected t interval of the differences `values` [folds].

    Each fold has its own cases and its own seed, so the variance between folds already includes both.
    """
    value, low, high = case_interval
    test = paired_t(values, np.zeros_like(values), 1 / (len(values) - 1))
    half_width = (test.ci_high - test.ci_low) / 2
    return Interval(value, float(np.minimum(low, value - half_width)), float(np.maximum(high, value + half_width)))
