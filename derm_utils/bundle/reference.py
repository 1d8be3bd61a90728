"""Out-of-distribution detection by the Mahalanobis distance from the training images' features.

Only aggregate statistics are stored, and no feature vector of an individual image.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
lazy from sklearn.model_selection import GroupKFold
lazy from sklearn.utils.extmath import randomized_svd

from derm_utils.core.errors import DermError

TARGET_FALSE_FLAG_RATE = 0.01
MAX_COMPONENT_COUNT = 64
FOLD_COUNT = 5
_MIN_VARIANCE = 1e-6
_SCALE_FLOOR = 0.1  # as a fraction of the mean standard deviation, so that a dead channel cannot dominate


@dataclass(frozen=True)
class FeatureDistribution:
    """Probabilistic PCA of features that are standardized by `mean` [d] and `scale` [d].

    The orthonormal `components` [k, d] have `variances` [k], and every other direction has `residual_variance`.
    """

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    residual_variance: float

    def decompose(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates [n, k] of `features` [n, d] along the components, and the squared residuals [n]."""
        standardized = (features - self.mean) / self.scale
        coordinates = standardized @ self.components.T
        return coordinates, ((standardized - coordinates @ self.components) ** 2).sum(1)

    def compute_distances(self, features: np.ndarray) -> np.ndarray:
        """Return the Mahalanobis distance [n] of `features` [n, d], divided by the square root of d."""
        coordinates, squared_residuals = self.decompose(features)
        squared = (coordinates**2 / np.maximum(self.variances, self.residual_variance)).sum(1)
        return np.sqrt((squared + squared_residuals / self.residual_variance) / len(self.mean))


@dataclass(frozen=True)
class InputReference:
    """The `distribution` of the training images' features, and the `distance_limit` above which an image is flagged.

    `false_flag_rate` is the expected fraction of new images from the training source that exceed the limit.
    """

    distribution: FeatureDistribution
    distance_limit: float
    false_flag_rate: float

    def flag_outliers(self, features: np.ndarray) -> np.ndarray:
        """Return whether each row of `features` [n, d] is out of distribution."""
        if features.shape[1] != len(self.distribution.mean):
            raise DermError(
                f"The bundle's reference has {len(self.distribution.mean)} features, but its members have "
                f"{features.shape[1]}."
            )
        return ~(self.distribution.compute_distances(features) <= self.distance_limit)  # NaN is flagged


def fit_distribution(features: np.ndarray, component_count: int) -> FeatureDistribution:
    """Fit `component_count` principal components to `features` [n, d]. The residual variance is left at its minimum."""
    mean = features.mean(0)
    std = features.std(0)
    scale = np.maximum(std, _SCALE_FLOOR * std.mean() or 1)
    _, singular_values, components = randomized_svd(
        (features - mean) / scale, component_count, n_iter=2, random_state=0
    )
    return FeatureDistribution(mean, scale, components, singular_values**2 / len(features), _MIN_VARIANCE)


def fit_reference(features: np.ndarray, groups: np.ndarray) -> InputReference:
    """Fit a reference to the members' concatenated `features` [n, d] of images whose patient or lesion is `groups` [n].

    A fitted image is nearer to the distribution than a new one, so the residual variance and the limit are estimated
    out of fold. With fewer than 99 images the limit is the largest distance, which flags 1 / (n + 1) of new images.
    """
    if (group_count := len(np.unique(groups))) < 2:
        raise DermError(f"Reference statistics need at least 2 groups, but `groups` has {group_count}.")
    features = np.asarray(features, np.float32)
    row_count, feature_count = features.shape
    component_count = max(1, min(MAX_COMPONENT_COUNT, group_count // 4, feature_count // 4))
    folds = [
        (fit_distribution(features[train], component_count), features[test])
        for train, test in GroupKFold(min(FOLD_COUNT, group_count)).split(features, groups=groups)
    ]
    residual_sum = sum(distribution.decompose(held_out)[1].sum() for distribution, held_out in folds)
    variance = max(float(residual_sum) / row_count / max(1, feature_count - component_count), _MIN_VARIANCE)
    distances = np.concatenate(
        [
            replace(distribution, residual_variance=variance).compute_distances(held_out)
            for distribution, held_out in folds
        ]
    )
    rank = min(row_count, math.ceil((1 - TARGET_FALSE_FLAG_RATE) * (row_count + 1)))
    return InputReference(
        distribution=replace(fit_distribution(features, component_count), residual_variance=variance),
        distance_limit=float(np.sort(distances)[rank - 1]),
        false_flag_rate=1 - rank / (row_count + 1),
    )
