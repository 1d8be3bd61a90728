import pandas as pd
import pytest

from derm_utils.notebook import data_leakage
from derm_utils.records.record import Record


@pytest.fixture
def tables(monkeypatch):
    tables = []
    monkeypatch.setattr(data_leakage, "show_table", lambda table, caption, source: tables.append(table))
    return tables


@pytest.fixture
def record():
    rows = [
        ("split", "whole set", "auc", True, 0.1),
        ("split", "whole set", "f1", False, 0.2),
        ("balance", "whole set", "f1", True, 0.3),
        ("balance", "small studies", "f1", True, 0.4),
        ("split", "small studies", "auc", True, 0.5),
    ]
    table = pd.DataFrame(rows, columns=["mistake", "scale", "metric", "is_headline", "value"])
    table = table.assign(honest=0.4, mistaken=0.4 + table["value"], ci_low=0.0, ci_high=1.0)
    return Record("chapter", "toy", "demo", True, [], {}, [], pd.DataFrame(), {"inflation": table})


def test_show_inflation_summary_aligns_scales_by_mistake(record, tables):
    data_leakage.show_inflation_summary(record, "Caption.")
    assert tables[0]["Inflation"].str[:3].to_dict() == {"split": "0.1", "balance": "0.3"}
    assert tables[0]["Inflation in small studies"].str[:3].to_dict() == {"split": "0.5", "balance": "0.4"}


def test_show_inflation_table_filters_mistakes_and_metrics(record, tables):
    data_leakage.show_inflation_table(record, ["split"], ["auc"])
    assert tables[0]["With it"].tolist() == pytest.approx([0.5, 0.9])
