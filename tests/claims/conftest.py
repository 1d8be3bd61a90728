import numpy as np
import pandas as pd
import pytest

from derm_utils.records.conditions import ValidityCheck, build_condition_tables
from derm_utils.records.record import METRIC_COLUMNS, Evaluation, Prediction, Record

PASSED = ValidityCheck("beats random search", True, "0.9 against 0.8")
CLAIMS = "paper,dataset,task,model,metric,value,where,headline\ntoy,ph2,binary,theirs,auc,0.95,Table 1,lead\n"
PAPER = """title = "A <b>toy</b>"
url = "https://example.org/toy"
[[gain]]
description = "selection against none"
dataset = "ph2"
metric = "accuracy"
value = 0.1
where = "Table 2"
lead = true
"""


@pytest.fixture
def results_directory(book):
    directory = book / "book" / "results"
    (directory / "toy").mkdir(parents=True)
    (directory / "claims.csv").write_text(CLAIMS)
    (directory / "test_sets.csv").write_text("paper,dataset,positives,negatives,folds,only_models,basis\n")
    (directory / "toy" / "paper.toml").write_text(PAPER)
    return directory


def make_record(estimates=(), evaluations=(), deviations=(), checks=(PASSED,)):
    """A record of the toy chapter. Each of `estimates` is (model, metric, value, ci_low, ci_high) under `paper`."""
    return Record(
        chapter="toy",
        dataset="ph2",
        profile="laptop",
        drawn=False,
        departures=[deviation.description for deviation in deviations],
        provenance={"auc_pooling": "ranks_within_folds"},
        evaluations=list(evaluations),
        metrics=pd.DataFrame([("ph2", "binary", "paper", *row) for row in estimates], columns=METRIC_COLUMNS),
        tables=build_condition_tables(deviations, checks),
    )


def make_evaluation(error_rows, case_count=1000, fold_count=1, protocol="strict", prevalence=0.5):
    """An evaluation in which each model of `error_rows` is wrong on exactly those rows."""
    label = (np.arange(case_count) % 10 < 10 * prevalence).astype(int)
    models = {}
    for name, rows in error_rows.items():
        predicted = np.where(np.isin(np.arange(case_count), rows), 1 - label, label)
        models[name] = Prediction(predicted.astype(np.float32), predicted)
    fold = np.arange(case_count) * fold_count // case_count
    return Evaluation("ph2", "binary", protocol, ["no", "yes"], label, np.arange(case_count), fold, models)
