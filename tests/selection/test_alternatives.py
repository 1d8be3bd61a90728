import numpy as np

from derm_utils.records.conditions import Deviation
from derm_utils.records.record import Evaluation, Prediction
from derm_utils.selection.alternatives import (
    convert_to_binary,
    drop_missing_alternatives,
    select_best_fold,
    select_best_model,
)

LABELS = np.array([0, 1, 2, 1])
SCORES = np.arange(12).reshape(4, 3) / 12
MODELS = {"half": Prediction(SCORES, np.array([1, 0, 2, 1])), "perfect": Prediction(SCORES, LABELS)}
EVALUATION = Evaluation("toy", "multiclass", "paper", list("abc"), LABELS, np.arange(4), np.arange(4) // 2, MODELS)


def test_select_best_model_takes_highest_accuracy():
    assert select_best_model("best", EVALUATION, MODELS).models["proposed_best"] is MODELS["perfect"]


def test_select_best_fold_keeps_only_its_rows():
    actual = select_best_fold("best", EVALUATION, "half")
    assert (actual.label.tolist(), actual.group.tolist(), actual.fold.tolist()) == ([2, 1], [0, 1], [0, 0])
    np.testing.assert_array_equal(actual.models["proposed_best"].score, SCORES[2:])


def test_convert_to_binary_scores_positive_class_against_rest():
    actual = convert_to_binary("merged", EVALUATION, "half", classes=["other", "b"])
    prediction = actual.models["proposed_merged"]
    assert (actual.task, actual.label.tolist()) == ("binary", [0, 1, 0, 1])
    assert prediction.predicted.tolist() == [1, 0, 0, 1]
    np.testing.assert_array_equal(prediction.score, SCORES[:, 1])


def test_drop_missing_alternatives_keeps_only_evaluated_ones():
    deviations = [Deviation("assumed", "first", "best"), Deviation("assumed", "second", "longer")]
    actual = drop_missing_alternatives(deviations, [select_best_model("best", EVALUATION, MODELS)])
    assert actual == [deviations[0], Deviation("assumed", "second")]
