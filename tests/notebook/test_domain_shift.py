from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils.notebook import domain_shift
from derm_utils.records.evaluation import apply_threshold
from derm_utils.records.record import METRIC_COLUMNS, Evaluation


def make_evaluation(dataset, labels, score):
    count = len(labels)
    models = {"final": apply_threshold(np.full(count, score), 0.5)}
    return Evaluation(
        dataset, "binary", "strict", ["a", "b"], np.array(labels), np.arange(count), np.zeros(count), models
    )


def test_external_validation_compares_prevalence_with_mean_probability(monkeypatch):
    shown = []
    monkeypatch.setattr(domain_shift, "show_table", lambda table, caption, source: shown.append(table))
    monkeypatch.setattr(domain_shift, "show_figure", lambda caption, source: plt.close())
    evaluations = [make_evaluation("main", [0, 0, 0, 1], 0.25), make_evaluation("external", [0, 1], 0.75)]
    metrics = [
        (dataset, "binary", "strict", "final", metric, 0.5, 0.4, 0.6)
        for dataset in ("main", "external")
        for metric in ("auc", "sensitivity", "specificity")
    ]
    record = SimpleNamespace(
        dataset="main", evaluations=evaluations, metrics=pd.DataFrame(metrics, columns=METRIC_COLUMNS)
    )
    domain_shift.show_external_validation(record, "final", pd.DataFrame({"dataset": ["external"], "removed": [3]}))
    actual = shown[0][["Images", "Removed", "Prevalence", "Mean probability"]]
    assert actual.to_numpy().tolist() == [[4, 0, 0.25, 0.25], [2, 3, 0.5, 0.75]]
