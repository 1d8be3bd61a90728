import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import verdicts as verdict_tables

CLAIMS = pd.DataFrame(
    {
        "dataset": "main",
        "task": "binary",
        "model": "proposed",
        "where": "Table 1",
        "metric": ["auc", "f1"],
        "published": [0.9, 0.8],
        "verdict": ["reproduced", "not attempted"],
        "value": [0.91, np.nan],
        "ci_low": [0.85, np.nan],
        "ci_high": [0.95, np.nan],
    }
)


@pytest.fixture
def shown(monkeypatch):
    outputs = {}
    monkeypatch.setattr(verdict_tables, "show_markdown", lambda text: outputs.update(text=text))
    monkeypatch.setattr(verdict_tables, "show_table", lambda table, text: outputs.update(table=table, caption=text))
    return outputs


def test_build_verdict_table_leaves_missing_estimate_blank():
    expected = [["AUC", "reproduced", "0.900", "0.910 (0.850 to 0.950)"], ["F1", "not attempted", "0.800", ""]]
    assert verdict_tables.build_verdict_table(CLAIMS).to_numpy().tolist() == expected


def test_build_verdict_table_distinguishes_tasks():
    actual = verdict_tables.build_verdict_table(CLAIMS.assign(task=["binary", "multiclass"]))
    assert actual["Dataset"].tolist() == ["main", "main, multiclass"]


def test_build_verdict_table_includes_details():
    actual = verdict_tables.build_verdict_table(CLAIMS, ["dataset", "where"])
    assert actual.iloc[0, :2].to_dict() == {"Dataset": "main", "Where": "Table 1"}


def test_published_values_star_only_misses(shown):
    rows = [("m", "auc", 0.91, 0.9, "reproduced"), ("m", "f1", 0.5, 0.8, "inconclusive")]
    verdicts = pd.DataFrame(rows, columns=["model", "metric", "value", "published", "verdict"])
    verdict_tables.show_published_values(verdicts, ["f1", "auc"])
    assert shown["table"].loc["m"].tolist() == ["0.500 [0.800] *", "0.910 [0.900]"]
    assert shown["text"].startswith("1 of the 2 published values are reproduced, among them 1 of the 1 AUCs")
    assert "whose verdict is inconclusive" in shown["caption"]
