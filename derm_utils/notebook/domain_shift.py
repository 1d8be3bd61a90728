"""The report section on how one model's ranking, threshold and calibration transfer to external datasets."""

import math

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import format_metrics_table, format_number
from derm_utils.notebook.display import show_figure, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.records.record import Record

_MAX_COLUMN_COUNT = 3


def show_external_validation(record: Record, model: str, overlap: pd.DataFrame) -> None:
    """Show the binary metrics and a calibration plot of `model` on each dataset that `record` was tested on.

    `overlap` has a row for each external `dataset`, with the number of images `removed` as duplicates.
    """
    evaluations = [
        evaluation for evaluation in record.evaluations if evaluation.task == "binary" and model in evaluation.models
    ]
    metrics = record.metrics[(record.metrics["model"] == model) & (record.metrics["task"] == "binary")]
    table = format_metrics_table(metrics, ["dataset"], ["auc", "sensitivity", "specificity"])
    table.insert(0, "Images", [len(evaluation.label) for evaluation in evaluations])
    table.insert(1, "Removed", overlap.set_index("dataset")["removed"].reindex(table.index, fill_value=0))
    table["Prevalence"] = [evaluation.label.mean() for evaluation in evaluations]
    table["Mean probability"] = [evaluation.models[model].score.mean() for evaluation in evaluations]
    threshold = evaluations[0].models[model].threshold
    threshold_note = "" if threshold is None else f", with its threshold of {format_number(threshold)}"
    show_table(
        table.rename_axis("Dataset"),
        f"The model trained on {get_title(record.dataset)}{threshold_note}. A calibrated model's mean probability "
        "equals the prevalence.",
        source=evaluations,
    )

    column_count = min(_MAX_COLUMN_COUNT, len(evaluations))
    row_count = math.ceil(len(evaluations) / column_count)
    figure = plt.figure(figsize=(9, 3.2 * row_count))
    for position, evaluation in enumerate(evaluations, start=1):
        ax = figure.add_subplot(row_count, column_count, position)
        scores = evaluation.get_scores({model: evaluation.dataset})
        plots.calibration(evaluation.label, scores, evaluation.group, bins=5, ax=ax)
    show_figure(
        "A calibration plot for each dataset. Points below the diagonal are overestimated risks.", source=evaluations
    )
