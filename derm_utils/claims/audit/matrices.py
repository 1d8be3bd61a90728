"""Search the confusion matrices of a test set, and their averages over folds, for reported metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
from scipy.optimize import linprog

from derm_utils.claims.audit.reported import ReportedMetric
from derm_utils.stats.metrics import AVERAGED_METRICS, COUNT_METRICS, Scorer

GRID_SIZE = 100  # a fold with more cases of a class than this is searched on a grid, with allowance for the gaps
LARGE_CASE_COUNT = 20_000
_PREVALENCE_STEPS = 41
_INITIAL_COLUMN_COUNT = 64
_TOLERANCE = 1e-6
_CELL_SCORER = Scorer(label=[0, 0, 1, 1], score=[0, 1, 0, 1], predicted=[0, 1, 0, 1])  # weighted, they make any matrix
_LINEAR_METRICS = ("accuracy", "sensitivity", "specificity", "balanced_accuracy", "macro_recall", "weighted_recall")


@dataclass(frozen=True)
class ClassCounts:
    """The numbers of positive and negative cases in a test set."""

    positives: int
    negatives: int

    def compute_metric_bounds(
        self, tp: np.ndarray, tn: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each metric's minimum and maximum given `tp` and `tn`. They differ only for the AUC. 0 / 0 counts as 0."""
        counts = np.column_stack([tn, self.negatives - tn, self.positives - tp, tp]).astype(float)
        rates = {
            name: np.nan_to_num(rate)
            for name, rate in _CELL_SCORER.compute_weighted(counts, COUNT_METRICS + AVERAGED_METRICS).items()
        }
        prevalence = self.positives / (self.positives + self.negatives)
        rates["macro_precision"] = (rates["precision"] + rates["npv"]) / 2  # defined even when one part is not
        rates["weighted_precision"] = prevalence * rates["precision"] + (1 - prevalence) * rates["npv"]
        sensitivity = rates["sensitivity"]
        specificity = rates["specificity"]
        return rates | {"auc": sensitivity * specificity}, rates | {"auc": 1 - (1 - sensitivity) * (1 - specificity)}


def find_feasible_matrices(reported_metrics: Sequence[ReportedMetric], class_counts: ClassCounts) -> np.ndarray:
    """Rows of (true positives, fewest true negatives, most true negatives) that give all of `reported_metrics`.

    No metric falls as the true negatives rise, so for each count of true positives those that fit are a range.
    """
    _, first, last = _build_grid(class_counts.positives)
    is_near = (
        _is_near(reported_metrics, class_counts, [0] * len(reported_metrics)).reshape(len(first), -1).any(1)
    )  # only to save time
    if not is_near.any():
        return np.empty((0, 3), int)
    tp = np.arange(first[is_near].min(), last[is_near].max() + 1)

    def bisect_tn(tp: np.ndarray, is_upper_end: bool) -> tuple[np.ndarray, np.ndarray]:
        """The first count at which every reported value is reached, or one is passed, for each `tp` that may fit."""
        low = np.zeros_like(tp)
        high = np.full_like(tp, class_counts.negatives + 1)
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, class_counts.negatives)
            minimum, maximum = class_counts.compute_metric_bounds(tp, middle)
            is_passed = np.any([minimum[reported.metric] > reported.high for reported in reported_metrics], axis=0)
            is_reached = np.all([maximum[reported.metric] >= reported.low for reported in reported_metrics], axis=0)
            is_end = is_passed if is_upper_end else is_reached
            may_fit = is_reached | ~is_passed  # no count mends one value that is too low and another too high
            low = np.where(is_open & ~is_end, middle + 1, low)[may_fit]
            high = np.where(is_open & is_end, middle, high)[may_fit]
            tp = tp[may_fit]
        return tp, low

    tp, upper_ends = bisect_tn(tp, is_upper_end=True)
    fitting_tp, lower_ends = bisect_tn(tp, is_upper_end=False)
    ranges = np.column_stack([fitting_tp, lower_ends, upper_ends[np.isin(tp, fitting_tp)] - 1])
    return ranges[ranges[:, 1] <= ranges[:, 2]]


def find_closest_matrix(reported_metrics: Sequence[ReportedMetric], class_counts: ClassCounts) -> dict[str, int] | None:
    """Of the matrices that give all of `reported_metrics`, one near to the values as printed."""
    ranges = find_feasible_matrices(reported_metrics, class_counts)
    if not len(ranges):
        return None
    tp = np.repeat(ranges[:, 0], 7)
    tn = np.linspace(ranges[:, 1], ranges[:, 2], 7, axis=1).round().ravel()
    minimum, maximum = class_counts.compute_metric_bounds(tp, tn)
    distances = [
        np.abs(np.clip(reported.value, minimum[reported.metric], maximum[reported.metric]) - reported.value)
        for reported in reported_metrics
    ]
    best = np.sum(distances, axis=0).argmin()
    best_tp = int(tp[best])
    best_tn = int(tn[best])
    return {
        "tp": best_tp,
        "fn": class_counts.positives - best_tp,
        "fp": class_counts.negatives - best_tn,
        "tn": best_tn,
    }


def _build_grid(count: int) -> np.ndarray:
    """Rows: the points of a grid on 0..count, and the lowest and highest count that each represents."""
    points = np.unique(np.linspace(0, count, GRID_SIZE + 1).round().astype(int))
    before = np.append(0, points[:-1] + 1)
    after = np.append(points[1:] - 1, count)
    return np.array([points, before, after])


@lru_cache(48)
def _compute_grid_metrics(fold: ClassCounts) -> list[dict[str, np.ndarray]]:
    """Each metric at the grid's points, and its minimum and maximum over the matrices that each represents."""
    tp, tn = np.broadcast_arrays(_build_grid(fold.positives)[:, :, None], _build_grid(fold.negatives)[:, None, :])
    return [fold.compute_metric_bounds(tp[k].ravel(), tn[k].ravel())[k // 2] for k in range(3)]


def _is_near(reported_metrics: Sequence[ReportedMetric], fold: ClassCounts, margins: Sequence[float]) -> np.ndarray:
    _, minimum, maximum = _compute_grid_metrics(fold)
    pairs = zip(reported_metrics, margins, strict=True)
    return np.all(
        [(minimum[f.metric] <= f.high + margin) & (maximum[f.metric] >= f.low - margin) for f, margin in pairs], 0
    )


def _compute_violations(reported_metrics: Sequence[ReportedMetric], fold: ClassCounts, is_typical: bool) -> np.ndarray:
    """[2 × metrics, matrices]: how far each matrix is above each reported range, and below it.

    A matrix between grid points is a mixture of the four around it. That is exact for a metric that is linear in the
    counts. Any other is given its minimum and maximum.
    """
    exact, minimum, maximum = _compute_grid_metrics(fold)
    minority_count = min(fold.positives, fold.negatives)
    errors = [
        (abs(reported.value) * (1 - abs(reported.value)) / minority_count) ** 0.5 for reported in reported_metrics
    ]
    is_candidate = _is_near(reported_metrics, fold, [max(0.15, 3 * error) if is_typical else 2 for error in errors])
    rows = []
    for reported in reported_metrics:
        low, high = (exact, exact) if reported.metric in _LINEAR_METRICS else (minimum, maximum)
        rows += [low[reported.metric][is_candidate] - reported.high, reported.low - high[reported.metric][is_candidate]]
    return np.array(rows)


def is_feasible_fold_mean(
    reported_metrics: Sequence[ReportedMetric], class_counts: ClassCounts, folds: int, is_typical: bool = False
) -> bool:
    """Whether the values could be means over stratified folds, repeated any number of times. Errs towards True.

    One fold means repeated runs on the whole set. Typical folds are within 0.15, or three standard errors, of each
    value.
    """
    return _is_feasible_fold_mean(tuple(reported_metrics), class_counts, folds, is_typical)


@lru_cache(4096)  # the search for a minimal conflict meets the same subsets many times
def _is_feasible_fold_mean(
    reported_metrics: tuple[ReportedMetric, ...], class_counts: ClassCounts, folds: int, is_typical: bool
) -> bool:
    sizes = product(
        *({count // folds, -(-count // folds)} for count in (class_counts.positives, class_counts.negatives))
    )
    return _has_feasible_mixture(
        np.hstack([_compute_violations(reported_metrics, ClassCounts(*size), is_typical) for size in sizes])
    )


def is_feasible_unstratified_mean(
    reported_metrics: Sequence[ReportedMetric], class_counts: ClassCounts, folds: int
) -> bool:
    """The same for typical folds whose numbers of positives vary, with up to twice the spread that chance gives."""
    total = class_counts.positives + class_counts.negatives
    size = round(total / folds)
    mean = class_counts.positives / folds
    deviation = (mean * class_counts.negatives / total * (1 - 1 / folds)) ** 0.5
    if folds == 1 or size < 2:
        return False
    blocks = []
    for positives in np.unique(np.round(mean + deviation * np.linspace(-3, 3, 5)).clip(1, size - 1)).astype(int):
        block = _compute_violations(reported_metrics, ClassCounts(positives, size - positives), True)
        excess = (positives - mean) / deviation
        limits = np.array([[excess - 0.1], [-excess - 0.1], [excess**2 - 4]]) / 100  # on the scale of the other rows
        blocks.append(np.vstack([block, limits.repeat(block.shape[1], 1)]))
    return _has_feasible_mixture(np.hstack(blocks))


def _has_feasible_mixture(columns: np.ndarray) -> bool:
    """Whether some weighted mean of the columns has no entry above 0."""
    if not columns.size or (columns.min(1) > _TOLERANCE).any():
        return False
    worst_violations = columns.max(0)
    if worst_violations.min() <= _TOLERANCE:
        return True
    # Find the mixture whose worst violation is smallest. Each round adds the best matrices under the dual prices.
    # An evenly spaced sample at the start saves most of the linear programs.
    sampled = range(0, columns.shape[1], max(1, columns.shape[1] // _INITIAL_COLUMN_COUNT))
    active_columns = sorted({int(worst_violations.argmin()), *columns.argmin(1).tolist(), *sampled})
    while True:
        count = len(active_columns)
        rows = len(columns)
        result = linprog(
            [0] * count + [1],
            np.column_stack([columns[:, active_columns], -np.ones(rows)]),
            np.zeros(rows),
            [[1] * count + [0]],
            [1],
            [(0, None)] * count + [(None, None)],
        )
        dual_costs = -result.ineqlin.marginals @ columns
        # A weighted sum of the conditions that every matrix violates is violated by every mixture.
        if dual_costs.min() > _TOLERANCE:
            return False
        if result.fun <= 2 * _TOLERANCE or dual_costs.argmin() in active_columns:
            return True
        cheapest = np.argpartition(dual_costs, min(_INITIAL_COLUMN_COUNT, len(dual_costs) - 1))[:_INITIAL_COLUMN_COUNT]
        active_columns = sorted({*active_columns, int(dual_costs.argmin()), *cheapest.tolist()})


def find_feasible_prevalence(reported_metrics: Sequence[ReportedMetric]) -> tuple[float, float] | None:
    """The range of prevalences at which one large confusion matrix could give all of `reported_metrics`."""
    tp, fn, fp, tn = np.eye(4)
    ratios = {
        "accuracy": (tp + tn, tp + fn + fp + tn),
        "sensitivity": (tp, tp + fn),
        "specificity": (tn, tn + fp),
        "precision": (tp, tp + fp),
        "npv": (tn, tn + fn),
        "f1": (2 * tp, 2 * tp + fn + fp),
    }
    if not all(reported.metric in (*ratios, "auc") for reported in reported_metrics):
        return None
    rows = [-(tp + fn), -(fp + tn)]
    for reported in reported_metrics:
        if reported.metric in ratios:
            numerator, denominator = ratios[reported.metric]
            rows += [numerator - reported.high * denominator, reported.low * denominator - numerator]
    limits = [-0.001, -0.001] + [0] * (len(rows) - 2)  # both classes must be there
    extremes = [linprog(sign * (tp + fn), rows, limits, [[1] * 4], [1]) for sign in (1, -1)]
    if not all(extreme.success for extreme in extremes):
        return None
    if all(reported.metric != "auc" for reported in reported_metrics):
        return extremes[0].fun, -extremes[1].fun

    # The bounds on an AUC are not linear in the cells, so search the matrices of a large test set for each prevalence.
    def is_feasible(prevalence: float) -> bool:
        positive_count = round(prevalence * LARGE_CASE_COUNT)
        class_counts = ClassCounts(positive_count, LARGE_CASE_COUNT - positive_count)
        return len(find_feasible_matrices(widen_by_half_a_case(reported_metrics, class_counts), class_counts)) > 0

    candidates = np.linspace(extremes[0].fun, -extremes[1].fun, _PREVALENCE_STEPS).tolist()
    lowest = next(filter(is_feasible, candidates), None)
    return None if lowest is None else (lowest, next(filter(is_feasible, reversed(candidates))))


def widen_by_half_a_case(reported_metrics: Sequence[ReportedMetric], class_counts: ClassCounts) -> list[ReportedMetric]:
    """`reported_metrics` with ranges wide enough that integer counts alone cannot cause a conflict."""
    margin = 0.5 / min(class_counts.positives, class_counts.negatives)
    return [replace(reported, low=reported.low - margin, high=reported.high + margin) for reported in reported_metrics]
