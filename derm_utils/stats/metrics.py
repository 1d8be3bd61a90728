"""Classification metrics. An undefined value is NaN, never 0.

Each metric is written once, for a matrix of case weights [resamples, cases]. A row of ones gives the point value, and
rows that count how often each case was drawn give the bootstrap.

With more than two classes, a metric is the unweighted mean of its one-vs-rest values over the classes that occur
in `label`. Only `accuracy` and `mcc`, which have multiclass definitions of their own, differ.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from derm_utils.core.errors import DermError
from derm_utils.stats.cases import check_classes, check_scores

COUNT_METRICS = (
    *("accuracy", "balanced_accuracy", "sensitivity", "specificity", "precision", "npv", "fdr", "fnr"),
    *("f1", "mcc", "gmean"),
)
SCORE_METRICS = ("auc", "pr_auc", "brier", "ece")
AVERAGED_METRICS = tuple(f"{mean}_{rate}" for mean in ("macro", "weighted") for rate in ("precision", "recall", "f1"))
OPTIONAL_METRICS = ("specificity_at_95",)
CALIBRATION_BINS = 10


def all_metrics(label: ArrayLike, score: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Every metric. `score` is [n] for class 1 of two, or [n, k], which adds `recall_0` to `recall_<k-1>`."""
    scorer = Scorer(label, score, predicted)
    return scorer.compute(scorer.names)


def compute_auc(label: ArrayLike, score: ArrayLike) -> float:
    """The area under the ROC curve of `score` ([n] or [n, k]) for `label` [n]. Ties count half."""
    return Scorer(label, score, predicted=label).compute(["auc"])["auc"]


def compute_confusion_matrix(label: ArrayLike, predicted: ArrayLike, class_count: int) -> np.ndarray:
    """Counts [class_count, class_count], with a row for each class of `label` and a column for each of `predicted`."""
    true = check_classes(label, class_count)
    cell = true * class_count + check_classes(predicted, class_count, "predicted", len(true))
    return np.bincount(cell, minlength=class_count**2).reshape(class_count, class_count)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray | np.number) -> np.ndarray:
    """`numerator / denominator`, where 0 / 0 is NaN and raises no warning."""
    with np.errstate(invalid="ignore"):
        return numerator / denominator


def are_probabilities(score: np.ndarray) -> bool:
    """Whether every value of `score` is in [0, 1]."""
    return bool(((score >= 0) & (score <= 1)).all())


def get_probability_bin(score: np.ndarray, bins: int) -> np.ndarray:
    """The equal-width bin of each probability. Bins hold their upper edge, and the first also holds 0."""
    return np.searchsorted(np.arange(1, bins) / bins, score)


def build_sum_matrix(key: np.ndarray, key_count: int, value: ArrayLike = 1.0) -> sparse.csr_array:
    """A matrix M for which `M @ weights.T` is the weighted sum of `value` under each key: [keys, resamples]."""
    return sparse.csr_array(
        (np.broadcast_to(value, key.shape), (key, np.arange(len(key)))), shape=(key_count, len(key))
    )


class OneVsRest:
    """The metrics that one class's scores give with no threshold. Cases are sorted once for all resamples."""

    def __init__(self, positive: np.ndarray, score: np.ndarray) -> None:
        self.positive = positive
        self.score = score
        order = np.argsort(-score, kind="stable")
        self._positives = order[positive[order]]
        self._negatives = order[~positive[order]]
        # For each positive case, the number of cases that score above it, or at least as high.
        positive_keys = -score[self._positives]
        negative_keys = -score[self._negatives]
        self._negatives_above = np.searchsorted(negative_keys, positive_keys, "left")
        self._negatives_at_least = np.searchsorted(negative_keys, positive_keys, "right")
        self._positives_at_least = np.searchsorted(positive_keys, positive_keys, "right")
        self._has_ties = bool((self._negatives_above != self._negatives_at_least).any())

    def compute_auc(self, weights: np.ndarray) -> np.ndarray:
        positives = weights.take(self._positives, 1)
        negatives = _accumulate_weights(weights, self._negatives)
        discordant = np.einsum("rn,rn->r", positives, negatives.take(self._negatives_above, 1))
        if self._has_ties:  # a tie counts half
            discordant = (
                discordant + np.einsum("rn,rn->r", positives, negatives.take(self._negatives_at_least, 1))
            ) / 2
        pair_count = positives.sum(1) * negatives[:, -1]
        return divide_or_nan(pair_count - discordant, pair_count)

    def compute_pr_auc(self, weights: np.ndarray) -> np.ndarray:
        """Average precision: the mean, over the positive cases, of the precision at their score."""
        positives = weights.take(self._positives, 1)
        true_positives = _accumulate_weights(weights, self._positives).take(self._positives_at_least, 1)
        false_positives = _accumulate_weights(weights, self._negatives).take(self._negatives_at_least, 1)
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        return divide_or_nan(np.einsum("rn,rn->r", positives, precision), positives.sum(1))

    def compute_specificity_at_95(self, weights: np.ndarray) -> np.ndarray:
        """The specificity at the highest threshold with a sensitivity of at least 95%."""
        true_positives = _accumulate_weights(weights, self._positives)
        negatives = _accumulate_weights(weights, self._negatives)
        threshold_index = (20 * true_positives[:, 1:] < 19 * true_positives[:, -1:]).sum(1)
        negative_counts = np.append(self._negatives_at_least, 0)[threshold_index]
        false_positives = np.take_along_axis(negatives, negative_counts[:, None], 1)[:, 0]
        return np.where(true_positives[:, -1] > 0, 1 - divide_or_nan(false_positives, negatives[:, -1]), np.nan)

    def compute_brier(self, weights: np.ndarray) -> np.ndarray:
        return divide_or_nan(weights @ self._error**2, weights.sum(1))

    def compute_ece(self, weights: np.ndarray) -> np.ndarray:
        """Expected calibration error: the gap between score and outcome in each bin, weighted by the bin's size."""
        return divide_or_nan(np.abs(self._error_by_bin @ weights.T).sum(0), weights.sum(1))

    @cached_property
    def _error(self) -> np.ndarray:
        return self.score - self.positive if are_probabilities(self.score) else np.full(len(self.score), np.nan)

    @cached_property
    def _error_by_bin(self) -> sparse.csr_array:
        return build_sum_matrix(get_probability_bin(self.score, CALIBRATION_BINS), CALIBRATION_BINS, self._error)


class Scorer:
    """One model's `score` and `predicted` class for each case, prepared for scoring under integer case weights."""

    def __init__(self, label: ArrayLike, score: ArrayLike, predicted: ArrayLike) -> None:
        self.score = check_scores(score)
        binary = self.score.ndim == 1
        self.class_count = 2 if binary else self.score.shape[1]
        self.label = check_classes(label, self.class_count, "label", len(self.score))
        self.predicted = check_classes(predicted, self.class_count, "predicted", len(self.score))
        recalls = () if binary else tuple(f"recall_{class_index}" for class_index in range(self.class_count))
        self.names = COUNT_METRICS + SCORE_METRICS + AVERAGED_METRICS + recalls
        # Means run over the classes that occur. A mean over one class alone would mislead, so it is left undefined.
        present = np.unique(self.label)
        self._averaged_classes = present if len(present) > 1 else np.arange(self.class_count)
        self._reported_classes = np.array([1]) if binary else self._averaged_classes

    def compute(self, names: Iterable[str]) -> dict[str, float]:
        """The point estimate of each metric in `names`."""
        values = self.compute_weighted(np.ones((1, len(self.label)), dtype=np.int64), names)
        return {name: float(value[0]) for name, value in values.items()}

    def compute_weighted(self, weights: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Each named metric under each row of `weights`."""
        values = {}
        count_metrics: dict[str, np.ndarray] = {}
        for name in names:
            if name in SCORE_METRICS + OPTIONAL_METRICS:
                values[name] = np.mean(
                    [getattr(scorer, f"compute_{name}")(weights) for scorer in self._one_vs_rest], axis=0
                )
            elif name in self.names:
                count_metrics = count_metrics or self.compute_count_metrics(
                    (self._cell_sum_matrix @ weights.T).reshape(self.class_count, self.class_count, -1)
                )
                values[name] = count_metrics[name]
            else:
                raise DermError(f"There is no metric named {name!r}. Choose from: {', '.join(self.names)}.")
        return values

    @cached_property
    def _one_vs_rest(self) -> list[OneVsRest]:
        return [
            OneVsRest(self.label == class_index, self.score if self.score.ndim == 1 else self.score[:, class_index])
            for class_index in self._reported_classes
        ]

    @cached_property
    def _cell_sum_matrix(self) -> sparse.csr_array:
        return build_sum_matrix(self.label * self.class_count + self.predicted, self.class_count**2)

    def compute_count_metrics(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """Every metric of confusion matrices, from `matrix` [true class, predicted class, resamples]."""
        tp = matrix.diagonal().T  # [classes, resamples], like the counts below
        true_counts = matrix.sum(1)
        predicted_counts = matrix.sum(0)
        total = true_counts.sum(0)
        tn = total - true_counts - predicted_counts + tp
        recall = divide_or_nan(tp, true_counts)
        specificity = divide_or_nan(tn, total - true_counts)
        precision = divide_or_nan(tp, predicted_counts)
        f1 = divide_or_nan(2 * tp, true_counts + predicted_counts)
        per_class = {
            "sensitivity": recall,
            "specificity": specificity,
            "precision": precision,
            "npv": divide_or_nan(tn, total - predicted_counts),
            "fdr": 1 - precision,
            "fnr": 1 - recall,
            "f1": f1,
            "gmean": np.sqrt(recall * specificity),
        }
        values = {name: rate[self._reported_classes].mean(0) for name, rate in per_class.items()}
        for name, rate in {"precision": precision, "recall": recall, "f1": f1}.items():
            values[f"macro_{name}"] = rate[self._averaged_classes].mean(0)
            values[f"weighted_{name}"] = divide_or_nan(np.where(true_counts > 0, true_counts * rate, 0).sum(0), total)
        values["accuracy"] = divide_or_nan(tp.sum(0), total)
        values["balanced_accuracy"] = values["macro_recall"]
        values["mcc"] = divide_or_nan(
            tp.sum(0) * total - (true_counts * predicted_counts).sum(0),
            np.sqrt((total**2 - (true_counts**2).sum(0)) * (total**2 - (predicted_counts**2).sum(0))),
        )
        return values | {f"recall_{class_index}": rate for class_index, rate in enumerate(recall)}


def _accumulate_weights(weights: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Column j is the weight of the first j of `cases`."""
    total = np.empty((len(weights), len(cases) + 1), dtype=weights.dtype)
    total[:, 0] = 0
    np.cumsum(weights.take(cases, 1), axis=1, out=total[:, 1:])
    return total
