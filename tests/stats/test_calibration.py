import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

from derm_utils.core.errors import DermError
from derm_utils.stats.calibration import fit_calibrator, fit_temperature_scaling
from derm_utils.stats.cases import count_groups_per_class

GRID = np.linspace(0.05, 0.95, 91)


def calibrate(scores, labels, new_scores=GRID):
    return fit_calibrator(np.array(scores), np.array(labels)).predict_proba(np.array(new_scores)[:, None])[:, 1]


def test_fit_calibrator_recovers_known_probabilities():
    rng = np.random.default_rng(0)
    scores = expit(rng.normal(0, 2, 20_000))
    labels = (rng.random(len(scores)) < expit(0.5 * logit(scores) - 1)).astype(int)
    np.testing.assert_allclose(calibrate(scores, labels), expit(0.5 * logit(GRID) - 1), atol=0.015)


def test_fit_calibrator_keeps_order_and_prevalence_when_validation_labels_are_inverted():
    scores = [0.2, 0.4, 0.6, 0.8]
    actual = calibrate(scores, [1, 0, 0, 0], scores)
    assert roc_auc_score([0, 0, 1, 1], actual.astype(np.float32)) == 1
    assert actual.mean() == pytest.approx(0.25)


def test_fit_calibrator_gives_platts_targets_to_separable_classes():
    actual = calibrate([0.2, 0.2, 0.8], [0, 0, 1], [0.2, 0.8])
    np.testing.assert_allclose(actual, [1 / 4, 2 / 3], atol=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_fit_calibrator_is_strictly_increasing_with_one_positive_case(seed):
    scores = np.random.default_rng(seed).random(50)
    assert (np.diff(calibrate(scores, [1] + [0] * 49).astype(np.float32)) > 0).all()


def test_fit_calibrator_rejects_single_class():
    with pytest.raises(DermError, match=r"class counts of `labels` are \[2, 0\]"):
        calibrate([0.1, 0.9], [0, 0])


def test_count_groups_per_class_counts_each_group_once():
    assert count_groups_per_class(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 3, 3, 3])).tolist() == [2, 1]


def test_fit_temperature_scaling_recovers_known_distortion():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # a sample from softmax(logits)
    distorted = softmax(3 * logits + [2, 0, -1], axis=1)
    scaling = fit_temperature_scaling(distorted, labels)
    assert scaling.temperature == pytest.approx(3, rel=0.05)
    assert np.abs(scaling.apply(distorted) - softmax(logits, axis=1)).mean() < 0.01


def test_fit_temperature_scaling_is_finite_for_separable_classes():
    probabilities = 0.1 + 0.7 * np.eye(3)
    assert fit_temperature_scaling(probabilities, np.arange(3)).apply(probabilities).max() < 0.99
