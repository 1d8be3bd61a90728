import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import beta

from derm_utils.core.errors import DermError
from derm_utils.stats.recalibration import (
    compute_tolerance_threshold,
    count_required_positives,
    fit_recalibration,
    simulate_recalibration,
    summarize_recalibration,
)


def make_shifted_scores(case_count):
    """Labels, their true probabilities, and overconfident scores that are too low."""
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 2, case_count)
    return (rng.random(case_count) < expit(log_odds)).astype(int), expit(log_odds), expit(2 * log_odds - 4)


@pytest.mark.parametrize(("sensitivity", "confidence", "expected"), [(0.95, 0.95, 59), (0.95, 0.9, 45), (0.9, 0.9, 22)])
def test_required_positives_match_wilks_sample_sizes(sensitivity, confidence, expected):
    assert count_required_positives(sensitivity, confidence) == expected


@pytest.mark.parametrize("confidence", [0, 1, float("nan")])
def test_required_positives_reject_confidence_outside_unit_interval(confidence):
    with pytest.raises(DermError, match=f"confidence={confidence}"):
        count_required_positives(0.95, confidence)


@pytest.mark.parametrize("positive_count", [45, 76, 77, 300])
def test_tolerance_threshold_is_highest_score_with_enough_confidence(positive_count):
    rank = compute_tolerance_threshold(np.arange(positive_count, 0, -1), 0.95, 0.9)
    # The fraction of new positives below the k-th lowest of m scores follows Beta(k, m + 1 - k).
    assert beta.cdf(0.05, rank, positive_count + 1 - rank) >= 0.9 > beta.cdf(0.05, rank + 1, positive_count - rank)


def test_tolerance_threshold_rejects_too_few_positives():
    with pytest.raises(DermError, match="needs 45 independent positive cases, and there are 44"):
        compute_tolerance_threshold(np.arange(44), 0.95, 0.9)


def test_recalibration_recovers_true_probabilities():
    labels, expected, scores = make_shifted_scores(10_000)
    actual = fit_recalibration(scores, labels, np.arange(10_000)).predict_probabilities(scores)
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_recalibration_counts_a_group_once():
    labels, _, scores = make_shifted_scores(80)
    groups = np.tile(np.arange(80), 3)
    with pytest.raises(DermError, match=f"there are {labels.sum()}"):
        fit_recalibration(np.tile(scores, 3), np.tile(labels, 3), groups, confidence=0.9)


def test_simulation_tests_on_cases_outside_the_sampled_groups():
    # Each group holds a positive and a negative case. The lowest positive is missed exactly when its group is held out.
    scores = np.array([0.2, 0.1, 0.8, 0.7])
    actual = simulate_recalibration(
        scores, np.tile([1, 0], 2), np.repeat([0, 1], 2), case_counts=[1], repeat_count=8, seed=0
    )
    assert set(zip(actual["sensitivity"], actual["specificity"], strict=True)) == {(0, 1), (1, 0)}


def test_simulation_tolerance_rule_is_more_sensitive_and_needs_more_cases():
    labels, _, scores = make_shifted_scores(2000)
    samples = simulate_recalibration(scores, labels, np.arange(2000), case_counts=[30, 200], repeat_count=10, seed=0)
    actual = summarize_recalibration(samples).set_index(["rule", "cases"])["sensitivity"]
    assert actual.index.tolist() == [("empirical", 30), ("empirical", 200), ("tolerance", 200)]
    assert actual["tolerance", 200] > max(0.95, actual["empirical", 200])


def test_summary_counts_samples_that_reach_the_sensitivity():
    columns = {"rule": "empirical", "cases": 10, "positives": [1, 2, 3, 4], "sensitivity": [0.5, 0.9, 0.95, 1]}
    actual = summarize_recalibration(pd.DataFrame(columns | {"specificity": 0, "ece": 0, "brier": 0})).iloc[0]
    assert actual[["samples", "positives", "reached", "sensitivity_low"]].tolist() == pytest.approx([4, 2.5, 0.5, 0.62])
