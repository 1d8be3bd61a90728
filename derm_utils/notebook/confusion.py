"""Report sections on confusion matrices: side by side, and over many classes."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown
from derm_utils.notebook.sources import PUBLISHED, use_source
from derm_utils.records.record import Record


def show_confusion_matrices(
    panels: Mapping[str, tuple[np.ndarray, np.ndarray]], classes: Sequence[str], caption: str
) -> None:
    """Show a row of confusion matrices. `panels` maps each title to labels [n] and predictions [n] among `classes`."""
    _, axes = plt.subplots(1, len(panels), figsize=(3.2 * len(panels), 3), squeeze=False)
    for (title, (labels, predicted)), ax in zip(panels.items(), axes.flat, strict=True):
        plots.confusion_matrix(labels, predicted, classes, ax=ax).set_title(title, parse_math=False)
    show_figure(f"{caption} A row is the true class, and a column is the predicted class.")


def show_protocol_confusion(record: Record, model: str, title: str, published: pd.Series | None = None) -> None:
    """Show the binary confusion matrix of `model`, called `title`, in each evaluation of `record`.

    `published` adds a matrix from its counts tn, fp, fn and tp.
    """
    panels = {}
    if published is not None:
        counts = published[["tn", "fp", "fn", "tp"]].to_numpy(int)
        panels["Published"] = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    for evaluation in record.evaluations:
        panels[f"Ours, {evaluation.protocol}"] = evaluation.label, evaluation.models[model].predicted
    with use_source(
        [*(evaluation.dataset for evaluation in record.evaluations), *([] if published is None else [PUBLISHED])]
    ):
        show_confusion_matrices(panels, record.evaluations[0].classes, f"Confusion matrices of {title}.")


def show_multiclass_confusion(record: Record, model: str) -> None:
    """Show the row-normalized confusion matrix of `model` on the multiclass task of `record`, or why there is none."""
    matches = [item for item in record.evaluations if item.task == "multiclass" and model in item.models]
    if not matches:
        show_markdown("There is nothing to show: the model has two classes, or its training set lacks a class.")
        return
    evaluation = matches[0]
    plots.confusion_matrix(evaluation.label, evaluation.models[model].predicted, evaluation.classes, normalize=True)
    show_figure("The confusion matrix over every class. Each row adds up to 1.", source=evaluation)
    image_counts = pd.Series(np.asarray(evaluation.classes)[evaluation.label]).value_counts()
    show_markdown(
        "Each row gives the fraction of one class that went to each prediction. Balanced accuracy is the mean of the "
        f"diagonal, so the {image_counts.min():,} images of {escape_markdown(image_counts.idxmin())} count as much as "
        f"the {image_counts.max():,} of {escape_markdown(image_counts.idxmax())}. A rare class widens its interval."
    )
