"""A surrogate objective for hyperparameter optimisation: learning curves predicted from a sample of trained ones."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats.qmc import LatinHypercube
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from derm_utils.selection.tuning import KeySpace, LearningCurve, Tuner, run_tuner, select_best_trial

_FLOOR_QUANTILE = 0.2  # lower AUCs are raised to this quantile, so that diverged candidates do not dominate the fit
_LENGTH_SCALE_BOUNDS = (1, 10)  # in standard deviations of a hyperparameter's logarithm


def sample_candidates(space: KeySpace, count: int, seed: int) -> list[dict[str, Any]]:
    """The hyperparameters other than `epochs` of a Latin hypercube sample of `count` points of `space`, by `seed`."""
    candidates = map(space.decode, LatinHypercube(space.dimension, rng=seed).random(count))
    return [{name: value for name, value in candidate.items() if name != "epochs"} for candidate in candidates]


@dataclass(frozen=True)
class Surrogate:
    """The posterior mean of a Gaussian process on the logarithms of the hyperparameters `names`.

    `points` [samples, names] are the trained candidates' logarithms, and `length_scales` [names] the kernel's.
    `weights` [samples, epochs] multiply the kernel values, and `mean_curve` [epochs] is the prior mean.
    """

    names: Sequence[str]
    points: np.ndarray
    length_scales: np.ndarray
    weights: np.ndarray
    mean_curve: np.ndarray

    def __call__(self, **candidate: float) -> np.ndarray:
        """The predicted validation AUCs [epochs] of `candidate`."""
        offsets = (np.log([candidate[name] for name in self.names]) - self.points) / self.length_scales
        return self.mean_curve + np.exp(-0.5 * np.square(offsets).sum(1)) @ self.weights


def fit_surrogate(candidates: Sequence[Mapping[str, float]], curves: np.ndarray) -> Surrogate:
    """Fit a `Surrogate` to the validation AUCs `curves` [candidates, epochs] of positive-valued `candidates`."""
    names = list(candidates[0])
    points = np.log([[candidate[name] for name in names] for candidate in candidates])
    point_scales = points.std(0) + 1e-6
    curves = np.maximum(curves, np.quantile(curves, _FLOOR_QUANTILE, axis=0))
    residuals = curves - curves.mean(0)
    residual_scale = residuals.std() + 1e-9
    kernel = RBF(np.full(len(names), 3.0), _LENGTH_SCALE_BOUNDS) + WhiteKernel(0.1, (0.01, 1))
    # A length scale at its upper bound, which scikit-learn warns of, marks a hyperparameter without effect.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(kernel).fit(points / point_scales, residuals / residual_scale)
    return Surrogate(
        names=names,
        points=points,
        length_scales=process.kernel_.k1.length_scale * point_scales,
        weights=process.alpha_ * residual_scale,
        mean_curve=curves.mean(0),
    )


@dataclass(frozen=True)
class TuningResult:
    """The `objective` that was searched, the `best` hyperparameters, and the random `candidates` with their `auc`."""

    objective: LearningCurve
    best: dict[str, Any]
    candidates: pd.DataFrame


def tune_hyperparameters(
    tuner: Tuner,
    train_candidates: Callable[[Sequence[dict[str, Any]]], np.ndarray],
    space: KeySpace,
    *,
    sample_count: int,
    use_surrogate: bool,
    budget: int,
    seed: int,
) -> TuningResult:
    """Train `sample_count` random candidates of `space`, then run `tuner` for `budget` evaluations, from `seed`.

    `train_candidates` returns validation AUCs [candidates, epochs]. With `use_surrogate`, the tuner searches a
    `Surrogate` of the sample. Otherwise each candidate that it evaluates is trained.
    """

    def train_candidate(**candidate: Any) -> np.ndarray:
        return train_candidates([candidate])[0]

    sample = sample_candidates(space, sample_count, seed)
    curves = train_candidates(sample)
    objective: LearningCurve = fit_surrogate(sample, curves) if use_surrogate else train_candidate
    trials = pd.DataFrame(run_tuner(tuner, objective, space, budget, seed))
    return TuningResult(objective, select_best_trial(trials), pd.DataFrame(sample).assign(auc=curves.max(1)))
