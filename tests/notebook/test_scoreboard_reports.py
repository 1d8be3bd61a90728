from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import classifiers, scoreboard
from derm_utils.records.evaluation import apply_threshold, compute_metrics
from derm_utils.records.record import Evaluation, Record


@pytest.fixture(scope="module")
def record():
    """Two folds. Model a is perfect within each fold, b is constant, and so are a's control and the baseline."""
    labels = np.arange(40) % 2
    folds = np.arange(40) // 20
    constant = apply_threshold(np.full(40, 0.5), 0.5)
    perfect = apply_threshold(0.1 * labels + 0.5 * folds, 0.5)
    models = {"baseline": constant, "a": perfect, "a_control": constant, "b": constant}
    evaluation = Evaluation("toy", "binary", "strict", ["no", "yes"], labels, np.arange(40), folds, models)
    methods = pd.DataFrame(
        {"model": ["baseline", "a", "b"], "title": ["Probe", "A", "B"], "is_paper": [False, True, True]}
    )
    tables = {"entries": methods.assign(network="net", image_size=64, control="no idea")}
    provenance = {"seed": 0, "data": {"toy": {"fingerprint": "abc"}}}
    metrics = compute_metrics([evaluation], seed=0, metrics=["auc"])
    return Record("chapter", "toy", "demo", True, [], provenance, [evaluation], metrics, tables)


def test_compute_method_gains_ranks_within_folds(record):
    actual = scoreboard.compute_method_gains(record, "baseline")
    assert actual["value"].to_dict() == pytest.approx({"A": 0.5, "B": 0})


def test_compute_method_gains_omits_methods_without_baseline(record):
    assert scoreboard.compute_method_gains(record, "{}_control").index.tolist() == ["A"]


@pytest.mark.parametrize(("sign", "expected"), [(1, "better"), (-1, "none")])
def test_format_significant_methods_filters_by_sign_and_p_value(sign, expected):
    gains = pd.DataFrame({"value": [0.1, 0.2, -0.1], "p_holm": [0.04, 0.06, 0.06]}, ["better", "unclear", "worse"])
    assert classifiers.format_significant_methods(gains, sign) == expected


def test_show_control_comparison_accepts_methods_without_probes(record, monkeypatch):
    tables = []
    monkeypatch.setattr(scoreboard, "show_table", lambda table, caption, **_: tables.append(table))
    scoreboard.show_control_comparison(record, "baseline")
    assert tables[0]["Gain over its own probe"].to_dict() == {"A": ""}


@pytest.mark.parametrize(
    ("seed", "fingerprint", "case_count", "expected"),
    [(0, "abc", 20, True), (1, "abc", 20, False), (0, "other", 20, False), (0, "abc", 40, False)],
)
def test_find_evaluation_on_same_folds_requires_same_seed_data_and_labels(
    record, seed, fingerprint, case_count, expected
):
    evaluation = replace(record.evaluations[0], label=np.arange(case_count) % 2, fold=np.zeros(case_count, int))
    provenance = {"seed": seed, "data": {"toy": {"fingerprint": fingerprint}}}
    other = replace(record, evaluations=[evaluation], provenance=provenance)
    assert (scoreboard.find_evaluation_on_same_folds(record, other, "a") is evaluation) == expected


def test_find_evaluation_on_same_folds_accepts_cross_validation(record):
    assert scoreboard.find_evaluation_on_same_folds(record, record, "a") is record.evaluations[0]


def test_show_leading_method_names_highest_auc(record, monkeypatch):
    texts = []
    monkeypatch.setattr(scoreboard, "show_markdown", texts.append)
    scoreboard.show_leading_method(record, "baseline")
    assert texts[0].startswith("**A leads**, with AUC 1.000")
