"""Refit a model's calibration and threshold on labelled cases from another clinic."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.pipeline import Pipeline

from derm_utils.core.errors import DermError
from derm_utils.stats.calibration import fit_calibrator
from derm_utils.stats.metrics import Scorer
from derm_utils.stats.thresholds import sensitivity_threshold

RECALIBRATION_METRICS = ("sensitivity", "specificity", "ece", "brier")


def count_required_positives(sensitivity: float, confidence: float) -> int:
    """Return the fewest independent positive cases from which a threshold reaches `sensitivity` with `confidence`."""
    for name, value in {"sensitivity": sensitivity, "confidence": confidence}.items():
        if not 0 < value < 1:
            raise DermError(f"{name}={value} must be above 0 and below 1.")
    return math.ceil(math.log(1 - confidence) / math.log(sensitivity))


def compute_tolerance_threshold(positive_scores: np.ndarray, sensitivity: float, confidence: float) -> float:
    """Return the highest of independent `positive_scores` [m] that, as a threshold, reaches `sensitivity` on new cases.

    It does so with at least the probability `confidence`, whatever the distribution of the scores: a one-sided
    tolerance limit. Raises DermError if m is less than `count_required_positives(sensitivity, confidence)`.
    """
    positive_count = len(positive_scores)
    if positive_count < (required_count := count_required_positives(sensitivity, confidence)):
        raise DermError(
            f"sensitivity={sensitivity} with confidence={confidence} needs {required_count} independent positive "
            f"cases, and there are {positive_count}. Add cases, or lower one of the two values."
        )
    # The score at index i is low enough if more than i scores are below the true quantile.
    is_low_enough = binom.sf(np.arange(1, positive_count), positive_count, 1 - sensitivity) >= confidence
    return float(np.sort(positive_scores)[is_low_enough.sum()])


@dataclass(frozen=True)
class Recalibration:
    """A `calibrator` from `fit_calibrator`, and a `threshold` on its probabilities."""

    calibrator: Pipeline
    threshold: float

    def predict_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the calibrated probabilities [n] of `scores` [n]."""
        return self.calibrator.predict_proba(scores[:, None])[:, 1]


def _select_threshold(
    probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray, sensitivity: float, confidence: float | None
) -> float:
    if confidence is None:
        return sensitivity_threshold(labels, probabilities, sensitivity)
    # Images of one group are not independent, so a group counts once, with its lowest probability.
    group_minima = pd.Series(probabilities[labels == 1]).groupby(groups[labels == 1]).min()
    return compute_tolerance_threshold(group_minima.to_numpy(), sensitivity, confidence)


def fit_recalibration(
    scores: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    sensitivity: float = 0.95,
    confidence: float | None = None,
) -> Recalibration:
    """Fit Platt scaling and a threshold to `scores` [n] in [0, 1], with binary `labels` [n] and `groups` [n].

    The threshold reaches `sensitivity` on these cases or, given `confidence`, on new cases with that probability.
    """
    calibrator = fit_calibrator(scores, labels)
    probabilities = calibrator.predict_proba(scores[:, None])[:, 1]
    return Recalibration(calibrator, _select_threshold(probabilities, labels, groups, sensitivity, confidence))


def compute_threshold_metrics(labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the `RECALIBRATION_METRICS` of `probabilities` [n] and `predicted` classes [n] for binary `labels` [n]."""
    return Scorer(labels, probabilities, predicted).compute(RECALIBRATION_METRICS)


def simulate_recalibration(
    scores: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    *,
    case_counts: Iterable[int],
    repeat_count: int,
    seed: int,
    sensitivity: float = 0.95,
    confidence: float = 0.9,
) -> pd.DataFrame:
    """Recalibrate `scores` [n] on random samples of whole `groups` [n], and test each on the remaining cases.

    There are `repeat_count` samples, from `seed`, for each of `case_counts`, which count groups. Each gives a row for
    the `rule` "empirical", and one for "tolerance" if it has enough positive `labels` [n] for `sensitivity` with
    `confidence`. The other columns are `cases`, `positives` (groups) and the `RECALIBRATION_METRICS`. A sample gives
    no row if it, or the remainder, lacks a class.
    """
    rng = np.random.default_rng(seed)
    group_indices = np.unique(groups, return_inverse=True)[1]
    required_count = count_required_positives(sensitivity, confidence)
    rows = []
    for case_count in np.repeat(list(case_counts), repeat_count):
        is_local = rng.permutation(group_indices.max() + 1)[group_indices] < case_count
        if min(len(np.unique(labels[is_selected])) for is_selected in (is_local, ~is_local)) < 2:
            continue
        local_cases = labels[is_local], groups[is_local]
        recalibration = fit_recalibration(scores[is_local], *local_cases, sensitivity)
        probabilities = recalibration.predict_probabilities(scores)
        thresholds = {"empirical": recalibration.threshold}
        positive_count = len(np.unique(groups[is_local & (labels == 1)]))
        if positive_count >= required_count:
            thresholds["tolerance"] = _select_threshold(probabilities[is_local], *local_cases, sensitivity, confidence)
        for rule, threshold in thresholds.items():
            remaining = probabilities[~is_local]
            metrics = compute_threshold_metrics(labels[~is_local], remaining, remaining >= threshold)
            rows.append({"rule": rule, "cases": case_count, "positives": positive_count} | metrics)
    return pd.DataFrame(rows, columns=["rule", "cases", "positives", *RECALIBRATION_METRICS])


def summarize_recalibration(samples: pd.DataFrame, sensitivity: float = 0.95) -> pd.DataFrame:
    """Return a row for each `rule` and count of `cases` in `samples`, from `simulate_recalibration`.

    The columns are the number of `samples`, their mean count of `positives`, the fraction that `reached` `sensitivity`,
    and for each metric its mean, and its 10th and 90th percentiles as METRIC_low and METRIC_high.
    """
    grouped = samples.assign(reached=samples["sensitivity"] >= sensitivity).groupby(["rule", "cases"])
    metrics = grouped[list(RECALIBRATION_METRICS)]
    parts = [
        grouped.size().rename("samples"),
        grouped[["positives", "reached"]].mean(),
        metrics.mean(),
        metrics.quantile(0.1).add_suffix("_low"),
        metrics.quantile(0.9).add_suffix("_high"),
    ]
    return pd.concat(parts, axis=1).reset_index()
