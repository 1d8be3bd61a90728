import numpy as np
import pytest
from sklearn.decomposition import PCA

from derm_utils.bundle.reference import fit_reference
from derm_utils.core.errors import DermError


def sample_features(row_count, seed, feature_count=40):
    """Correlated features, with ten dominant directions."""
    mixing = np.random.default_rng(0).normal(size=(10, feature_count))
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, 10)) @ mixing + 0.3 * rng.normal(size=(row_count, feature_count))


def test_compute_distances_matches_scikit_learn_precision_matrix():
    training = sample_features(2000, seed=1)
    queries = 2 * sample_features(5, seed=2)
    precision = PCA(10).fit((training - training.mean(0)) / training.std(0)).get_precision()
    standardized = (queries - training.mean(0)) / training.std(0)
    expected = np.sqrt(np.einsum("ni,ij,nj->n", standardized, precision, standardized) / 40)
    actual = fit_reference(training, groups=np.arange(2000)).distribution.compute_distances(queries)
    np.testing.assert_allclose(actual, expected, rtol=1e-2)


def test_fit_reference_limits_false_flags_for_repeated_images():
    """A limit from in-sample or ungrouped distances would flag most new rows."""
    features = np.repeat(sample_features(100, seed=1, feature_count=300), 3, axis=0)
    reference = fit_reference(features, groups=np.arange(300) // 3)
    assert reference.flag_outliers(sample_features(1000, seed=2, feature_count=300)).mean() < 0.03


def test_flag_outliers_detects_broken_correlations():
    reference = fit_reference(sample_features(200, seed=1), groups=np.arange(200))
    shuffled = np.random.default_rng(0).permuted(sample_features(50, seed=2), axis=0)
    assert reference.flag_outliers(shuffled).all()


@pytest.mark.parametrize(("row_count", "expected"), [(19, 0.05), (199, 0.01)])
def test_fit_reference_states_false_flag_rate(row_count, expected):
    reference = fit_reference(sample_features(row_count, seed=1), groups=np.arange(row_count))
    assert reference.false_flag_rate == pytest.approx(expected)


def test_fit_reference_accepts_constant_features():
    reference = fit_reference(np.ones((10, 8)), groups=np.arange(10))
    assert reference.flag_outliers(np.array([[1.0] * 8, [2.0] * 8])).tolist() == [False, True]


def test_fit_reference_rejects_single_group():
    with pytest.raises(DermError, match="at least 2 groups, but `groups` has 1"):
        fit_reference(sample_features(10, seed=1), groups=np.zeros(10))
