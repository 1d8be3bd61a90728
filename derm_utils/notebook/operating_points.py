"""Report sections on how a binary classifier's decisions depend on its threshold and on the prevalence."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np

from derm_utils import plots
from derm_utils.notebook.classifiers import build_model_table
from derm_utils.notebook.confusion import show_confusion_matrices
from derm_utils.notebook.display import show_table
from derm_utils.notebook.widgets import show_figure_selector
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.metrics import all_metrics

_THRESHOLDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_PREVALENCES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def show_threshold_comparison(record: Record, protocol: str, models: Mapping[str, str]) -> None:
    """Show the metrics and confusion matrices of `models` (name to title): one classifier at several thresholds."""
    evaluation = record.evaluation(protocol)
    table = build_model_table(record, protocol, models, ["sensitivity", "specificity", "precision", "f1", "accuracy"])
    show_table(table, f"Metrics at each threshold. There are {len(evaluation.label):,} test images; intervals are 95%.")
    panels = {title: (evaluation.label, evaluation.models[model].predicted) for model, title in models.items()}
    show_confusion_matrices(panels, evaluation.classes, "A confusion matrix for each threshold.")


def show_threshold_selector(evaluation: Evaluation, model: str, title: str, caption: str) -> None:
    """Show a slider over thresholds, with the operating point and confusion matrix of `model`, labelled `title`."""
    score = evaluation.models[model].score

    def plot_threshold(threshold: float) -> str:
        predicted = (score >= threshold).astype(int)
        metrics = all_metrics(evaluation.label, score, predicted)
        _, (curve_ax, matrix_ax) = plt.subplots(1, 2, figsize=(7, 3.4))
        plots.roc(evaluation.label, {title: score}, bands=False, ax=curve_ax)
        curve_ax.plot(1 - metrics["specificity"], metrics["sensitivity"], "o", color="black", markersize=9)
        plots.confusion_matrix(evaluation.label, predicted, evaluation.classes, ax=matrix_ax)
        summary = f"Sensitivity {metrics['sensitivity']:.0%}, specificity {metrics['specificity']:.0%}"
        plt.suptitle(summary)
        return f"A point on the ROC curve, and its confusion matrix. {summary}."

    choices = {"Threshold": {f"{threshold:g}": threshold for threshold in _THRESHOLDS}}
    show_figure_selector(caption, plot_threshold, choices, _THRESHOLDS.index(0.1), source=evaluation, reuse_layout=True)


def show_prevalence_selector(sensitivity: float, specificity: float, caption: str) -> None:
    """Show a slider over prevalences, with the positive predictive value at this `sensitivity` and `specificity`."""

    def plot_prevalence(prevalence: float) -> str:
        # Index 0 is the selected prevalence, and the rest trace the curve.
        prevalences = np.r_[prevalence, np.geomspace(_PREVALENCES[0], _PREVALENCES[-1], 60)]
        true_positives = prevalences * sensitivity
        false_positives = (1 - prevalences) * (1 - specificity)
        predictive_values = true_positives / (true_positives + false_positives)

        _, (curve_ax, bar_ax) = plt.subplots(1, 2, figsize=(7, 3))
        curve_ax.semilogx(prevalences[1:], predictive_values[1:])
        curve_ax.plot(prevalence, predictive_values[0], "o", color="black", markersize=9)
        curve_ax.set(xlabel="Prevalence", ylabel="Positive predictive value", ylim=(0, 1))
        curve_ax.set_xticks([0.002, 0.01, 0.1, 0.5], ["0.2%", "1%", "10%", "50%"])
        fractions = np.array([true_positives[0], prevalence - true_positives[0], false_positives[0]])
        bars = bar_ax.bar(["true\npositives", "false\nnegatives", "false\npositives"], 1000 * fractions)
        bar_ax.bar_label(bars, fmt="{:.0f}")
        bar_ax.set(ylabel="Of 1,000 lesions", ylim=(0, 1000))
        summary = f"At a prevalence of {prevalence:.1%}, {predictive_values[0]:.1%} of positive predictions are correct"
        plt.suptitle(summary)
        return f"Predictive value against prevalence, and the counts among 1,000 lesions. {summary}."

    choices = {"Prevalence": {f"{prevalence:.1%}": prevalence for prevalence in _PREVALENCES}}
    show_figure_selector(caption, plot_prevalence, choices, _PREVALENCES.index(0.1), reuse_layout=True)
