"""Report sections on how far data leakage and other evaluation mistakes inflate a metric.

They read a record's table `inflation`. It has a row per mistake, scale and metric, with the columns is_headline, honest
(the metric without the mistake), mistaken (with it), and value, ci_low and ci_high (the difference).
"""

from collections.abc import Callable, Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimates, format_metrics_table, format_number
from derm_utils.notebook.display import show_figure, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.notebook.widgets import show_figure_selector
from derm_utils.records.record import Record
from derm_utils.stats.curves import compute_curve_points, compute_roc_curve


def _format_inflation(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Mistake": rows["mistake"],
        "Scale": rows["scale"],
        "Metric": rows["metric"].map(METRIC_TITLES),
        "Without it": rows["honest"],
        "With it": rows["mistaken"],
        "Inflation": format_estimates(rows),
    }
    return pd.DataFrame(columns).set_index("Mistake")


def show_inflation_summary(record: Record, caption: str) -> None:
    """Show each mistake's headline metric at the first scale in `record`, and its inflation at every other scale."""
    table = _format_inflation(record.tables["inflation"].query("is_headline"))
    (_, summary), *other_scales = table.groupby("Scale", sort=False)
    inflations = {f"Inflation in {scale}": rows["Inflation"] for scale, rows in other_scales}
    show_table(summary.drop(columns="Scale").assign(**inflations), caption, source=record)


def show_inflation_table(record: Record, mistakes: Sequence[str], metrics: Sequence[str]) -> None:
    """Show the inflation of `metrics` by each of `mistakes`, at every scale in `record`."""
    inflation = record.tables["inflation"]
    table = _format_inflation(inflation[inflation["metric"].isin(metrics)])
    caption = f"Inflation of {' and '.join(METRIC_TITLES[metric] for metric in metrics)}, with 95% intervals."
    show_table(table.loc[list(mistakes)], caption, source=record)


def show_inflation_plot(record: Record) -> None:
    """Show forest plots of each mistake's inflation of the AUC and of F1 in `record`."""
    inflation = record.tables["inflation"]
    figure, axes = plt.subplots(1, 2, figsize=(9, 4.6), sharey=True)
    for metric, ax in zip(["auc", "f1"], axes, strict=True):
        plots.intervals(inflation[inflation["metric"] == metric], y="mistake", hue="scale", ax=ax)
        ax.set(xlabel=f"Inflation of {METRIC_TITLES[metric]}")
        ax.axvline(0, **plots.REFERENCE_LINE_STYLE)
    plots.share_legend(figure)
    show_figure(
        "The inflation of AUC and F1 by each mistake, with 95% intervals. The grey line is no inflation.", source=record
    )


def show_protocol_selector(
    record: Record, model: str, choices: Mapping[str, Mapping[str, str]], get_protocol: Callable[..., str]
) -> None:
    """Show controls that select a protocol, above the ROC curve and metrics of `model` under it.

    `choices` maps each control's title to its labels and values. `get_protocol(*values)` names a protocol in `record`.
    The ROC curve under `strict` is dashed.
    """
    strict = record.evaluation("strict", model=model)
    strict_curve = compute_curve_points(compute_roc_curve, strict.label, strict.get_ranking_score(model))
    metrics = record.metrics[record.metrics["model"] == model].set_index(["protocol", "metric"])["value"]

    def plot_protocol(*values: str) -> str:
        protocol = get_protocol(*values)
        evaluation = record.evaluation(protocol, model=model)
        _, (curve_ax, bar_ax) = plt.subplots(1, 2, figsize=(7.5, 3.6))
        plots.roc(evaluation.label, evaluation.get_ranking_scores({model: "as selected"}), bands=False, ax=curve_ax)
        curve_ax.plot(*strict_curve, "k--", linewidth=1)
        heights = metrics[protocol][["auc", "sensitivity", "precision", "f1"]]
        bar_ax.bar_label(bar_ax.bar(heights.index.map(METRIC_TITLES), heights), fmt="{:.2f}")
        bar_ax.set_ylim(0, 1.08)
        auc = format_number(heights["auc"])
        return f"A ROC curve and four metrics. The AUC is {auc}, and F1 is {format_number(heights['f1'])}."

    caption = "What a paper would report. The dashed curve is the strict protocol's."
    show_figure_selector(caption, plot_protocol, choices, source=record, reuse_layout=True)


def show_protocol_table(record: Record, models: Sequence[str], protocols: Sequence[str], caption: str) -> None:
    """Show the AUC and F1 of each of `models` under each of `protocols` in `record`."""
    table = format_metrics_table(record.metrics, ["model", "protocol"], ["auc", "f1"])
    show_table(table.loc[list(models), list(protocols), :].rename_axis(["Model", "Protocol"]), caption, source=record)


def show_protocol_curves(record: Record, model: str, protocols: Sequence[str], caption: str) -> None:
    """Show the ROC curve of `model` under each of `protocols` in `record`, side by side."""
    _, axes = plt.subplots(1, len(protocols), figsize=(4.5 * len(protocols), 4.2), sharey=True, squeeze=False)
    for protocol, ax in zip(protocols, axes.flat, strict=True):
        evaluation = record.evaluation(protocol, model=model)
        plots.roc(evaluation.label, evaluation.get_ranking_scores({model: get_title(model)}), evaluation.group, ax=ax)
        ax.set_title(protocol, parse_math=False)
    show_figure(caption, source=record)
