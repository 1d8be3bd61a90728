"""The report sections of the feature-selection chapters, on hand-made tables."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import feature_searches, published_values, selected_features, task_results, toy_searches
from derm_utils.notebook.task_results import TaskResult, create_task_axes, split_by_task
from derm_utils.records.record import Evaluation, Record

RECORD = Record("chapter", "toy", "demo", False, [], {"hardware": {"gpu": None, "cores": 2}}, [], None, {})


@pytest.fixture
def shown_tables(monkeypatch):
    """The tables passed to `show_table`."""
    tables = []
    for module in (published_values, selected_features, feature_searches, toy_searches):
        monkeypatch.setattr(module, "show_table", lambda table, caption, **_: tables.append(table))
    return tables


def make_evaluation(task, classes, label):
    indices = np.arange(len(label))
    return Evaluation("toy", task, "strict", classes, np.array(label), indices, indices * 0, models={})


def make_result(title="toy", dataset="toy", **tables):
    return TaskResult(title, dataset, {}, {name: pd.DataFrame(columns) for name, columns in tables.items()}, RECORD)


def make_claims(model, **values):
    columns = {"metric": list(values), "value": list(values.values())}
    return pd.DataFrame({"dataset": "toy", "task": "binary", "model": model} | columns)


def test_split_by_task_separates_tables_and_evaluations():
    evaluations = [make_evaluation("binary", ["a", "b"], [0, 1]), make_evaluation("multiclass", ["a", "b", "c"], [2])]
    table = pd.DataFrame({"task": ["multiclass", "binary"], "value": [3, 2]})
    results = split_by_task([Record("chapter", "toy", "demo", True, [], {}, evaluations, table, {"sizes": table})])
    assert [result.title for result in results] == ["toy", "toy, 3 classes"]
    assert [result.tables["sizes"]["value"].tolist() for result in results] == [[2], [3]]
    assert [result.evaluations["strict"].task for result in results] == ["binary", "multiclass"]


def test_create_task_axes_removes_unused_axes():
    create_task_axes([make_result(title) for title in "abc"])
    actual = [ax.get_title() for ax in plt.gcf().axes]
    plt.close()
    assert actual == ["a", "b", "c"]


def test_planted_comparison_counts_strict_wins(shown_tables):
    columns = {"selector": ["mine", "random_search"] * 2, "seed": [0, 0, 1, 1], "cost": [0.1, 0.2, 0.3, 0.3]}
    toy_searches.show_planted_comparison(pd.DataFrame(columns).assign(signal=1, noise=0))
    assert shown_tables[0]["Beats random search"].to_dict() == {"mine": "1 of 2", "random_search": ""}


def test_planted_comparison_works_without_random_search(shown_tables):
    toy_searches.show_planted_comparison(pd.DataFrame({"selector": ["mine"]}).assign(seed=0, cost=1, signal=1, noise=0))
    assert shown_tables[0].shape == (1, 3)


def test_search_optimism_uses_strict_repeats_only(shown_tables):
    searches = {
        "protocol": ["strict", "strict", "all_rows"],
        "selector": "mine",
        "in_search": [0.9, 0.7, 0],
        "held_out": [0.6, 0.6, 0],
        "kept": [10, 20, 99],
    }
    feature_searches.show_search_optimism([make_result(searches=searches)])
    assert shown_tables[0].loc["toy", "mine"].tolist() == [pytest.approx(0.8), 0.6, 0, "15 (10 to 20)"]


def test_task_classes_reports_majority_prevalence(shown_tables):
    result = TaskResult("toy", "toy", {"strict": make_evaluation("binary", ["a", "b"], [0, 0, 0, 1])}, {}, RECORD)
    selected_features.show_task_classes([result], "")
    assert shown_tables[0].iloc[0].tolist() == ["toy", 4, "a 3, b 1", 0.75]


def test_inference_saving_includes_backbone_time(shown_tables):
    seconds = {"features": 1, "features_1000": 8, "search": 1, "fit_all": 4, "fit_mine": 1, "predict_all": 2}
    result = make_result(seconds=[seconds | {"predict_mine": 1}])
    selected_features.show_stage_times([result], "mine")
    assert shown_tables[0].iloc[0, -2:].tolist() == ["75.0%", "10.0%"]


def test_implied_prevalence_on_worked_case(shown_tables):
    claims = make_claims("mine", accuracy=0.8, sensitivity=0.5, specificity=0.9)
    published_values.show_implied_prevalence(claims, {"toy": 0.2})
    assert shown_tables[0].loc["toy"].tolist()[-2:] == pytest.approx([0.25, 0.2])


@pytest.mark.parametrize(("dataset", "expected"), [("toy", [["0.70 to 0.90", "0.60 to 0.80"]]), ("other", [])])
def test_published_ranges_match_by_dataset(dataset, expected, shown_tables):
    searches = pd.DataFrame({"in_search": [0.6, 0.8], "held_out": 0.5, "reduction": 0.5})
    result = make_result(dataset=dataset, searches=searches.assign(task="binary", protocol="strict", selector="mine"))
    published_values.show_published_ranges([result], make_claims("mine", accuracy_min=0.7, accuracy_max=0.9), "")
    assert [table.loc[0, ["Published accuracy", "Ours, in the search"]].tolist() for table in shown_tables] == expected


def test_split_by_task_takes_first_evaluation_and_skips_tables_without_task():
    evaluations = [make_evaluation("binary", ["a", "b"], label) for label in ([0, 1], [1])]
    metrics = pd.DataFrame({"task": ["binary"]})
    record = Record("chapter", "toy", "demo", True, [], {}, evaluations, metrics, {"other": pd.DataFrame({"a": [1]})})
    (result,) = split_by_task([record])
    assert result.evaluations["strict"] is evaluations[0]
    assert list(result.tables) == ["metrics"]


def test_readings_count_strict_wins_over_random_search(shown_tables):
    readings = {"reading": "mine", "cost": [0.1, 0.3], "random_cost": 0.3, "in_search": 0.5, "reduction": [0.2, 0.4]}
    feature_searches.show_readings([make_result(readings=readings)])
    assert shown_tables[0].loc["mine"].tolist() == [pytest.approx(0.2), 0.3, "1 of 2", 0.5, "30%"]


def test_section_without_its_table_shows_one_notice_for_each_record(shown_tables, monkeypatch):
    notices = []
    monkeypatch.setattr(task_results, "show_missing_result", notices.append)
    feature_searches.show_readings([make_result("two classes"), make_result("three classes")])
    assert (len(notices), shown_tables) == (1, [])


def test_alternatives_pair_each_model_with_its_control(shown_tables):
    values = {"proposed": 0.1, "baseline": 0.2, "proposed_longer": 0.3, "control_longer": 0.4, "proposed_best": 0.5}
    metrics = pd.DataFrame({"model": list(values), "value": list(values.values())})
    result = make_result(metrics=metrics.assign(protocol="paper", metric="auc", ci_low=0, ci_high=1))
    titles = {"longer": "Longer", "absent": "Absent", "best": "Best"}
    selected_features.show_alternatives([result], titles, "auc", controls=["baseline"])
    actual = shown_tables[0].set_index("Choice").map(lambda text: text[:3]).T.to_dict("list")
    assert actual == {"The main run": ["0.1", "0.2"], "Longer": ["0.3", "0.4"], "Best": ["0.5", ""]}
