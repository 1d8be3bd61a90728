"""Calibration: Platt scaling that preserves the order of the scores, and temperature scaling for more classes."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import Pipeline, make_pipeline
lazy from sklearn.preprocessing import FunctionTransformer, StandardScaler

from derm_utils.core.errors import DermError

MIN_SLOPE = 0.01  # in log-odds per standard deviation: nearly flat, but steep enough to leave float32 scores untied
MIN_GROUPS_PER_CLASS = 20  # with fewer positive groups, one of them moves the sensitivity by over five points


def compute_log_odds(probability: np.ndarray) -> np.ndarray:
    """The logit of `probability`, clipped so that it is finite at 0 and 1."""
    return special.logit(np.clip(np.asarray(probability, np.float64), 1e-30, 1 - 1e-7))


def fit_calibrator(scores: np.ndarray, labels: np.ndarray) -> Pipeline:
    """Fit Platt scaling to `scores` [n] in [0, 1] and binary `labels`. Apply it with `predict_proba(scores[:, None])`.

    The slope is always positive, so calibration never reverses a ranking. The log-odds are standardised, which makes
    the fit independent of the spread of the scores.
    """
    counts = np.bincount(labels, minlength=2)
    if not counts.all():
        raise DermError(f"Calibration needs both classes, but the class counts of `labels` are {counts.tolist()}.")
    regression = LogisticRegression(alpha=0.01)
    calibrator = make_pipeline(FunctionTransformer(compute_log_odds), StandardScaler(), regression)
    standardized = calibrator.fit(scores[:, None], labels)[:-1].transform(scores[:, None])
    if scores[labels == 1].min() > scores[labels == 0].max():
        # Separable classes drive the slope up until probabilities tie at 0 and 1. Platt's smoothed targets bound it.
        targets = np.where(labels == 1, (counts[1] + 1) / (counts[1] + 2), 1 / (counts[0] + 2))
        weights = np.concatenate([1 - targets, targets])
        regression.fit(np.tile(standardized, (2, 1)), np.repeat([0, 1], len(labels)), sample_weight=weights)
    if regression.coef_.item() < MIN_SLOPE:
        regression.coef_[:] = MIN_SLOPE
        regression.intercept_[:] = _fit_intercept(MIN_SLOPE * standardized, labels.mean())
    return calibrator


def _fit_intercept(offsets: np.ndarray, prevalence: float) -> float:
    """The maximum-likelihood intercept for fixed `offsets`, at which the mean probability equals `prevalence`."""
    return optimize.brentq(lambda intercept: special.expit(offsets + intercept).mean() - prevalence, -50, 50)


@dataclass(frozen=True)
class TemperatureScaling:
    """The map softmax(log p / `temperature` + `bias`) of class probabilities p, with one `bias` [k] for each class."""

    temperature: float
    bias: np.ndarray

    def compute_log_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """The logarithm of `apply(probabilities)`."""
        logits = np.log(np.maximum(np.asarray(probabilities, np.float64), 1e-30)) / self.temperature + self.bias
        return special.log_softmax(logits, axis=-1)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        """The calibrated `probabilities` [..., k]."""
        return np.exp(self.compute_log_probabilities(probabilities))


def fit_temperature_scaling(probabilities: np.ndarray, labels: np.ndarray) -> TemperatureScaling:
    """Fit a temperature and class biases to `probabilities` [n, k] and `labels` [n], by penalized likelihood.

    A standard normal prior on the log temperature and on each bias keeps the fit finite for a rare class.
    """

    def build_scaling(parameters: np.ndarray) -> TemperatureScaling:
        return TemperatureScaling(float(np.exp(parameters[0])), parameters[1:])

    def compute_loss(parameters: np.ndarray) -> float:
        log_probabilities = build_scaling(parameters).compute_log_probabilities(probabilities)
        return parameters @ parameters / 2 - log_probabilities[np.arange(len(labels)), labels].sum()

    return build_scaling(optimize.minimize(compute_loss, np.zeros(1 + probabilities.shape[1]), method="L-BFGS-B").x)
