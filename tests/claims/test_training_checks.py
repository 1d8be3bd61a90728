import pandas as pd
import pytest

from derm_utils.claims.training_checks import check_adversarial_training, check_tuner


@pytest.mark.parametrize(
    ("aucs", "final_error", "expected"),
    [
        ([0.81, 0.9, 0.805], 0.8, [True, True, True, True]),
        ([0.81, 0.9, 0.76], 0.8, [True, False, True, True]),
        ([0.81, 0.82], 2.4, [False, True, True, False]),
        ([0.81, 0.82], float("nan"), [False, True, True, False]),
        ([0.81], 0.8, [True, False, True, True]),
        ([0.5, 0.5], 1.0, [True, True, False, False]),
    ],
)
def test_check_adversarial_training_on_worked_cases(aucs, final_error, expected):
    history = pd.DataFrame({"validation_auc": aucs, "reconstruction_error": [0.9] * (len(aucs) - 1) + [final_error]})
    assert [check.passed for check in check_adversarial_training([history, history])] == expected


@pytest.mark.parametrize(
    ("search_auc", "chosen_auc", "expected"), [(0.9, 0.7, [True, False]), (0.5, 0.8, [False, True])]
)
def test_check_tuner_on_worked_cases(search_auc, chosen_auc, expected):
    winners = pd.DataFrame({"tuner": ["A", "Random"], "validation": [search_auc, 0.5], "test": [0, 1]})
    actual = check_tuner("A", winners, chosen_auc, random_auc=0.75, models=["untuned"])
    assert [(check.passed, check.models) for check in actual] == [(passed, ["untuned"]) for passed in expected]
