from dataclasses import replace

import pandas as pd
import pytest

from derm_utils.claims.audit.published import audit_claims
from derm_utils.claims.headlines import compute_headline_verdicts, get_lead_claims
from derm_utils.claims.verdicts import compare_with_published
from derm_utils.plots.lead_figure import get_lead_figure_path
from derm_utils.records.storage import recorded_run
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    return compute_headline_verdicts()


def test_headline_verdicts_cover_every_claim_with_reasons(table):
    assert len(table) == pd.read_csv(ROOT / "book" / "results" / "claims.csv")["headline"].count()
    is_open = table["verdict"].isin(["inconclusive", "not attempted"])
    assert (table["reason"][is_open] != "").all()
    assert table["command"].str.startswith("derm run").equals(is_open)
    verdict = table.set_index(["paper", "dataset", "where", "metric"])["verdict"]
    # Accuracy 0.9722 lies below both sensitivity 0.9845 and specificity 0.9824. The AUC has no part in that.
    assert verdict["aquila", "isic2016", "Abstract", "accuracy"] == "inconsistent as published"
    assert verdict["aquila", "isic2016", "Abstract", "auc"] != "inconsistent as published"
    assert verdict["aquila", "isic2016", "Table 4", "accuracy"] != "inconsistent as published"
    assert table["value"].isna().equals(table["verdict"] == "not attempted")
    assert "inconsistent as published" not in set(table.query("paper == 'stacking'")["verdict"])


def test_headline_verdicts_use_the_papers_training_dataset_for_an_external_test(table):
    query = "dataset == 'ph2' and metric == 'auc'"
    metrics = recorded_run("ssgan", "isic2020").metrics.query("protocol == 'paper' and model == 'proposed'")
    expected = metrics.query(query)["value"].item()
    assert table.query(f"paper == 'ssgan' and {query}")["value"].item() == expected


@pytest.mark.parametrize(
    ("training_dataset", "expected"),
    [("isic2020", {"isic2020", "ph2"}), ("ham10000", set()), ("ph2", set())],
)
def test_compare_with_published_skips_claims_with_another_training_dataset(training_dataset, expected):
    record = replace(recorded_run("ssgan", "isic2020"), dataset=training_dataset)  # has metrics on isic2020 and ph2
    assert set(compare_with_published(record)["dataset"]) == expected


def test_headline_verdicts_do_not_audit_a_dataset_without_published_class_counts(table):
    # BioSkinNet states 1,145 ISIC 2016 images and no class counts. Its values fit a balanced test set.
    assert {result.dataset for result in audit_claims("bioskinnet")} == {"ph2"}
    verdicts = table.query("paper == 'bioskinnet' and dataset == 'isic2016'")["verdict"]
    assert len(verdicts) == 3
    assert "inconsistent as published" not in set(verdicts)


def test_lead_claims_match_records():
    leads = get_lead_claims()
    assert leads.groupby("paper")["protocol"].agg(sorted).tolist() == [["paper", "strict"]] * leads["paper"].nunique()
    values = recorded_run("ssgan", "ham10000").metrics.set_index(["dataset", "protocol", "model", "metric"])["value"]
    strict = leads.query("paper == 'ssgan' and protocol == 'strict'")
    assert strict[["published", "value"]].to_numpy().tolist() == [
        [0.902, values["ham10000", "strict", "proposed", "auc"]]
    ]


def test_lead_figure_shows_current_records():
    assert get_lead_claims().round(3).to_csv(index=False, lineterminator=";") in get_lead_figure_path().read_text(
        "utf-8"
    )
