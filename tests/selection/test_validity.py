import numpy as np
import pandas as pd
import pytest

from derm_utils.selection.fine_tuning import FineTuningResult
from derm_utils.selection.study import Trial
from derm_utils.selection.validity import check_fine_tuning, check_search


def make_trial(**fields):
    return Trial("strict", 0, train_indices=None, test_indices=None, features=None, **fields)


# With three values, the one-sided 5% limit of t is 2.92. The first two cases have t = 3.46 and t = 2.60.
@pytest.mark.parametrize(
    ("advantages", "expected"),
    [([1, 2, 3], True), ([0.5, 1.5, 2.5], False), ([-1, -2, -3], False), ([0, 0, 0], False), ([1, 1, 1], True)],
)
def test_search_check_needs_significantly_lower_cost(advantages, expected):
    trials = [
        make_trial(search_results={"mine": {"curve": [9, 5 - advantage]}, "random_search": {"curve": [6, 5]}})
        for advantage in advantages
    ]
    assert check_search(trials, "mine", class_count=2).passed is expected


@pytest.mark.parametrize(
    ("losses", "aucs", "expected"),
    [([0.7, 0.3], [0.5, 0.8], True), ([0.7, 0.8], [0.5, 0.8], False), ([0.7, 0.3], [0.8, 0.5], False)],
    ids=["learns", "diverges", "ends_at_chance"],
)
def test_fine_tuning_check_uses_last_epoch(losses, aucs, expected):
    histories = [pd.DataFrame({"train_loss": losses, "validation_auc": np.add(aucs, shift)}) for shift in (-0.01, 0.01)]
    trials = [make_trial(fine_tuning=FineTuningResult(None, history, best_epoch=1)) for history in histories]
    assert check_fine_tuning(trials, class_count=2).passed is expected
