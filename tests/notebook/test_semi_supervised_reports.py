"""The tables behind the report sections on folds, tuners, generators, errors and partitions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from derm_utils.data.splits import Split
from derm_utils.notebook import error_analysis, feature_generation, fold_comparison, holdout, tuning


@pytest.mark.parametrize(("values", "expected"), [([1, 3], "2.000 ± 1.414"), ([1, None, 3], "undefined ± undefined")])
def test_format_mean_and_sd_on_worked_cases(values, expected):
    assert fold_comparison.format_mean_and_sd(pd.Series(values, dtype=float)) == expected


@pytest.mark.parametrize(("sign", "expected"), [(1, "A"), (-1, "none")])
def test_format_significant_components_filters_by_sign_and_p_value(sign, expected):
    gains = pd.DataFrame({"value": [0.1, -0.1, -0.2], "p_holm": [0.01, 0.2, 0.01]}, ["no_a", "no_b", "other"])
    assert fold_comparison.format_significant_components(gains, {"no_a": "A", "no_b": "B"}, sign) == expected


def test_label_efficiency_table_subtracts_baseline():
    metrics = pd.DataFrame({"model": list("aabb"), "fold": [0, 1, 0, 1], "share": 0.1, "auc": [0.75, 1, 0.5, 0.75]})
    actual = fold_comparison.build_label_efficiency_table(metrics, {"a": "A", "b": "B"}, baseline="b")
    assert actual.to_dict() == {"A": {"10%": "0.250 (0.250 to 0.250)"}}


def test_tuner_table_stars_only_significant_gains():
    winners = pd.DataFrame(
        {
            "tuner": list("bbbaaa"),
            "seed": [0, 1, 2] * 2,
            "validation": [0.5, 0.6, 0.7, 0.69, 0.8, 0.91],
            "at_end": 1.0,
            "test": [0.5, 0.6, 0.7, 0.7, 0.6, 0.5],
        }
    )
    actual = tuning.build_tuner_table(winners, "a", extended_budget=9)
    assert actual["Gain, validation"].to_dict() == {"b": "0.200 (0.175 to 0.225) *", "a": ""}
    assert actual.loc["b", "Gain, test"] == "0.000 (-0.497 to 0.497)"


def test_select_largest_errors_lists_positives_first():
    labels = np.array([0, 1, 0, 1, 0, 1])
    scores = np.array([0.2, 0.9, 0.8, 0.1, 0.5, 0.4])
    assert error_analysis.select_largest_errors(labels, scores, count=2).tolist() == [3, 5, 2, 4]


def test_count_errors_by_diagnosis_on_worked_case():
    actual = error_analysis.count_errors_by_diagnosis(np.array(["nv", "mel", "nv"]), np.array([True, False, True]))
    assert actual.to_numpy().tolist() == [["mel", 1, 0], ["nv", 2, 2]]


def test_count_partitions_on_worked_case():
    split = Split(np.array([0, 1, 2]), np.array([3]), np.array([4, 5]), np.arange(0))
    actual = holdout.count_partitions(np.array([1, 1, 0, 0, 1, 0]), {"strict": (split, np.array([0, 2]))})
    assert actual[["images", "positive"]].to_numpy().tolist() == [[3, 2], [2, 1], [1, 0], [2, 1]]


def test_summarize_generator_runs_measures_each_model_against_real_vectors():
    real = np.random.default_rng(0).normal(size=(8, 4))
    run = {"real": real, "fake": real, "training": real + 1, "auc": np.array([0.6, 0.7])}
    tables = feature_generation.summarize_generator_runs([{"a": run, "b": run | {"fake": real + 2}}], unsupervised="b")
    distances = tables["generators"].set_index("model")["Wasserstein"]
    assert distances["a"] == 0
    assert distances["b"] == pytest.approx(2 * distances["training"])
    assert tables["long_runs"].to_numpy().tolist() == [[0.6, "a", 1], [0.7, "a", 2]]


def test_count_better_measures_prefers_low_distances_and_high_mode_score():
    distances = pd.DataFrame(
        {"model": ["a", "b"], "fold": 0, "MMD²": [1, 2], "Wasserstein": [2, 1], "Mode score": [2, 1]}
    )
    assert feature_generation.count_better_measures(distances, "a", "b") == 2


def test_plot_mode_coverage_counts_centers_with_samples():
    centers = np.eye(2)
    panels = {"GAN": {"collapsed": centers[[0, 0]], "complete": centers}}
    actual = feature_generation.plot_mode_coverage(centers, centers, radius=0.2, panels=panels)
    plt.close()
    assert actual == "GAN: 1 and 2 clusters"
