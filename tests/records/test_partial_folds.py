from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from derm_utils.records.partial_folds import pool_partial_folds, select_shared_folds
from derm_utils.records.record import Record

DATASET = SimpleNamespace(
    name="toy",
    task="binary",
    classes=["no", "yes"],
    labels=np.tile([0, 0, 1, 1], 2),
    groups=np.arange(8),
    cases=pd.DataFrame({"image": list("abcdefgh")}),
)
PERFECT = np.array([0.1, 0.2, 0.8, 0.9])
SCORES = [{"both": PERFECT, "first": np.array([0.1, 0.3, 0.2, 0.4])}, {"both": PERFECT[::-1]}]


@pytest.fixture
def record():
    evaluations = pool_partial_folds(DATASET, "strict", np.split(np.arange(8), 2), SCORES)
    return Record("chapter", "toy", "demo", True, [], {}, evaluations, pd.DataFrame(), {})


def test_pool_partial_folds_groups_models_by_fold_count(record):
    actual = [(list(evaluation.models), evaluation.fold.tolist()) for evaluation in record.evaluations]
    assert actual == [(["both"], [0, 0, 0, 0, 1, 1, 1, 1]), (["first"], [0, 0, 0, 0])]


def test_select_shared_folds_leaves_out_later_folds(record):
    metrics = select_shared_folds(record, "strict", ["both", "first"], ["auc"]).metrics
    assert metrics.set_index("model")["value"].to_dict() == {"both": 1, "first": 0.75}


def test_select_shared_folds_keeps_a_record_whose_models_share_an_evaluation(record):
    assert select_shared_folds(record, "strict", ["both"], ["auc"]) is record
