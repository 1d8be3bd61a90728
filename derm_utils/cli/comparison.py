"""Compare models that were scored on the same cases."""

import math
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

lazy import matplotlib.pyplot as plt

from derm_utils.cli.score_table import ScoreTable
from derm_utils.core.files import write_atomically
from derm_utils.stats.bootstrap import metric_intervals
from derm_utils.stats.metrics import COUNT_METRICS, Scorer, are_probabilities, compute_auc
from derm_utils.stats.significance import delong_difference_interval, delong_interval, delong_test, holm
lazy from derm_utils.cli.benchmark import Benchmark
lazy from derm_utils.plots.charts import precision_recall, roc, use_style

METRICS = ("accuracy", "sensitivity", "specificity", "precision", "f1", "mcc", "pr_auc", "brier", "ece")
DEFAULT_THRESHOLD = 0.5


def _evaluate_model(table: ScoreTable, name: str, threshold: float | None, intervals: bool) -> dict[str, Any]:
    score = table.scores[name]
    predicted = table.decisions.get(name) if threshold is None else None
    has_decisions = predicted is not None
    if predicted is None:
        if threshold is None and are_probabilities(score):
            threshold = DEFAULT_THRESHOLD
        has_decisions = threshold is not None
        predicted = score >= (math.inf if threshold is None else threshold)
    defined_metrics = [metric for metric in METRICS if has_decisions or metric not in COUNT_METRICS]
    auc, low, high = delong_interval(table.label, table.get_ranking_scores()[name], table.group)
    model: dict[str, Any] = {"auc": auc, "delong_ci": [low, high], "threshold": threshold}
    model |= dict.fromkeys(METRICS, math.nan) | Scorer(table.label, score, predicted).compute(defined_metrics)
    if intervals:
        bounds = metric_intervals(table.label, score, predicted, table.group, metrics=defined_metrics).reindex(METRICS)
        model["bootstrap_ci"] = dict(zip(METRICS, bounds[["ci_low", "ci_high"]].to_numpy().tolist(), strict=True))
    return model


def _test_pairs(table: ScoreTable, pairs: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    scores = table.get_ranking_scores()
    tests: list[dict[str, Any]] = []
    for a, b in pairs:
        arguments = (table.label, scores[a], scores[b], table.group)
        interval = list(delong_difference_interval(*arguments))
        tests.append({"a": a, "b": b, **delong_test(*arguments)._asdict(), "difference_ci": interval})
    adjusted_p_values = holm([test["p"] for test in tests]).tolist()
    return [test | {"p_holm": p} for test, p in zip(tests, adjusted_p_values, strict=True)]


def compare_models(
    table: ScoreTable,
    threshold: float | None = None,
    intervals: bool = False,
    pairs: Sequence[tuple[str, str]] | None = None,
) -> dict[str, Any]:
    """Return the metrics of each model in `table` and DeLong's test of `pairs`, as `derm compare --json` prints.

    `threshold` defaults to the table's decisions, or to DEFAULT_THRESHOLD for probabilities. `intervals` adds bootstrap
    intervals for METRICS. `pairs` of model names defaults to all pairs.
    """
    return {
        "cases": len(table.label),
        "positives": int(table.label.sum()),
        "positive_labels": table.positive_labels,
        "negative_labels": table.negative_labels,
        "group_column": table.group_column,
        "groups": len(table.label) if table.group is None else int(table.group.max()) + 1,
        "ignored_columns": table.ignored_columns,
        "notes": table.notes,
        "models": {
            name: _evaluate_model(table, name, threshold=threshold, intervals=intervals) for name in table.scores
        },
        "pairs": _test_pairs(table, list(combinations(table.scores, 2)) if pairs is None else pairs),
    }


def compare_with_benchmark(
    table: ScoreTable, benchmark: Benchmark, threshold: float | None = None, intervals: bool = False
) -> dict[str, Any]:
    """`compare_models` for a `table` that ends with the methods of `benchmark`. No two of those are tested.

    `threshold` and `intervals` are as for `compare_models`.
    """
    titles = benchmark.get_titles()
    pairs = [(a, b) for a, b in combinations(table.scores, 2) if a not in titles]
    result = compare_models(table, threshold, intervals, pairs)
    for name, model in result["models"].items():
        model["title"] = titles.get(name, name)
        model["recorded"] = name in titles
        model["pooled_auc"] = compute_auc(table.label, table.scores[name])
    record = benchmark.record
    return result | {
        "scoreboard": {"dataset": record.dataset, "profile": record.profile, "date": record.provenance["date"][:10]}
    }


def save_curves(table: ScoreTable, result: dict[str, Any], path: Path) -> None:
    """Save the ROC and precision-recall curves of the models in `table` to `path`. `result` gives their titles."""
    titles = {name: model.get("title", name) for name, model in result["models"].items()}
    if len(set(titles.values())) < len(titles):
        titles = {name: name for name in titles}
    plt.switch_backend("agg")
    use_style()
    figure, axes = plt.subplots(1, 2, figsize=(13, 6))
    for ax, plot_curves, scores in zip(
        axes, (roc, precision_recall), (table.get_ranking_scores(), table.scores), strict=True
    ):
        plot_curves(table.label, {titles[name]: score for name, score in scores.items()}, bands=False, ax=ax)
    with write_atomically(path) as temporary:
        figure.savefig(temporary)
    plt.close(figure)
