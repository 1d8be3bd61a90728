"""The report section on shortcut learning: what a model can predict from images in which the lesion is occluded."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import format_metrics_table
from derm_utils.notebook.display import show_figure, show_table
from derm_utils.records.record import Record


def show_shortcut_report(records: Sequence[Record], inputs: Mapping[str, str]) -> None:
    """Show the metrics and ROC curves of models fitted on occluded images, and each class's corner brightness.

    `inputs` maps model names to descriptions of their input. Each of `records` has a `strict` evaluation that includes
    the first of them, and a histogram table `corners` with the columns brightness, negative and positive.
    """
    metrics = pd.concat([record.metrics[record.metrics["model"].isin(inputs)] for record in records])
    table = format_metrics_table(metrics, ["dataset", "model"], ["auc", "balanced_accuracy"])
    table = table.rename(index=inputs, level="model").rename_axis(["Dataset", "The model's input"])
    show_table(table, "Metrics without the lesion, under strict, with 95% intervals. Chance is 0.5.", source=records)

    _, axes = plt.subplots(2, len(records), figsize=(4.5 * len(records), 6.6), squeeze=False)
    for record, (curve_ax, histogram_ax) in zip(records, axes.T, strict=True):
        evaluation = record.evaluation("strict", model=next(iter(inputs)))
        scores = evaluation.get_ranking_scores({model: inputs[model] for model in evaluation.models})
        plots.roc(evaluation.label, scores, evaluation.group, ax=curve_ax)
        curve_ax.set_title(record.dataset, parse_math=False)

        histogram = record.tables["corners"]
        for column, line_style in {"negative": "-", "positive": "--"}.items():
            fractions = histogram[column] / histogram[column].sum()
            histogram_ax.step(histogram["brightness"], fractions, line_style, where="mid", label=f"{column} cases")
        histogram_ax.set(xlabel="Brightness of the corners (0 is black)", ylabel="Fraction of the class")
        histogram_ax.legend()
    show_figure(
        "ROC curves from less and less of each image, above the brightness of the corners in each class. Where the "
        "two histograms differ, the corners alone predict the class.",
        source=records,
    )
