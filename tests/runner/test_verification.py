"""Repeating a record, and comparing its metrics."""

from dataclasses import replace

import numpy as np
import pytest

from derm_utils.core.cells import load_settings
from derm_utils.records.evaluation import compute_metrics
from derm_utils.records.storage import RECORD_NAME, load_recorded_runs, recorded_run, save_record
from derm_utils.runner import verification
from derm_utils.runner.execution import check_parameters
from derm_utils.runner.verification import build_rerun_parameters, compare_metrics, list_changed_datasets


def test_compare_metrics_requires_each_metric_within_its_tolerance():
    record = recorded_run("data", "ham10000")
    metrics = record.metrics.query("model == 'linear_probe'").set_index("metric", drop=False).rename_axis(None)
    names = ["auc", "f1", "accuracy", "npv", "mcc", "fdr"]
    before = metrics.loc[names].assign(value=[0.8, 0.5, 0.5, np.nan, 0.5, np.nan], ci_low=np.nan, ci_high=np.nan)
    after = before[:5].assign(value=[0.825, 0.525, 0.535, np.nan, np.nan])
    table = compare_metrics(replace(record, metrics=before), replace(record, metrics=after))
    assert table["agrees"].tolist() == [False, True, False, True, False, False]


@pytest.mark.parametrize(
    ("value", "has_same_images", "expected"),
    [(0.85, True, True), (0.86, True, False), (0.89, False, True), (0.91, False, False)],
)
def test_compare_metrics_accepts_values_within_the_intervals(value, has_same_images, expected):
    record = recorded_run("data", "ham10000")
    row = record.metrics.query("metric == 'auc'").head(1)
    recorded = replace(record, metrics=row.assign(value=0.8, ci_low=0.75, ci_high=0.85))
    repeated = replace(record, metrics=row.assign(value=value, ci_low=value - 0.05, ci_high=value + 0.05))
    if not has_same_images:
        repeated = replace(repeated, provenance={"data": {}})
    assert compare_metrics(recorded, repeated)["agrees"].tolist() == [expected]


def test_headline_metrics_are_the_proposed_models_published_scores():
    record = recorded_run("stacking", "kaggle_melanoma")
    actual = compare_metrics(record, record).query("is_headline")
    assert set(actual["model"]) == {"proposed"}
    assert set(actual["metric"]) == {"auc", "accuracy", "sensitivity", "specificity", "precision", "f1", "brier"}


def test_compare_metrics_pools_folds_as_the_record_did():
    record = recorded_run("bioskinnet", "isic2016")
    evaluation = record.evaluation("strict")
    evaluation = replace(evaluation, models={"proposed": evaluation.models["proposed"]})
    stored = record.metrics.query("protocol == 'strict' and model == 'proposed' and metric == 'auc'")
    ranked = replace(evaluation, pools_raw_scores=False)
    repeated = replace(record, evaluations=[ranked], metrics=compute_metrics([ranked], 0, ["auc"]))
    assert abs(repeated.metrics["value"].item() - stored["value"].item()) > 1e-6
    table = compare_metrics(replace(record, evaluations=[evaluation], metrics=stored), repeated)
    assert table["difference"].item() < 1e-9


@pytest.mark.slow
def test_committed_records_resolve_to_their_stored_settings():
    for record in load_recorded_runs():
        parameters = build_rerun_parameters(record, {})
        check_parameters(record.chapter, parameters)
        actual = load_settings(record.chapter, parameters).model_dump(mode="json")
        expected = record.provenance["parameters"] | {"report_on": "this_run"}
        assert {name: actual[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("recorded", "requested", "expected"),
    [("float32", "", "float32"), ("bfloat16", "", None), ("float32", "float16", None)],
)
def test_rerun_record_uses_float32_unless_user_chooses(recorded, requested, expected, tmp_path, monkeypatch):
    record = recorded_run("data", "ham10000")
    record.provenance["hardware"]["precision"] = recorded
    record.provenance["data"] = {}
    save_record(record, tmp_path / RECORD_NAME)
    environments = []
    monkeypatch.setenv("DERM_PRECISION", requested)
    monkeypatch.setattr(verification, "sync_before_run", lambda chapters: None)
    monkeypatch.setattr(verification, "execute_chapter", lambda environment, **_: environments.append(environment))
    verification.rerun_record(record, tmp_path)
    assert [environment.get("DERM_PRECISION") for environment in environments] == [expected]


def test_list_changed_datasets_detects_other_fingerprint():
    record = recorded_run("data", "ham10000")
    datasets = record.provenance["data"] | {"ph2": {"fingerprint": "other", "images": 200}}
    assert list_changed_datasets(record, replace(record, provenance={"data": datasets})) == ["ph2"]
