"""Report sections for a cumulative ablation study, in which each stage adds one technique to a baseline."""

from collections.abc import Iterable, Sequence

import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimate, format_number
from derm_utils.notebook.display import escape_markdown, show_figure, show_table
from derm_utils.notebook.titles import replace_names
from derm_utils.records.evaluation import compute_fold_metrics
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.bootstrap import Interval

_GAIN_COLUMNS = ["gain", "ci_low", "ci_high"]
_LOWER_IS_BETTER = ("brier", "ece", "fdr", "fnr")
_ARCHITECTURE_TITLES = {
    "convnext_tiny": "ConvNeXt-tiny",
    "mobilenetv2_100": "MobileNetV2",
    "resnet18": "ResNet-18",
    "tf_efficientnetv2_b0": "EfficientNetV2-B0",
    "vit_small_patch14_dinov2": "DINOv2-small",
}


def format_architecture(backbone: str) -> str:
    """The display name of the timm name `backbone`, without its pretraining tag."""
    architecture = backbone.partition(".")[0]
    return _ARCHITECTURE_TITLES.get(architecture, architecture.replace("_", " "))


def _select_metric(record: Record, task: str, metric: str) -> pd.DataFrame:
    """The rows of `metric` for `task` on the record's own dataset, indexed by model."""
    keys = record.metrics[["dataset", "task", "metric"]]
    return record.metrics[(keys == [record.dataset, task, metric]).all(axis=1)].set_index("model")


def build_ablation_table(stages: Iterable[tuple[str, str, float, str | None]], evaluation: Evaluation) -> pd.DataFrame:
    """A row for each of `stages`, with its AUC gain over its baseline in `evaluation`.

    A stage is (model, title, validation AUC, baseline model or None). The columns are model, title, validation_auc,
    builds_on, gain, ci_low and ci_high.
    """
    rows = []
    for model, title, validation_auc, baseline in stages:
        gain = evaluation.compute_auc_gain(model, baseline) if baseline else [float("nan")] * 3
        rows.append((model, title, validation_auc, baseline, *gain))
    return pd.DataFrame(rows, columns=["model", "title", "validation_auc", "builds_on", *_GAIN_COLUMNS])


def format_largest_gain(ablation: pd.DataFrame) -> str:
    """A Markdown sentence that names the stage with the largest gain in `ablation`, from `build_ablation_table`."""
    stage = ablation.nlargest(1, "gain").iloc[0]
    gain = format_estimate(*stage[_GAIN_COLUMNS])
    return f"The largest single gain, {gain}, comes from the stage *{escape_markdown(replace_names(stage['title']))}*."


def show_ablation_table(record: Record, ablation: pd.DataFrame, caption: str) -> None:
    """Show each stage of `ablation`, from `build_ablation_table`, with its test metrics in `record`."""
    stages = ablation.set_index("model")
    table = pd.DataFrame({"Stage": stages["title"], "Validation AUC": stages["validation_auc"]})
    table["Test AUC"] = _select_metric(record, "binary", "auc")["value"]
    table["Gain"] = ["" if pd.isna(gain[0]) else format_estimate(*gain) for gain in stages[_GAIN_COLUMNS].to_numpy()]
    table["Brier score"] = _select_metric(record, "binary", "brier")["value"]
    balanced_accuracy = _select_metric(record, "multiclass", "balanced_accuracy")["value"]
    if not balanced_accuracy.empty:
        formatted = balanced_accuracy.map(format_number)
        table["Multiclass balanced accuracy"] = formatted.reindex(table.index, fill_value="")
    show_table(table.reset_index(drop=True), caption)


def show_ablation_figure(record: Record, ablation: pd.DataFrame) -> None:
    """Show the test AUC in `record` of each stage of `ablation`, with its interval."""
    aucs = _select_metric(record, "binary", "auc").loc[ablation["model"]]
    plots.intervals(aucs.reset_index(), y="model").set(xlabel="Test AUC, with 95% interval")
    show_figure("The test AUC of each stage, with 95% intervals.")


def show_fold_metrics(record: Record, model: str) -> None:
    """Show the main metrics of the cross-validated `model` in `record`: on each fold, and pooled with intervals."""
    metrics_by_task = {"binary": ["auc", "sensitivity", "specificity", "brier"], "multiclass": ["balanced_accuracy"]}
    columns = {}
    for evaluation in (evaluation for evaluation in record.evaluations if model in evaluation.models):
        folds = compute_fold_metrics(evaluation).query("model == @model")
        for metric in metrics_by_task[evaluation.task]:
            pooled = _select_metric(record, evaluation.task, metric).loc[model, list(Interval._fields)]
            title = metric if evaluation.task == "binary" else "Multiclass balanced accuracy"
            columns["Fold"] = [*(str(fold + 1) for fold in folds["fold"]), "Pooled"]
            columns[title] = [*folds[metric].map(format_number), format_estimate(*pooled)]
    show_table(
        pd.DataFrame(columns),
        "The final model on each fold, and pooled with 95% intervals. The folds differ in both their test images and "
        "their training.",
    )


def build_target_table(
    targets: Iterable[tuple[str, str, str, float, str]],
    records: Sequence[Record],
    model: str,
    baseline: str,
    baseline_title: str,
    *,
    cross_validated_model: str | None = None,
) -> pd.DataFrame:
    """The estimates of `model` and `baseline` beside each of `targets` whose dataset has one of `records`.

    A target is (dataset, task, metric, value, text for comparison). It is met or missed by the point estimate.
    `cross_validated_model` takes the place of `model` in a record that has it. `baseline_title` heads a column.
    """
    records_by_dataset = {record.dataset: record for record in records}
    rows = []
    for dataset, task, metric, target, comparison in targets:
        if dataset not in records_by_dataset:
            continue
        estimates = _select_metric(records_by_dataset[dataset], task, metric)
        is_cross_validated = cross_validated_model in estimates.index
        if not is_cross_validated and model not in estimates.index:
            continue
        value, low, high = estimates.loc[cross_validated_model if is_cross_validated else model, list(Interval._fields)]
        qualifiers = ["multiclass"] * (task == "multiclass") + ["cross-validated"] * is_cross_validated
        is_met = value <= target if metric in _LOWER_IS_BETTER else value >= target
        rows.append(
            {
                "Dataset": ", ".join([dataset, *qualifiers]),
                "Metric": METRIC_TITLES[metric],
                "Ours": format_estimate(value, low, high),
                baseline_title: estimates["value"].map(format_number).get(baseline, ""),
                "Target": f"{target}: {'met' if is_met else 'missed'}",
                "For comparison": comparison,
            }
        )
    return pd.DataFrame(rows)
