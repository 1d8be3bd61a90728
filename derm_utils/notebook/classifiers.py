"""The shared panel (ROC, precision-recall, calibration, confusion), metric table and AUC gain table of classifiers."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import format_estimates, format_metrics_table, format_p_value
from derm_utils.notebook.display import escape_markdown, show_figure, show_table
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.bootstrap import Interval
from derm_utils.stats.significance import holm

SIGNIFICANCE_LEVEL = 0.05

type Panel = Literal["roc", "precision_recall", "calibration", "confusion"]


def _get_positive_class(evaluation: Evaluation) -> int:
    """Class 1 of two; otherwise melanoma, or the rarest class if there is no melanoma."""
    if len(evaluation.classes) == 2:
        return 1
    melanoma = (index for index, name in enumerate(evaluation.classes) if name in ("mel", "melanoma"))
    return next(melanoma, int(np.bincount(evaluation.label).argmin()))


def show_classifier_panel(
    evaluation: Evaluation,
    models: Mapping[str, str],
    caption: str,
    *,
    panels: Sequence[Panel] = ("roc", "calibration", "confusion"),
    calibration_models: Mapping[str, str] | None = None,
    operating_points: Mapping[str, str] | None = None,
    bands: bool = True,
) -> None:
    """Show `panels` for `models`, which maps model names to titles. The confusion matrix is the first model's.

    `calibration_models` replaces `models` in the calibration plot. The decisions of the models in `operating_points`
    (name to title) are marked on the ROC plot. Multiclass curves are one-vs-rest.
    """
    positive_class = _get_positive_class(evaluation)
    label = (evaluation.label == positive_class).astype(int)

    def select_positive_class(scores: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {title: score if score.ndim == 1 else score[:, positive_class] for title, score in scores.items()}

    column_count = 2 if len(panels) == 4 else len(panels)
    row_count = math.ceil(len(panels) / column_count)
    width = min(4.6, 10.5 / column_count)
    _, axes = plt.subplots(
        row_count, column_count, figsize=(width * column_count, 0.95 * width * row_count), squeeze=False
    )
    for panel, ax in zip(panels, axes.flat, strict=True):
        match panel:
            case "roc":
                scores = select_positive_class(evaluation.get_ranking_scores(models))
                plots.roc(label, scores, evaluation.group, bands=bands, ax=ax)
                for model, title in (operating_points or {}).items():
                    is_positive = evaluation.models[model].predicted == positive_class
                    point = (is_positive[label == 0].mean(), is_positive[label == 1].mean())
                    ax.plot(*point, "o", color="black")
                    ax.annotate(title, point, xytext=(6, -12), textcoords="offset points", parse_math=False)
            case "precision_recall":
                scores = select_positive_class(evaluation.get_scores(models))
                plots.precision_recall(label, scores, evaluation.group, bands=bands, ax=ax)
            case "calibration":
                scores = select_positive_class(evaluation.get_scores(calibration_models or models))
                plots.calibration(label, scores, evaluation.group, ax=ax)
            case "confusion":
                model, title = next(iter(models.items()))
                plots.confusion_matrix(evaluation.label, evaluation.models[model].predicted, evaluation.classes, ax=ax)
                ax.set_title(title, parse_math=False)
    show_figure(caption, source=evaluation)


def build_model_table(
    record: Record,
    protocol: str,
    models: Mapping[str, str],
    metrics: Sequence[str],
    *,
    dataset: str | None = None,
) -> pd.DataFrame:
    """Formatted `metrics` under `protocol` on `dataset`, with a row for each of `models` (name to title)."""
    is_selected = (record.metrics["protocol"] == protocol) & (record.metrics["dataset"] == (dataset or record.dataset))
    table = format_metrics_table(record.metrics[is_selected], ["model"], metrics)
    return table.loc[list(models)].rename(index=models).rename_axis("Model")


def show_run_summary(record: Record, models: Sequence[str], index: Literal["dataset", "protocol"]) -> None:
    """Show the main binary metrics of `models` in `record`, with a row for each model and value of `index`."""
    metrics = record.metrics[record.metrics["model"].isin(models) & (record.metrics["task"] == "binary")]
    table = format_metrics_table(metrics, [index, "model"], ["auc", "sensitivity", "specificity", "brier"])
    table = table.rename_axis([index.capitalize(), "Model"])
    show_table(table, "This run's metrics, with 95% intervals.", source=metrics["dataset"].tolist())


def compute_auc_gains(evaluation: Evaluation, pairs: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """The AUC gain in `evaluation` for each of `pairs`, which maps a row label to a model and its baseline.

    Indexed by label, with the columns value, ci_low, ci_high, p (DeLong's) and p_holm (adjusted over these rows).
    """
    intervals = [evaluation.compute_auc_gain(*pair) for pair in pairs.values()]
    p_values = [evaluation.compute_delong_test(*pair).p for pair in pairs.values()]
    return pd.DataFrame(intervals, list(pairs), Interval._fields).assign(p=p_values, p_holm=holm(p_values))


def format_significant_methods(gains: pd.DataFrame, sign: int = 1) -> str:
    """The labels, as Markdown, of the significant rows of `gains`, from `compute_auc_gains`, with `sign` (1 or -1)."""
    is_significant = (gains["p_holm"] < SIGNIFICANCE_LEVEL) & (sign * gains["value"] > 0)
    return escape_markdown(", ".join(gains.index[is_significant])) or "none"


def format_auc_gains(gains: pd.DataFrame, heading: str = "AUC gain", digits: int = 3) -> pd.DataFrame:
    """`gains`, from `compute_auc_gains`, as text with `digits` decimals, in the columns `heading` and "Holm p"."""
    columns = {heading: format_estimates(gains, digits), "Holm p": gains["p_holm"].map(format_p_value)}
    return pd.DataFrame(columns, gains.index)


def build_auc_gain_table(
    evaluation: Evaluation, model: str, baselines: Mapping[str, str], *, digits: int = 3
) -> pd.DataFrame:
    """The AUC gain of `model` over each of `baselines` (name to title), and DeLong's Holm-adjusted p-value."""
    gains = compute_auc_gains(evaluation, {name: (model, name) for name in baselines}).rename(index=baselines)
    return format_auc_gains(gains, digits=digits).rename(columns={"Holm p": "DeLong p"}).rename_axis("Model")
