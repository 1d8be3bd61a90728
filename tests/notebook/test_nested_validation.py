from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import nested_validation
from derm_utils.records.record import METRIC_COLUMNS, Record


@pytest.fixture
def messages(monkeypatch):
    messages = []
    monkeypatch.setattr(nested_validation, "show_markdown", messages.append)
    return messages


def make_record(*aucs, tables=None):
    """Each of `aucs` is (protocol, model, value), with an interval of ± 0.05."""
    rows = [("clinic", "binary", protocol, model, "auc", auc, auc - 0.05, auc + 0.05) for protocol, model, auc in aucs]
    evaluations = [SimpleNamespace(dataset="clinic", protocol=row[0], models={}, label=np.zeros(10)) for row in aucs]
    metrics = pd.DataFrame(rows, columns=METRIC_COLUMNS)
    return Record("chapter", "clinic", "laptop", False, [], {}, evaluations, metrics, tables or {})


@pytest.mark.parametrize(("holdout_auc", "expected"), [(0.84, "outside"), (0.86, "inside"), (0.96, "outside")])
def test_format_validation_summary_compares_holdout_with_interval(holdout_auc, expected):
    record = make_record(("strict", "proposed", 0.9), ("holdout", "proposed", holdout_auc))
    assert f"{expected} that interval" in nested_validation.format_validation_summary(record)


@pytest.mark.parametrize(
    ("border_auc", "expected"), [(0.54, "not clearly better"), (0.69, "less than half"), (0.71, "at least half")]
)
def test_show_border_check_grades_shortcut(border_auc, expected, messages):
    nested_validation.show_border_check(make_record(("strict", "proposed", 0.9), ("strict", "border", border_auc)))
    assert expected in messages[0]


@pytest.mark.parametrize(("gain_low", "expected"), [(0.001, "would probably help"), (-0.001, "does not show")])
def test_show_sample_size_curve_requires_positive_interval(gain_low, expected, messages, monkeypatch):
    monkeypatch.setattr(nested_validation, "show_figure", lambda *arguments, **options: None)
    curve = pd.DataFrame({"images": [100, 200]}).assign(
        value=0.8, ci_low=0.7, ci_high=0.9, gain=0.02, gain_low=[np.nan, gain_low], gain_high=0.04
    )
    nested_validation.show_sample_size_curve(make_record(tables={"learning_curve": curve}))
    assert expected in messages[0]
