from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from derm_utils.data.dataset import Dataset
from derm_utils.records.evaluation import compute_fold_metrics, compute_metrics, pool_folds
from derm_utils.stats.metrics import compute_auc
lazy from derm_utils.models.grad_cam import select_median_cases


def pool_uneven_folds(protocol):
    cases = pd.DataFrame({"image": list("abcde"), "label": [0, 0, 1, 1, 0], "group": [7, 8, 9, 5, 7]})
    dataset = Dataset("toy", "binary", ("no", "yes"), cases, None, np.empty(0))
    scores = [{"a": np.array([0.9, 0.6]), "b": np.zeros(2)}, {"a": np.array([0.1, 0.3, 0.2]), "b": np.zeros(3)}]
    return pool_folds(dataset, protocol, [np.array([3, 1]), np.array([0, 4, 2])], scores)


@pytest.fixture
def offset_folds():
    """`a` separates the classes in each fold, at an offset between folds. `b` reverses the second fold."""
    cases = pd.DataFrame({"image": list("abcd"), "label": [0, 1, 0, 1]})
    dataset = Dataset("toy", "binary", ("no", "yes"), cases, None, np.empty(0))
    scores = [
        {"a": np.array([0.1, 0.2]), "b": np.array([0.1, 0.2])},
        {"a": np.array([0.7, 0.8]), "b": np.array([0.8, 0.7])},
    ]
    return pool_folds(dataset, "paper", [np.array([0, 1]), np.array([2, 3])], scores)


def test_pool_folds_keeps_each_folds_labels_and_groups():
    evaluation = pool_uneven_folds("strict_folds")
    assert evaluation.label.tolist() == [1, 0, 0, 0, 1]
    assert evaluation.group.tolist() == [0, 1, 2, 2, 3]
    assert len(set(pool_uneven_folds("paper_folds").group)) == 5


def test_compute_fold_metrics_scores_each_fold_separately():
    table = compute_fold_metrics(pool_uneven_folds("strict_folds")).query("model == 'a'")
    assert table[["auc", "accuracy"]].to_numpy() == pytest.approx(np.array([[1, 1 / 2], [1 / 2, 2 / 3]]))


def test_ranking_score_is_percentile_rank_within_fold():
    evaluation = pool_uneven_folds("strict_folds")
    assert evaluation.get_ranking_score("a") == pytest.approx([1, 1 / 2, 1 / 3, 1, 2 / 3])
    assert evaluation.get_ranking_score("b") == pytest.approx([3 / 4, 3 / 4, 2 / 3, 2 / 3, 2 / 3])
    # Of the six pairs of a positive and a negative, `a` wins four and ties one, and `b` wins two and ties three.
    assert evaluation.compute_auc_gain("a", "b").value == pytest.approx(4.5 / 6 - 3.5 / 6)


def test_offset_between_folds_does_not_lower_auc(offset_folds):
    assert compute_auc(offset_folds.label, offset_folds.models["a"].score) == 0.75
    assert compute_auc(offset_folds.label, offset_folds.ranked_within_folds().models["a"].score) == 1
    metrics = compute_metrics([offset_folds], 0, ["auc", "brier"]).query("model == 'a'").set_index("metric")["value"]
    assert metrics["auc"] == 1
    assert metrics["brier"] == pytest.approx((0.1**2 + 0.8**2 + 0.7**2 + 0.2**2) / 4)  # from the raw scores


def test_ranking_score_is_raw_for_one_fold_or_an_old_record(offset_folds):
    for evaluation in (replace(offset_folds, fold=np.zeros(4)), replace(offset_folds, pools_raw_scores=True)):
        assert evaluation.get_ranking_score("a") == pytest.approx([0.1, 0.2, 0.7, 0.8])


@pytest.mark.slow
def test_select_median_cases_returns_median_score_of_each_outcome():
    score = np.array([0.9, 0.6, 0.7, 0.1])
    assert select_median_cases(np.array([1, 1, 1, 0]), score >= 0.5, score) == {"true positive": 2, "true negative": 3}
