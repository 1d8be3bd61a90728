import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from derm_utils.stats.subsets import compute_exclusion_gain

RNG = np.random.default_rng(0)
LABELS = np.arange(400) % 2
IS_NOISY = np.arange(400) < 160
SCORES = np.where(IS_NOISY, 1.5, 3 * LABELS) + RNG.normal(size=400)


def test_exclusion_gain_matches_scikit_learn():
    expected = roc_auc_score(LABELS[~IS_NOISY], SCORES[~IS_NOISY]) - roc_auc_score(LABELS, SCORES)
    actual = compute_exclusion_gain(LABELS, SCORES, IS_NOISY, resamples=200)
    assert actual.value == pytest.approx(expected)
    assert 0 < actual.ci_low < expected < actual.ci_high


def test_exclusion_gain_is_paired():
    assert compute_exclusion_gain(LABELS, SCORES, np.zeros(400, bool), resamples=50) == (0, 0, 0)


def test_exclusion_gain_is_undefined_without_a_class():
    assert np.isnan(compute_exclusion_gain(LABELS, SCORES, LABELS == 1, resamples=50)).all()
