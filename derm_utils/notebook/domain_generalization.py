"""Report sections for a study of one model's transfer from source datasets to a target dataset.

The record has three evaluations: the target's test set under `strict`, the target's training images under
`development`, and the main source's held-out images under `validation`.
"""

from collections.abc import Iterable, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import (
    METRIC_TITLES,
    format_estimate,
    format_estimates,
    format_metrics_table,
    format_number,
)
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.plots.charts import COLORS, LINE_STYLES, MARKERS, REFERENCE_LINE_STYLE
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.bootstrap import Interval
from derm_utils.stats.recalibration import compute_threshold_metrics

_INTERVAL_COLUMNS = list(Interval._fields)
_RULE_TITLES = {"empirical": "Empirical", "tolerance": "Tolerance"}
_CURVE_METRICS = ("sensitivity", "specificity", "ece")


def _get_evaluation(record: Record, protocol: str) -> Evaluation:
    return next(evaluation for evaluation in record.evaluations if evaluation.protocol == protocol)


def _get_auc(record: Record, protocol: str, model: str) -> Interval:
    metrics = record.metrics.set_index(["protocol", "model", "metric"])
    return Interval(*metrics.loc[(protocol, model, "auc"), _INTERVAL_COLUMNS])


def _format_dataset(name: str) -> str:
    return escape_markdown(get_title(name))


def build_remedy_table(trials: Iterable[tuple[str, str, str | None, bool]], evaluation: Evaluation) -> pd.DataFrame:
    """A row for each of `trials`, with its AUC gain over its baseline in `evaluation` as value, ci_low and ci_high.

    A trial is the other columns: (model, title, baseline model or None, selected).
    """
    rows = []
    for model, title, baseline, is_selected in trials:
        gain = evaluation.compute_auc_gain(model, baseline) if baseline else [float("nan")] * 3
        rows.append((model, title, baseline, is_selected, *gain))
    return pd.DataFrame(rows, columns=["model", "title", "baseline", "selected", *_INTERVAL_COLUMNS])


def show_transfer_verdict(record: Record, model: str, baseline: str, target_auc: float) -> None:
    """State the test AUC of `model` in `record` against `target_auc`, and its gain over `baseline`."""
    test = _get_evaluation(record, "strict")
    auc = _get_auc(record, "strict", model)
    is_decided = not auc.ci_low <= target_auc <= auc.ci_high
    show_markdown(
        f"**Trained on no image of {_format_dataset(test.dataset)}, the final model reaches an AUC of "
        f"{format_estimate(*auc)} on its test set. That {'meets' if auc.value >= target_auc else 'misses'} our target "
        f"of {target_auc:.2f}**{'' if is_decided else ', though the interval holds values on both sides'}. A linear "
        f"probe without any remedy reaches {format_number(_get_auc(record, 'strict', baseline).value)}, so the paired "
        f"gain is {format_estimate(*test.compute_auc_gain(model, baseline))}. The remedies were chosen on that "
        "dataset's training images. No model here is fit for a clinic."
    )


def show_training_sources(record: Record) -> None:
    """Show the tables `sources` (dataset, images, positives, removed) and `localizer` (dice) of `record`."""
    titles = {"dataset": "Source", "images": "Training images", "positives": "Positive", "removed": "Overlaps removed"}
    parameters = record.provenance["parameters"]
    show_table(
        record.tables["sources"].rename(columns=titles),
        f"The training images. The networks' input is {parameters['input_size']} pixels wide, and each fine-tuning "
        f"sees {parameters['training_samples']:,} samples. On the first source's validation images, the localiser has "
        f"a mean Dice coefficient of {format_number(record.tables['localizer']['dice'].item())}.",
        source=record.tables["sources"]["dataset"].tolist(),
    )


def show_shift_decomposition(record: Record, model: str, local_model: str) -> None:
    """Split the fall in AUC of `model` by `local_model`, which was cross-validated within the development images."""
    development = _get_evaluation(record, "development")
    source_auc = _get_auc(record, "validation", model)
    local_auc = _get_auc(record, "development", local_model)
    rows = [
        ("Source", "Source", format_estimate(*source_auc)),
        ("Target", "Target", format_estimate(*local_auc)),
        ("Source", "Target", format_estimate(*_get_auc(record, "development", model))),
    ]
    show_table(
        pd.DataFrame(rows, columns=["Trained on", "Tested on", "auc"]),
        "The same probe at two clinics, with 95% intervals. From the first row to the second, the AUC changes by "
        f"{format_number(local_auc.value - source_auc.value)}: that is the difficulty of the target's cases and "
        "images, and the size of its training set. From the second to the third it changes by "
        f"{format_estimate(*development.compute_auc_gain(model, local_model))}: the cost of training elsewhere.",
        source=[record, development],
    )


def show_shift_causes(record: Record) -> None:
    """Show the tables `exclusions` and `interventions` of `record`: a change in AUC for each `suspect`."""
    exclusions = record.tables["exclusions"]
    interventions = record.tables["interventions"]
    simulated = dict(zip(interventions["suspect"], format_estimates(interventions), strict=True))
    columns = {
        "Suspect": exclusions["suspect"],
        "Target images": exclusions["fraction"].map("{:.0%}".format),
        "AUC gain without them": format_estimates(exclusions),
        "AUC change when simulated on the source": [simulated.get(name, "") for name in exclusions["suspect"]],
    }
    show_table(
        pd.DataFrame(columns),
        "The causes of the fall, with paired 95% intervals. Without any shift, about 5% of the target's images would "
        "be atypical in each of the first five rows.",
        source=[record, _get_evaluation(record, "development")],
    )


def show_remedies(record: Record) -> None:
    """Show the table `remedies` of `record`, from `build_remedy_table`, and plot its gains."""
    development = _get_evaluation(record, "development")
    remedies = record.tables["remedies"].assign(row=lambda table: range(1, len(table) + 1))
    has_baseline = remedies["baseline"].notna()
    row_by_model = dict(zip(remedies["model"], remedies["row"].astype(str), strict=True))
    columns = {
        "Row": remedies["row"],
        "Remedy": remedies["title"],
        "auc": [_get_auc(record, "development", model).value for model in remedies["model"]],
        "Gain": pd.Series(format_estimates(remedies)).where(has_baseline, ""),
        "Over row": [row_by_model.get(model, "") for model in remedies["baseline"]],
        "Selected": remedies["selected"].map({True: "yes", False: "no"}),
    }
    show_table(
        pd.DataFrame(columns),
        f"The remedies on {len(development.label):,} development images, with paired 95% intervals. The first rows "
        "screen remedies on frozen features. Each network then starts from the selected ones.",
        source=development,
    )
    gains = remedies[has_baseline]
    ax = plots.intervals(gains.assign(title=gains["row"].astype(str) + ". " + gains["title"]), y="title")
    ax.axvline(0, **REFERENCE_LINE_STYLE)
    ax.set(xlabel="AUC gain, with paired 95% interval")
    show_figure("The gain in AUC from each remedy, on the development images.", source=development)


def show_transfer_table(record: Record, models: Sequence[str]) -> None:
    """Show the metrics of `models` in `record` on the target's test set, beside their AUCs on the source."""
    test = _get_evaluation(record, "strict")
    metrics = record.metrics[record.metrics["protocol"] == "strict"]
    table = format_metrics_table(metrics, ["model"], ["auc", "sensitivity", "specificity", "ece"]).loc[list(models)]
    source_models = _get_evaluation(record, "validation").models
    table["AUC on the source"] = [
        format_number(_get_auc(record, "validation", model).value) if model in source_models else "" for model in models
    ]
    show_table(
        table.rename_axis("Model"),
        f"The target's {len(test.label):,} test images, with 95% intervals. Every threshold aims at 95% sensitivity.",
        source=[test, record],
    )


def show_recalibration_curve(record: Record, model: str) -> None:
    """Show the table `recalibration` of `record`, from `summarize_recalibration`, beside `model` as it was."""
    development = _get_evaluation(record, "development")
    summary = record.tables["recalibration"]
    if summary.empty:
        show_markdown("The development images are too few for a recalibration curve.")
        return
    prediction = development.models[model]
    unchanged = compute_threshold_metrics(development.label, prediction.score, prediction.predicted)
    case_counts = sorted(set(summary["cases"]))
    figure, axes = plt.subplots(1, len(_CURVE_METRICS), figsize=(10, 3.4))
    for metric, ax in zip(_CURVE_METRICS, axes, strict=True):
        for index, (rule, rows) in enumerate(summary.groupby("rule")):
            style = {"color": COLORS[index], "linestyle": LINE_STYLES[index], "marker": MARKERS[index]}
            if metric != "ece" or index == 0:  # the rules share one calibrator
                ax.plot(rows["cases"], rows[metric], label=f"{_RULE_TITLES[str(rule)]} rule", **style)
                bounds = rows[f"{metric}_low"], rows[f"{metric}_high"]
                ax.fill_between(rows["cases"], *bounds, color=COLORS[index], alpha=0.15, linewidth=0)
        ax.axhline(unchanged[metric], color="black", linestyle=":", label="Not recalibrated")
        ax.set(xscale="log", xlabel="Labelled local cases", ylabel=METRIC_TITLES[metric])
        ax.set_xticks(case_counts, map(str, case_counts), fontsize=8)
        ax.set_xticks([], minor=True)
        ax.legend()
    axes[0].axhline(0.95, **REFERENCE_LINE_STYLE)
    plots.share_legend(figure)
    show_figure(
        "Sensitivity, specificity and calibration error against the number of labelled local cases. A line is the mean "
        "over random samples, and its band holds 80% of them.",
        source=development,
    )

    table = summary[["rule", "cases", "positives", "samples", "reached", *_CURVE_METRICS]].assign(
        rule=summary["rule"].map(_RULE_TITLES),
        positives=summary["positives"].round().astype(int),
        reached=summary["reached"].map("{:.0%}".format),
    )
    show_table(
        table.rename(columns={name: name.capitalize() for name in table.columns[:4]} | {"reached": "Reached 95%"}),
        "Means over the samples of local cases. A sample counts only if it has both classes and, for the tolerance "
        "rule, enough positive cases. The cases that test it are few too, which adds noise to every rate.",
        source=development,
    )
