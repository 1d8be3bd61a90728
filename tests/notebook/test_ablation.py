from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import ablation
from derm_utils.records.evaluation import apply_threshold, compute_metrics
from derm_utils.records.record import METRIC_COLUMNS, Evaluation

METRICS = [
    ("main", "binary", "strict", "base", "auc", 0.75, 0.7, 0.8),
    ("main", "binary", "strict", "final", "auc", 0.9, 0.85, 0.95),
    ("main", "binary", "strict", "final", "brier", 0.1, 0.05, 0.15),
    ("main", "multiclass", "strict", "final", "balanced_accuracy", 0.6, 0.5, 0.7),
    ("external", "binary", "strict", "final", "auc", 0.55, 0.5, 0.6),
]
RECORD = SimpleNamespace(dataset="main", metrics=pd.DataFrame(METRICS, columns=METRIC_COLUMNS))


@pytest.fixture(scope="module")
def table():
    models = {
        "base": apply_threshold(np.array([0.1, 0.6, 0.4, 0.9]), 0.5),  # AUC 0.75
        "final": apply_threshold(np.array([0.1, 0.2, 0.8, 0.9]), 0.5),  # AUC 1
    }
    labels = np.array([0, 0, 1, 1])
    evaluation = Evaluation("main", "binary", "strict", ["a", "b"], labels, np.arange(4), np.zeros(4), models)
    return ablation.build_ablation_table([("base", "Base", 0.7, None), ("final", "Final", 0.8, "base")], evaluation)


def test_ablation_table_has_gain_over_baseline(table):
    np.testing.assert_allclose(table["gain"], [np.nan, 0.25])


def test_largest_gain_names_its_stage(table):
    assert "*Final*" in ablation.format_largest_gain(table)


def test_shown_ablation_table_excludes_external_datasets(table, monkeypatch):
    shown = []
    monkeypatch.setattr(ablation, "show_table", lambda table, caption: shown.append(table))
    ablation.show_ablation_table(RECORD, table, "")
    assert shown[0]["Test AUC"].tolist() == [0.75, 0.9]
    assert shown[0]["Multiclass balanced accuracy"].tolist() == ["", "0.600"]


def test_target_table_prefers_cross_validated_model():
    targets = [("main", "binary", "auc", 0.8, ""), ("main", "binary", "brier", 0.2, "")]
    actual = ablation.build_target_table(targets, [RECORD], "final", "base", "Base", cross_validated_model="base")
    assert actual["Dataset"].tolist() == ["main, cross-validated", "main"]
    assert actual["Target"].tolist() == ["0.8: missed", "0.2: met"]


def test_fold_metrics_list_each_fold_and_the_pooled_estimate(monkeypatch):
    shown = []
    monkeypatch.setattr(ablation, "show_table", lambda table, caption: shown.append(table))
    models = {"final": apply_threshold(np.array([0.1, 0.9, 0.6, 0.4]), 0.5)}
    folds = np.repeat([0, 1], 2)
    evaluation = Evaluation("main", "binary", "strict", ["a", "b"], np.tile([0, 1], 2), np.arange(4), folds, models)
    record = SimpleNamespace(dataset="main", evaluations=[evaluation], metrics=compute_metrics([evaluation], 0))
    ablation.show_fold_metrics(record, "final")
    assert shown[0]["Fold"].tolist() == ["1", "2", "Pooled"]
    assert [text[:5] for text in shown[0]["auc"]] == ["1.000", "0.000", "0.500"]


def test_target_table_respects_direction_of_metric():
    targets = [
        ("main", "binary", "auc", 0.95, ""),
        ("main", "binary", "brier", 0.2, ""),
        ("unrecorded", "binary", "auc", 0.5, ""),
    ]
    actual = ablation.build_target_table(targets, [RECORD], "final", "base", "Base")
    assert actual["Target"].tolist() == ["0.95: missed", "0.2: met"]
    assert actual["Base"].tolist() == ["0.750", ""]
