import numpy as np
import pytest

from derm_utils.records.record import Evaluation, Prediction
from derm_utils.selection.summaries import compute_gains, compute_leakage_gaps, compute_mean_jaccard

LABEL = np.arange(40) % 2
FOLD = np.arange(40) // 20
PERFECT = Prediction(0.1 * LABEL + 0.5 * FOLD, LABEL)  # AUC 1 within each fold, but 0.75 if raw scores are pooled
CONSTANT = Prediction(np.full(40, 0.5), np.zeros(40, int))
MASK_A = np.array([1, 1, 0, 0], bool)
MASK_B = np.array([1, 0, 1, 0], bool)


def make_evaluation(**models):
    return Evaluation("toy", "binary", "strict", ["benign", "melanoma"], LABEL, np.arange(40), FOLD, models)


@pytest.mark.parametrize(
    ("masks", "expected"),
    [([MASK_A, MASK_B], (1 / 3, 1 / 3)), ([MASK_A, MASK_A, ~MASK_A], (1 / 3, 1 / 3)), ([MASK_A, MASK_A], (1, 1 / 3))],
)
def test_mean_jaccard_on_worked_cases(masks, expected):
    assert compute_mean_jaccard(masks) == pytest.approx(expected)


def test_gains_rank_scores_within_folds():
    gains = compute_gains(make_evaluation(model=PERFECT, baseline=CONSTANT), "model", {"pca": "baseline"})
    assert gains.set_index("metric")["value"].to_dict() == pytest.approx({"accuracy": 0.5, "auc": 0.5})


def test_leakage_gaps_compare_shared_rows_ranked_within_folds():
    is_shared = np.arange(80) % 2 == 0
    nested_prediction = Prediction(np.where(is_shared, 0.5, np.arange(80)), (~is_shared).astype(int))
    gaps = compute_leakage_gaps(make_evaluation(model=nested_prediction), make_evaluation(model=PERFECT), is_shared)
    assert gaps["metric"].tolist() == ["accuracy", "auc"]
    np.testing.assert_allclose(gaps[["all_rows", "nested", "value"]], [[1, 0.5, 0.5], [1, 0.5, 0.5]])
