"""Dimensionality-reduction controls, and the pipeline that fits a classifier after any selector."""

import warnings
from collections.abc import Mapping
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC, l1_min_c

from derm_utils.core.settings import make_unknown_name_error

CONTROLS = ("all_features", "random_mask", "pca", "l1")
_CALIBRATION_FOLD_COUNT = 3


class _SparseSvm(LinearSVC):
    """A linear SVM whose L1 penalty selects a feature once its correlation exceeds about two standard errors."""

    def fit(self, features: np.ndarray, labels: np.ndarray) -> _SparseSvm:
        min_c = 1.2 * l1_min_c(features, labels, fit_intercept=False)  # selects at least one feature
        self.set_params(C=max(0.25 / len(labels) ** 0.5, min_c))
        return super().fit(features, labels)


def make_reducer(
    selector: str, masks: Mapping[str, np.ndarray], row_count: int, rng: np.random.Generator
) -> BaseEstimator:
    """Make the unfitted transformer that reduces the features for `selector`.

    Args:
        selector: A key of `masks`, or one of `CONTROLS`.
        masks: Each optimiser's boolean mask [features]. `random_mask` and `pca` match the size of the first.
        row_count: The number of training images, which limits the number of principal components.
        rng: The source of `random_mask`.
    """
    proposed_mask = next(iter(masks.values()))
    match selector:
        case "pca":
            component_count = min(int(proposed_mask.sum()), row_count - 1)
            # Kernels expect a variance of about 1 per column, but the components hold the variance of all features.
            scale = (component_count / len(proposed_mask)) ** 0.5
            return make_pipeline(PCA(component_count, random_state=0), FunctionTransformer(partial(np.multiply, scale)))
        case "l1":
            return SelectFromModel(_SparseSvm(penalty="l1", tol=0.01, random_state=0))
        case "all_features":
            mask = np.ones_like(proposed_mask)
        case "random_mask":
            mask = rng.permutation(proposed_mask)
        case _ if selector in masks:
            mask = masks[selector]
        case _:
            raise make_unknown_name_error("selector", selector, [*masks, *CONTROLS])
    return FunctionTransformer(partial(np.compress, mask, axis=1))


def fit_and_predict(
    reducer: BaseEstimator,
    classifier: BaseEstimator,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    test_features: np.ndarray,
) -> dict[str, np.ndarray]:
    """Fit standardisation, `reducer` and `classifier` on `features` [rows, features] and `labels` [rows].

    A calibrated classifier gets inner folds that keep each of `groups` [rows] whole.

    Returns:
        The `score` and `predicted` class of each row of `test_features`, the `feature_count` after reduction, and
        `is_converged`. The score is a probability, or the decision value of a classifier that has no probabilities.
    """
    classifier = clone(classifier)
    if isinstance(classifier, CalibratedClassifierCV):
        classifier.set_params(cv=list(StratifiedGroupKFold(_CALIBRATION_FOLD_COUNT).split(features, labels, groups)))
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
        pipeline = make_pipeline(StandardScaler(), clone(reducer), classifier).fit(features, labels)
    inputs = pipeline[:-1].transform(test_features)
    score = (classifier.predict_proba if hasattr(classifier, "predict_proba") else classifier.decision_function)(inputs)
    return {
        "score": score[:, 1] if score.shape[1:] == (2,) else score,
        "predicted": classifier.predict(inputs),
        "feature_count": np.array(inputs.shape[1]),
        "is_converged": np.array(not any(warning.category is ConvergenceWarning for warning in caught)),
    }
