import numpy as np
import pandas as pd

from derm_utils.data.dataset import Dataset
from derm_utils.records.diagnoses import pool_task_predictions
from derm_utils.records.evaluation import apply_threshold
from derm_utils.records.record import Prediction

CASES = pd.DataFrame({"image": list("abcd"), "diagnosis": ["nv", "mel", "bcc", "mel"], "label": [0, 1, 0, 1]})
DATASET = Dataset("clinic", "binary", ("other", "mel"), CASES.assign(group=range(4)), None, np.empty(4))
TEST_SETS = [np.array([2, 3]), np.array([0, 1])]
BINARY = [apply_threshold(np.array([0.2, 0.4]), threshold) for threshold in (0.3, 0.1)]
MULTICLASS = Prediction(np.eye(3)[:2], np.arange(2))


def test_pooled_folds_keep_their_thresholds_and_labels():
    results = [{"binary": prediction, "multiclass": MULTICLASS} for prediction in BINARY]
    binary, multiclass = pool_task_predictions(DATASET, "final", TEST_SETS, results)
    assert binary.models["final"].predicted.tolist() == [0, 1, 1, 1]
    assert binary.fold.tolist() == [0, 0, 1, 1]
    assert [multiclass.classes[label] for label in multiclass.label] == ["bcc", "mel", "nv", "mel"]


def test_pooled_folds_omit_a_task_that_one_fold_lacks():
    results = [{"binary": BINARY[0], "multiclass": MULTICLASS}, {"binary": BINARY[1], "multiclass": None}]
    assert [evaluation.task for evaluation in pool_task_predictions(DATASET, "final", TEST_SETS, results)] == ["binary"]
