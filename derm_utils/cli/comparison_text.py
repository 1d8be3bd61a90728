"""Format the result of `compare_models` as JSON or as text."""

import json
import math
from collections.abc import Sequence
from typing import Any

from derm_utils.cli.comparison import METRICS
from derm_utils.core.formatting import format_estimate, format_number, format_p_value

MIN_RELIABLE_COUNT = 30
MAX_MODEL_COLUMNS = 10  # with more models, the metrics table has a row for each


def format_json(result: dict[str, Any]) -> str:
    """Return the `result` of `compare_models` as JSON, with null for NaN."""
    return json.dumps(_replace_nan_with_none(result), indent=2, allow_nan=False)


def format_text(result: dict[str, Any]) -> str:
    """Return the `result` of `compare_models` or `compare_with_benchmark` as aligned text tables."""
    sections = [
        _format_summary(result) + result["notes"],
        *(_format_ranking(result) if "scoreboard" in result else _format_models(result["models"])),
        _format_pairs(result),
        _list_warnings(result),
        [f"Wrote {result['figure']}"] if "figure" in result else [],
    ]
    return "\n\n".join("\n".join(map(_replace_control_characters, lines)) for lines in sections if lines)


def _format_threshold(model: dict[str, Any]) -> str:
    if model["threshold"] is not None:
        return f"{model['threshold']:g}"
    return "none" if math.isnan(model["accuracy"]) else "the run's"


def _format_models(models: dict[str, Any]) -> list[list[str]]:
    auc_rows = [[name, format_estimate(model["auc"], *model["delong_ci"])] for name, model in models.items()]
    metric_rows = [[metric, *(_format_metric(model, metric) for model in models.values())] for metric in METRICS]
    metric_table = [["metric", *models], ["threshold", *map(_format_threshold, models.values())], *metric_rows]
    return [
        _align_columns([["model", "AUC (95% DeLong interval)"], *auc_rows]),
        _align_columns(list(zip(*metric_table, strict=True)) if len(models) > MAX_MODEL_COLUMNS else metric_table),
    ]


def _format_ranking(result: dict[str, Any]) -> list[list[str]]:
    rows = [
        [
            model["title"],
            "recorded" if model["recorded"] else "yours",
            format_estimate(model["auc"], *model["delong_ci"]),
            format_number(model["pooled_auc"]),
            _format_metric(model, "pr_auc"),
            _format_metric(model, "brier"),
        ]
        for model in sorted(result["models"].values(), key=lambda model: -model["auc"])
    ]
    header = ["model", "source", "AUC (95% DeLong interval)", "pooled AUC", "pr_auc", "brier"]
    legend = [
        "The scoreboard of {dataset}, {profile} profile, was last recorded on {date}.".format(**result["scoreboard"]),
        "The AUC and the tests rank scores within each fold. The pooled AUC uses the scores as they are.",
    ]
    return [_align_columns([header, *rows]), legend]


def _format_pairs(result: dict[str, Any]) -> list[str]:
    titles = {name: model.get("title", name) for name, model in result["models"].items()}
    rows = [
        [
            titles[pair["a"]],
            titles[pair["b"]],
            format_number(pair["auc_a"] - pair["auc_b"], 4),
            format_number(pair["z"], 2),
            format_p_value(pair["p"]),
            format_p_value(pair["p_holm"]),
            " to ".join(format_number(bound, 4) for bound in pair["difference_ci"]),
        ]
        for pair in result["pairs"]
    ]
    header = ["a", "b", "AUC a - b", "DeLong z", "p", "p (Holm)", "95% interval of a - b"]
    return _align_columns([header, *rows]) if rows else []


def _format_summary(result: dict[str, Any]) -> list[str]:
    lines = [
        f"{result['cases']:,} cases: {result['positives']:,} positive ({', '.join(result['positive_labels'])}), "
        f"{result['cases'] - result['positives']:,} negative ({', '.join(result['negative_labels'])})."
    ]
    if result["group_column"] is None:
        lines.append("No group column (no patient or lesion ids): intervals and tests assume independent cases.")
    else:
        lines.append(
            f"Intervals and tests account for {result['groups']:,} groups (column {result['group_column']!r})."
        )
    if result["ignored_columns"]:
        lines.append(f"Not read as models: {', '.join(result['ignored_columns'])}.")
    return lines


def _list_warnings(result: dict[str, Any]) -> list[str]:
    warnings = []
    for name, model in result["models"].items():
        low, high = model["delong_ci"]
        if math.isnan(model["accuracy"]) and "scoreboard" not in result:
            warnings.append(
                f"{name}: scores lie outside 0 to 1. For accuracy and other threshold metrics, give --threshold."
            )
        if high < 0.5:
            warnings.append(f"{name}: worse than chance. Are these the scores of the negative class?")
        if low == high:
            warnings.append(f"{name}: DeLong's variance is 0 for these scores, so the interval is too narrow to trust.")
    if any(math.isnan(model["delong_ci"][0]) for model in result["models"].values()):
        warnings.append("Intervals and tests need at least two independent cases, or groups, of each class.")
    elif min(result["groups"], result["positives"], result["cases"] - result["positives"]) < MIN_RELIABLE_COUNT:
        warnings.append(
            f"With under {MIN_RELIABLE_COUNT} groups, or cases of a class, these intervals tend to be too narrow."
        )
    return warnings


def _format_metric(model: dict[str, Any], metric: str) -> str:
    if "bootstrap_ci" in model:
        return format_estimate(model[metric], *model["bootstrap_ci"][metric])
    return format_number(model[metric])


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _replace_control_characters(line: str) -> str:
    """Replace line breaks and terminal control codes, which a column name may contain, with spaces."""
    return "".join(character if character.isprintable() else " " for character in line)


def _replace_nan_with_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nan_with_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_nan_with_none(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
